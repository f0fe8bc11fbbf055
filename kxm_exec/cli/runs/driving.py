"""Drives a run in the foreground or starts a background driver, for `run` and `runs drive`."""

from __future__ import annotations

import sys
from typing import Any, NoReturn, Unpack

from kxm_compile.base.errors import KxmError
from kxm_exec.cli.framework.output import ExitCode, is_interactive, print_result
from kxm_exec.cli.runs.formatting import format_current_status
from kxm_exec.cli.runs.progress import ProgressPrinter
from kxm_exec.queries.runtime_runs import build_run_detail
from kxm_exec.runtime import Run
from kxm_exec.runtime.engine.run import ResumeOptions
from kxm_exec.runtime.engine.signals import capture_stop_signals

_EXIT_CODES_BY_STATUS = {
    "completed": ExitCode.OK,
    "failed": ExitCode.FAILED,
    "cancelled": ExitCode.FAILED,
}
_SIGNAL_EXIT_CODE_OFFSET = 128
_RESUMABLE_ERROR_PREFIXES = ("store_", "io_", "git_")


def drive_in_foreground(
    run: Run,
    *,
    wait: bool,
    is_new: bool = False,
    apply: bool = False,
    **options: Unpack[ResumeOptions],
) -> NoReturn:
    """Drive `run` and print its progress, then exit with the exit code of its status."""
    progress = ProgressPrinter(run, is_new=is_new, is_blocking=wait)
    if run.history.has_ended:
        progress.print_text("the run had already ended, so no step was run")
    prompt = None
    if is_interactive():
        from kxm_exec.cli.runs.approval_prompt import ApprovalPrompt

        prompt = ApprovalPrompt(run, progress)
    with capture_stop_signals() as received_signals:
        try:
            run.drive(
                wait=wait or prompt is not None,
                on_progress=prompt.poll_input if prompt else progress.print_updates,
                should_stop=lambda: bool(received_signals or (prompt and prompt.is_dismissed)),
                **options,
            )
        except (KxmError, OSError) as error:
            if isinstance(error, OSError) or error.code.startswith(_RESUMABLE_ERROR_PREFIXES):
                progress.print_text(f"the run is saved; resume it with: kxm runs drive {run.id}")
            raise
        finally:
            progress.print_updates(is_final=True)
    if received_signals and prompt and run.status == "waiting":
        progress.print_text("")  # Terminates the prompt's line.
    _report_status(run, progress, apply=apply)
    if run.history.has_ended:
        sys.exit(_EXIT_CODES_BY_STATUS[run.status])
    if received_signals:
        sys.exit(_SIGNAL_EXIT_CODE_OFFSET + received_signals[0])
    sys.exit(ExitCode.WAITING)


def _report_status(run: Run, progress: ProgressPrinter, *, apply: bool) -> None:
    """Print the run's status. With `apply`, also apply the changes of a completed run."""
    detail = build_run_detail(run)
    fields: dict[str, Any] = {"run": detail.to_status_json()}
    progress.print_text(format_current_status(detail, has_actions=not apply))
    if apply and run.workspace and run.workspace.is_worktree:
        from kxm_exec.cli.runs.changes import format_applied_paths

        apply_command = f"kxm runs apply {run.name or run.id}"
        if run.status == "completed":
            try:
                fields["applied"] = run.apply()
            except KxmError as error:
                progress.print_text(f"the changes are saved; apply them with: {apply_command}")
                error.details.update(fields)
                raise
            progress.print_text(format_applied_paths(run, fields["applied"]))
        elif not run.history.has_ended:
            progress.print_text(f"nothing was applied; when the run completes: {apply_command}")
    print_result("", ok=run.status not in ("failed", "cancelled"), **fields)


def drive_in_background(run: Run, *, wait: bool, **options: Unpack[ResumeOptions]) -> None:
    """Start a background driver for `run`, unless it has one, has ended or is blocked."""
    is_detached = run.detach(wait=wait, **options)
    if not (is_detached or run.is_driven):
        drive_in_foreground(run, wait=False)  # The run has ended or is blocked: report its status.
    print_result(
        f"run {run.id} is running in the background\nfollow it: kxm runs drive {run.id} --wait",
        run=build_run_detail(run).to_status_json(),
    )
