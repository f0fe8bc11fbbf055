"""Converts Atlassian Document Format (ADF), Jira's rich text, to plain text.

Payloads are not validated, so any member of a node may be missing or have another type.
"""

from __future__ import annotations

from datetime import date, timedelta
from typing import Any

AdfNode = dict[str, Any]

_LISTS = frozenset({"bulletList", "orderedList", "taskList", "decisionList"})
_INLINE_NODES = frozenset(
    {"text", "hardBreak", "mention", "emoji", "status", "date", "inlineCard", "mediaInline"}
    | {"inlineExtension", "placeholder"}
)
_LABEL_ATTRIBUTES = ("text", "url", "title", "shortName", "alt")


def is_document(value: Any) -> bool:
    """Return whether `value` is the root node of an ADF document."""
    return (
        isinstance(value, dict)
        and value.get("type") == "doc"
        and isinstance(value.get("content"), list)
    )


def render_node(node: AdfNode) -> str:
    """Return the text of `node`, one block per line. An unknown node yields its children's text."""
    node_type = _get_string(node, "type")
    if node_type == "text":
        return _render_text(node)
    if node_type == "hardBreak":
        return "\n"
    if node_type == "rule":
        return "---"
    if node_type == "date":
        return _format_date(str(_get_attributes(node).get("timestamp", "")))
    children = _get_nodes(node, "content")
    if node_type in _LISTS:
        return _render_list(node, children)
    if node_type == "tableRow":
        return " | ".join(render_node(cell).replace("\n", " ") for cell in children)
    is_inline = any(_get_string(child, "type") in _INLINE_NODES for child in children)
    text = ("" if is_inline else "\n").join(map(render_node, children))
    if node_type == "codeBlock":
        return f"```{_get_string(_get_attributes(node), 'language')}\n{text}\n```"
    return "\n".join(filter(None, (_get_label(node), text)))


def _render_text(node: AdfNode) -> str:
    text = _get_string(node, "text")
    for mark in _get_nodes(node, "marks"):
        url = _get_string(_get_attributes(mark), "href")
        if url and url != text:
            text = f"{text} ({url})"
        elif mark.get("type") == "strike":
            # Without a marker, a withdrawn requirement would read as a current one.
            text = f"~~{text}~~"
    return text


def _render_list(node: AdfNode, items: list[AdfNode]) -> str:
    first_number = _get_attributes(node).get("order")
    lines = []
    for number, item in enumerate(items, first_number if isinstance(first_number, int) else 1):
        if node["type"] == "orderedList":
            bullet = f"{number}. "
        elif item.get("type") == "taskItem":
            bullet = "- [x] " if _get_attributes(item).get("state") == "DONE" else "- [ ] "
        else:
            bullet = "- "
        lines.append(bullet + render_node(item).replace("\n", "\n  "))
    return "\n".join(lines)


def _get_label(node: AdfNode) -> str:
    """Return the text that a node stores in an attribute, such as a mention's name."""
    attributes = _get_attributes(node)
    for name in _LABEL_ATTRIBUTES:
        if label := _get_string(attributes, name):
            return label
    if node.get("type") == "mention":
        return "@" + _get_string(attributes, "id")
    return "[attachment]" if node.get("type") in ("media", "mediaInline") else ""


def _format_date(timestamp_ms: str) -> str:
    try:
        return (date(1970, 1, 1) + timedelta(milliseconds=int(timestamp_ms))).isoformat()
    except (ValueError, OverflowError):
        return timestamp_ms


def _get_nodes(node: AdfNode, key: str) -> list[AdfNode]:
    values = node.get(key)
    if not isinstance(values, list):
        return []
    return [value for value in values if isinstance(value, dict)]


def _get_attributes(node: AdfNode) -> AdfNode:
    attributes = node.get("attrs")
    return attributes if isinstance(attributes, dict) else {}


def _get_string(node: AdfNode, key: str) -> str:
    value = node.get(key)
    return value if isinstance(value, str) else ""
