"""Names the field, step or item that a schema finding refers to."""

from __future__ import annotations

from kxm_compile.diagnostics.document import Document, KeyPath
from kxm_compile.parsing.errors import quote_name


def describe_subject(document: Document, key_path: KeyPath) -> str:
    """Return a name for `key_path`, such as "step `review`" or "item 2 of `argv`"."""
    if not key_path:
        return "the file"
    key = key_path[-1]
    if isinstance(key, str):
        return f"transition {quote_name(key)}" if key_path[-2:-1] == ("on",) else quote_name(key)
    if item_kind := _get_item_kind(key_path):
        item_id = _get_item_id(document, key_path)
        return f"{item_kind} {quote_name(item_id) if item_id else key + 1}"
    return f"item {key + 1} of {describe_subject(document, key_path[:-1])}"


def find_step_id(document: Document, key_path: KeyPath) -> str | None:
    """Return the id of the step or stage that contains `key_path`, or None."""
    for prefix in (key_path[:2], key_path[:3]):
        if _get_item_kind(prefix) in ("step", "stage"):
            return _get_item_id(document, prefix)
    return None


def _get_item_id(document: Document, key_path: KeyPath) -> str | None:
    item_id = document.get(*key_path, "id")
    return item_id if item_id and isinstance(item_id, str) else None


def _get_item_kind(key_path: KeyPath) -> str | None:
    match key_path:
        case ("steps", int()):
            return "step"
        case (int(),):
            return "definition"
        case (int(), "stages", int()):
            return "stage"
    return None
