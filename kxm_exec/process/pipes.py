"""Non-blocking I/O on a child's standard streams, in bounded memory."""

from __future__ import annotations

import os
import selectors
import subprocess
import time
from collections.abc import Callable, Sequence

from kxm_exec.process.environment import list_secret_variants, mask_secrets

ChunkHandler = Callable[[bytes], object]

MAX_TAIL_BYTES = 256 * 1024
MAX_TRUNCATED_BYTES = 1024 * 1024
_DRAIN_TIMEOUT_SECONDS = 0.5


class TailBuffer:
    """Retains a stream of up to `max_bytes` whole, and the tail of a longer one.

    The tail has at most `MAX_TRUNCATED_BYTES`, because parsing copies the text several times.
    """

    def __init__(self, max_bytes: int = MAX_TAIL_BYTES) -> None:
        self._max_bytes = max_bytes
        self._buffer = bytearray()
        self._is_truncated = False

    def append_chunk(self, chunk: bytes) -> None:
        """Append `chunk`, discarding the oldest bytes beyond the limit."""
        self._buffer += chunk
        if len(self._buffer) > self._max_bytes:
            self._max_bytes = min(self._max_bytes, MAX_TRUNCATED_BYTES)
            del self._buffer[: -self._max_bytes]
            self._is_truncated = True

    def get_text(self, secrets: Sequence[str] = ()) -> str:
        """Return the decoded buffer with `secrets` masked, and a notice if it was truncated."""
        text = mask_secrets(self._buffer.decode(errors="replace"), secrets)
        if not self._is_truncated:
            return text
        # Truncation may have split a secret, whose remainder no longer matches.
        max_secret_length = max(map(len, list_secret_variants(secrets)), default=0)
        return f"[earlier output omitted]\n{text[max_secret_length:]}"


class ChildPipes:
    """Writes a child's stdin and reads its stdout and stderr without blocking."""

    def __init__(
        self,
        child: subprocess.Popen[bytes],
        stdin: str,
        on_stdout: ChunkHandler | None,
        on_stderr: ChunkHandler | None,
    ) -> None:
        self.stdout, self.stderr = TailBuffer(), TailBuffer()
        self._pending_input = memoryview(stdin.encode(errors="replace"))
        self._selector = selectors.PollSelector()
        self._files = {}
        for file, event, handlers in (
            (child.stdin, selectors.EVENT_WRITE, ()),
            (child.stdout, selectors.EVENT_READ, (self.stdout.append_chunk, on_stdout)),
            (child.stderr, selectors.EVENT_READ, (self.stderr.append_chunk, on_stderr)),
        ):
            if file:
                os.set_blocking(file.fileno(), False)
                self._files[file.fileno()] = file
                self._selector.register(file.fileno(), event, list(filter(None, handlers)))

    @property
    def is_open(self) -> bool:
        return bool(self._files)

    def transfer_ready(self, timeout_seconds: float) -> None:
        """Read and write the streams that are ready, waiting up to `timeout_seconds` for one."""
        for key, _ in self._selector.select(timeout_seconds):
            if key.events == selectors.EVENT_WRITE:
                self._write_input(key.fd)
            elif chunk := os.read(key.fd, 1 << 16):
                for handler in key.data:
                    handler(chunk)
            else:
                self._close_pipe(key.fd)

    def transfer_for(self, seconds: float) -> None:
        """Keep reading and writing the streams for `seconds`."""
        deadline = time.monotonic() + seconds
        while (remaining_seconds := deadline - time.monotonic()) > 0:
            self.transfer_ready(remaining_seconds)

    def close(self) -> None:
        """Drain and close the pipes. The drain times out if a daemon has inherited one."""
        deadline = time.monotonic() + _DRAIN_TIMEOUT_SECONDS
        while self.is_open and (remaining_seconds := deadline - time.monotonic()) > 0:
            self.transfer_ready(remaining_seconds)
        for descriptor in list(self._files):
            self._close_pipe(descriptor)

    def _write_input(self, descriptor: int) -> None:
        try:
            self._pending_input = self._pending_input[os.write(descriptor, self._pending_input) :]
        except BrokenPipeError:
            self._pending_input = self._pending_input[:0]
        if not self._pending_input:
            self._close_pipe(descriptor)

    def _close_pipe(self, descriptor: int) -> None:
        self._selector.unregister(descriptor)
        self._files.pop(descriptor).close()
