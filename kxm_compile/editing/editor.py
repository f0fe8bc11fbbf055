"""Applies edits to a document's text, and verifies the result by parsing it again."""

from __future__ import annotations

import json
from collections.abc import Iterable
from copy import deepcopy
from typing import Any

from kxm_compile.base.errors import KxmError
from kxm_compile.diagnostics.document import Document, KeyPath, Span
from kxm_compile.diagnostics.findings import Edit
from kxm_compile.editing.splices import Scalar, Splice, Splicer
from kxm_compile.parsing.positions import find_entry
from kxm_compile.parsing.reader import parse_document


class EditError(KxmError):
    """An edit cannot be applied safely."""

    def __init__(self, reason: str) -> None:
        super().__init__("fix_refused", reason)


def apply_edits(document: Document, edits: Iterable[Edit]) -> Document:
    """Return `document` with `edits` applied. All key paths refer to the original document.

    If several edits set the same value to a number, the largest is used. Raises `EditError` if an
    edit is impossible or would change other data.
    """
    # A hub document's data is normalized, but verification needs the data as written.
    document = reparse_document(document, document.text)
    new_values: dict[KeyPath, Scalar] = {}
    new_keys: dict[KeyPath, Scalar] = {}
    removals: set[KeyPath] = set()
    spans: dict[KeyPath, Span] = {}
    for edit in edits:
        key_path, value = edit.location.key_path, edit.value
        previous_value = new_values.get(key_path)
        if edit.location.span:
            spans[key_path] = edit.location.span
        if value is None:
            removals.add(key_path)
        elif edit.location.is_key:
            new_keys[key_path] = value
        elif isinstance(value, int) and isinstance(previous_value, int):
            new_values[key_path] = max(value, previous_value)
        else:
            new_values[key_path] = value
    # In this order, no edit invalidates the key path of a later edit.
    while new_values:
        document = _set_values(document, new_values, spans)
    while removals:
        document = _remove_entries(document, removals)
    for key_path in sorted(new_keys, key=len, reverse=True):
        document = _rename_key(document, key_path, new_keys[key_path])
    return document


def reparse_document(document: Document, text: str) -> Document:
    """Return `text` parsed as a new version of `document`. Raises `EditError` if it is invalid."""
    result, errors = parse_document(text.encode("utf-8"), document.name, document.syntax)
    if errors:
        raise EditError(f"the edited text cannot be parsed: {errors[0].message}")
    return result


def apply_splices(document: Document, splices: Iterable[Splice], expected_data: Any) -> Document:
    """Return `document` with `splices` applied.

    Raises `EditError` unless the resulting text parses to `expected_data`.
    """
    parts: list[str] = []
    offset = 0
    for start, end, replacement in sorted(splices):
        parts += document.text[offset:start], replacement
        offset = end
    result = reparse_document(document, "".join(parts) + document.text[offset:])
    # Compared as JSON, because `1 == True` in Python.
    if json.dumps(result.data, sort_keys=True) != json.dumps(expected_data, sort_keys=True):
        raise EditError("the edit would also change other values")
    return result


def _set_values(
    document: Document, pending: dict[KeyPath, Scalar], spans: dict[KeyPath, Span]
) -> Document:
    """Apply values and pop them from `pending`, adding at most one key to each mapping."""
    splicer, data = Splicer(document), deepcopy(document.data)
    splices: list[Splice] = []
    extended_mappings: set[KeyPath] = set()
    for key_path, value in list(pending.items()):
        depth = len(key_path)
        while depth and not find_entry(document, key_path[:depth]):
            depth -= 1
        existing_path, missing_keys = key_path[:depth], key_path[depth:]
        if not missing_keys:
            span = spans.get(key_path) or splicer.get_entry(key_path).value
            splices += splicer.replace_scalar(span, value)
        elif not isinstance(document.get(*existing_path), dict):
            raise EditError(f"cannot add `{missing_keys[0]}`, because its parent is not a mapping")
        elif existing_path in extended_mappings:
            continue
        else:
            extended_mappings.add(existing_path)
            splices += splicer.add_entry(existing_path, missing_keys, value)
        parent = _get_value(data, existing_path if missing_keys else key_path[:-1])
        for key in missing_keys[:-1]:
            parent = parent.setdefault(key, {})
        parent[key_path[-1]] = pending.pop(key_path)
    return apply_splices(document, splices, data)


def _remove_entries(document: Document, pending: set[KeyPath]) -> Document:
    """Apply the deepest removals and pop them from `pending`, at most one per collection."""
    splicer, data = Splicer(document), deepcopy(document.data)
    max_depth = max(map(len, pending))
    deepest_paths = [key_path for key_path in pending if len(key_path) == max_depth]
    # Removing the highest index first keeps the other indices valid.
    last_path_by_parent = {path[:-1]: path for path in sorted(deepest_paths, key=_get_sort_key)}
    splices: list[Splice] = []
    for parent_path, key_path in last_path_by_parent.items():
        pending.remove(key_path)
        if len(document.get(*parent_path)) > 1:
            splices += splicer.remove_entry(key_path)
            del _get_value(data, parent_path)[key_path[-1]]
        elif parent_path:
            # An empty block collection would parse as null, so the collection is removed instead.
            pending.add(parent_path)
        else:
            raise EditError("the edit would leave the file empty")
    return apply_splices(document, splices, data)


def _rename_key(document: Document, key_path: KeyPath, new_key: Scalar) -> Document:
    splicer, data = Splicer(document), deepcopy(document.data)
    key_span = splicer.get_entry(key_path).key
    assert key_span
    parent = _get_value(data, key_path[:-1])
    parent[new_key] = parent.pop(key_path[-1])
    return apply_splices(document, splicer.replace_scalar(key_span, new_key), data)


def _get_sort_key(key_path: KeyPath) -> tuple[int, str]:
    key = key_path[-1]
    return (key, "") if isinstance(key, int) else (0, key)


def _get_value(data: Any, key_path: KeyPath) -> Any:
    for key in key_path:
        data = data[key]
    return data
