"""Removes ended runs with their logs, worktrees and refs."""

from __future__ import annotations

import shutil
import sys
from typing import Any, NamedTuple

from kxm_compile.base.errors import KxmError
from kxm_exec.runtime.engine.run_lookup import list_stored_runs
from kxm_exec.runtime.journal.history import TERMINAL_STATUSES
from kxm_exec.runtime.journal.journal import Journal
from kxm_exec.runtime.journal.store import RunFilter, RunRow
from kxm_exec.runtime.journal.workspace_state import Workspace
from kxm_exec.runtime.workspace import locks
from kxm_exec.runtime.workspace.diffs import open_repository
from kxm_exec.runtime.workspace.git import Git
from kxm_exec.runtime.workspace.state_directory import StateDirectory
from kxm_exec.runtime.workspace.unsaved_work import (
    describe_unsaved_work,
    list_containing_branches,
    list_refs,
)
from kxm_exec.runtime.workspace.working_tree import WorkingTree, locate_plan
from kxm_exec.runtime.workspace.worktree import Worktree


class PruneResult(NamedTuple):
    removed: list[str]
    """The ids of the removed runs."""
    kept: dict[str, str]
    """The reason for keeping each run that was old enough, by its id."""
    kept_branches: list[str]
    """The branches of removed runs that have unmerged commits or are checked out."""

    def to_json(self) -> dict[str, Any]:
        return {
            "removed": self.removed,
            "kept": [{"id": run_id, "reason": reason} for run_id, reason in self.kept.items()],
            "keptBranches": self.kept_branches,
        }


def prune_runs(home: StateDirectory, cutoff_ms: int, *, is_dry_run: bool) -> PruneResult:
    """Remove the runs that ended at or before `cutoff_ms`, unless that would lose work."""
    result = PruneResult([], {}, [])
    removed_rows: dict[StateDirectory, list[RunRow]] = {}
    for row, directory in list_stored_runs(home, sys.maxsize, RunFilter(before=(cutoff_ms + 1, 0))):
        if row.status not in TERMINAL_STATUSES:
            continue
        try:
            journal = directory.open_journal(row)
            if not journal.history.has_ended or journal.history.updated_at > cutoff_ms:
                continue
            reason = _remove_files(home, journal, result.kept_branches, is_dry_run)
        except (KxmError, OSError) as error:
            reason = str(error)
        if reason:
            result.kept[row.id] = reason
        else:
            result.removed.append(row.id)
            removed_rows.setdefault(directory, []).append(row)
    # The records go last, so that repeating an interrupted prune finds the remaining files.
    if not is_dry_run:
        for directory, rows in removed_rows.items():
            directory.store.delete_runs(rows)
    return result


def _remove_files(
    home: StateDirectory, journal: Journal, kept_branches: list[str], is_dry_run: bool
) -> str | None:
    """Remove all that the run has outside its store, or return the reason for keeping it."""
    run_id, workspace = journal.row.id, journal.history.workspace
    lock_path = locks.get_owner_lock_path(journal.state_path, run_id)
    if locks.is_owned(lock_path):
        return "its driver has not exited yet"
    if workspace and workspace.is_in_git:
        git = open_repository(workspace, home.project_root)
        tree_type = Worktree if workspace.is_worktree else WorkingTree
        tree = tree_type(locate_plan(workspace.plan, home.project_root), run_id)
        if reason := describe_unsaved_work(git, workspace, tree):
            return reason
        obsolete_refs = list_refs(git, tree.ref_prefix)
        branch = f"refs/heads/{workspace.plan.branch}"
        if workspace.is_worktree and branch in list_refs(git, branch):
            if _is_branch_obsolete(git, workspace, branch):
                obsolete_refs.append(branch)
            else:
                kept_branches.append(workspace.plan.branch)
        if not is_dry_run:
            tree.remove()
            git.run(
                "update-ref", "--stdin", stdin="".join(f"delete {ref}\n" for ref in obsolete_refs)
            )
    if not is_dry_run:
        if journal.log_directory.exists():
            shutil.rmtree(journal.log_directory)
        lock_path.unlink(missing_ok=True)
    return None


def _is_branch_obsolete(git: Git, workspace: Workspace, branch: str) -> bool:
    """Return whether a branch of the user's contains `branch`, and no one has it checked out."""
    checkout = git.read("for-each-ref", "--format=%(worktreepath)", branch)
    if checkout not in ("", str(workspace.path.resolve())):
        return False
    containing_branches = list_containing_branches(git, branch)
    return any(not name.startswith("refs/heads/kxm/") for name in containing_branches)
