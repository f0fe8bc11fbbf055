"""Executes `RunGate`: runs a command, or checks that files exist."""

from __future__ import annotations

import re
from pathlib import Path

from kxm_compile.base.formatting import format_list
from kxm_compile.machine.limits import get_strictest_limit
from kxm_compile.model.project import Gate
from kxm_compile.rules.shell import get_program_name, unwrap_command
from kxm_exec.base.units import format_duration
from kxm_exec.process import ProcessResult, run_process
from kxm_exec.runtime.executors.child_environment import build_step_environment
from kxm_exec.runtime.executors.context import StepContext
from kxm_exec.runtime.journal.events import Evidence
from kxm_exec.runtime.policy.commands import GateResult, RunGate
from kxm_exec.runtime.policy.evidence import parse_evidence_pairs
from kxm_exec.runtime.workspace import secrets
from kxm_exec.runtime.workspace.evidence_files import resolve_project_file
from kxm_exec.runtime.workspace.logs import ProcessLog, create_log_directory
from kxm_exec.runtime.workspace.process_registry import ProcessRegistry

MAX_OUTPUT_LENGTH = 8000
MAX_ERROR_TAIL_LENGTH = 500
MAX_EVIDENCE_BYTES = 1024 * 1024
# A shell's exit codes for a program that it could not execute or find.
_NOT_STARTED_CODES = (126, 127)
# make exits 2 for any failed recipe, and prints the recipe's own exit code.
_MAKE_NOT_STARTED = re.compile(r"g?make(\[\d+\])?: \*\*\* .* Error 12[67]")
# The interpreter's own message for `python -m MODULE`. An import error has a traceback instead.
_MODULE_NOT_FOUND = re.compile(r"\S*(?:python|pypy)[\d.]*: No module named (\w+)")
# `uv run` and `poetry run` exit as a failing test does.
_LAUNCH_FAILED = re.compile(r"(?:error: Failed to spawn|Command not found): `?([^\s`]+)`?")


def run_gate(command: RunGate, context: StepContext, processes: ProcessRegistry) -> GateResult:
    """Run the gate to its end, and return its result."""
    assert context.project.gates
    gate = context.project.gates[command.gate_id]
    if gate.kind == "command":
        return _run_command(gate, context, processes)
    return _check_artifacts(gate, context.working_directory)


def _check_artifacts(gate: Gate, working_directory: Path) -> GateResult:
    assets_directory = (working_directory / ".kxm" / "assets").resolve()
    missing_names = []
    for name in gate.paths:
        path = resolve_project_file(assets_directory, name)
        if path is None or path.stat().st_size == 0:
            missing_names.append(name)
    if missing_names:
        return GateResult(
            "failed", f"missing or empty in .kxm/assets: {format_list(missing_names)}"
        )
    return GateResult("succeeded", "all artifacts exist")


def _run_command(gate: Gate, context: StepContext, processes: ProcessRegistry) -> GateResult:
    timeout_ms = get_strictest_limit(context.node.timeout_ms, gate.timeout_ms)
    log_directory = create_log_directory(context.log_directory, gate.id)
    evidence_path = processes.directory / "evidence"
    evidence_path.touch()
    variables = {
        **context.build_step_variables(),
        "KXM_EVIDENCE": str(evidence_path),
        **secrets.get_granted_variables(context.node),
    }
    secret_values = secrets.get_secret_values(context.graph)
    with ProcessLog(log_directory, secret_values) as log:
        result = run_process(
            gate.argv,
            cwd=context.working_directory,
            environment=build_step_environment(context.project, variables),
            timeout_ms=timeout_ms,
            stop_event=processes.stop_event,
            on_start=processes.register_process,
            on_stdout=log.open_part("output"),
            merge_stderr=True,
            secrets=secret_values,
        )
    summary, output = f"gate `{gate.id}` {result}", result.stdout[-MAX_OUTPUT_LENGTH:]
    if result.status == "timeout":
        return GateResult(
            "timed_out", f"{summary} after {format_duration(timeout_ms or 0)}", output
        )
    if result.status == "not_started" or _is_program_missing(gate, result):
        return GateResult("not_started", summary, output)
    if result.status != "exited":
        return GateResult("crashed", summary, output)
    evidence, notes = _read_evidence(context, evidence_path)
    return GateResult(
        "succeeded" if result.succeeded else "failed", summary, output, evidence, notes + log.notes
    )


def _is_program_missing(gate: Gate, result: ProcessResult) -> bool:
    if result.status != "exited" or result.succeeded:
        return False
    last_lines = result.stdout[-MAX_ERROR_TAIL_LENGTH:].splitlines()
    is_make = get_program_name(unwrap_command(gate.argv).argv) in ("make", "gmake")
    if is_make and any(map(_MAKE_NOT_STARTED.fullmatch, last_lines)):
        return True
    module_error = _MODULE_NOT_FOUND.fullmatch(last_lines[-1]) if last_lines else None
    if module_error and f"-m {module_error[1]}" in " ".join(gate.argv):
        return True
    words = " ".join(gate.argv).split()
    for launch_error in filter(None, map(_LAUNCH_FAILED.fullmatch, last_lines[-2:])):
        if "run" in words and launch_error[1] in words:
            return True
    return result.code in _NOT_STARTED_CODES


def _read_evidence(context: StepContext, path: Path) -> tuple[Evidence, list[str]]:
    """Return the evidence in `path`, and a note if the file is rejected.

    It is rejected whole: a truncated or garbled path would be locked as text, and its file could
    then change undetected.
    """
    if not path.is_file():
        return {}, []
    subject = f"the KXM_EVIDENCE file of `{context.node.id}`"
    if path.stat().st_size > MAX_EVIDENCE_BYTES:
        return {}, [f"{subject} exceeds 1 MiB, so it is ignored"]
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        return {}, [f"{subject} is not UTF-8 text, so it is ignored"]
    evidence = parse_evidence_pairs(secrets.mask_run_secrets(text, context.graph).split("\n"))
    restore_name = secrets.build_name_restorer(context.node, context.graph)
    return {restore_name(key): values for key, values in evidence.items()}, []
