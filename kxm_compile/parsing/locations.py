"""Converts findings to diagnostics by resolving their key paths to lines and columns."""

from __future__ import annotations

from typing import Literal

from kxm_compile.diagnostics.diagnostic import Diagnostic
from kxm_compile.diagnostics.document import Location
from kxm_compile.diagnostics.findings import Finding
from kxm_compile.parsing.excerpts import resolve_source_range


def resolve_finding(finding: Finding) -> Diagnostic:
    """Return the diagnostic for `finding`."""
    fix_safety: Literal["safe", "unsafe"] | None = None
    if finding.fix:
        fix_safety = "safe" if finding.fix.safe else "unsafe"
    return Diagnostic(
        severity=finding.severity,
        code=finding.code,
        message=finding.message,
        source_range=resolve_source_range(finding.location),
        help=finding.help,
        related=tuple(map(resolve_source_range, finding.related)),
        step=finding.step,
        outcome=finding.outcome,
        trace=finding.trace,
        data=finding.data,
        fix=fix_safety,
        definition=None if finding.trace is None else _get_definition_id(finding.location),
        logical_path=_get_logical_path(finding.location),
    )


def _get_definition_id(location: Location) -> str | None:
    """Return the id of the enclosing definition if its hub file has several, or else None."""
    document = location.document
    has_several = isinstance(document.data, list) and len(document.data) > 1
    return document.get(*location.key_path[:1], "id") if has_several else None


def _get_logical_path(location: Location) -> tuple[str, ...]:
    document, key_path = location.document, location.key_path
    names = []
    for depth, key in enumerate(key_path, start=1):
        name = key if isinstance(key, str) else document.get(*key_path[:depth], "id")
        names.append(name if isinstance(name, str) else "")
    return tuple(names)
