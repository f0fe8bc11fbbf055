"""Converts one edit to text replacements that match the surrounding formatting."""

from __future__ import annotations

import json
import re
from functools import cached_property
from typing import NamedTuple

from kxm_compile.diagnostics.document import Document, KeyPath, Span
from kxm_compile.editing.trivia import (
    detect_newline,
    find_comments,
    find_line_start,
    find_whitespace_start,
    get_entry_start,
    get_indentation,
    get_line_prefix,
    is_first_on_line,
)
from kxm_compile.parsing.outline import OutlineEntry
from kxm_compile.parsing.positions import find_entry

Scalar = str | int

_PLAIN_SCALAR = re.compile(r"(?!(?i:true|false|null)\Z)[A-Za-z_$][\w./-]*", re.ASCII)
_INLINE_WHITESPACE = re.compile(r"[ \t]*")
_NEXT_COMMA = re.compile(r"(?:\s|#[^\r\n]*+)*+,")
_LINE_TAIL = re.compile(r"[ \t]*(?:#[^\r\n]*)?(?:\r\n?|\n|\Z)")
_NESTED_KEY = re.compile(r"^( *)[\w-]+: *\r?\n\1( +)\w", re.MULTILINE)


class Splice(NamedTuple):
    """Replaces the text from offset `start` to `end` with `text`."""

    start: int
    end: int
    text: str


def format_scalar(value: Scalar, quote: str = "") -> str:
    """Return `value` as YAML, quoted if required or if `quote` is set. With `"`, it is JSON too."""
    if isinstance(value, str) and quote != '"' and _PLAIN_SCALAR.fullmatch(value):
        return f"{quote}{value}{quote}"
    return json.dumps(value, ensure_ascii=not str(value).isprintable())


class Splicer:
    """Computes the splices for edits to one document."""

    def __init__(self, document: Document) -> None:
        self.document = document
        self.text = document.text
        self.newline = detect_newline(document.text)

    def get_entry(self, key_path: KeyPath) -> OutlineEntry:
        """Return the outline entry at `key_path`, which must exist."""
        entry = find_entry(self.document, key_path)
        assert entry
        return entry

    def replace_scalar(self, span: Span, value: Scalar) -> list[Splice]:
        """Return the splices that replace the scalar at `span`, keeping its quote style."""
        return [Splice(span.start, span.end, format_scalar(value, self._get_quote(span)))]

    def add_entry(self, mapping_path: KeyPath, keys: KeyPath, value: Scalar) -> list[Splice]:
        """Return the splices that add `value` under the nested `keys` at `mapping_path`.

        The new entry precedes the last entry, which in KXM files is usually the longest.
        """
        mapping, text = self.get_entry(mapping_path), self.text
        last_entry = next(reversed(mapping.get_children().values()), None)
        if not (last_entry and last_entry.key):
            offset = mapping.value.start + 1
            pair = self._format_flow_pair(keys, value, mapping.value, ": ")
            return [Splice(offset, offset, pair)]
        offset = last_entry.key.start
        starts_line = is_first_on_line(text, offset)
        if mapping.is_flow:
            colon = text[last_entry.key.end : last_entry.value.start]
            if colon.strip(" ") != ":":
                colon = ": "
            space = " " if colon.endswith(" ") else ""
            separator = self._format_line_break(offset) if starts_line else space
            new_text = f"{self._format_flow_pair(keys, value, last_entry.key, colon)},{separator}"
        else:
            new_text = self._format_block_pair(keys, value, last_entry.key)
        if starts_line:
            offset = self._find_leading_comments_start(offset)
        return [Splice(offset, offset, new_text)]

    def remove_entry(self, key_path: KeyPath) -> list[Splice]:
        """Return the splices that remove an entry but keep its comments. It must have siblings."""
        text, parent, entry = self.text, self.get_entry(key_path[:-1]), self.get_entry(key_path)
        siblings = list(parent.get_children().values())
        index = list(parent.get_children()).index(key_path[-1])
        start, end = self._find_entry_start(parent, entry), entry.value.end
        splices = []
        next_comma = _NEXT_COMMA.match(text, end) if parent.is_flow else None
        if next_comma:
            end = next_comma.end()
        elif parent.is_flow:
            previous_comma = _NEXT_COMMA.match(text, siblings[index - 1].value.end)
            if previous_comma:
                splices.append(Splice(previous_comma.end() - 1, previous_comma.end(), ""))

        starts_line, line_tail = is_first_on_line(text, start), _LINE_TAIL.match(text, end)
        if line_tail and starts_line:
            comments = self._get_comments_between(start, line_tail.end())
            prefix = get_line_prefix(text, start)
            comment_lines = "".join(f"{prefix}{comment}{self.newline}" for comment in comments)
            line_start = find_whitespace_start(text, start)
            return [*splices, Splice(line_start, line_tail.end(), comment_lines)]
        entry_start = start
        if not parent.is_flow:
            # This is the first key of a list item, so the next key moves up to follow the dash.
            end = self._find_entry_start(parent, siblings[index + 1])
        elif next_comma and not line_tail and (whitespace := _INLINE_WHITESPACE.match(text, end)):
            end = whitespace.end()
        elif not starts_line:
            start = find_whitespace_start(text, start)
        comments = self._get_comments_between(start, end)
        space = " " if comments and not text[start - 1].isspace() else ""
        lines = [comment + self._format_line_break(entry_start) for comment in comments]
        return [*splices, Splice(start, end, space + "".join(lines))]

    def _format_line_break(self, offset: int) -> str:
        """Return a line break followed by indentation to the column of `offset`."""
        return self.newline + get_indentation(self.text, offset)

    def _find_entry_start(self, parent: OutlineEntry, entry: OutlineEntry) -> int:
        """Return the entry's start offset, which for a block list item is its dash."""
        start = get_entry_start(entry)
        return start if parent.is_flow or entry.key else self.text.rindex("-", 0, start)

    def _format_block_pair(self, keys: KeyPath, value: Scalar, sibling_key: Span) -> str:
        line_break, quote = self._format_line_break(sibling_key.start), self._get_quote(sibling_key)
        nested_key = _NESTED_KEY.search(self.text)
        indent_unit = nested_key[2] if nested_key else "  "
        lines = [
            f"{indent_unit * depth}{format_scalar(key, quote)}:" for depth, key in enumerate(keys)
        ]
        return f"{line_break.join(lines)} {format_scalar(value)}{line_break}"

    def _format_flow_pair(self, keys: KeyPath, value: Scalar, style_span: Span, colon: str) -> str:
        quote = self._get_quote(style_span)
        nested_keys = f"{colon}{{".join(format_scalar(key, quote) for key in keys)
        closing_braces = "}" * (len(keys) - 1)
        return f"{nested_keys}{colon}{format_scalar(value, quote)}{closing_braces}"

    def _get_quote(self, span: Span) -> str:
        """Return the quote character of the scalar at `span`, or "" if it is unquoted."""
        if self.document.syntax == "json":
            return '"'
        first_character = self.text[span.start : span.end][:1]
        return first_character if first_character in "'\"" else ""

    def _find_leading_comments_start(self, offset: int) -> int:
        """Return the start of the comment lines directly above the key at `offset`, or `offset`."""
        prefix = get_line_prefix(self.text, offset)
        for comment in reversed(self._comments):
            if comment.start < offset:
                gap = self.text[comment.end : find_line_start(self.text, offset)]
                is_adjacent = gap in ("\n", "\r\n", "\r")
                if not is_adjacent or get_line_prefix(self.text, comment.start) != prefix:
                    break
                offset = comment.start
        return offset

    def _get_comments_between(self, start: int, end: int) -> list[str]:
        spans = (span for span in self._comments if start <= span.start < end)
        return [self.text[span.start : span.end] for span in spans]

    @cached_property
    def _comments(self) -> list[Span]:
        return find_comments(self.document)
