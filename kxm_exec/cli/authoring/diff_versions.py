"""Resolves the OLD and NEW arguments of `kxm diff`, and loads both versions."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import chdir
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from kxm_compile.base.errors import UsageError
from kxm_compile.base.paths import find_project_root, format_path, make_absolute
from kxm_compile.base.repository import find_repository_root
from kxm_compile.diagnostics.errors import LoadError
from kxm_compile.diff.versions import VersionEntry, load_version
from kxm_compile.pipeline.sources import parse_path_argument


class VersionSource(NamedTuple):
    name: str
    revision: str | None
    """None for files on disk."""
    paths: Sequence[Path]
    """Absolute. Empty until the default is applied."""


def resolve_versions(
    old: str | None, new: str | None, path_options: Sequence[str]
) -> tuple[VersionSource, VersionSource]:
    """Return the sources of both versions. Raises `UsageError` for an unknown argument."""
    old_source = _resolve_argument("OLD", "HEAD" if old is None else old)
    new_source = VersionSource("the working tree", None, ())
    if new is not None:
        new_source = _resolve_argument("NEW", new)
    elif not old_source.revision and _is_in_repository(old_source.paths[0]):
        old_source, new_source = _resolve_argument("OLD", "HEAD"), old_source
    paths = [make_absolute(parse_path_argument(path)) for path in path_options]
    if not paths:
        # `kxm diff main FILE` compares FILE with its version in `main`.
        paths = list(filter(_is_in_repository, (*old_source.paths, *new_source.paths)))
    paths = paths or [find_project_root(Path()) or Path.cwd()]
    return (
        old_source._replace(paths=old_source.paths or paths),
        new_source._replace(paths=new_source.paths or paths),
    )


def load_source(source: VersionSource) -> list[VersionEntry]:
    """Return the workflows of `source`. Raises `LoadError`, or `KxmError` if Git fails."""
    if source.revision is None:
        return load_version(source.paths, source.paths[0])
    from kxm_exec.integrations.git_export import export_definitions, find_working_tree

    working_tree = find_working_tree()
    names = [_get_repository_name(path, working_tree) for path in source.paths]
    with export_definitions(working_tree, source.revision) as export, chdir(export.directory):
        export.add_paths(names)
        paths = [export.directory / name for name in names]
        if source.name != source.revision and not os.path.lexists(paths[0]):
            raise UsageError("file_not_found", f"{source.name}: no such file or directory")
        try:
            return load_version(filter(os.path.lexists, paths), paths[0])
        except LoadError as error:
            raise _locate_in_revision(error, source.revision) from None


def _resolve_argument(parameter: str, argument: str) -> VersionSource:
    path = make_absolute(parse_path_argument(argument))
    is_path = os.path.lexists(path)
    if is_path and (os.path.isfile(path) or argument.startswith((".", os.sep))):  # noqa: PTH113
        return VersionSource(argument, None, [path])
    repository = find_repository_root(Path.cwd())
    if repository:
        from kxm_exec.integrations.git_export import is_commit

        revision, separator, name = argument.partition(":")
        if is_commit(repository, revision):
            if is_path:
                message = (
                    f"{parameter} `{argument}` is both a directory and a Git revision;"
                    f" write `./{argument}` or `{argument}~0`"
                )
                raise UsageError("usage_error", message)
            # As in Git, the path starts at the repository root unless it starts with a dot.
            base = Path() if name.startswith(("./", "../")) else repository
            paths = [make_absolute(base / name)] if separator else []
            return VersionSource(argument, revision, paths)
    if is_path:
        return VersionSource(argument, None, [path])
    if not repository:
        hint = "this directory is not in a Git repository, so specify two files or directories"
    elif argument == "HEAD":
        hint = "the repository has no commit yet, so specify two files or directories"
    elif ".." in argument.strip("./"):
        hint = "specify two revisions as separate arguments, not as a range"
    elif _is_workflow_id(argument):
        hint = f"to compare only that workflow, specify --id {argument}"
    else:
        hint = "check its spelling, or fetch the revision if this is a shallow clone"
    message = f"{parameter} `{argument}` is not a file, a directory or a Git revision; {hint}"
    raise UsageError("revision_unknown", message)


def _is_workflow_id(argument: str) -> bool:
    root = find_project_root(Path())
    return root is not None and os.path.lexists(root / ".kxm" / "workflows" / f"{argument}.yaml")


def _is_in_repository(path: Path) -> bool:
    repository = find_repository_root(Path.cwd())
    return repository is not None and find_repository_root(path) == repository


def _get_repository_name(path: Path, working_tree: Path) -> str:
    if not path.is_relative_to(working_tree):
        path = Path(os.path.realpath(path))
    if not path.is_relative_to(working_tree):
        message = f"{format_path(path)} is outside the repository {working_tree}"
        raise UsageError("usage_error", message)
    return path.relative_to(working_tree).as_posix()


def _locate_in_revision(error: LoadError, revision: str) -> LoadError:
    """Return `error` with each file named `REVISION:PATH`, as `git show` accepts it."""
    diagnostics = []
    for diagnostic in error.diagnostics:
        source_range, *related = (
            item._replace(file=f"{revision}:{item.file}")
            for item in (diagnostic.source_range, *diagnostic.related)
        )
        diagnostics.append(replace(diagnostic, source_range=source_range, related=tuple(related)))
    return LoadError(diagnostics)
