"""The handlers of `kxm runs drive` and `kxm runs cancel`."""

from __future__ import annotations

from kxm_compile.base.errors import KxmError
from kxm_exec.cli.runs.driving import drive_in_background, drive_in_foreground
from kxm_exec.cli.runs.mutation import confirm_target, open_run, print_run_result
from kxm_exec.runtime.engine.run import Recovery, ResumeOptions


def resume_run(
    run_id: str,
    wait: bool,
    detach: bool,
    recover: Recovery | None,
    step: str | None,
    attempt: int | None,
    accept_changes: bool,
    route: str | None,
) -> None:
    """Drive an existing run. Raises the errors of `Run.check_recovery` and `Run.drive`."""
    run = open_run(run_id)
    try:
        run.check_recovery(recover, step, attempt, route)
    except KxmError as error:
        step, attempt = confirm_target(run, f"--recover {recover}", error)
    options = ResumeOptions(
        recover=recover, step=step, attempt=attempt, accept_changes=accept_changes, route=route
    )
    if run.is_dry_run:
        print_run_result(run, f"would drive run {run.id}, which is {run.status}")
    elif detach:
        drive_in_background(run, wait=wait, **options)
    else:
        drive_in_foreground(run, wait=wait, **options)


def cancel_run(run_id: str) -> None:
    """Cancel a run and print its status. A run that has already ended is not an error."""
    run = open_run(run_id)
    is_requested = run.cancel()
    text = f"run {run.id}: {run.status}"
    if not is_requested:
        text += "; it had already ended"
    elif run.is_dry_run:
        text = f"would cancel run {run.id}"
    elif not run.history.has_ended:
        text += "; its driver has not stopped yet"
    print_run_result(run, text, idempotent=not is_requested)
