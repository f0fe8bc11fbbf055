"""Parses a hub file's text into plain data with the standard `json` module."""

from __future__ import annotations

import json
import re
from collections.abc import Container, Iterator
from itertools import islice
from typing import Any

from kxm_compile.base.hub_text import trim_whitespace
from kxm_compile.diagnostics.document import Document, KeyPath
from kxm_compile.diagnostics.findings import Finding, build_error
from kxm_compile.parsing.errors import (
    ParseError,
    build_duplicate_key_error,
    build_non_finite_error,
    locate_span,
    normalize_number,
)
from kxm_compile.parsing.json_errors import build_json_syntax_error
from kxm_compile.parsing.json_escapes import replace_lone_surrogates
from kxm_compile.parsing.json_limits import check_limits

_MAX_DUPLICATE_KEY_ERRORS = 20
_STRING_OR_NUMBER = (
    r'"[^"\\]*(?:\\.[^"\\]*)*"|(-?Infinity|NaN|-?[0-9]+(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?)'
)


def load_json(document: Document) -> Any:
    """Return the parsed value of `document.text`, or `[]` if it is blank. Raises `ParseError`."""
    text = document.text
    if not trim_whitespace(text):
        return []
    check_limits(document)
    # Keyed by `id`. The reference keeps each object alive, so that its id is not reused.
    objects_with_duplicates: dict[int, object] = {}

    def build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        mapping = dict(pairs)
        if len(mapping) < len(pairs):
            objects_with_duplicates[id(mapping)] = mapping
        return mapping

    try:
        data = json.loads(
            replace_lone_surrogates(text),
            object_pairs_hook=build_object,
            parse_int=_parse_number,
            parse_float=_parse_number,
            parse_constant=_parse_number,
        )
    except json.JSONDecodeError as error:
        raise ParseError(build_json_syntax_error(document, error)) from None
    except OverflowError:
        raise ParseError(_report_first_non_finite_number(document)) from None
    if objects_with_duplicates:
        key_paths = _find_object_paths(data, objects_with_duplicates, ())
        raise ParseError(*_report_duplicate_keys(document, key_paths))
    if data is None:
        raise ParseError(build_root_not_array_error(document))
    return data


def build_root_not_array_error(document: Document) -> Finding:
    """Return the error for a hub file whose root value is not an array."""
    start = len(document.text) - len(document.text.lstrip())
    is_single_definition = isinstance(document.data, dict) and "stages" in document.data
    return build_error(
        "root_not_array",
        "a hub file must be a JSON array of workflow definitions",
        locate_span(document, start, start + 1),
        help="enclose the definition in `[` and `]`" if is_single_definition else "",
    )


def _parse_number(text: str) -> int | float:
    return normalize_number(float(text))


def _report_first_non_finite_number(document: Document) -> Finding:
    for token in re.finditer(_STRING_OR_NUMBER, document.text):
        try:
            _parse_number(token[1] or "0")
        except OverflowError:
            return build_non_finite_error(locate_span(document, *token.span()))
    raise AssertionError("the parser reported a non-finite number that is not in the text")


def _find_object_paths(
    value: Any, object_ids: Container[int], key_path: KeyPath
) -> Iterator[KeyPath]:
    """Yield the key path of each object in `value` whose `id` is in `object_ids`."""
    if id(value) in object_ids:
        yield key_path
    children = value.items() if isinstance(value, dict) else enumerate(value)
    for key, child in children:
        if child and isinstance(child, dict | list):
            yield from _find_object_paths(child, object_ids, (*key_path, key))


def _report_duplicate_keys(document: Document, key_paths: Iterator[KeyPath]) -> list[Finding]:
    # The outline imports Lark, which a valid file does not need.
    from kxm_compile.parsing.json_outline import find_duplicate_keys

    duplicates = islice(find_duplicate_keys(document.text, key_paths), _MAX_DUPLICATE_KEY_ERRORS)
    return [build_duplicate_key_error(document, *duplicate) for duplicate in duplicates]
