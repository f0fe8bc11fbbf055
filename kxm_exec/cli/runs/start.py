"""The handler of `kxm run`."""

from __future__ import annotations

from contextlib import suppress
from io import BytesIO, TextIOWrapper
from typing import Any, BinaryIO

from kxm_compile.base.errors import UsageError
from kxm_exec.cli.framework.options import is_dry_run
from kxm_exec.cli.framework.output import print_result
from kxm_exec.cli.runs.driving import drive_in_background, drive_in_foreground
from kxm_exec.runtime import Run, Runtime
from kxm_exec.runtime.policy.parameters import parse_parameters

_MAX_PROMPT_BYTES = 1024 * 1024


def start_run(
    workflow_name: str | None,
    prompt_words: tuple[str, ...],
    prompt_file: BinaryIO | None,
    simulated: bool,
    trace: str | None,
    name: str | None,
    parameter_arguments: tuple[str, ...],
    base: str | None,
    in_place: bool,
    engine: str | None,
    apply: bool,
    detach: bool,
    wait: bool,
) -> None:
    """Create a run and drive it. Raises `UsageError` for invalid options or an invalid prompt."""
    check_apply_option(apply, detach=detach)
    if trace is not None and not simulated:
        raise UsageError("usage_error", "--trace requires a simulated run; add --simulated")
    if prompt_file and prompt_words:
        raise UsageError("brief_and_prompt", "specify PROMPT or --brief, not both")
    if workflow_name and len(workflow_name.split()) > 1 and not (prompt_words or prompt_file):
        # A workflow id cannot contain a space, so this argument is the prompt.
        prompt_words, workflow_name = (workflow_name,), None
    if prompt_file:
        prompt = _read_prompt(prompt_file)
    else:
        prompt = _decode_prompt(" ".join(prompt_words).encode(errors="surrogateescape"))
    if simulated and trace is None:
        trace = ""
    options: dict[str, Any] = {
        "prompt": prompt,
        "trace": trace,
        "name": name,
        "parameters": parse_parameters(parameter_arguments),
        "base": base,
        "in_place": in_place,
        "engine": engine,
    }
    runtime = Runtime()
    workflow = runtime.load_workflow(workflow_name)
    if is_dry_run():
        print_run_plan(workflow.graph.id, runtime.check_run(workflow, **options))
    else:
        drive_new_run(runtime.start(workflow, **options), detach=detach, wait=wait, apply=apply)


def check_apply_option(apply: bool, *, detach: bool) -> None:
    """Raise `UsageError` for `--apply --detach`, which would edit the user's files unannounced."""
    if apply and detach:
        hint = "omit --detach, or use `kxm runs apply RUN` later"
        raise UsageError("usage_error", f"--apply requires a run in the foreground; {hint}")


def print_run_plan(workflow_id: str, notes: list[str]) -> None:
    """Print the result of `--dry-run`."""
    lines = [f"note: {note}" for note in notes]
    lines.append(f"run plan: workflow {workflow_id} can run here (no run created)")
    print_result("\n".join(lines), dryRun=True, workflow=workflow_id, notes=notes)


def drive_new_run(run: Run, *, detach: bool, wait: bool, apply: bool) -> None:
    """Drive `run` in the background or, printing all of its events, in the foreground."""
    if detach:
        drive_in_background(run, wait=wait)
    else:
        drive_in_foreground(run, wait=wait, is_new=True, apply=apply)


def _read_prompt(file: BinaryIO) -> str:
    content = file.read(_MAX_PROMPT_BYTES + 1)
    if len(content) > _MAX_PROMPT_BYTES:
        message = "the --brief file exceeds 1 MiB; refer to larger files by path"
        raise UsageError("brief_too_large", message)
    prompt = _decode_prompt(content)
    if not prompt.strip():
        message = "the --brief file is empty; to run with no prompt, omit --brief"
        raise UsageError("brief_empty", message)
    return prompt


def _decode_prompt(content: bytes) -> str:
    # UTF-16 without a BOM would decode as UTF-8, with a NUL after each character.
    if b"\0" not in content:
        with suppress(UnicodeDecodeError):
            return TextIOWrapper(BytesIO(content), encoding="utf-8-sig").read()
    raise UsageError("invalid_utf8", "the prompt is not UTF-8 text; save it as UTF-8")
