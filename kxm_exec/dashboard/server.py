"""Assembles the application, and serves it on loopback."""

from __future__ import annotations

import asyncio
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from aiohttp import web

from kxm_compile.base.errors import KxmError
from kxm_exec.dashboard.background import BackgroundCache
from kxm_exec.dashboard.events import EventStreams
from kxm_exec.dashboard.guards import AccessGuard, add_security_headers
from kxm_exec.dashboard.pages import hub, lists, run_actions, run_detail, run_logs, workflows
from kxm_exec.dashboard.rendering import compile_templates
from kxm_exec.dashboard.routing import CACHE_KEY, PLANES_KEY
from kxm_exec.queries.planes import Planes

DEFAULT_PORT = 7332
_HOST = "127.0.0.1"
_MAX_FORM_BYTES = 4 * 1024 * 1024


def create_application(planes: Planes, guard: AccessGuard) -> web.Application:
    """Return the application, in which `guard` precedes every route."""
    application = web.Application(
        middlewares=[guard.check_request], client_max_size=_MAX_FORM_BYTES
    )
    streams = EventStreams(planes)
    application[PLANES_KEY] = planes
    application[CACHE_KEY] = BackgroundCache(streams.request_refresh)
    application.on_response_prepare.append(add_security_headers)
    application.on_shutdown.append(streams.close)
    application.router.add_get("/events", streams.stream_events, allow_head=False)
    application.router.add_static("/static", Path(__file__).parent / "static")
    for module in (lists, run_detail, run_logs, run_actions, workflows, hub):
        application.add_routes(module.route.routes)
    return application


async def serve_dashboard(
    planes: Planes, port: int | None, on_listening: Callable[[str], None]
) -> None:
    """Serve until SIGINT or SIGTERM. `on_listening` receives the URL. Raises `port_unavailable`."""
    stop_event = asyncio.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(signal_number, stop_event.set)
    with _bind_socket(port) as listener:
        port = int(listener.getsockname()[1])
        guard = AccessGuard(planes, port)
        compile_templates()
        runner = web.AppRunner(create_application(planes, guard), access_log=None)
        await runner.setup()
        try:
            await web.SockSite(runner, listener).start()
            on_listening(f"http://{_HOST}:{port}/?token={guard.token}")
            await stop_event.wait()
        finally:
            await runner.cleanup()


def _bind_socket(port: int | None) -> socket.socket:
    if port is None:
        with suppress(OSError):
            return socket.create_server((_HOST, DEFAULT_PORT))
    try:
        return socket.create_server((_HOST, port or 0))
    except OSError as error:
        message = f"cannot listen on port {port}: {error.strerror}; specify another --port"
        raise KxmError("port_unavailable", message) from error
