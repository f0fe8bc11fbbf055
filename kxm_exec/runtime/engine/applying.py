"""Applies a run's changes to a checkout."""

from __future__ import annotations

import fcntl
import shutil
from pathlib import Path
from typing import BinaryIO

from kxm_compile.base.errors import KxmError
from kxm_exec.runtime.journal.journal import Journal
from kxm_exec.runtime.workspace import locks
from kxm_exec.runtime.workspace.checkout_identity import find_top_level
from kxm_exec.runtime.workspace.diffs import get_run_range, require_checkpoints
from kxm_exec.runtime.workspace.git import Git
from kxm_exec.runtime.workspace.merging import WorkingTreeMerge
from kxm_exec.runtime.workspace.reservation import read_reservation
from kxm_exec.runtime.workspace.state_directory import StateDirectory


def apply_run(journal: Journal, project_root: Path, *, is_dry_run: bool) -> list[str]:
    """Merge the run's changes into the checkout of `project_root`. See `Run.apply`."""
    workspace = require_checkpoints(journal.history)
    commits = get_run_range(workspace)
    # No branch has these, and an agent's `git clean` deletes them from the worktree.
    kept_paths = set(workspace.plan.untracked_paths)
    top_level = find_top_level(project_root)
    if top_level is None:
        raise KxmError("checkpoints_missing", f"{project_root} is no longer in a Git repository")
    git_directory = Path(Git(top_level).read("rev-parse", "--absolute-git-dir"))
    scratch_directory = git_directory / "kxm-apply"
    with (git_directory / "kxm-apply.lock").open("ab") as apply_lock:
        fcntl.flock(apply_lock, fcntl.LOCK_EX)
        with _acquire_checkout(StateDirectory(project_root, read_only=True)):
            shutil.rmtree(scratch_directory, ignore_errors=True)
            scratch_directory.mkdir(mode=0o700)
            pending_ref = f"refs/kxm/{journal.row.id}/applying/{commits.new_commit}"
            try:
                merge = WorkingTreeMerge(top_level, scratch_directory, apply_lock)
                return merge.merge_changes(commits, pending_ref, kept_paths, is_dry_run=is_dry_run)
            finally:
                shutil.rmtree(scratch_directory, ignore_errors=True)


def _acquire_checkout(home: StateDirectory) -> BinaryIO:
    """Return the checkout's exclusive lock. Raises `checkout_busy` during an in-place run."""
    home.path.mkdir(mode=0o700, parents=True, exist_ok=True)
    is_reserved = home.store_path.exists() and read_reservation(home.path, home.store)
    if not is_reserved and (lock := locks.acquire_checkout(home.path, is_exclusive=True)):
        return lock
    message = "an in-place run is using the checkout; apply the changes when it has ended"
    raise KxmError("checkout_busy", message)
