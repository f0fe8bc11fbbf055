"""Reads the differences between a run's checkpoints."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from kxm_compile.base.errors import KxmError
from kxm_exec.runtime.journal.history import Attempt, History
from kxm_exec.runtime.journal.workspace_state import Workspace
from kxm_exec.runtime.workspace.checkout_identity import identify_checkout
from kxm_exec.runtime.workspace.git import Git

_STATUSES = {"A": "added", "D": "deleted", "R": "renamed"}


class CommitRange(NamedTuple):
    old_commit: str
    new_commit: str


class TreeChange(NamedTuple):
    """A path's entry in the newer of two trees."""

    path: str
    mode: str
    object_id: str

    @property
    def is_deletion(self) -> bool:
        return self.mode == "000000"


class FileChange(NamedTuple):
    path: str
    """Relative to the top level of the repository."""
    status: str
    """`added`, `deleted`, `modified` or `renamed`."""
    old_path: str | None
    """Set for a renamed file."""
    insertion_count: int | None
    """None for a binary file, as is `deletion_count`."""
    deletion_count: int | None

    def to_json(self) -> dict[str, Any]:
        return {
            "path": self.path,
            "status": self.status,
            "oldPath": self.old_path,
            "insertions": self.insertion_count,
            "deletions": self.deletion_count,
        }


def require_checkpoints(history: History) -> Workspace:
    """Return the run's workspace. Raises `checkpoints_missing` if it is not in Git."""
    workspace = history.workspace
    if workspace is None or not workspace.is_in_git:
        cause = "it ran outside Git" if workspace else "it is simulated, or predates workspaces"
        raise KxmError("checkpoints_missing", f"the run recorded no changes, because {cause}")
    return workspace


def open_repository(workspace: Workspace, project_root: Path) -> Git:
    """Return the repository with the run's commits, which moves with `project_root`."""
    git_directory = Path(workspace.plan.git_directory)
    if not git_directory.exists() and (identity := identify_checkout(project_root)):
        git_directory = identity.common_directory
    return Git(git_directory, variables={"GIT_DIR": str(git_directory)})


def get_run_range(workspace: Workspace) -> CommitRange:
    """Return the range of the run's own changes, which excludes the user's uncommitted ones."""
    return CommitRange(workspace.plan.snapshot_commit, workspace.checkpoint.commit)


def list_attempt_ranges(attempts: Iterable[Attempt]) -> list[CommitRange]:
    """Return the ranges that `attempts` changed. Adjacent ranges are joined."""
    ranges: list[CommitRange] = []
    for attempt in attempts:
        old_commit, new_commit = attempt.start_commit, attempt.end_commit
        if old_commit and new_commit and old_commit != new_commit:
            if ranges and ranges[-1].new_commit == old_commit:
                old_commit = ranges.pop().old_commit
            ranges.append(CommitRange(old_commit, new_commit))
    return ranges


def list_tree_changes(git: Git, old_tree: str, new_tree: str) -> list[TreeChange]:
    """Return the paths that differ, with a rename as a deletion and an addition."""
    records = git.list_records("diff-tree", "-r", "-z", "--no-renames", old_tree, new_tree)
    changes = []
    for header, path in zip(records[::2], records[1::2], strict=True):
        _, mode, _, object_id, _ = header.split()
        changes.append(TreeChange(path, mode, object_id))
    return changes


def list_file_changes(git: Git, commits: CommitRange) -> list[FileChange]:
    """Return the changed files with their line counts."""
    records = iter(git.list_records("diff-tree", "-r", "-z", "-M", "--raw", "--numstat", *commits))
    statuses: list[str] = []
    changes: list[FileChange] = []
    # All raw records precede the numstat records, in the same order. A rename has two paths.
    for record in records:
        if record.startswith(":"):
            statuses.append(_STATUSES.get(record.split()[-1][0], "modified"))
            next(records)
            if statuses[-1] == "renamed":
                next(records)
            continue
        insertions, deletions, path = record.split("\t", 2)
        old_path = None
        if not path:
            old_path, path = next(records), next(records)
        counts = (None, None) if insertions == "-" else (int(insertions), int(deletions))
        changes.append(FileChange(path, statuses[len(changes)], old_path, *counts))
    return changes


def read_patch(git: Git, commits: CommitRange, paths: Sequence[str], *, binary: bool) -> str:
    """Return the patch of `paths`, or of all files. `os.fsencode` restores its exact bytes."""
    options = ["--binary"] if binary else []
    pathspecs = [f":(top,literal){path}" for path in paths]
    return git.run("diff-tree", "-r", "-p", "-M", *options, *commits, "--", *pathspecs)
