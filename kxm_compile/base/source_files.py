"""The pipeline's only access to the user's files, through a replaceable `SourceProvider`."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol

StrPath = str | os.PathLike[str]


class DirectoryEntry(Protocol):
    """The part of `os.DirEntry` that the pipeline uses."""

    @property
    def name(self) -> str: ...
    @property
    def path(self) -> str: ...
    def is_dir(self, *, follow_symlinks: bool = True) -> bool: ...
    def is_file(self, *, follow_symlinks: bool = True) -> bool: ...
    def is_symlink(self) -> bool: ...


class SourceProvider:
    """Reads the disk. A subclass can overlay or record reads. Each method raises `OSError`."""

    def read_bytes(self, path: StrPath, max_bytes: int = -1) -> bytes:
        """Return the first `max_bytes` of the file at `path`, or all of it by default."""
        with open(path, "rb") as file:  # noqa: PTH123 - a Path would double the cost
            # `read` allocates `max_bytes` first, which takes longer than reading a small file.
            is_within_limit = 0 < os.fstat(file.fileno()).st_size < max_bytes
            return file.read(-1 if is_within_limit else max_bytes)

    def list_directory(self, path: StrPath) -> Sequence[DirectoryEntry]:
        """Return the entries of the directory at `path`, in any order."""
        return list(os.scandir(os.fspath(path)))

    def get_file_type(self, path: StrPath, *, follow_symlinks: bool = True) -> int:
        """Return the type of the file at `path`, such as `stat.S_IFREG`."""
        return stat.S_IFMT(os.stat(path, follow_symlinks=follow_symlinks).st_mode)  # noqa: PTH116


_DISK_PROVIDER = SourceProvider()
_provider = ContextVar("source_provider", default=_DISK_PROVIDER)


def get_provider() -> SourceProvider:
    """Return the provider of the current context."""
    return _provider.get()


@contextmanager
def use_provider(provider: SourceProvider) -> Iterator[None]:
    """Route the pipeline's reads through `provider` within the block."""
    token = _provider.set(provider)
    try:
        yield
    finally:
        _provider.reset(token)


def exists(path: StrPath, *, follow_symlinks: bool = True) -> bool:
    """Return whether `path` exists and is accessible."""
    return _find_file_type(path, follow_symlinks) is not None


def is_file(path: StrPath) -> bool:
    """Return whether `path` is a regular file, or a symlink to one."""
    return _find_file_type(path, follow_symlinks=True) == stat.S_IFREG


def is_directory(path: StrPath) -> bool:
    """Return whether `path` is a directory, or a symlink to one."""
    return _find_file_type(path, follow_symlinks=True) == stat.S_IFDIR


def is_symlink(path: StrPath) -> bool:
    """Return whether `path` is a symlink."""
    return _find_file_type(path, follow_symlinks=False) == stat.S_IFLNK


def list_names(directory: StrPath) -> list[str]:
    """Return the sorted names in `directory`, or an empty list if it cannot be listed."""
    try:
        return sorted(entry.name for entry in get_provider().list_directory(directory))
    except (OSError, ValueError):
        return []


def _find_file_type(path: StrPath, follow_symlinks: bool) -> int | None:
    try:
        return get_provider().get_file_type(path, follow_symlinks=follow_symlinks)
    except (OSError, ValueError):
        return None
