"""The handler of `kxm runs retry`."""

from __future__ import annotations

from kxm_exec.cli.framework.options import is_dry_run
from kxm_exec.cli.runs.start import check_apply_option, drive_new_run, print_run_plan
from kxm_exec.runtime import Runtime


def retry_run(
    run_id: str,
    from_step: str | None,
    reload: bool,
    keep_changes: bool,
    name: str | None,
    apply: bool,
    detach: bool,
    wait: bool,
) -> None:
    """Create a retry and drive it. Raises the errors of `Runtime.retry`."""
    check_apply_option(apply, detach=detach)
    runtime = Runtime()
    if is_dry_run():
        notes = runtime.check_retry(
            run_id, from_step, reload=reload, keep_changes=keep_changes, name=name
        )
        print_run_plan(runtime.open(run_id, adopt=False).journal.row.workflow, notes)
        return
    run = runtime.retry(run_id, from_step, reload=reload, keep_changes=keep_changes, name=name)
    drive_new_run(run, detach=detach, wait=wait, apply=apply)
