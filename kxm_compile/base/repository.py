"""Computes paths relative to the repository root, as Git and CI services require."""

from __future__ import annotations

import os
from pathlib import Path

from kxm_compile.base import source_files
from kxm_compile.base.paths import make_absolute, make_relative


def find_repository_root(directory: Path) -> Path | None:
    """Return the nearest directory, from `directory` upward, that has a `.git` entry."""
    candidates = (directory, *directory.parents)
    return next(
        (
            parent
            for parent in candidates
            if source_files.exists(parent / ".git", follow_symlinks=False)
        ),
        None,
    )


def get_repository_path(path: Path) -> Path:
    """Return `path` relative to the repository root, with symlinked directories resolved.

    The working directory's repository is used if it contains `path`, and otherwise the file's
    repository. Outside any repository, the result is relative to the working directory.
    """
    path = make_absolute(path)
    resolved = Path(os.path.realpath(path.parent), path.name)
    root = find_repository_root(Path.cwd())
    if root is None or not resolved.is_relative_to(root):
        root = find_repository_root(resolved.parent)
    return resolved.relative_to(root) if root else make_relative(path, Path())
