"""Builds the outline of valid JSON text lazily, one nesting level at a time."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from itertools import count, islice
from typing import Any

from lark import Lark, Token
from lark.lexer import Lexer

from kxm_compile.base.resources import build_parser
from kxm_compile.diagnostics.document import KeyPath, Span
from kxm_compile.parsing.json_escapes import replace_lone_surrogates
from kxm_compile.parsing.outline import OutlineEntry

_WHITESPACE = re.compile(r"[ \t\r\n]*")
_SEPARATORS = re.compile(r"[ \t\r\n,:]*")
_TOKENS_PER_BATCH = 16
"""A multiple of the token count of an object member (4) and of an array item (2)."""

# Returns a string's value and any value's end offset. The hooks avoid building objects.
_scan_value = json.JSONDecoder(object_pairs_hook=len, parse_int=len).raw_decode


def build_json_outline(text: str) -> OutlineEntry:
    """Return the root entry of `text`, which must be valid JSON."""
    text = replace_lone_surrogates(text)
    return _JsonEntry(text, None, _skip_whitespace(text, 0), len(text.rstrip()))


def find_duplicate_keys(
    text: str, key_paths: Iterable[KeyPath]
) -> Iterator[tuple[str, Span, Span]]:
    """Yield (key, first span, duplicate's span) for the objects at `key_paths`."""
    text = replace_lone_surrogates(text)
    root = build_json_outline(text)
    for key_path in key_paths:
        entry = root
        for key in key_path:
            # The parsed data keeps the last duplicate, so each level must be read completely.
            entry = entry.get_children()[key]
        first_spans: dict[str | int, Span] = {}
        for key, member in _iter_children(text, entry.value.start):
            assert member.key
            first_span = first_spans.setdefault(key, member.key)
            if first_span is not member.key:
                yield str(key), first_span, member.key


class _JsonEntry(OutlineEntry):
    """Resolves a key path in one pass over the text before it, at any depth and width."""

    def __init__(self, text: str, key: Span | None, start: int, end: int | None = None) -> None:
        self._text, self._start, self._end = text, start, end
        self.key, self.is_flow = key, text[start] in "[{"
        self._entries_by_offset: dict[int, OutlineEntry] = {}
        """Callers compare entries by identity, so a lookup and a listing share them."""
        self._pending_children = (
            (key, self._entries_by_offset.setdefault(child.value.start, child))
            for key, child in (_iter_children(text, start) if self.is_flow else ())
        )
        self._parsed_children = {}
        self._pending_offsets = _iter_child_offsets(text, start) if self.is_flow else iter(())
        self._offsets: dict[str | int, tuple[int, int, int]] = {}

    @cached_property
    def value(self) -> Span:  # type: ignore[override]
        return Span(self._start, self._end or _scan_value(self._text, self._start)[1])

    def get_child(self, key: str | int) -> OutlineEntry | None:
        while key not in self._offsets and (child := next(self._pending_offsets, None)):
            self._offsets[child[0]] = child[1]
        if key not in self._offsets:
            return None
        key_start, key_end, start = self._offsets[key]
        if start not in self._entries_by_offset:
            key_span = Span(key_start, key_end) if isinstance(key, str) else None
            self._entries_by_offset[start] = _JsonEntry(self._text, key_span, start)
        return self._entries_by_offset[start]


def _iter_child_offsets(text: str, start: int) -> Iterator[tuple[str | int, tuple[int, int, int]]]:
    """Yield each key or index with (key start, key end, value start), then scan its value."""
    is_object, offset = text[start] == "{", _skip_whitespace(text, start + 1)
    for index in count():
        if text[offset] in "]}":
            return
        key, key_start, key_end = index, offset, offset
        if is_object:
            key, key_end = _scan_value(text, offset)
            offset = _skip_separators(text, key_end)
        yield key, (key_start, key_end, offset)
        offset = _skip_separators(text, _scan_value(text, offset)[1])


def _iter_children(text: str, start: int) -> Iterator[tuple[str | int, OutlineEntry]]:
    """Yield the key or index, and the entry, of each child of the collection at `start`."""
    start_rule = "members" if text[start] == "{" else "items"
    tokens, indices = _tokenize_collection(text, start), count()
    while batch := list(islice(tokens, _TOKENS_PER_BATCH)):
        tree: Any = _get_parser().parse(batch, start=start_rule)
        for node in tree.children:
            *key_spans, value = (Span(token.start_pos, token.end_pos) for token in node.children)
            if key_spans:
                key, _ = _scan_value(text, key_spans[0].start)
                yield key, _JsonEntry(text, key_spans[0], value.start, value.end)
            else:
                yield next(indices), _JsonEntry(text, None, value.start, value.end)


def _tokenize_collection(text: str, start: int) -> Iterator[Token]:
    """Yield the tokens after the bracket at `start`, through its closing bracket."""
    offset = _skip_whitespace(text, start + 1)
    delimiter = text[offset]
    while delimiter not in "]}":
        _, end = _scan_value(text, offset)
        yield Token("VALUE", "", start_pos=offset, end_pos=end)
        offset = _skip_whitespace(text, end)
        delimiter = text[offset]
        yield Token("_COLON" if delimiter == ":" else "_END", delimiter)
        offset = _skip_whitespace(text, offset + 1)


def _skip_whitespace(text: str, offset: int) -> int:
    match = _WHITESPACE.match(text, offset)
    assert match
    return match.end()


def _skip_separators(text: str, offset: int) -> int:
    match = _SEPARATORS.match(text, offset)
    assert match
    return match.end()


class _PassthroughLexer(Lexer):
    """Passes the tokens from `_tokenize_collection` to Lark."""

    def __init__(self, _configuration: object) -> None:
        pass

    def lex(self, tokens: Iterable[Token]) -> Iterator[Token]:  # type: ignore[override]
        return iter(tokens)


@cache
def _get_parser() -> Lark:
    return build_parser("json", start=["members", "items"], lexer=_PassthroughLexer)
