"""Empties the events that carry a fragment of a message, before a stream is stored.

A model streams a secret in several tokens, so no fragment matches it and masking misses it. A later
event repeats the whole text, which can be masked.
"""

from __future__ import annotations

from collections.abc import Sequence
from io import BytesIO


class FragmentFilter:
    """Reduces each event of `event_types` to its type. Only a line's first bytes are delayed."""

    def __init__(self, event_types: Sequence[str]) -> None:
        self._prefixes = [f'{{"type":"{event_type}"'.encode() for event_type in event_types]
        self._line_start: bytes | None = b""
        """The current line so far, or None once it is known whether the line is a fragment."""
        self._is_fragment = False
        self.has_found_fragments = False

    def filter_chunk(self, chunk: bytes) -> bytes:
        """Return the bytes to store for the next `chunk` of the stream."""
        if not self._prefixes:
            return chunk
        return b"".join(map(self._filter_line_part, BytesIO(chunk)))

    def _filter_line_part(self, part: bytes) -> bytes:
        if self._line_start is None:
            output = b"" if self._is_fragment else part
        else:
            output = self._classify_line(self._line_start + part)
        if part.endswith(b"\n"):
            self._line_start = b""
        return output

    def _classify_line(self, line_start: bytes) -> bytes:
        if any(prefix.startswith(line_start) for prefix in self._prefixes):
            self._line_start = line_start
            return b""
        prefix = next(filter(line_start.startswith, self._prefixes), None)
        self._line_start, self._is_fragment = None, prefix is not None
        if prefix is None:
            return line_start
        self.has_found_fragments = True
        return prefix + b"}\n"
