"""The result of linting one unit. Loading it from the cache imports this module, but no rule."""

from __future__ import annotations

from typing import NamedTuple

from kxm_compile.diagnostics.diagnostic import Report


class UnitReport(NamedTuple):
    """Paths are portable names, so that a cached report also applies to a copy of the tree."""

    report: Report
    used_entries: set[tuple[str, int]]
    ignore_roots: set[str]
    checked_names: list[str]
