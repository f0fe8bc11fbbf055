"""Implements `--staged`, which runs a command on the files that the next commit will contain."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import chdir
from pathlib import Path
from typing import NamedTuple

import click

from kxm_compile.base.errors import UsageError
from kxm_compile.base.paths import make_absolute
from kxm_compile.base.terminal import escape_line
from kxm_compile.pipeline.sources import parse_path_argument
from kxm_exec.cli.framework.cache_directory import find_cache_directory
from kxm_exec.integrations.git_export import GitExport, export_definitions, find_working_tree


class StagedPaths(NamedTuple):
    export: GitExport
    paths: list[str]
    """The command's paths, relative to the repository root."""


def enter_staged_tree(paths: Sequence[str]) -> StagedPaths:
    """Change to an export of the index until the command ends. `paths` defaults to `.`.

    Raises `UsageError` if a path is outside the repository, and `KxmError` if Git fails.
    """
    working_tree = find_working_tree()
    names = [_get_index_name(path, working_tree) for path in paths or ["."]]
    context = click.get_current_context()
    cache_directory = find_cache_directory(no_cache=context.params.get("no_cache", False))
    export = context.with_resource(export_definitions(working_tree, None, cache_directory))
    export.add_paths(names)
    for name in export.list_modified():
        click.echo(f"note: unstaged changes to {escape_line(name)} are not checked", err=True)
    context.with_resource(chdir(export.directory))
    return StagedPaths(export, names)


def _get_index_name(argument: str, working_tree: Path) -> str:
    path = make_absolute(parse_path_argument(argument))
    if not path.is_relative_to(working_tree):
        path = Path(os.path.realpath(path))
    if not path.is_relative_to(working_tree):
        message = f"--staged checks paths in {working_tree}, and {argument} is outside it"
        raise UsageError("usage_error", message)
    return path.relative_to(working_tree).as_posix()
