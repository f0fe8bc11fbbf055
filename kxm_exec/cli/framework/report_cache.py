"""Applies the result cache to the report of `kxm gate validate` or `kxm lint`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path

from kxm_compile.base.cache_store import CacheFile
from kxm_compile.base.result_cache import ResultCache
from kxm_compile.diagnostics.diagnostic import Report
from kxm_compile.pipeline.sources import FileSource, InlineSource, get_source_key
from kxm_exec.cli.framework.cache_directory import find_cache_directory
from kxm_exec.cli.framework.source_selection import SourceSelection


def get_report(
    selection: SourceSelection,
    options: object,
    build_report: Callable[[ResultCache | None], Report],
    *,
    no_cache: bool,
) -> Report:
    """Return the cached report for `selection` and `options`, or the result of `build_report`."""
    directory = find_cache_directory(no_cache=no_cache)
    if directory is None or _reads_secrets(selection):
        return build_report(None)
    # An export of the index has a new directory on every run.
    scope = ("index", selection.export.working_tree) if selection.export else Path.cwd()
    cache = ResultCache(CacheFile(directory, (scope, selection.paths, options)))
    sources_key = tuple(map(get_source_key, selection.sources))
    return cache.run_command(("report", sources_key), partial(build_report, cache))


def _reads_secrets(selection: SourceSelection) -> bool:
    """Return whether the report depends on environment variables, which are never stored."""
    checks_secrets = selection.environment is not None
    return any(
        isinstance(source, InlineSource)
        or (checks_secrets and isinstance(source, FileSource) and source.syntax == "json")
        for source in selection.sources
    )
