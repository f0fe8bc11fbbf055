"""Resolves key paths to text spans, building the document's outline on first use."""

from __future__ import annotations

from functools import lru_cache

from kxm_compile.diagnostics.document import Document, KeyPath, Location, Span, Syntax
from kxm_compile.parsing.outline import OutlineEntry


def resolve_span(location: Location) -> Span:
    """Return the span to highlight for `location`. It is always inside the document."""
    if location.span:
        return location.span
    entry, is_exact = _find_nearest_entry(location.document, location.key_path)
    key, value = entry.key, entry.value
    if key and (location.is_key or not is_exact or value.start == value.end):
        return key
    first_child = entry.get_first_child()
    if first_child is None:
        return value
    if entry.is_flow and location.document.text.find("\n", value.start, value.end) < 0:
        return value
    # The first line of a multi-line collection is often only a bracket, which is uninformative.
    return key or Span((first_child.key or first_child.value).start, first_child.value.end)


def find_entry(document: Document, key_path: KeyPath) -> OutlineEntry | None:
    """Return the outline entry at `key_path`, or None if it does not exist."""
    entry, is_exact = _find_nearest_entry(document, key_path)
    return entry if is_exact else None


def _find_nearest_entry(document: Document, key_path: KeyPath) -> tuple[OutlineEntry, bool]:
    """Return the entry at `key_path` and True, or its nearest existing ancestor and False."""
    if document.data is None or not document.text.strip():
        return OutlineEntry(None, Span(0, 0)), False
    entry = _build_outline(document.text, document.syntax)
    for key in key_path:
        child = entry.get_child(key)
        if child is None:
            return entry, False
        entry = child
    return entry, True


# The cache is small because each outline retains all its parser events, which slows a large batch.
@lru_cache(maxsize=4)
def _build_outline(text: str, syntax: Syntax) -> OutlineEntry:
    if syntax == "yaml":
        from kxm_compile.parsing.yaml_outline import build_yaml_outline

        return build_yaml_outline(text)

    from kxm_compile.parsing.json_outline import build_json_outline

    return build_json_outline(text)
