"""Resolves `source_options` to the definitions that `kxm lint` and `kxm gate validate` check."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from kxm_compile.pipeline.discovery import discover_sources, get_default_sources
from kxm_compile.pipeline.sources import ProjectSource, Source
from kxm_exec.base.secret_files import add_secret_files

if TYPE_CHECKING:
    from kxm_exec.integrations.git_export import GitExport


class SourceSelection(NamedTuple):
    paths: tuple[str, ...]
    sources: Sequence[Source]
    environment: Mapping[str, str] | None
    """None unless secrets are to be checked."""
    export: GitExport | None
    """Under `--staged`, the export of the index, which is now the working directory."""


def select_sources(
    paths: Sequence[str], file: str | None, check_secrets: bool | None, *, staged: bool
) -> SourceSelection:
    """Return the sources in `paths` and `file`, or the default sources if both are omitted."""
    if file is not None:
        paths = [*paths, file]
    export = None
    if staged:
        from kxm_exec.cli.framework.staged import enter_staged_tree

        export, paths = enter_staged_tree(paths)
    sources = discover_sources(paths) if paths else get_default_sources(os.environ)
    if check_secrets is None:
        check_secrets = bool(file) or not paths
    environment: Mapping[str, str] | None = os.environ if check_secrets else None
    if environment and not all(isinstance(source, ProjectSource) for source in sources):
        environment = add_secret_files(environment)
    return SourceSelection(tuple(paths), sources, environment, export)
