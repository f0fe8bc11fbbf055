"""Enforces the JSON limits on depth, value count and string length, before parsing.

A check after parsing would be too late: `json.loads` needs over 400 MB for 16 MiB of `[],`, a file
within the size limit, and it raises `RecursionError` without an offset for deep nesting.
"""

from __future__ import annotations

import re
from array import array
from dataclasses import replace
from itertools import accumulate, islice

from kxm_compile.diagnostics.document import Document
from kxm_compile.diagnostics.findings import build_error
from kxm_compile.parsing.errors import ParseError, locate_span

MAX_DEPTH = 64
MAX_VALUES = 250_000
MAX_STRING_LENGTH = 262_144
"""In source characters, so every character of an escape sequence counts."""

_TRAILING_CONTEXT_CHARACTERS = 80
_CHUNKS_PER_SCAN = 256
_NON_STRUCTURAL_BYTES = bytes(set(range(256)) - set(b'"[]{}'))
# Maps an opening bracket to +1 and a closing bracket to -1, as signed bytes.
_DEPTH_DELTAS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_SEPARATOR_BYTES = b" \t\r\n,:]}"
# Separators and an optional key, followed by a scalar or an opening bracket in group 1.
_VALUE_PATTERN = (
    rb'[ \t\r\n,:\]}]*+(?:"[^"]*+"[ \t\r\n]*+:[ \t\r\n]*+)?'
    rb'("[^"]*+"?|[\[{]|[^ \t\r\n,:"\[\]{}]++)'
)


def check_limits(document: Document) -> None:
    """Raise `ParseError` if the document's text exceeds a limit."""
    text = document.text
    # One byte per character, so offsets are preserved. Every remaining quote delimits a string.
    content = text.encode("ascii", "replace").replace(b"\\\\", b"__").replace(b'\\"', b"__")

    def build_limit_error(code: str, message: str, offset: int) -> ParseError:
        # The report does not need the rest of the text, and indexing its lines is slow.
        truncated = replace(document, text=text[: offset + _TRAILING_CONTEXT_CHARACTERS])
        return ParseError(build_error(code, message, locate_span(truncated, offset, offset + 1)))

    excess_offset = _find_excess_value(content)
    if (offset := _find_excess_depth(content[:excess_offset])) is not None:
        raise build_limit_error("depth_limit", f"the nesting depth exceeds {MAX_DEPTH}", offset)
    if excess_offset is not None:
        raise build_limit_error("node_limit", f"the file has over {MAX_VALUES:,} values", 0)
    if (offset := _find_oversized_string(content)) is not None:
        message = f"this string exceeds {MAX_STRING_LENGTH:,} characters"
        raise build_limit_error("scalar_limit", message, offset)


def _find_excess_value(content: bytes) -> int | None:
    """Return the offset of the first value beyond `MAX_VALUES`, or None."""
    # Every value except the root follows one of these bytes, so their count is an upper bound.
    if len(content) < MAX_VALUES or sum(map(content.count, b",[{")) < MAX_VALUES:
        return None
    matches = re.finditer(_VALUE_PATTERN, content.rstrip(_SEPARATOR_BYTES))
    return next((match.start(1) for match in islice(matches, MAX_VALUES, None)), None)


def _find_oversized_string(content: bytes) -> int | None:
    """Return the offset of the first string longer than `MAX_STRING_LENGTH`, or None."""
    # Such a string contains an offset that is a multiple of the limit.
    for offset in range(MAX_STRING_LENGTH, len(content), MAX_STRING_LENGTH):
        start, end = content.rfind(b'"', 0, offset), content.find(b'"', offset)
        if end - start - 1 > MAX_STRING_LENGTH and content.count(b'"', 0, offset) % 2:
            return start
    return None


def _find_excess_depth(content: bytes) -> int | None:
    """Return the offset of the first bracket nested deeper than `MAX_DEPTH`, or None."""

    def scan_chunks(start: int, chunk_size: int, depth: int, quote_count: int) -> int | None:
        """Find the first chunk that exceeds the limit, then rescan it in smaller chunks."""
        end = min(start + chunk_size * _CHUNKS_PER_SCAN, len(content))
        for offset in range(start, end, chunk_size):
            chunk = content[offset : offset + chunk_size]
            segments = chunk.translate(_DEPTH_DELTAS, _NON_STRUCTURAL_BYTES).split(b'"')
            # Every second segment is outside a string.
            deltas = b"".join(segments[quote_count % 2 :: 2])
            if max(accumulate(array("b", deltas), initial=depth)) > MAX_DEPTH:
                if chunk_size == 1:
                    return offset
                return scan_chunks(offset, chunk_size // _CHUNKS_PER_SCAN, depth, quote_count)
            depth += deltas.count(1) * 2 - len(deltas)
            quote_count += len(segments) - 1
        return None

    return scan_chunks(0, _CHUNKS_PER_SCAN**2, 0, 0)
