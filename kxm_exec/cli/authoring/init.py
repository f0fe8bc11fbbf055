"""The handler of `kxm init`."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kxm_compile.base.formatting import format_count
from kxm_compile.base.paths import find_project_root
from kxm_compile.base.terminal import escape_line
from kxm_compile.pipeline.validation import validate
from kxm_compile.reporting.text import render_diagnostics
from kxm_exec.cli.framework.options import is_dry_run
from kxm_exec.cli.framework.output import ExitCode, is_color_enabled, print_result
from kxm_exec.process import find_program
from kxm_exec.scaffold.project import GATES_FILE, MODEL_FILE, StarterProject, plan_starter_project
from kxm_exec.scaffold.revision import compute_config_revision

_NEXT_ACTIONS = """
Next:
  kxm lint                       check the workflow in .kxm/workflows/default.yaml
  kxm graph -o workflow.svg      draw it
  kxm run --simulated            simulate it, at no cost
  kxm run default "YOUR TASK"    plan, implement and verify with real agents"""


def initialize_project(
    name: str | None, project_id: str | None, harness_name: str | None, model: str | None
) -> None:
    """Write a starter project, or validate the enclosing one. Exits 1 if it is invalid."""
    if project_root := find_project_root(Path()):
        lines = [f"validated KXM project at {project_root}"]
        if name or project_id or harness_name or model:
            lines.append("the project already exists, so the options had no effect")
        _validate_project(project_root, lines, "", action="validated", mode="existing", files=[])
        return

    project_root = Path.cwd()
    starter = plan_starter_project(
        project_root, name=name, project_id=project_id, harness_name=harness_name, model=model
    )
    fields: dict[str, Any] = {
        "mode": "new",
        "files": list(starter.new_files),
        "kept": starter.existing_files,
        "harness": starter.harness.name,
        "testCommand": starter.test_command or None,
    }
    if is_dry_run():
        lines = [f"would initialize KXM project at {project_root}", *_format_starter(starter)]
        text = "\n".join(map(escape_line, lines))
        print_result(
            text, action="planned", root=str(project_root), issues=[], dryRun=True, **fields
        )
        return
    starter.write_files()
    lines = [f"initialized KXM project at {project_root}", *_format_starter(starter)]
    _validate_project(project_root, lines, _NEXT_ACTIONS, action="initialized", **fields)


def _format_starter(starter: StarterProject) -> Iterator[str]:
    yield from (f"  {name}" for name in starter.new_files)
    yield from (f"  {name} (exists, unchanged)" for name in starter.existing_files)
    yield ""
    if MODEL_FILE in starter.new_files:
        program = starter.harness.program
        yield f"Agents run on {starter.harness.name} ({MODEL_FILE})."
        if not find_program(program, starter.project_root):
            yield f"`{program}` is not on PATH: install it, or name another harness in that file."
    if GATES_FILE not in starter.new_files:
        return
    if starter.test_command:
        yield f"The test gate runs `{' '.join(starter.test_command)}` ({GATES_FILE})."
        yield "Run that command first: each failure starts a billed retry."
    else:
        yield f"No tests were found, so the test gate checks nothing: set it in {GATES_FILE}."


def _validate_project(project_root: Path, lines: list[str], hint: str, **fields: Any) -> None:
    """Print the project's diagnostics and `lines`, and also `hint` if the project is valid."""
    report = validate([project_root / ".kxm"])
    diagnostics = report.diagnostics
    if report.ok:
        fields["configRevision"] = compute_config_revision(project_root)
    else:
        errors = [diagnostic for diagnostic in diagnostics if diagnostic.severity == "error"]
        fields["error"] = errors[0].code
        summary = f"the KXM project at {project_root} has {format_count(len(errors), 'error')}"
        lines = [*lines, summary] if fields["files"] else [summary]
        hint = ""
    sections = [
        render_diagnostics(diagnostics, color=is_color_enabled(sys.stdout)),
        "\n".join(map(escape_line, lines)),
        hint,
    ]
    print_result(
        "\n".join(filter(None, sections)),
        ok=report.ok,
        root=str(project_root),
        issues=[diagnostic.to_json() for diagnostic in diagnostics],
        **fields,
    )
    if not report.ok:
        sys.exit(ExitCode.FAILED)
