"""The changes that a Runtime run made, as a whole, by step or by file."""

from __future__ import annotations

from kxm_exec.runtime import Run
from kxm_exec.runtime.engine.run_diff import RunDiff
from kxm_exec.runtime.workspace.diffs import FileChange


def get_run_diff(run: Run, step: str | None = None, attempt: int | None = None) -> RunDiff:
    """Return the changes of `run`, or of `step`. Raises `checkpoints_missing` or `step_unknown`."""
    return RunDiff(run.history, run.workflow, run.caller_root, step, attempt)


def list_changed_files(run: Run) -> list[FileChange]:
    """Return the files that `run` has changed; none if it has no checkpoints."""
    return get_run_diff(run).list_files() if run.workspace and run.workspace.is_in_git else []
