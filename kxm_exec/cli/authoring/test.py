"""The handler of `kxm test`."""

from __future__ import annotations

import sys
from pathlib import Path

from kxm_compile.base.errors import UsageError
from kxm_compile.base.paths import find_project_root
from kxm_compile.testing import run_tests
from kxm_compile.testing.output import render_junit, render_text
from kxm_exec.cli.framework.options import is_dry_run
from kxm_exec.cli.framework.output import ExitCode, is_color_enabled, print_result


def run_workflow_tests(paths: tuple[str, ...], junit_file: str | None) -> None:
    """Run the tests in `paths`, print the results, and exit 1 if any fails."""
    # `kxm test --junit tests/*.yaml` must not overwrite the first test file.
    if junit_file and junit_file.lower().endswith((".yaml", ".yml", ".json")):
        raise UsageError("usage_error", f"--junit takes the XML file to write, not `{junit_file}`")
    results = run_tests(paths or find_project_root(Path()) or Path())
    if junit_file and not is_dry_run():
        junit_path = Path(junit_file)
        junit_path.parent.mkdir(parents=True, exist_ok=True)
        junit_path.write_bytes(render_junit(results))
    text = render_text(results, color=is_color_enabled(sys.stdout))
    print_result(text, ok=results.ok, **results.to_json())
    sys.exit(ExitCode.OK if results.ok else ExitCode.FAILED)
