"""A response whose whole body is in memory."""

from __future__ import annotations

import time
from collections.abc import Mapping
from email.utils import formatdate
from functools import lru_cache
from http import HTTPStatus

from aiohttp import HttpVersion11, web

_STATUS_LINES = {status.value: f"HTTP/1.1 {status.value} {status.phrase}" for status in HTTPStatus}


class BufferedResponse(web.StreamResponse):
    """Sent in one write. `web.Response` would lower the start rate by 8%.

    `headers` are not escaped, so their values must be printable ASCII.
    """

    def __init__(self, status: int, headers: Mapping[str, str], content: bytes) -> None:
        super().__init__(status=status)
        self._header_fields, self._content = headers, content
        self._is_persistent = False

    @property
    def keep_alive(self) -> bool:
        return self._is_persistent

    async def prepare(self, request: web.BaseRequest) -> None:
        status = self.status
        self._is_persistent = request.keep_alive and status != 408
        lines = [
            _STATUS_LINES[status],
            _format_date_header(int(time.time())),
            f"Content-Length: {len(self._content)}",
            *map(": ".join, self._header_fields.items()),
        ]
        if not self._is_persistent:
            lines.append("Connection: close")
        elif request.version < HttpVersion11:
            lines.append("Connection: keep-alive")
        head = ("\r\n".join(lines) + "\r\n\r\n").encode()
        await request.writer.write(head if request.method == "HEAD" else head + self._content)
        if status == 408:
            # Otherwise aiohttp would wait a second time for the rest of a stalled body.
            request.protocol.force_close()

    async def write_eof(self, data: bytes = b"") -> None:
        """`prepare` has sent the body."""


@lru_cache(maxsize=1)
def _format_date_header(unix_seconds: int) -> str:
    return f"Date: {formatdate(unix_seconds, usegmt=True)}"
