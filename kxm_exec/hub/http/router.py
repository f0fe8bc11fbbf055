"""Maps a request's method and path to its route."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple, TypeVar
from urllib.parse import unquote

from kxm_exec.hub.http.body import MAX_BODY_BYTES
from kxm_exec.hub.http.paged_list import PagedList
from kxm_exec.hub.model.errors import HttpError
from kxm_exec.hub.model.records import Json
from kxm_exec.hub.services.listeners import EventListener

HttpResult = tuple[int, Json | PagedList | str | EventListener | None]
"""A status code and a body: JSON, a paged list, plain text, an event stream or None."""

Operation = Callable[[], HttpResult]
"""The part of a route that runs in a transaction."""

Handler = TypeVar("Handler", bound=Callable[..., HttpResult])
Parser = TypeVar("Parser", bound=Callable[..., Operation])


class HttpRoute(NamedTuple):
    name: str
    """For example, `GET /v1/workflows/{run}`."""
    pattern: re.Pattern[str]
    parse_request: Callable[..., Operation]
    max_body_bytes: int


class Router:
    """Handlers and parsers receive the `RequestContext`, then each decoded path parameter."""

    def __init__(self, *routes: HttpRoute) -> None:
        self.routes = list(routes)
        self.find_route = lru_cache(maxsize=256)(self._find_route)

    def __call__(self, method: str, path: str) -> Callable[[Handler], Handler]:
        """Return a decorator that registers a handler, which runs entirely in the transaction."""

        def register(handler: Handler) -> Handler:
            self.register_parser(method, path)(lambda *arguments: partial(handler, *arguments))
            return handler

        return register

    def register_parser(
        self, method: str, path: str, max_body_bytes: int = MAX_BODY_BYTES
    ) -> Callable[[Parser], Parser]:
        """Return a decorator that registers a parser, which returns the `Operation` to run.

        A parser validates the request without the store. For a body over `MAX_BODY_BYTES` it runs
        in a thread, so it must modify only the `RequestContext`.
        """

        def register(parser: Parser) -> Parser:
            name = f"{method} {path}"
            pattern = re.compile(re.sub(r"{\w+}", "([^/]+)", name))
            self.routes.append(HttpRoute(name, pattern, parser, max_body_bytes))
            return parser

        return register

    def _find_route(self, method: str, raw_path: str) -> tuple[HttpRoute, tuple[str, ...]]:
        method = "GET" if method == "HEAD" else method
        request_line = f"{method} {raw_path}".encode("utf-8", "replace").decode()
        for route in self.routes:
            if match := route.pattern.fullmatch(request_line):
                return route, tuple(map(unquote, match.groups()))
        raise HttpError(404, "route_not_found", "route not found")
