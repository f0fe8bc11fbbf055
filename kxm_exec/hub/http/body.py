"""Receives request bodies. Large bodies are spooled to disk and parsed one at a time."""

from __future__ import annotations

import asyncio
import tempfile
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TypeVar

from aiohttp import web
from aiohttp.http import HttpProcessingError

from kxm_exec.hub.model.errors import HttpError

T = TypeVar("T")

MAX_BODY_BYTES = 256 * 1024
"""The limit of every route except a start, and the largest body that is received into memory."""
MAX_SPOOL_BYTES = 2 * 1024**3
REQUEST_TIMEOUT_SECONDS = 10
MIN_BYTES_PER_SECOND = 16 * 1024


class BodySpool:
    """Unnamed temporary files for large bodies. A slow upload holds a file, and no lock."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._byte_count = 0
        self._file_sizes: Counter[IO[bytes]] = Counter()
        self.lock = asyncio.Lock()
        """Held while a spooled body, or the payload parsed from it, is in memory."""
        # One thread, because the allocator retains freed memory for each thread.
        self._parser = ThreadPoolExecutor(1, "large-body")

    async def receive_body(self, request: web.BaseRequest, max_bytes: int) -> bytes | IO[bytes]:
        """Return the body, or a file to pass to `discard_file` later. Raises `HttpError`."""
        chunks, buffer = _read_chunks(request, max_bytes), bytearray()
        if (request.content_length or 0) <= MAX_BODY_BYTES:
            async for chunk in chunks:
                buffer += chunk
                if len(buffer) > MAX_BODY_BYTES:
                    break
            else:
                return bytes(buffer)
        with _translate_disk_errors():
            file = await asyncio.to_thread(self._create_file)
        try:
            await self._append_chunk(file, buffer)
            buffer.clear()
            async for chunk in chunks:
                await self._append_chunk(file, chunk)
        except BaseException:
            self.discard_file(file)
            raise
        return file

    def discard_file(self, file: IO[bytes]) -> None:
        """Delete `file`, and release its share of `MAX_SPOOL_BYTES`."""
        self._byte_count -= self._file_sizes.pop(file, 0)
        with suppress(OSError):
            file.close()

    async def parse_file(self, file: IO[bytes], parser: Callable[[bytes], T]) -> T:
        """Return `parser`'s result for the content of `file`, computed off the event loop."""

        def read_and_parse() -> T:
            with _translate_disk_errors():
                file.seek(0)
                content = file.read()
            return parser(content)

        return await asyncio.get_running_loop().run_in_executor(self._parser, read_and_parse)

    def close(self) -> None:
        self._parser.shutdown(cancel_futures=True)

    def _create_file(self) -> IO[bytes]:
        self._directory.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryFile(dir=self._directory)

    async def _append_chunk(self, file: IO[bytes], chunk: bytes | bytearray) -> None:
        if self._byte_count + len(chunk) > MAX_SPOOL_BYTES:
            message = f"pending request bodies exceed {MAX_SPOOL_BYTES} bytes; send it again"
            raise HttpError(503, "storage_unavailable", message)
        self._byte_count += len(chunk)
        self._file_sizes[file] += len(chunk)
        with _translate_disk_errors():
            await asyncio.to_thread(file.write, chunk)


def check_size(byte_count: int, max_bytes: int) -> None:
    """Raise a 413 `HttpError` if `byte_count` exceeds `max_bytes`."""
    if byte_count > max_bytes:
        raise HttpError(413, "payload_too_large", f"the body exceeds {max_bytes} bytes")


async def _read_chunks(request: web.BaseRequest, max_bytes: int) -> AsyncIterator[bytes]:
    """Yield the body's chunks. Every `MIN_BYTES_PER_SECOND` bytes add a second to the timeout."""
    if request.headers.get("expect", "").lower() == "100-continue" and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    get_time = asyncio.get_running_loop().time
    timeout: float = REQUEST_TIMEOUT_SECONDS
    byte_count = 0
    while True:
        deadline = get_time() + timeout
        try:
            async with asyncio.timeout_at(deadline):
                chunk = await request.content.readany()
        except TimeoutError:
            message = f"the body stalled, or arrived at under {MIN_BYTES_PER_SECOND} bytes a second"
            raise HttpError(408, "request_timeout", message) from None
        except (OSError, HttpProcessingError, web.RequestPayloadError):
            raise HttpError(400, "protocol_error", "the body is truncated or malformed") from None
        if not chunk:
            return
        byte_count += len(chunk)
        check_size(byte_count, max_bytes)
        timeout = deadline - get_time() + len(chunk) / MIN_BYTES_PER_SECOND
        timeout = min(timeout, REQUEST_TIMEOUT_SECONDS)
        yield chunk


@contextmanager
def _translate_disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"the body cannot be spooled to disk: {error.strerror}"
        raise HttpError(503, "storage_unavailable", message) from None
