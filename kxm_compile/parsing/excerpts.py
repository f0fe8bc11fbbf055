"""Resolves a location to its line, column and source excerpt, with secrets masked."""

from __future__ import annotations

import re
from functools import lru_cache
from itertools import accumulate

from kxm_compile.diagnostics.document import Document, Location, Span
from kxm_compile.diagnostics.source_range import SourceRange
from kxm_compile.parsing.masking import mask_secret_fields
from kxm_compile.parsing.positions import resolve_span

_MAX_EXCERPT_CHARACTERS = 140
_LEADING_CONTEXT_CHARACTERS = 40
_BLOCK_CHARACTERS = 8192


def resolve_source_range(location: Location) -> SourceRange:
    """Return the source range of `location`, limited to its first line."""
    document = location.document
    span = resolve_span(location) if document.text else Span(0, 0)
    line_number, line_start, line_end = _find_line(document, span.start)
    start = min(span.start, line_end)
    end = max(start, min(span.end, line_end))
    return SourceRange(
        file=document.name,
        line=line_number,
        column=start - line_start + 1,
        end_line=line_number,
        end_column=end - line_start + 1,
        label=location.label,
        excerpt=_build_excerpt(document.text, line_start, line_end, start, end),
    )


def _build_excerpt(
    text: str, line_start: int, line_end: int, start: int, end: int
) -> tuple[str, str, str]:
    """Return the text before, inside and after `start` to `end`. A long line is truncated."""
    left = line_start
    if end - line_start > _MAX_EXCERPT_CHARACTERS:
        left = max(line_start, start - _LEADING_CONTEXT_CHARACTERS)
    right = min(line_end, left + _MAX_EXCERPT_CHARACTERS)
    # A secret's key can precede the excerpt, on the same line or on the previous one.
    context_start = max(0, line_start - _MAX_EXCERPT_CHARACTERS * 2, left - _BLOCK_CHARACTERS)
    context = mask_secret_fields(text[context_start : right + _MAX_EXCERPT_CHARACTERS])
    visible = context[left - context_start : right - context_start]
    left_ellipsis = "..." if left > line_start else ""
    right_ellipsis = "..." if right < line_end else ""
    return (
        left_ellipsis + visible[: start - left],
        visible[start - left : end - left],
        visible[end - left :] + right_ellipsis,
    )


def _find_line(document: Document, offset: int) -> tuple[int, int, int]:
    """Return the number, start offset and end offset of the line that contains `offset`."""
    text, lines_before_block = _build_line_index(document)
    block_index = offset // _BLOCK_CHARACTERS
    lines_in_block = text.count("\n", block_index * _BLOCK_CHARACTERS, offset)
    start, end = text.rfind("\n", 0, offset) + 1, text.find("\n", offset)
    if end < 0:
        end = len(text)
    elif text.endswith("\r", start, end):
        end -= 1
    return lines_before_block[block_index] + lines_in_block + 1, start, end


@lru_cache(maxsize=8)
def _build_line_index(document: Document) -> tuple[str, list[int]]:
    """Return the text with each lone CR replaced by LF, and the line count before each block."""
    text = re.sub(r"\r(?!\n)", "\n", document.text)
    block_starts = range(0, len(text), _BLOCK_CHARACTERS)
    line_counts = (text.count("\n", start, start + _BLOCK_CHARACTERS) for start in block_starts)
    return text, list(accumulate(line_counts, initial=0))
