"""Resolves path arguments to the projects and files to compile."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from kxm_compile.base import source_files
from kxm_compile.base.constants import FILE_VARIABLE
from kxm_compile.base.errors import UsageError
from kxm_compile.base.paths import find_project_root, is_project_root, make_absolute
from kxm_compile.diagnostics.document import Document, Syntax
from kxm_compile.pipeline.file_walk import walk_files
from kxm_compile.pipeline.sources import (
    FileSource,
    ProjectSource,
    Source,
    get_hub_source,
    parse_path_argument,
)

WORKFLOW_SCHEMA_ID = "kxm.workflow.v1"
DEFINITION_SUFFIXES = (".json", ".yaml", ".yml")
_DEFINITION_MARKERS = {"yaml": (WORKFLOW_SCHEMA_ID,), "json": ('"promptTemplate"', '"secretEnv"')}
_MAX_SNIFFED_BYTES = 1 << 20
_PROJECT_DIRECTORIES = ("agents", "models", "roles", "workflows", "repo", "project", "config")
_PROJECT_FILES = (
    *("project.yaml", "gates.yaml", "routes.yaml", "harnesses.yaml", "roster.yaml"),
    *("runtime.yaml", "template-provenance.yaml"),
)


def discover_sources(paths: Iterable[str | os.PathLike[str]]) -> list[Source]:
    """Return the sources at `paths` without duplicates: projects first, then standalone files.

    Raises `UsageError` for a path that is empty or is JSON text.
    """
    selected_by_root: dict[Path, set[Path]] = defaultdict(set)
    fully_selected_roots: set[Path] = set()
    files: dict[Path, FileSource] = {}
    for argument in paths:
        path = make_absolute(parse_path_argument(argument))
        is_directory = source_files.is_directory(path)
        sources = _search_directory(path) if is_directory else _resolve_file(path)
        for source in sources:
            if isinstance(source, FileSource):
                if source.is_explicit or source.path not in files:
                    files[source.path] = source
            else:
                selected_by_root[source.root].update(source.selected_paths or ())
                if source.selected_paths is None:
                    fully_selected_roots.add(source.root)
    projects = [
        ProjectSource(root, None if root in fully_selected_roots else selected_paths)
        for root, selected_paths in selected_by_root.items()
    ]
    return [*projects, *files.values()]


def get_default_sources(environment: Mapping[str, str]) -> list[Source]:
    """Return the hub source that `environment` configures, or else the enclosing project.

    Raises `UsageError` if there is neither.
    """
    if source := get_hub_source(environment):
        return [source]
    if root := find_project_root(Path()):
        return [ProjectSource(root)]
    message = f"specify a file or directory, set {FILE_VARIABLE}, or run this inside a KXM project"
    raise UsageError("workflow_source_required", message)


def get_syntax(path: Path) -> Syntax:
    """Return "yaml" for a `.yaml` or `.yml` file, and "json" for any other."""
    return "yaml" if path.suffix.lower() in (".yaml", ".yml") else "json"


def is_definition(document: Document, path: Path) -> bool:
    """Return whether a discovered file is intended as a definition, whether or not it is valid."""
    data = document.data
    if data is None:
        return True
    if document.syntax == "json":
        return any(map(_is_hub_definition, data if isinstance(data, list) else [data]))
    if not isinstance(data, dict):
        return False
    has_reserved_path = path.parts[-3:-1] == (".kxm", "workflows") or is_repository_file(path)
    return has_reserved_path or WORKFLOW_SCHEMA_ID in data.values()


def is_repository_file(path: Path) -> bool:
    """Return whether `path` is a repository definition, which can exist outside any project."""
    return path.parts[-3:] == (".kxm", "repo", "repo.yaml")


def is_definition_candidate(path: str) -> bool:
    """Return whether the file at `path` may be a definition, without parsing it."""
    syntax = "json" if path.lower().endswith(".json") else "yaml"
    return is_candidate_file(path, _DEFINITION_MARKERS[syntax])


def is_candidate_file(path: str, markers: Iterable[str]) -> bool:
    """Return whether the file at `path` is in a `.kxm` directory or contains one of `markers`."""
    if f"{os.sep}.kxm{os.sep}" in path and _find_kxm_directory(Path(path)):
        return True
    try:
        head = source_files.get_provider().read_bytes(path, _MAX_SNIFFED_BYTES)
    except OSError:
        return False
    # Removing NUL bytes lets a UTF-16 file match, so that its encoding error is reported.
    head = head.replace(b"\0", b"")
    return any(marker.encode() in head for marker in markers)


def _is_hub_definition(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    return "promptTemplate" in value or ("stages" in value and "secretEnv" in value)


def _resolve_file(path: Path) -> Iterator[FileSource | ProjectSource]:
    root = _find_owning_project(path)
    if root is None or not source_files.exists(path, follow_symlinks=False):
        yield FileSource(path, get_syntax(path))
    elif path.parent == root / ".kxm" / "workflows" and get_syntax(path) == "yaml":
        yield ProjectSource(root, {path})
    elif is_project_file(path, root):
        yield ProjectSource(root)
    else:
        yield ProjectSource(root, set())
        yield FileSource(path, get_syntax(path))


def _search_directory(directory: Path) -> Iterator[FileSource | ProjectSource]:
    # A placeholder child also finds the project when `directory` is `.kxm` itself.
    enclosing_root = _find_owning_project(directory / "placeholder")
    roots = {enclosing_root} if enclosing_root else set()
    for path in map(Path, walk_files(directory, DEFINITION_SUFFIXES, is_definition_candidate)):
        root = _find_owning_project(path, allow_incomplete=True)
        if root:
            roots.add(root)
        if not (root and is_project_file(path, root)):
            yield FileSource(path, get_syntax(path), is_explicit=False)
    yield from map(ProjectSource, sorted(roots))


def _find_owning_project(path: Path, *, allow_incomplete: bool = False) -> Path | None:
    """Return the root of the project whose `.kxm` directory contains `path`, or None.

    With `allow_incomplete`, agents or gates without a `project.yaml` also count as a project.
    """
    directory = _find_kxm_directory(path)
    if not directory:
        return None
    if is_project_root(directory.parent):
        return directory.parent
    marker_paths = directory / "agents", directory / "gates.yaml"
    if allow_incomplete and any(map(source_files.exists, marker_paths)):
        return directory.parent
    return None


def _find_kxm_directory(path: Path) -> Path | None:
    """Return the `.kxm` directory that contains `path`, unless a nested checkout contains it."""
    if ".kxm" not in path.parts:
        return None
    for directory in path.parents:
        if directory.name == ".kxm":
            return directory
        if directory.name not in _PROJECT_DIRECTORIES and source_files.exists(
            directory / ".git", follow_symlinks=False
        ):
            break
    return None


def is_project_file(path: Path, root: Path) -> bool:
    """Return whether compiling the project at `root` includes `path`."""
    top_level_name = path.parts[len(root.parts) + 1]
    if top_level_name in _PROJECT_DIRECTORIES:
        return get_syntax(path) == "yaml" or top_level_name == "config"
    return top_level_name in _PROJECT_FILES
