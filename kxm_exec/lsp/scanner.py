"""Finds the keys and scalars of YAML or JSON text, with their key paths, even if it is invalid."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from kxm_compile.diagnostics.document import Document, KeyPath, Span
from kxm_compile.editing.trivia import iter_entries

_MAX_DEPTH = 64
_QUOTED = r""""(?:[^"\\\r\n]|\\.)*"?|'(?:[^'\r\n]|'')*'?"""
_TOKEN = (
    r"(?P<newline>[\r\n])|#[^\r\n]*|(?P<dash>-(?!\S))|(?P<punctuation>[\[\]{{}},])"
    r"|(?P<scalar>{quoted}|{word}(?:[ \t]+(?!#){word})*)(?P<colon>[ \t]*:)?"
)
_BLOCK_TOKEN = re.compile(_TOKEN.format(quoted=_QUOTED, word=r"(?:[^\s:]|:(?=\S))+"))
_FLOW_TOKEN = re.compile(
    _TOKEN.format(quoted=_QUOTED, word=r"(?:[^\s:,\[\]{}]|:(?=[^\s,\[\]{}]))+")
)


class Token(NamedTuple):
    """A key or a scalar value. `span` excludes quotes."""

    key_path: KeyPath
    is_key: bool
    text: str
    span: Span


def list_tokens(document: Document) -> list[Token]:
    """Return the tokens of `document`: exact if it parsed, and otherwise as `scan_tokens` does."""
    if document.data is None:
        return scan_tokens(document.text)
    tokens = []
    for key_path, entry in iter_entries(document):
        if entry.key:
            tokens.append(_build_token(document.text, key_path, True, entry.key))
        if not (entry.is_flow or entry.get_first_child()):
            tokens.append(_build_token(document.text, key_path, False, entry.value))
    return tokens


def scan_tokens(text: str) -> list[Token]:
    """Return the tokens of `text`, with key paths inferred from indentation and brackets."""
    return list(_Scanner(text).iter_tokens())


def _build_token(text: str, key_path: KeyPath, is_key: bool, span: Span) -> Token:
    start, end = span.start, span.end
    if start < end and text[start] in "\"'":
        is_closed = end - start > 1 and text[end - 1] == text[start]
        start, end = start + 1, end - is_closed
    return Token(key_path, is_key, text[start:end], Span(start, end))


@dataclass(slots=True)
class _Collection:
    column: int | None
    """None for a collection in brackets."""
    key: str | int
    """The current key of a mapping, or the current index of a sequence."""
    expects_key: bool = False


class _Scanner:
    def __init__(self, text: str) -> None:
        self._text = text
        self._stack: list[_Collection] = []

    @property
    def _is_in_flow(self) -> bool:
        return bool(self._stack) and self._stack[-1].column is None

    def iter_tokens(self) -> Iterator[Token]:
        offset = line_start = 0
        is_first_on_line = True
        while len(self._stack) <= _MAX_DEPTH:
            pattern = _FLOW_TOKEN if self._is_in_flow else _BLOCK_TOKEN
            match = pattern.search(self._text, offset)
            if not match:
                return
            offset, column = match.end(), match.start() - line_start
            if match["newline"]:
                line_start, is_first_on_line = offset, True
                continue
            if match["punctuation"]:
                self._apply_punctuation(match["punctuation"])
            elif match.lastgroup and is_first_on_line and self._close_unterminated_flow(column):
                offset = match.start()
                continue
            elif match["dash"] and not self._is_in_flow:
                self._start_block_item(column)
            elif match["scalar"]:
                token = self._read_scalar(match, column, is_first_on_line)
                offset = max(offset, token.span.end)
                yield token
            is_first_on_line = False

    def _apply_punctuation(self, character: str) -> None:
        if character == "{":
            self._stack.append(_Collection(None, "", expects_key=True))
        elif character == "[":
            self._stack.append(_Collection(None, 0))
        elif not self._is_in_flow:
            return
        elif character != ",":
            self._stack.pop()
        elif isinstance(self._stack[-1].key, int):
            self._stack[-1].key += 1

    def _close_unterminated_flow(self, column: int) -> bool:
        """Close open brackets if `column` returns to a block, and return whether it does."""
        if not self._is_in_flow:
            return False
        blocks = [collection for collection in self._stack if collection.column is not None]
        if not blocks or column > (blocks[-1].column or 0):
            return False
        self._stack = blocks
        return True

    def _close_blocks(self, column: int) -> _Collection | None:
        """Close the blocks indented beyond `column`, and return the block at `column`, if any."""
        while self._stack and (self._stack[-1].column or 0) > column:
            self._stack.pop()
        return self._stack[-1] if self._stack and self._stack[-1].column == column else None

    def _start_block_item(self, column: int) -> None:
        block = self._close_blocks(column)
        if block and isinstance(block.key, int):
            block.key += 1
        else:
            self._stack.append(_Collection(column, 0))

    def _read_scalar(self, match: re.Match[str], column: int, is_first_on_line: bool) -> Token:
        span, is_key = Span(*match.span("scalar")), bool(match["colon"])
        if self._is_in_flow:
            collection = self._stack[-1]
            is_key = isinstance(collection.key, str) and (is_key or collection.expects_key)
            collection.expects_key = not is_key
        elif is_key or is_first_on_line:
            block = self._close_blocks(column)
            if block and isinstance(block.key, int):
                self._stack.pop()
                block = self._close_blocks(column)
            is_key = is_key or block is not None or not self._stack
            if is_key and not block:
                self._stack.append(_Collection(column, ""))
        elif match["scalar"][0] in "|>" and self._stack:
            span = Span(span.start, self._find_block_scalar_end(span.end))
        token = _build_token(self._text, (), is_key, span)
        if is_key:
            self._stack[-1].key = token.text
        return token._replace(key_path=tuple(collection.key for collection in self._stack))

    def _find_block_scalar_end(self, offset: int) -> int:
        max_indentation = self._stack[-1].column
        next_entry = re.compile(rf"[\r\n] {{0,{max_indentation}}}\S").search(self._text, offset)
        return next_entry.start() if next_entry else len(self._text)
