"""Reads one settings file of a directory that need not be a project."""

from __future__ import annotations

from pathlib import Path

from kxm_compile.diagnostics.diagnostic import sort_diagnostics
from kxm_compile.diagnostics.document import Document
from kxm_compile.diagnostics.errors import LoadError
from kxm_compile.diagnostics.findings import has_errors
from kxm_compile.parsing.locations import resolve_finding
from kxm_compile.schema_validation import read_validated_document


def read_settings_file(path: Path, schema_name: str) -> Document:
    """Return the YAML document at `path`. Raises `LoadError` unless it matches `schema_name`."""
    document, findings = read_validated_document(path, schema_name)
    if has_errors(findings):
        raise LoadError(sort_diagnostics(map(resolve_finding, findings)))
    return document
