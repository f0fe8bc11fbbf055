"""Formats diagnostics as GitHub Actions annotations."""

from __future__ import annotations

from collections.abc import Iterable

from kxm_compile.base.terminal import escape_controls
from kxm_compile.diagnostics.diagnostic import Diagnostic
from kxm_compile.reporting.paths import use_repository_paths

_LEVELS = {"error": "error", "warning": "warning", "note": "notice"}
_MESSAGE_ESCAPES = {ord("%"): "%25", ord("\r"): "%0D", ord("\n"): "%0A"}
_PROPERTY_ESCAPES = _MESSAGE_ESCAPES | {ord(":"): "%3A", ord(","): "%2C"}


def render_github(diagnostics: Iterable[Diagnostic]) -> str:
    """Return one workflow command per diagnostic, separated by newlines."""
    return "\n".join(map(_format_annotation, use_repository_paths(diagnostics)))


def _format_annotation(diagnostic: Diagnostic) -> str:
    properties = {
        "file": diagnostic.file,
        "line": diagnostic.line,
        "endLine": diagnostic.source_range.end_line,
        "col": diagnostic.column,
        "endColumn": diagnostic.source_range.end_column,
        "title": diagnostic.code,
    }
    property_list = ",".join(
        f"{name}={escape_controls(str(value)).translate(_PROPERTY_ESCAPES)}"
        for name, value in properties.items()
    )
    message = escape_controls(diagnostic.format_explanation()).translate(_MESSAGE_ESCAPES)
    return f"::{_LEVELS[diagnostic.severity]} {property_list}::{message}"
