"""Validates documents against the JSON schemas in `schemas/`."""

from __future__ import annotations

from pathlib import Path

from kxm_compile.base.paths import format_path
from kxm_compile.diagnostics.document import Document
from kxm_compile.diagnostics.findings import Finding
from kxm_compile.parsing.reader import read_document
from kxm_compile.schema_validation.registry import is_valid


def check_schema(document: Document, schema_name: str) -> list[Finding]:
    """Return an error for each violation of `schemas/<schema_name>.schema.json` in `document`."""
    if is_valid(schema_name, document.data):
        return []
    # `jsonschema` is slow to import, and only an invalid document needs it.
    from kxm_compile.schema_validation.findings import collect_schema_findings

    return collect_schema_findings(document, schema_name)


def read_validated_document(path: Path, schema_name: str) -> tuple[Document, list[Finding]]:
    """Return the YAML document at `path`, and its read, parse or schema errors."""
    document, errors = read_document(path, format_path(path), "yaml")
    return document, errors or check_schema(document, schema_name)
