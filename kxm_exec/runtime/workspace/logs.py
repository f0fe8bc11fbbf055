"""Stores each child process's prompt and output as text files in its own directory.

A streamed part is a sequence of segments: `PART.txt`, then `PART.OFFSET.txt`. The first segment and
the newest ones are retained, so disk use is bounded and a byte's offset never changes.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Self

LOG_PARTS = ("prompt", "actions", "output", "errors", "reply")
SEGMENT_BYTES = 16 * 1024 * 1024
MAX_SEGMENT_COUNT = 4


def create_log_directory(attempt_directory: Path, name: str) -> Path:
    """Create and return the next numbered directory in `attempt_directory`."""
    attempt_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    sequence_number = len(list(attempt_directory.iterdir())) + 1
    log_directory = attempt_directory / f"{sequence_number:03}-{name}"
    log_directory.mkdir()
    return log_directory


def write_log(log_directory: Path, texts_by_part: Mapping[str, str]) -> None:
    """Write each non-empty text to the file of its part."""
    for part, text in texts_by_part.items():
        if text:
            (log_directory / f"{part}.txt").write_text(text, encoding="utf-8", errors="replace")


def read_log(log_directory: Path, part: str) -> str:
    """Return the text of a `part` that `write_log` wrote, or an empty string if it has no file."""
    path = log_directory / f"{part}.txt"
    return path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""


def list_segments(log_directory: Path, part: str) -> list[tuple[int, Path]]:
    """Return the start offset and path of each retained segment of `part`, in order."""
    first_path = log_directory / f"{part}.txt"
    if not first_path.exists():
        return []
    later_paths = log_directory.glob(f"{part}.[0-9]*.txt")
    return [(0, first_path), *sorted((int(path.name.split(".")[1]), path) for path in later_paths)]


class ProcessLog:
    """Writes a process's streams as they arrive, with `secrets` masked. A context manager.

    A failed write must not interrupt a billed call, so it is reported in `notes` instead.
    """

    def __init__(self, log_directory: Path, secrets: Sequence[str]) -> None:
        self.directory = log_directory
        self._secrets = secrets
        self._writers: list[_PartWriter] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for writer in self._writers:
            writer.close()

    @property
    def notes(self) -> list[str]:
        """A message for each part that could not be written completely."""
        return [writer.error for writer in self._writers if writer.error]

    def open_part(self, part: str) -> Callable[[bytes], None]:
        """Create `part`, and return the function that appends a chunk to it."""
        writer = _PartWriter(self.directory, part, self._secrets)
        self._writers.append(writer)
        writer.write_chunk(b"")
        return writer.write_chunk

    def open_line_part(self, part: str) -> Callable[[str], None]:
        """Create `part`, and return the function that appends a line of text to it."""
        write_chunk = self.open_part(part)
        return lambda line: write_chunk(f"{line}\n".encode(errors="replace"))


class _PartWriter:
    def __init__(self, log_directory: Path, part: str, secrets: Sequence[str]) -> None:
        # Imported here, so that reading a log loads no process code.
        from kxm_exec.process.output_masking import StreamMasker

        self._log_directory, self._part = log_directory, part
        self._masker = StreamMasker(secrets)
        self._file: BinaryIO | None = None
        self._byte_count = 0
        self._segment_end = 0
        self.error: str | None = None

    def write_chunk(self, chunk: bytes, *, is_final: bool = False) -> None:
        if self.error:
            return
        try:
            self._append_bytes(self._masker.mask_chunk(chunk, is_final=is_final))
        except OSError as error:
            self.error = f"the `{self._part}` log in {self._log_directory} is incomplete: {error}"

    def close(self) -> None:
        self.write_chunk(b"", is_final=True)
        if self._file:
            with suppress(OSError):  # Only after a failed flush, which `error` reports.
                self._file.close()

    def _append_bytes(self, data: bytes) -> None:
        file = self._file or self._start_segment()
        while data:
            if self._byte_count == self._segment_end:
                file.close()
                file = self._start_segment()
            written_count = file.write(data[: self._segment_end - self._byte_count])
            file.flush()
            self._byte_count += written_count
            data = data[written_count:]

    def _start_segment(self) -> BinaryIO:
        segments = list_segments(self._log_directory, self._part)
        if len(segments) >= MAX_SEGMENT_COUNT:
            _, oldest_path = segments[1]
            oldest_path.unlink()
        name = f"{self._part}.{self._byte_count}.txt" if self._byte_count else f"{self._part}.txt"
        self._file = (self._log_directory / name).open("wb")
        self._segment_end = self._byte_count + SEGMENT_BYTES
        return self._file
