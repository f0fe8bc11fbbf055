"""A run's workspace, as its journal describes it."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from kxm_exec.runtime.journal.events import WorkspacePlanned


class Checkpoint(NamedTuple):
    commit: str
    """Has all of the workspace's files, the user's untracked ones included."""
    branch_commit: str
    """The branch's tip at that time; empty for a branch without a commit."""
    branch: str
    """Empty for a detached HEAD."""


class Workspace:
    """The run's own changes are those from `snapshot_commit` to `checkpoint.commit`."""

    def __init__(self, plan: WorkspacePlanned) -> None:
        self.plan = plan
        self.mode = plan.mode
        self.path = Path(plan.path)
        self.working_directory = self.path / plan.subdirectory
        self.is_in_git = bool(plan.git_directory)
        self.is_worktree = plan.mode == "worktree"
        self.base_commit = plan.base_commit or None
        self.snapshot_commit = plan.snapshot_commit or None
        self.checkpoint = Checkpoint(plan.commit, plan.branch_commit, plan.branch)
        """The latest one."""
        self.is_prepared = False

    @property
    def branch(self) -> str | None:
        return self.checkpoint.branch or None

    @property
    def head_commit(self) -> str | None:
        """The tip of the run's branch. In place, where it has none, the latest checkpoint."""
        commit = self.checkpoint.branch_commit if self.is_worktree else self.checkpoint.commit
        return commit or None
