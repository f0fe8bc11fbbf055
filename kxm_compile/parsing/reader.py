"""Reads, decodes and parses a file into a `Document`."""

from __future__ import annotations

import codecs
from pathlib import Path
from typing import Any

from kxm_compile.base import source_files
from kxm_compile.diagnostics.document import Document, Syntax
from kxm_compile.diagnostics.findings import Finding, build_error
from kxm_compile.parsing.errors import ParseError, locate_span

MAX_BYTES: dict[Syntax, int] = {"yaml": 256 * 1024, "json": 16 * 1024 * 1024}

_PREVIEW_BYTES = 64 * 1024


def read_document(path: Path, name: str, syntax: Syntax) -> tuple[Document, list[Finding]]:
    """Return the document at `path`, with the display name `name`, and its read or parse errors."""
    try:
        content = source_files.get_provider().read_bytes(path, MAX_BYTES[syntax] + 1)
    except OSError as error:
        document = Document(name, syntax)
        message = f"the file cannot be read: {error.strerror}"
        return document, [build_error("file_unreadable", message, locate_span(document, 0, 0))]
    return parse_document(content, name, syntax)


def parse_document(content: bytes, name: str, syntax: Syntax) -> tuple[Document, list[Finding]]:
    """Return the document and its parse errors. Its `data` is None exactly if there are errors."""
    try:
        text = _decode_content(content, name, syntax)
        return Document(name, syntax, text, _load_data(Document(name, syntax, text))), []
    except ParseError as error:
        return error.findings[0].location.document, error.findings


def _load_data(document: Document) -> Any:
    if document.syntax == "yaml":
        from kxm_compile.parsing.yaml_loader import load_yaml

        return load_yaml(document)

    from kxm_compile.parsing.json_loader import load_json

    return load_json(document)


def _decode_content(content: bytes, name: str, syntax: Syntax) -> str:
    """Return `content` as text without a BOM. Raises `ParseError` if too large or not UTF-8."""

    def build_decode_error(
        code: str, message: str, hint: str, text: str, offset: int = 0
    ) -> ParseError:
        # The finding's excerpt needs text, even though the file is rejected.
        location = locate_span(Document(name, syntax, text), offset, offset + 1)
        return ParseError(build_error(code, message, location, help=hint))

    max_bytes = MAX_BYTES[syntax]
    if len(content) > max_bytes:
        size = f"{max_bytes >> 20} MiB" if max_bytes >> 20 else f"{max_bytes >> 10} KiB"
        message = f"the file is larger than {size} ({max_bytes:,} bytes)"
        preview = content[:_PREVIEW_BYTES].decode("utf-8-sig", "replace")
        raise build_decode_error("document_too_large", message, "reduce its size", preview)
    hint = "save the file as UTF-8"
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in content[:2]:
        preview = content[:_PREVIEW_BYTES].decode(
            "utf-16" if content[0] else "utf-16-be", "replace"
        )
        message = "the file looks like UTF-16, not UTF-8"
        raise build_decode_error("invalid_utf8", message, hint, preview)
    content = content.removeprefix(codecs.BOM_UTF8)
    try:
        return content.decode("utf-8").lstrip("\ufeff")
    except UnicodeDecodeError as error:
        message = f"the file is not UTF-8: byte 0x{content[error.start]:02X} is not valid here"
        text = content.decode("utf-8", "replace")
        offset = len(content[: error.start].decode("utf-8"))
        raise build_decode_error("invalid_utf8", message, hint, text, offset) from None
