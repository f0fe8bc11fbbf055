"""Finds the work of an ended run that is on no branch, which removing the run would destroy."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from kxm_compile.base.formatting import format_count
from kxm_exec.runtime.journal.workspace_state import Checkpoint, Workspace
from kxm_exec.runtime.workspace.checkout import ASSETS_DIRECTORY
from kxm_exec.runtime.workspace.committed_secrets import list_changed_paths
from kxm_exec.runtime.workspace.diffs import TreeChange, get_run_range, list_tree_changes
from kxm_exec.runtime.workspace.git import Git
from kxm_exec.runtime.workspace.working_tree import WorkingTree
from kxm_exec.runtime.workspace.worktree import Worktree


def describe_unsaved_work(git: Git, workspace: Workspace, tree: WorkingTree) -> str | None:
    """Return where the run has work that is on no branch, or None. Raises `git_failed`."""
    plan, checkpoint = workspace.plan, workspace.checkpoint
    if isinstance(tree, Worktree) and tree.is_created:
        if paths := _list_uncommitted_paths(tree, checkpoint):
            return f"its worktree {tree.path} has uncommitted changes, such as {paths[0]}"
        if tree.has_unsaved_files():
            return f"its worktree {tree.path} has a nested repository, or an unreadable file"
    for kind in ("partial", "applying"):
        for ref in list_refs(git, f"{tree.ref_prefix}/{kind}"):
            if not list_containing_branches(git, ref):
                return f"{ref} holds work that is on no branch"
    if workspace.is_worktree and not any(git.resolve_revisions(checkpoint.commit)):
        return None  # Another machine executed the run, and this clone never fetched its work.
    changes = list_tree_changes(git, *get_run_range(workspace))
    changed_paths = {change.path for change in changes}
    if workspace.is_worktree and list_containing_branches(git, checkpoint.branch_commit):
        # The branch lacks the user's untracked files, files with a secret, and ignored assets.
        assets_prefix = f"{Path(plan.subdirectory, ASSETS_DIRECTORY)}/"
        missing_paths = list_changed_paths(git, checkpoint.branch_commit, checkpoint.commit)
        work_paths = {path for path in missing_paths if not path.startswith(assets_prefix)}
        work_paths.update(plan.untracked_paths)
        changes = [change for change in changes if change.path in work_paths]
    if count := _count_uncommitted(git, changes, plan.base_commit):
        files = format_count(count, "file")
        return f"its changes to {files} are on no branch, only in commit {checkpoint.commit}"
    if not workspace.is_worktree:
        base_tree = plan.base_commit or git.read("hash-object", "-t", "tree", "--stdin", stdin="")
        (staged_commit,) = git.resolve_revisions(f"{tree.ref_prefix}/index")
        for commit in filter(None, (plan.snapshot_commit, staged_commit)):
            user_changes = list_tree_changes(git, base_tree, commit)
            overwritten = [change for change in user_changes if change.path in changed_paths]
            if _count_uncommitted(git, overwritten, plan.base_commit):
                return f"it overwrote uncommitted work, which is only in commit {commit}"
    return None


def list_refs(git: Git, prefix: str) -> list[str]:
    """Return the full names of the refs under `prefix`."""
    return git.read("for-each-ref", "--format=%(refname)", prefix).splitlines()


def list_containing_branches(git: Git, commit: str) -> list[str]:
    """Return the full names of the local branches that contain `commit`."""
    if not commit:
        return []
    options = ("--format=%(refname)", f"--contains={commit}")
    return git.read("for-each-ref", *options, "refs/heads").splitlines()


def _list_uncommitted_paths(worktree: Worktree, checkpoint: Checkpoint) -> list[str]:
    """Return the worktree's edits since its checkpoint, except those committed to a branch."""
    changed_paths = worktree.list_changes(checkpoint)  # First, because it repairs a stale `.git`.
    git = Git(worktree.path)
    if not list_containing_branches(git, "HEAD"):
        return ["its detached HEAD"]
    records = git.list_records("status", "--porcelain", "-z", "--no-renames", "-uall")
    dirty_paths = {record[3:] for record in records}
    return [path for path in changed_paths if path in dirty_paths]


def _count_uncommitted(git: Git, changes: Sequence[TreeChange], base_commit: str) -> int:
    """Count the `changes` whose content is neither in `base_commit` nor committed since."""
    object_ids = [change.object_id for change in changes if not change.is_deletion]
    if not object_ids:
        return 0
    exclusions = [f"^{base_commit}"] if base_commit else []
    listing = git.run("rev-list", "--objects", "--no-object-names", "--branches", *exclusions)
    committed_ids = set(listing.split())
    if base_commit:
        committed_ids.update(git.run("ls-tree", "-r", "--object-only", base_commit).split())
    return sum(object_id not in committed_ids for object_id in object_ids)
