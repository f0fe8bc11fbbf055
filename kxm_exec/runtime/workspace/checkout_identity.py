"""Identifies a checkout among the worktrees of its repository, without starting Git."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple


class CheckoutIdentity(NamedTuple):
    common_directory: Path
    """The Git directory that all worktrees of the repository share."""
    project_path: Path
    """The project's root, relative to the top level of its worktree."""
    worktree_name: str
    """Git's name for a linked worktree, which survives a move; empty for the main one."""

    def is_same_project(self, other: CheckoutIdentity | None) -> bool:
        """Return whether `other` is the same directory in any worktree of this repository."""
        return other is not None and self[:2] == other[:2]


def find_top_level(directory: Path) -> Path | None:
    """Return the nearest of `directory` and its parents that has a `.git` entry.

    An empty `.git` directory, such as a mount point, does not count. A damaged repository does.
    """
    for candidate in (directory, *directory.parents):
        entry = candidate / ".git"
        if entry.is_file() or next(entry.glob("*"), None):
            return candidate
    return None


def identify_checkout(project_root: Path) -> CheckoutIdentity | None:
    """Return the identity of `project_root`, or None if it is missing or in no repository."""
    try:
        project_root = project_root.resolve(strict=True)
        if top_level := find_top_level(project_root):
            return _read_identity(top_level / ".git", project_root.relative_to(top_level))
    except (OSError, ValueError):
        return None
    return None


def _read_identity(git_directory: Path, project_path: Path) -> CheckoutIdentity:
    if git_directory.is_file():
        git_directory = git_directory.parent / _read_line(git_directory).removeprefix("gitdir: ")
    common_file = git_directory / "commondir"
    if not common_file.exists():
        return CheckoutIdentity(git_directory.resolve(), project_path, "")
    common_directory = (git_directory / _read_line(common_file)).resolve()
    return CheckoutIdentity(common_directory, project_path, git_directory.name)


def _read_line(path: Path) -> str:
    return os.fsdecode(path.read_bytes()).rstrip("\r\n")
