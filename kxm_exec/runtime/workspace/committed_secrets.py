"""Finds the files in which a step wrote a secret. Functions raise `git_failed`."""

from __future__ import annotations

from collections.abc import Sequence

from kxm_exec.base.redaction import is_credential_like
from kxm_exec.process.environment import list_secret_variants
from kxm_exec.runtime.journal.workspace_state import Checkpoint
from kxm_exec.runtime.workspace.git import Git


def list_withheld_paths(
    git: Git, parent: Checkpoint, tree: str, secrets: Sequence[str]
) -> set[str]:
    """Return the files of `tree` that must keep the version that the branch of `parent` has."""
    paths = list_paths_with_secrets(git, parent.branch_commit, tree, secrets)
    # A file stays withheld until it changes, also in a process that does not have the secret.
    if earlier_paths := list_changed_paths(git, parent.branch_commit, parent.commit):
        paths |= earlier_paths - list_changed_paths(git, parent.commit, tree)
    return paths


def list_paths_with_secrets(
    git: Git, old_tree: str, new_tree: str, secrets: Sequence[str]
) -> set[str]:
    """Return the files that have a secret in `new_tree` which they lack in `old_tree`."""
    paths: set[str] = set()
    for variant in list_secret_variants(secrets):
        is_searchable = is_credential_like(variant) and "\n" not in variant
        if is_searchable and (matches := _find_text(git, new_tree, variant)):
            paths |= matches - _find_text(git, old_tree, variant)
    return paths


def list_changed_paths(git: Git, old_tree: str, new_tree: str) -> set[str]:
    """Return the paths that differ between two trees or commits."""
    if old_tree == new_tree:
        return set()
    return set(git.list_records("diff-tree", "-r", "-z", "--name-only", old_tree, new_tree))


def _find_text(git: Git, tree: str, text: str) -> set[str]:
    # The text is on standard input, because other users can read a process's arguments.
    options = ("--fixed-strings", "--files-with-matches", "--no-color", "-z", "-f", "-")
    output = git.run("grep", *options, tree, stdin=text, allowed_codes=(0, 1))
    return {record.removeprefix(f"{tree}:") for record in output.split("\0") if record}
