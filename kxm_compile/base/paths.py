"""Path helpers and project root lookup."""

from __future__ import annotations

import os
from pathlib import Path

from kxm_compile.base import source_files


def find_project_root(path: Path) -> Path | None:
    """Return the nearest project root at or above `path`, or None."""
    path = make_absolute(path)
    return next(filter(is_project_root, (path, *path.parents)), None)


def is_project_root(directory: Path) -> bool:
    """Return whether `directory` contains `.kxm/project.yaml`."""
    return source_files.exists(directory / ".kxm" / "project.yaml", follow_symlinks=False)


def make_absolute(path: Path) -> Path:
    """Return `path` as an absolute path without `..` components.

    Other symlinks are not resolved, because findings report them under the user's name for them.
    """
    path = path.absolute()
    parts = path.parts
    if ".." not in parts:
        return path
    # `link/..` is the parent of the link's target, so resolve the path up to the last `..`.
    prefix_length = len(parts) - parts[::-1].index("..")
    return Path(os.path.realpath(Path(*parts[:prefix_length])), *parts[prefix_length:])


def expand_user(path: str | Path) -> Path:
    """Return `path` with `~` expanded. As in a shell, an unknown `~user` is left unchanged."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 - Path raises for an unknown user


def make_relative(path: Path, base_directory: Path) -> Path:
    """Return `path` relative to `base_directory`, or absolute if it is on another drive."""
    try:
        return Path(os.path.relpath(path, base_directory))
    except ValueError:
        return make_absolute(path)


def format_path(path: Path) -> str:
    """Return `path` for display: with `/`, and relative if it is in the working directory."""
    prefix = os.getcwd() + os.sep  # noqa: PTH109 - Path is slower
    return str(path).removeprefix(prefix).replace(os.sep, "/")
