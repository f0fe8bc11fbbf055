"""Reads an agent's server-sent events."""

from __future__ import annotations

import json
import socket
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple, Self

from kxm_exec.client.hub import HubError, Record
from kxm_exec.client.transport import Response, open_request, translate_connection_errors

_READ_TIMEOUT_SECONDS = 45
"""The hub sends a comment every 15 seconds, so a longer gap means that the connection is lost."""


class Event(NamedTuple):
    type: str
    """`ready` or `presence`, with `agent`; `message`, `reply`, `cancelled` or `expired`."""
    data: Record


class EventStream:
    """Yields events until the hub closes the stream. Raises `Unreachable` on a network error."""

    def __init__(self, url: str, headers: Mapping[str, str]) -> None:
        self._url = url
        self._response = open_request("GET", url, headers, None, _READ_TIMEOUT_SECONDS)
        if self._response.status != 200:
            with self._response as response, translate_connection_errors(url):
                raise HubError(Response(response.status, response.headers, response.read()))
        self._socket = socket.socket(fileno=socket.dup(self._response.fileno()))
        # The duplicate shares the original's blocking mode, and a timeout requires non-blocking.
        self._socket.setblocking(False)

    def __iter__(self) -> Iterator[Event]:
        event_type, data_lines = "message", []
        with translate_connection_errors(self._url):
            for line in self._response:
                name, _, value = line.decode().rstrip("\r\n").partition(":")
                if name == "event":
                    event_type = value.strip()
                elif name == "data":
                    data_lines.append(value)
                elif not line.strip():
                    if data_lines:
                        yield Event(event_type, json.loads("\n".join(data_lines)))
                    event_type, data_lines = "message", []

    def interrupt(self) -> None:
        """End the iteration. Another thread or a signal handler may call this."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.interrupt()
        self._response.close()
        self._socket.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
