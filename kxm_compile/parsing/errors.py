"""Errors and helpers that the YAML and JSON parsers share."""

from __future__ import annotations

import math
import re

from kxm_compile.diagnostics.document import Document, Location, Span
from kxm_compile.diagnostics.findings import Finding, build_error
from kxm_compile.parsing.masking import mask_secret_fields

_MAX_EXACT_INTEGER = 2**53
_MAX_QUOTED_CHARACTERS = 80


class ParseError(Exception):
    """Parsing failed. `findings` contains at least one error."""

    def __init__(self, *findings: Finding) -> None:
        self.findings = list(findings)


def detect_foreign_marker(text: str) -> tuple[int, str, str] | None:
    """Return the offset, message and hint for a conflict marker or code fence, or None."""
    if conflict := re.search(r"(?m)^<{7} ", text):
        return conflict.start(), "the file contains a merge conflict", "resolve it"
    if fence := re.search(r"(?m)^```", text):
        return fence.start(), "this is a Markdown code fence", "remove the lines of backticks"
    return None


def locate_span(document: Document, start: int, end: int, label: str = "") -> Location:
    """Return the location from offset `start` to `end`, clamped to the document's text."""
    text_length = len(document.text)
    span = Span(min(start, text_length), min(end, text_length))
    return Location(document, label=label, span=span)


def build_duplicate_key_error(document: Document, key: str, first: Span, second: Span) -> Finding:
    """Return an error at the `second` occurrence of `key` that refers to the `first`."""
    return build_error(
        f"invalid_{document.syntax}",
        f"duplicate key {quote_name(key)}",
        Location(document, span=second),
        help="keep one of them, or merge the two",
        related=(Location(document, label="first defined here", span=first),),
    )


def build_non_finite_error(location: Location) -> Finding:
    """Return the error for an infinite or NaN number at `location`."""
    message = "this is not a finite number"
    return build_error("non_json_number", message, location, help="write a finite number")


def normalize_number(value: float) -> int | float:
    """Return `value` as an int if it is an exact integer, since JavaScript reads `3.0` as 3.

    Raises `OverflowError` if `value` is not finite.
    """
    if not math.isfinite(value):
        raise OverflowError
    return int(value) if value.is_integer() and abs(value) <= _MAX_EXACT_INTEGER else value


def quote_name(name: str) -> str:
    """Return `name` in backticks: truncated, with secrets masked and non-printables escaped."""
    prefix = mask_secret_fields(name[:_MAX_QUOTED_CHARACTERS])
    escaped = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in prefix)
    return f"`{escaped}...`" if len(name) > _MAX_QUOTED_CHARACTERS else f"`{escaped}`"
