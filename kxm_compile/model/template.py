"""Prompt templates, payload paths and event names. Values are formatted as in JavaScript.

A template is parsed once. Payload values are inserted as text and never parsed as templates.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

from kxm_compile.base import hub_text
from kxm_compile.base.quoting import QUOTE_PREFIX, TRUNCATION_MARKER, has_line_break, quote_block
from kxm_compile.base.resources import build_parser
from kxm_compile.diagnostics.document import Span
from kxm_compile.model import adf

if TYPE_CHECKING:
    from lark import Lark

PayloadPath = tuple[str, ...]

MAX_PAYLOAD_BYTES = 25 * 1024 * 1024
"""The largest body that starts a run. It is GitHub's own limit."""
MAX_ARRAY_LENGTH = 2**32 - 1
"""In JavaScript. A larger integer key is not an array index."""
EVENT_PATHS = (("webhookEvent",), ("event",))
"""The paths that `get_event_name` reads."""

_INDEX_PATTERN = re.compile(r"0|[1-9][0-9]{0,9}")
# An issue key, a number or a branch name, which cannot form a heading or a list item.
_IDENTIFIER_PATTERN = re.compile(r"\w([\w./-]*\w)?")


@dataclass(frozen=True, slots=True)
class Placeholder:
    path: PayloadPath
    span: Span
    """Offsets into the template, including the braces."""


@dataclass(frozen=True, slots=True)
class Template:
    text: str
    placeholders: tuple[Placeholder, ...]
    malformed_spans: tuple[Span, ...]
    """Text that resembles a placeholder but is not substituted."""
    literals: tuple[str, ...]
    """The text before each placeholder, and after the last."""

    def get_values(self, payload: Mapping[str, Any], max_length: float = math.inf) -> list[str]:
        """Return each placeholder's text. JSON is serialized only until it exceeds `max_length`."""
        values, values_by_id = [], {}
        for placeholder in self.placeholders:
            value = get_payload_value(payload, placeholder.path)
            if not isinstance(value, str):
                # A large object is formatted once, however many placeholders insert it.
                if id(value) not in values_by_id:
                    values_by_id[id(value)] = format_placeholder_value(value, max_length)
                value = values_by_id[id(value)]
            values.append(value)
        return values

    def substitute_values(self, values: Sequence[str]) -> str:
        """Return the text with one of `values` for each placeholder.

        A multi-line value becomes a block quote on lines of its own. Any other value that would
        start a line is quoted too, unless it is an identifier.
        """
        output = self.literals[0]
        for index, value in enumerate(values, 1):
            literal = self.literals[index]
            starts_line = not output.rpartition("\n")[2].strip()
            if has_line_break(value):
                output += quote_block(value) if starts_line else f"\n{quote_block(value)}"
                is_text_end = not literal and index == len(values)
                if not is_text_end and not literal.startswith("\n"):
                    output += "\n"
            elif value and starts_line and not _IDENTIFIER_PATTERN.fullmatch(value):
                output += QUOTE_PREFIX + value
            else:
                output += value
            output += literal
        return output


@cache
def _get_parser() -> Lark:
    return build_parser("template", start=["template", "path"])


@lru_cache(maxsize=1024)
def parse_template(text: str) -> Template:
    """Return the parsed template. Every string is a valid template."""
    placeholders, malformed_spans = [], []
    parts: list[Any] = _get_parser().parse(text, start="template").children
    for part in parts:
        if hasattr(part, "children"):
            opening, *keys, closing = part.children
            span = Span(opening.start_pos, closing.end_pos)
            placeholders.append(Placeholder(_convert_key_tokens(keys), span))
        elif part.type == "NEAR_MISS":
            malformed_spans.append(Span(part.start_pos, part.end_pos))
    starts = [0, *(placeholder.span.end for placeholder in placeholders)]
    ends = [*(placeholder.span.start for placeholder in placeholders), len(text)]
    literals = tuple(text[start:end] for start, end in zip(starts, ends, strict=True))
    return Template(text, tuple(placeholders), tuple(malformed_spans), literals)


@lru_cache(maxsize=1024)
def parse_path(text: str) -> PayloadPath:
    """Return the keys of the dot-separated path `text`."""
    return _convert_key_tokens(_get_parser().parse(text, start="path").children)


def _convert_key_tokens(tokens: list[Any]) -> PayloadPath:
    return tuple(str(token or "") for token in tokens)


def get_payload_value(payload: Any, path: PayloadPath) -> Any:
    """Return the value at `path`, or None. A path traverses objects only, never arrays."""
    try:
        for key in path:
            payload = payload[key]
    except (KeyError, TypeError):
        return None
    return payload


def format_placeholder_value(value: Any, max_length: float = math.inf) -> str:
    """Return the text that a placeholder inserts. JSON is truncated after `max_length`."""
    if not isinstance(value, (dict, list)):
        return format_filter_value(value)
    if isinstance(value, dict) and adf.is_document(value):
        return adf.render_node(value)
    chunks, length = [], 0
    for chunk in _serialize_json(value):
        if length > max_length:
            chunks.append(TRUNCATION_MARKER)
            break
        chunks.append(chunk)
        length += len(chunk)
    return "".join(chunks)


def format_filter_value(value: Any) -> str:
    """Return the text that a filter compares: JavaScript's `String(value)`, or "" for null."""
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, list):
        return ",".join(map(format_filter_value, value))
    return "[object Object]" if isinstance(value, dict) else _format_number(value)


def _serialize_json(value: Any) -> Iterator[str]:
    """Yield the pieces of `JSON.stringify(value)`, with each ADF document as a string."""
    if adf.is_document(value):
        value = adf.render_node(value)
    if isinstance(value, dict):
        yield "{"
        for index, key in enumerate(sorted(value, key=_get_key_rank)):
            yield f"{',' if index else ''}{json.dumps(key, ensure_ascii=False)}:"
            yield from _serialize_json(value[key])
        yield "}"
    elif isinstance(value, list):
        yield "["
        for index, item in enumerate(value):
            if index:
                yield ","
            yield from _serialize_json(item)
        yield "]"
    elif value is None or isinstance(value, str | bool):
        yield json.dumps(value, ensure_ascii=False)
    else:
        number = _format_number(value)
        yield "null" if number.endswith("Infinity") else number


def _get_key_rank(key: str) -> int:
    """Return JavaScript's property order: array indexes ascending, then other keys unsorted."""
    return min(int(key), MAX_ARRAY_LENGTH) if _INDEX_PATTERN.fullmatch(key) else MAX_ARRAY_LENGTH


def _format_number(value: float) -> str:
    """Return `value` as JavaScript's `Number.prototype.toString` formats it."""
    double = float(Decimal(value))
    sign = "-" if double < 0 else ""
    if math.isinf(double):
        return f"{sign}Infinity"
    normalized = Decimal(repr(abs(double))).normalize()
    return sign + format(normalized, "f" if -7 < normalized.adjusted() < 21 else "e")


def get_event_name(payload: Mapping[str, Any], header: str | None = None) -> str | None:
    """Return the `X-GitHub-Event` value `header`, else `webhookEvent`, else `event`, or None."""
    event_name = hub_text.trim_whitespace(header or "") or payload.get("webhookEvent")
    if event_name is None:
        event_name = payload.get("event")
    return (hub_text.trim_whitespace(event_name) or None) if isinstance(event_name, str) else None
