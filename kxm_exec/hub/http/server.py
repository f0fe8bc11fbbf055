"""The aiohttp server: dispatches requests, formats errors and runs the periodic sweep."""

from __future__ import annotations

import asyncio
import logging
import traceback
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial
from random import getrandbits
from typing import IO

import orjson
from aiohttp import web

from kxm_compile.base.errors import KxmError
from kxm_exec.base.clock import format_iso
from kxm_exec.hub.http import admin_routes, paged_list, routes, webhooks
from kxm_exec.hub.http import body as request_body
from kxm_exec.hub.http.committer import Committer, build_internal_error
from kxm_exec.hub.http.notifier import deliver_outbox
from kxm_exec.hub.http.rate_limit import RateLimiter
from kxm_exec.hub.http.request import RequestContext
from kxm_exec.hub.http.response import BufferedResponse
from kxm_exec.hub.http.router import HttpResult, HttpRoute, Operation, Router
from kxm_exec.hub.http.stream import stream_events
from kxm_exec.hub.model.errors import HttpError
from kxm_exec.hub.services.context import HubContext
from kxm_exec.hub.services.listeners import EventListener
from kxm_exec.hub.services.reloading import reload_definitions
from kxm_exec.hub.services.sweep import run_sweep
from kxm_exec.signing import SignatureError

_SWEEP_INTERVAL_SECONDS = 1
_READ_BUFFER_BYTES = 16 * 1024
_JSON_CONTENT_TYPE = "application/json; charset=utf-8"
_METRICS_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

# aiohttp's log message for a malformed request quotes the request, including tokens.
_NULL_LOGGER = logging.Logger(__name__, logging.CRITICAL)


class HubServer:
    def __init__(
        self, hub: HubContext, render_metrics: Callable[[Mapping[str, float]], str]
    ) -> None:
        self.hub = hub
        self.committer = Committer(hub)
        hub.event_handlers["reload"] = partial(self.request_reload, is_broadcast=False)
        hub.event_handlers["reset"] = self._recover_from_missed_events
        self._render_metrics = render_metrics
        self._limiter = RateLimiter(hub.settings.rate_limit, hub.settings.rate_window_ms)
        self._spool = request_body.BodySpool(hub.workspace.state_directory)
        self.router = Router(
            *webhooks.route.routes, *routes.route.routes, *admin_routes.route.routes
        )
        self.router("GET", "/health")(self._get_health)
        self.router("GET", "/ready")(self._get_readiness)
        self.router("GET", "/metrics")(self._get_metrics)

    @asynccontextmanager
    async def listen(self) -> AsyncIterator[str]:
        """Yield the hub's URL, and finish in-flight requests on exit. Raises `KxmError`."""
        host, port = self.hub.settings.host, self.hub.settings.port
        server = web.Server(
            self._handle_request,
            access_log=None,
            logger=_NULL_LOGGER,
            auto_decompress=False,
            read_bufsize=_READ_BUFFER_BYTES,
            # Runs from the connection's start or last response until a request's headers end.
            keepalive_timeout=request_body.REQUEST_TIMEOUT_SECONDS,
        )
        runner = web.ServerRunner(server, shutdown_timeout=1)
        await runner.setup()
        sweeper = asyncio.create_task(self._sweep_periodically())
        notifier = asyncio.create_task(deliver_outbox(self.hub, self.committer))
        # Every transaction applies the new events, so an empty job is sufficient.
        watcher = asyncio.create_task(
            self.hub.store.watch_events(partial(self._submit_background_job, lambda: None))
        )
        try:
            try:
                await web.TCPSite(runner, host, port, backlog=1024).start()
            except (OSError, UnicodeError) as error:
                cause = getattr(error, "strerror", None) or error
                message = f"cannot listen on {host}:{port}: {cause}; see KXM_HOST and KXM_PORT"
                raise KxmError("listen_failed", message) from error
            url_host = f"[{host}]" if ":" in host else host
            yield f"http://{url_host}:{runner.addresses[0][1]}"
        finally:
            sweeper.cancel()
            notifier.cancel()
            watcher.cancel()
            self.hub.listeners.close_all_streams()
            await runner.cleanup()
            self._spool.close()
            await self.committer.close()

    def request_reload(self, *, is_broadcast: bool = True) -> None:
        self._submit_background_job(
            partial(reload_definitions, self.hub, is_broadcast=is_broadcast)
        )

    def _recover_from_missed_events(self) -> None:
        """Agents reconnect to the closed streams, which replay their open messages."""
        self.hub.listeners.close_current_streams()
        self.hub.coordinators.clear()
        self.request_reload(is_broadcast=False)

    def _submit_background_job(self, operation: Callable[[], object]) -> None:
        # A failure is already logged. Retrieving it keeps asyncio from printing it again.
        self.committer.submit_job(operation).add_done_callback(asyncio.Future.exception)

    async def sweep_until_idle(self) -> None:
        while await self.committer.submit_job(run_sweep, self.hub, is_isolated=True):
            pass

    async def _sweep_periodically(self) -> None:
        while True:
            with suppress(KxmError):  # The committer has logged it.
                await self.sweep_until_idle()
            await asyncio.sleep(_SWEEP_INTERVAL_SECONDS)

    async def _handle_request(self, request: web.BaseRequest) -> web.StreamResponse:
        context = RequestContext(self.hub, self._limiter, request)
        request_id = context.get_header("x-request-id").strip()
        if not (0 < len(request_id) <= 128 and request_id.isascii() and request_id.isprintable()):
            request_id = f"req_{getrandbits(128).to_bytes(16).hex()}"  # Not secret; no system call.
        headers = context.response_headers
        headers["x-request-id"] = request_id
        if request.method != "POST":
            headers["cache-control"] = "no-store"
        try:
            route, context.path_fields = self.router.find_route(
                request.method, request.rel_url.raw_path
            )
            context.route_name, file = route.name, None
            if request.method == "POST":
                file = await context.receive_body(self._spool, route.max_body_bytes)
            if file is None:
                status, body = await self.committer.submit_job(
                    route.parse_request(context, *context.path_fields)
                )
            else:
                status, body = await self._handle_spooled_request(context, route, file)
        except Exception as error:
            status, body = self._handle_error(context, error, request_id)
        if isinstance(body, EventListener):
            return await stream_events(self.hub, self.committer, body, request, headers)
        if body is None:
            return web.Response(status=status, headers=headers)
        headers["content-type"] = (
            _METRICS_CONTENT_TYPE if isinstance(body, str) else _JSON_CONTENT_TYPE
        )
        if isinstance(body, paged_list.PagedList):
            if request.method == "HEAD":
                return web.Response(headers=headers)
            return await paged_list.send_list(self.committer, body, request, headers)
        content = body.encode() if isinstance(body, str) else orjson.dumps(body)
        return BufferedResponse(status, headers, content)

    async def _handle_spooled_request(
        self, context: RequestContext, route: HttpRoute, file: IO[bytes]
    ) -> HttpResult:
        """Handle a request whose body is in `file`, and retain no reference to that body.

        An error puts its job and its frames in a reference cycle, which outlives the lock.
        """

        def parse_content(content: bytes) -> Operation:
            context.raw_body = content
            return route.parse_request(context, *context.path_fields)

        try:
            async with self._spool.lock:
                pending_operations = [await self._spool.parse_file(file, parse_content)]
                return await self.committer.submit_job(lambda: pending_operations.pop()())
        except Exception as error:
            traceback.clear_frames(error.__traceback__)
            raise
        finally:
            context.raw_body = b""
            self._spool.discard_file(file)

    def _handle_error(
        self, context: RequestContext, error: Exception, request_id: str
    ) -> HttpResult:
        if not isinstance(error, HttpError | SignatureError):
            self.committer.log_failure(error)
            error = build_internal_error()
        elif error.status < 500:
            try:
                context.charge_quota(context.error_bucket)
            except HttpError as rate_limit_error:
                error = rate_limit_error
        error_fields = {"code": error.code, "requestId": request_id}
        line = {
            "time": format_iso(self.hub.clock()),
            "event": "request_refused",
            "route": context.route_name,
        }
        if context.route_name and context.route_name.startswith("POST /v1/webhooks/"):
            line |= webhooks.describe_rejection(context, error)
        self.hub.write_log({**line, "status": error.status, **error_fields})
        return error.status, {"error": str(error), **error_fields, **error.details}

    def _get_health(self, _: RequestContext) -> HttpResult:
        return 200, {"ok": True, "agents": len(self.hub.store.agents.list_online_agent_ids())}

    def _get_readiness(self, _: RequestContext) -> HttpResult:
        store = self.hub.store
        is_healthy = self.committer.is_healthy
        if not is_healthy:
            # A load balancer sends no writes to an unready hub, so recovery needs a test write.
            store.definitions.probe_write()
        status = {"ok": is_healthy, "storage": store.engine}
        return 200 if is_healthy else 503, status | self.hub.get_export_status()

    def _get_metrics(self, context: RequestContext) -> HttpResult:
        context.require_token(self.hub.tokens.admin)
        return 200, self._render_metrics(self.hub.read_gauges())
