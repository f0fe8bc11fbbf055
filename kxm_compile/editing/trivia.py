"""Inspects the text between a document's tokens: line breaks, indentation and comments."""

from __future__ import annotations

import re
from collections.abc import Iterator

from kxm_compile.diagnostics.document import Document, KeyPath, Span
from kxm_compile.parsing.outline import OutlineEntry
from kxm_compile.parsing.positions import find_entry

_REST_OF_LINE = re.compile(r"[^\r\n]*")
_COMMENT = re.compile(r"#[^\r\n]*")
_BLOCK_SCALAR_HEADER = re.compile(r"(?:!\S*\s+)?[|>][^\r\n]*")


def get_entry_start(entry: OutlineEntry) -> int:
    """Return the offset of the entry's key, or of its value if it has no key."""
    return (entry.key or entry.value).start


def find_line_start(text: str, offset: int) -> int:
    """Return the start offset of the line that contains `offset`."""
    start = text.rfind("\n", 0, offset) + 1
    return max(start, text.rfind("\r", start, offset) + 1)


def find_line_end(text: str, offset: int) -> int:
    """Return the offset of the next line break, or the length of `text` if there is none."""
    match = _REST_OF_LINE.match(text, offset)
    assert match
    return match.end()


def get_line_prefix(text: str, offset: int) -> str:
    """Return the text from the start of the line to `offset`."""
    return text[find_line_start(text, offset) : offset]


def find_whitespace_start(text: str, offset: int) -> int:
    """Return the start offset of the spaces and tabs directly before `offset`."""
    while text.endswith((" ", "\t"), 0, offset):
        offset -= 1
    return offset


def is_first_on_line(text: str, offset: int) -> bool:
    """Return whether only whitespace precedes `offset` on its line."""
    # Scans only the whitespace, because a minified file is one very long line.
    start = find_whitespace_start(text, offset)
    return start == 0 or text[start - 1] in "\r\n"


def get_indentation(text: str, offset: int) -> str:
    """Return the whitespace that aligns another line with the column of `offset`."""
    return re.sub(r"\S", " ", get_line_prefix(text, offset))


def detect_newline(text: str) -> str:
    """Return the first line ending in `text`, or LF if there is none."""
    match = re.search(r"\r\n?|\n", text)
    return match[0] if match else "\n"


def iter_entries(document: Document) -> Iterator[tuple[KeyPath, OutlineEntry]]:
    """Return an iterator over the key path and entry of each descendant of the root, pre-order."""
    root = find_entry(document, ())
    return _iter_descendants((), root) if root else iter(())


def find_comments(document: Document) -> list[Span]:
    """Return the span of each YAML comment. A `#` inside a key or value is not a comment."""
    text = document.text
    if document.syntax != "yaml" or "#" not in text:
        return []
    tokens = []
    for _, entry in iter_entries(document):
        if entry.key:
            tokens.append(entry.key)
        if not (entry.is_flow or entry.get_children()):
            # The header line of a block scalar can have a comment.
            header = _BLOCK_SCALAR_HEADER.match(text, entry.value.start, entry.value.end)
            tokens.append(Span(header.end(), entry.value.end) if header else entry.value)
    comments, offset = [], 0
    for token in (*tokens, Span(len(text), len(text))):
        comments += [Span(*match.span()) for match in _COMMENT.finditer(text, offset, token.start)]
        offset = max(offset, token.end)
    return comments


def _iter_descendants(
    key_path: KeyPath, parent: OutlineEntry
) -> Iterator[tuple[KeyPath, OutlineEntry]]:
    for key, child in parent.get_children().items():
        yield (*key_path, key), child
        yield from _iter_descendants((*key_path, key), child)
