"""Walks a directory tree and applies `.gitignore` files, without running Git."""

from __future__ import annotations

import fnmatch
import os
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from kxm_compile.base import source_files
from kxm_compile.base.repository import find_repository_root

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

_EXCLUDED_NAMES = frozenset((".git", ".hg", ".svn", "node_modules", "__pycache__"))
# These contain run output, not configuration.
_OUTPUT_DIRECTORIES = tuple(f"{os.sep}.kxm{os.sep}{name}" for name in ("assets", "logs", "state"))


class _Gitignore:
    """The patterns of one `.gitignore` file."""

    def __init__(self, directory: str, lines: list[str]) -> None:
        self.directory = directory
        self._lines = lines
        self.name_filter = re.compile("|".join(map(_translate_name_pattern, lines)))
        """Matches every name that the last component of a pattern matches: a fast pre-check."""

    @cached_property
    def patterns(self) -> GitIgnoreSpec:
        # The import is slow, and most searches meet no name that a pattern matches.
        from pathspec import GitIgnoreSpec

        try:
            return GitIgnoreSpec.from_lines(self._lines)
        except ValueError:
            return GitIgnoreSpec.from_lines(())  # Extra files are safer than a skipped definition.


def walk_files(
    directory: Path, suffixes: tuple[str, ...], predicate: Callable[[str], bool] = bool
) -> Iterator[str]:
    """Yield the files under the absolute `directory` that match `suffixes` and `predicate`.

    The order is deterministic. Skips ignored paths, installed packages and symlinked directories.
    """
    inherited = _read_ancestor_gitignores(directory)
    # An explicitly requested directory is searched even if Git ignores it.
    if _is_ignored(f"{directory}{os.sep}", directory.parts, inherited):
        inherited = ()
    provider = source_files.get_provider()
    stack = [(str(directory), inherited)]
    while stack:
        current_directory, gitignores = stack.pop()
        try:
            entries = {entry.name: entry for entry in provider.list_directory(current_directory)}
        except (PermissionError, FileNotFoundError):
            continue
        if "pyvenv.cfg" in entries:
            continue
        if ".gitignore" in entries:
            gitignores += _read_gitignore(Path(current_directory))
        for name, entry in sorted(entries.items()):
            path = entry.path
            if entry.is_dir(follow_symlinks=name == ".kxm"):
                if name in _EXCLUDED_NAMES or path.endswith(_OUTPUT_DIRECTORIES):
                    continue
                if not _is_ignored(path + os.sep, [name], gitignores):
                    stack.append((path, gitignores))
            elif (
                name.lower().endswith(suffixes)
                and entry.is_file()
                and predicate(path)
                and not _is_ignored(path, [name], gitignores)
            ):
                yield path


def _read_ancestor_gitignores(directory: Path) -> tuple[_Gitignore, ...]:
    """Return the `.gitignore` files from the repository root down to the parent of `directory`."""
    root = find_repository_root(directory)
    if root is None:
        return ()
    gitignores: tuple[_Gitignore, ...] = ()
    for ancestor in reversed(directory.parents):
        if ancestor.is_relative_to(root):
            gitignores += _read_gitignore(ancestor)
    return gitignores


def _read_gitignore(directory: Path) -> tuple[_Gitignore, ...]:
    """Return the directory's `.gitignore` as a 1-tuple, or `()` if it is absent or unusable."""
    path = directory / ".gitignore"
    if not source_files.is_file(path):
        return ()
    try:
        content = source_files.get_provider().read_bytes(path)
    except OSError:
        return ()  # Extra files are safer than a skipped definition.
    lines = content.decode("utf-8-sig", "surrogateescape").splitlines()
    return (_Gitignore(str(directory), lines),)


def _translate_name_pattern(line: str) -> str:
    """Return a regular expression for the names that the last component of `line` may match."""
    name = line.strip().removeprefix("!").rstrip("/").rpartition("/")[2]
    # `fnmatch` has no escapes, and does not negate a character class with `^`.
    return fnmatch.translate("*" if "\\" in name or "[^" in name else name)


def _is_ignored(path: str, names: Sequence[str], gitignores: tuple[_Gitignore, ...]) -> bool:
    """`names` are the last components of `path`, after its last parent that is not ignored."""
    if not any(gitignore.name_filter.match(name) for gitignore in gitignores for name in names):
        return False
    for gitignore in reversed(gitignores):
        relative_path = path[len(gitignore.directory) :].lstrip(os.sep)
        is_ignored = gitignore.patterns.check_file(relative_path).include
        if is_ignored is not None:
            return is_ignored
    return False
