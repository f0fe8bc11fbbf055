"""Tells open pages to refresh, through server-sent events."""

from __future__ import annotations

import asyncio
import time
from contextlib import closing, suppress

from aiohttp import web

from kxm_exec.queries.planes import Planes
from kxm_exec.queries.store_changes import StoreChangeDetector

_POLL_SECONDS = 0.04
# Some changes reach no local store: a driver's crash, an edited workflow, a remote hub's events.
_REFRESH_SECONDS = 2
_REMOTE_REFRESH_SECONDS = 1


class EventStreams:
    def __init__(self, planes: Planes) -> None:
        self._planes = planes
        self._is_closed = False
        self._refresh_count = 0

    def request_refresh(self) -> None:
        """Refresh every open page. Any thread may call this."""
        self._refresh_count += 1

    async def close(self, application: web.Application) -> None:
        self._is_closed = True

    async def stream_events(self, request: web.Request) -> web.StreamResponse:
        """Send an event at once, after each commit to a store, and periodically."""
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        interval = _REMOTE_REFRESH_SECONDS if self._planes.has_remote_hub else _REFRESH_SECONDS
        sent_version, sent_at = None, 0.0
        with closing(StoreChangeDetector(self._planes)) as detector, suppress(ConnectionError):
            while not self._is_closed:
                version = detector.read_versions(), self._refresh_count
                if version != sent_version or time.monotonic() - sent_at > interval:
                    await response.write(b"data: refresh\n\n")
                    sent_version, sent_at = version, time.monotonic()
                await asyncio.sleep(_POLL_SECONDS)
        return response
