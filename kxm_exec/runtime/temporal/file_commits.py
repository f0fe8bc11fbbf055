"""Carries the files that a panel's parallel calls leave, such as reports in `.kxm/assets`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from kxm_exec.runtime.journal.workspace_state import Checkpoint
from kxm_exec.runtime.workspace.git import Git, join_records
from kxm_exec.runtime.workspace.worktree import Worktree


def commit_call_files(git: Git, worktree: Worktree, checkpoint: Checkpoint) -> str | None:
    """Return a commit of `worktree`, or None if it equals `checkpoint`. Raises `git_failed`.

    The calls that share a worktree form a chain, because one may commit another's unfinished file.
    """
    ref = f"{worktree.ref_prefix}/checkpoint"
    (parent,) = git.resolve_revisions(ref)
    commit = worktree.commit_files(checkpoint._replace(commit=parent), "Files of a call").commit
    if commit == checkpoint.commit:
        return None
    git.update_refs({ref: commit})
    return commit


def merge_file_commits(git: Git, base: str, commits: Sequence[str]) -> tuple[str, list[str]]:
    """Return a commit with the changes of `commits` since `base`, and the conflicting paths.

    For such a path, the last of `commits` wins. Raises `git_failed`.
    """
    tips = git.read("merge-base", "--independent", *commits).split()
    entries_by_path: dict[str, str] = {}
    conflicts = set()
    for commit in sorted(tips, key=commits.index):
        records = git.list_records("diff-tree", "-r", "-z", "--no-renames", base, commit)
        for change, path in zip(records[::2], records[1::2], strict=True):
            _, mode, _, object_id, _ = change.split()
            entry = f"{mode} {object_id}\t{path}"
            if entries_by_path.get(path, entry) != entry:
                conflicts.add(path)
            entries_by_path[path] = entry
    with TemporaryDirectory() as directory:
        git = git.with_index(Path(directory, "index"))
        git.run("read-tree", base)
        git.run("update-index", "-z", "--index-info", stdin=join_records(entries_by_path.values()))
        tree = git.read("write-tree")
    return git.commit_tree(tree, base, "Files of a panel"), sorted(conflicts)
