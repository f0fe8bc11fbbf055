"""Helpers for the commands that change an existing run."""

from __future__ import annotations

from typing import Any

from kxm_compile.base.errors import KxmError
from kxm_exec.cli.framework.options import is_dry_run
from kxm_exec.cli.framework.output import is_interactive, print_result
from kxm_exec.queries.runtime_runs import build_run_detail
from kxm_exec.runtime import Run, Runtime


def open_run(run_id: str) -> Run:
    """Return the run, which records nothing under `--dry-run`. Raises as `Runtime.open` does."""
    run = Runtime().open(run_id, adopt=not is_dry_run())
    run.is_dry_run = is_dry_run()
    return run


def confirm_target(run: Run, action: str, error: KxmError) -> tuple[str, int]:
    """Return the current step and attempt if the user confirms them. Otherwise raise `error`."""
    if error.code != "step_required" or run.is_dry_run or not is_interactive():
        raise error
    from kxm_exec.cli.runs.approval_prompt import confirm_current_attempt

    if not confirm_current_attempt(run, action):
        raise error
    return error.details["step"], error.details["attempt"]


def print_run_result(run: Run, text: str, **fields: Any) -> None:
    """Print `text`, or under `--json` the status of `run` and `fields`."""
    if run.is_dry_run:
        fields["dryRun"] = True
    print_result(text, run=build_run_detail(run).to_status_json(), **fields)
