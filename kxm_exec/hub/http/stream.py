"""Streams server-sent events to an agent."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from aiohttp import web

from kxm_exec.hub.http.committer import Committer
from kxm_exec.hub.model.errors import HttpError
from kxm_exec.hub.model.records import Json
from kxm_exec.hub.services import messages
from kxm_exec.hub.services.context import HubContext
from kxm_exec.hub.services.listeners import EventListener, encode_frame

HEARTBEAT_SECONDS = 15
_WRITE_TIMEOUT_SECONDS = 45
_HEADERS = {"content-type": "text/event-stream", "x-accel-buffering": "no"}


async def stream_events(
    hub: HubContext,
    committer: Committer,
    listener: EventListener,
    request: web.BaseRequest,
    headers: dict[str, str],
) -> web.StreamResponse:
    """Replay all open messages, acknowledged or not, then stream events until closed."""
    response, cursor = web.StreamResponse(headers=headers | _HEADERS), 0
    response.force_close()
    try:
        with abort_on_error(request):
            await response.prepare(request)
            while request.method != "HEAD" and await _wait_for_event(listener):
                frames, listener.frames = listener.frames, []
                if listener.has_new_messages:
                    listener.has_new_messages = False
                    page = await committer.submit_job(
                        messages.read_inbox_page, hub, listener.agent, cursor
                    )
                    listener.has_new_messages |= len(page) == messages.PAGE_SIZE
                    cursor = page[-1]["seq"] if page else cursor
                    frames += map(_encode_message_frame, page)
                if frames and not listener.is_closed:
                    await write_with_timeout(response, b"".join(frames))
    finally:
        hub.listeners.remove_listener(listener)
    return response


@contextmanager
def abort_on_error(request: web.BaseRequest) -> Iterator[None]:
    """Abort the connection on a disconnect, write timeout or store error. Clients reconnect."""
    try:
        yield
    except (OSError, HttpError):
        if request.transport:
            request.transport.abort()


async def write_with_timeout(response: web.StreamResponse, data: bytes) -> None:
    async with asyncio.timeout(_WRITE_TIMEOUT_SECONDS):
        await response.write(data)


def _encode_message_frame(message: Json) -> bytes:
    return encode_frame("message", {"type": "message", "message": message})


async def _wait_for_event(listener: EventListener) -> bool:
    """Wait for an event or the heartbeat interval, and return whether the stream is open."""
    if not (listener.frames or listener.has_new_messages or listener.is_closed):
        listener.wakeup.clear()
        try:
            async with asyncio.timeout(HEARTBEAT_SECONDS):
                await listener.wakeup.wait()
        except TimeoutError:
            listener.push_frame(b": heartbeat\n\n")
    return not listener.is_closed
