"""Converts between offsets in code points and the client's positions."""

from __future__ import annotations

import re
from bisect import bisect_right

from lsprotocol import types

from kxm_compile.diagnostics.document import Span
from kxm_compile.diagnostics.source_range import SourceRange

_LINE_BREAK = re.compile(r"\r\n|\r|\n")
_CODECS = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}
BOM = "\ufeff"


class LineIndex:
    """The lines of a text. As in a `Document`, offsets do not count a BOM."""

    def __init__(self, text: str, encoding: str) -> None:
        self._text = text
        self._codec, self._unit_bytes = _CODECS[encoding]
        self._bom_length = len(text) - len(text.lstrip(BOM))
        line_breaks = list(_LINE_BREAK.finditer(text))
        self._starts = [0, *(line_break.end() for line_break in line_breaks)]
        self._ends = [*(line_break.start() for line_break in line_breaks), len(text)]

    def get_offset(self, position: types.Position) -> int:
        """Return the offset of `position`, clamped to its line and to the text."""
        if position.line >= len(self._starts):
            return len(self._text) - self._bom_length
        start = self._starts[position.line]
        line = self._text[start : self._ends[position.line]].encode(self._codec, "replace")
        prefix = line[: position.character * self._unit_bytes].decode(self._codec, "ignore")
        return max(0, start + len(prefix) - self._bom_length)

    def get_position(self, offset: int) -> types.Position:
        """Return the position of `offset`."""
        offset += self._bom_length
        line = bisect_right(self._starts, offset) - 1
        prefix = self._text[self._starts[line] : offset].encode(self._codec, "replace")
        return types.Position(line, len(prefix) // self._unit_bytes)

    def get_range(self, span: Span) -> types.Range:
        """Return the range of `span`."""
        return types.Range(self.get_position(span.start), self.get_position(span.end))

    def convert_source_range(self, source_range: SourceRange) -> types.Range:
        """Return the range of a diagnostic's `source_range`."""
        start = self._find_offset(source_range.line, source_range.column)
        end = self._find_offset(source_range.end_line, source_range.end_column)
        return self.get_range(Span(start, end))

    def _find_offset(self, line: int, column: int) -> int:
        index = min(line, len(self._starts)) - 1
        start = max(self._starts[index], self._bom_length)
        return min(start + column - 1, self._ends[index]) - self._bom_length
