"""Adapts blocking route functions to aiohttp, and converts their errors to responses."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from aiohttp import web
from yarl import URL

from kxm_compile.base.errors import KxmError, UsageError
from kxm_compile.diagnostics.errors import LoadError
from kxm_exec.client import HubError, Unreachable
from kxm_exec.client.error_hints import format_error_with_hints
from kxm_exec.dashboard.background import BackgroundCache
from kxm_exec.dashboard.rendering import render_template
from kxm_exec.queries.planes import Planes

PLANES_KEY = web.AppKey("planes", Planes)
CACHE_KEY = web.AppKey("cache", BackgroundCache)


class RequestContext(NamedTuple):
    planes: Planes
    cache: BackgroundCache
    url: URL
    fields: Mapping[str, str]
    """The query of a GET request, or the form of a POST request."""

    def get_text(self, name: str) -> str:
        """Return the field `name` without surrounding whitespace, or "" if it is missing."""
        return self.fields.get(name, "").replace("\r\n", "\n").strip()

    def require_text(self, name: str) -> str:
        """Return the field `name`. Raises `UsageError` if it is missing or blank."""
        if text := self.get_text(name):
            return text
        raise UsageError("usage_error", f"`{name}` is required")

    def get_integer(self, name: str, default: int | None = None) -> int:
        """Return a non-negative field. Raises `UsageError` if it is invalid, or is required."""
        if default is not None and not self.get_text(name):
            return default
        text = self.require_text(name)
        if not (text.isdecimal() and len(text) < 16):
            raise UsageError("usage_error", f"`{name}` must be an integer, not `{text[:40]}`")
        return int(text)

    def render_page(self, template_name: str, /, **variables: Any) -> web.Response:
        html = render_template(
            template_name,
            planes=self.planes,
            url=self.url,
            describe_error=describe_error,
            **variables,
        )
        return web.Response(text=html, content_type="text/html")


RouteFunction = Callable[..., web.StreamResponse]


class RouteTable:
    def __init__(self) -> None:
        self.routes: list[web.RouteDef] = []

    def __call__(self, method: str, path: str) -> Callable[[RouteFunction], RouteFunction]:
        """Register a function of a `RequestContext` and the variables in `path`."""

        def register_route(function: RouteFunction) -> RouteFunction:
            async def handle_request(request: web.Request) -> web.StreamResponse:
                return await _call_route(function, request)

            self.routes.append(web.route(method, path, handle_request))
            return function

        return register_route


def report_success(message: str, location: str | None = None) -> web.Response:
    """Return an action's result. The browser shows `message`, or navigates to `location`."""
    return web.json_response({"message": message, "location": location})


def describe_error(error: KxmError | OSError) -> str:
    """Return the message of `error`, with its hints or its diagnostics."""
    if isinstance(error, LoadError):
        return "\n".join(map(str, error.diagnostics))
    if isinstance(error, HubError | Unreachable):
        return format_error_with_hints(error)
    return str(error)


async def _read_fields(request: web.Request) -> dict[str, str]:
    """Return the form or the query. Raises a 400 for text that no argument or path can hold."""
    try:
        values = await request.post() if request.method == "POST" else request.query
    except UnicodeDecodeError:
        raise web.HTTPBadRequest(text="The form is not valid UTF-8.") from None
    fields = {name: value for name, value in values.items() if isinstance(value, str)}
    for name, value in (*fields.items(), *request.match_info.items()):
        if "\0" in value:
            raise web.HTTPBadRequest(text=f"`{name}` contains a NUL character.")
    return fields


async def _call_route(function: RouteFunction, request: web.Request) -> web.StreamResponse:
    fields = await _read_fields(request)
    application = request.app
    context = RequestContext(application[PLANES_KEY], application[CACHE_KEY], request.url, fields)
    try:
        return await asyncio.to_thread(function, context, **request.match_info)
    except (KxmError, OSError) as error:
        code = error.code if isinstance(error, KxmError) else "io_error"
        if request.method == "POST":
            response = web.json_response({"code": code, "message": describe_error(error)})
        else:
            response = context.render_page("error", code=code, error=error)
        if code.endswith(("not_found", "workflow_unknown")):
            response.set_status(404)
        else:
            response.set_status(400 if isinstance(error, UsageError) else 409)
        return response
