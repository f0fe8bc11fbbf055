"""Reads a log by byte offset, in bounded memory, while its process may still be writing it."""

from __future__ import annotations

import codecs
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from kxm_exec.runtime.workspace.logs import list_segments

PAGE_BYTES = 256 * 1024
_MAX_CHARACTER_BYTES = 4


class LogPage(NamedTuple):
    text: str
    offset: int
    """Where `text` starts. It exceeds the requested offset by `omitted_byte_count`."""
    next_offset: int
    """The offset of the next page. It equals `offset` if there is nothing to read yet."""
    omitted_byte_count: int
    """The bytes before this page that were deleted to bound the log's size."""

    @property
    def display_text(self) -> str:
        """`text`, preceded by a notice if bytes were omitted."""
        if not self.omitted_byte_count:
            return self.text
        return f"\n[{self.omitted_byte_count:,} bytes omitted]\n{self.text}"


class LogStream(NamedTuple):
    """One part of a process's log, such as its `output`. A missing part reads as empty."""

    directory: Path
    part: str

    def get_size(self) -> int:
        """Return the offset of the stream's end, which counts omitted bytes too."""
        segments = list_segments(self.directory, self.part)
        if not segments:
            return 0
        start_offset, path = segments[-1]
        return start_offset + path.stat().st_size

    def read_page(
        self, offset: int = 0, max_bytes: int = PAGE_BYTES, *, is_complete: bool = False
    ) -> LogPage:
        """Return up to `max_bytes` bytes from `offset`, as text.

        A page ends between characters. An incomplete character at the end of the stream is left
        for a later page, unless `is_complete` says that the writer has finished.
        """
        offset, max_bytes = max(offset, 0), max(max_bytes, _MAX_CHARACTER_BYTES)
        page_offset, data = self._read_bytes(offset, max_bytes)
        # No later page can complete a character that an omitted range follows.
        is_final = len(data) < max_bytes and (
            is_complete or self._read_bytes(page_offset + len(data), 1)[0] > page_offset + len(data)
        )
        text, decoded_count = codecs.utf_8_decode(data, "replace", is_final)
        return LogPage(text, page_offset, page_offset + decoded_count, page_offset - offset)

    def iterate_pages(self, offset: int = 0, *, is_complete: bool = False) -> Iterator[LogPage]:
        """Yield the pages from `offset` up to the size that the stream has now."""
        end_offset = self.get_size()
        while offset < end_offset:
            page = self.read_page(offset, is_complete=is_complete)
            if page.next_offset == offset:
                return
            yield page
            offset = page.next_offset

    def read_text(self) -> str:
        """Return all retained text."""
        return "".join(page.display_text for page in self.iterate_pages(is_complete=True))

    def _read_bytes(self, offset: int, max_bytes: int) -> tuple[int, bytes]:
        """Return the first contiguous bytes at or after `offset`, preceded by their own offset."""
        data = b""
        for start_offset, path in list_segments(self.directory, self.part):
            if start_offset > offset + len(data):
                if data:
                    break
                offset = start_offset
            # The writer may have deleted the segment since it was listed.
            with suppress(FileNotFoundError), path.open("rb") as file:
                file.seek(offset + len(data) - start_offset)
                data += file.read(max_bytes - len(data))
        return offset, data
