"""The compiler's input types: projects, standalone files and inline hub JSON."""

from __future__ import annotations

import os
import re
from collections.abc import Hashable, Mapping, Set
from pathlib import Path
from typing import NamedTuple

from kxm_compile.base.constants import FILE_VARIABLE, INLINE_VARIABLE
from kxm_compile.base.errors import UsageError
from kxm_compile.base.paths import expand_user
from kxm_compile.base.read_tracking import get_portable_name
from kxm_compile.diagnostics.document import Syntax


class ProjectSource(NamedTuple):
    root: Path
    selected_paths: Set[Path] | None = None
    """The requested workflow files, or None for all. Other workflows report only errors."""


class FileSource(NamedTuple):
    path: Path
    syntax: Syntax
    is_explicit: bool = True
    """False for a file from a directory search, which may not be a KXM definition."""


class InlineSource(NamedTuple):
    text: str


Source = ProjectSource | FileSource | InlineSource


class NoDefinitionsError(UsageError):
    """The searched paths contain no definition."""


def get_source_key(source: Source) -> Hashable:
    """Return the identity of `source` in the result cache, which never stores inline text."""
    if isinstance(source, FileSource):
        return get_portable_name(source.path), source.syntax, source.is_explicit
    if isinstance(source, InlineSource):
        return None
    paths = source.selected_paths
    names = None if paths is None else frozenset(map(get_portable_name, paths))
    return get_portable_name(source.root), names


def get_hub_source(environment: Mapping[str, str]) -> FileSource | InlineSource | None:
    """Return the source of the hub's definitions that `environment` configures, or None.

    Raises `UsageError` if it configures both inline JSON and a file.
    """
    inline_text = environment.get(INLINE_VARIABLE, "").strip()
    file_name = environment.get(FILE_VARIABLE, "").strip()
    if inline_text and file_name:
        message = f"both {INLINE_VARIABLE} and {FILE_VARIABLE} are set; unset one"
        raise UsageError("ambiguous_workflow_source", message)
    if file_name:
        return FileSource(expand_user(parse_path_argument(file_name)), "json")
    return InlineSource(inline_text) if inline_text else None


def parse_path_argument(argument: str | os.PathLike[str]) -> Path:
    """Return `argument` as a path. Raises `UsageError` if it is empty or is JSON text."""
    text = os.fspath(argument)
    if not text:
        raise UsageError("usage_error", "the path is empty; is a variable unset?")
    # Findings print their file name, and inline JSON can contain a secret.
    if "{" in text and re.match(r'[\s\[]*\{\s*"', text):
        message = f"expected a file path, but got JSON; pass inline JSON in {INLINE_VARIABLE}"
        raise UsageError("usage_error", message)
    return Path(text)
