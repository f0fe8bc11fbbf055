"""Admits only the user who started the dashboard, and only from the dashboard's own pages."""

from __future__ import annotations

import secrets
from hashlib import sha256

from aiohttp import web
from aiohttp.typedefs import Handler

from kxm_compile.base.files import write_atomic
from kxm_exec.base.directories import get_state_home
from kxm_exec.queries.planes import Planes

_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self';"
        " connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class AccessGuard:
    """Exchanges the URL's token for a session cookie, and checks each request.

    The token, which a terminal and a browser's history retain, is valid for this process only.
    The session key is stored, so that an open tab reconnects after a restart.
    """

    def __init__(self, planes: Planes, port: int) -> None:
        self.token = secrets.token_urlsafe(32)
        self._session_key = _load_session_key(planes)
        self._hosts = (f"127.0.0.1:{port}", f"localhost:{port}")
        # Browsers share a host's cookies between its ports.
        self._cookie_name = f"kxm_dash_{port}"

    @web.middleware
    async def check_request(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        host, origin = request.headers.get("Host"), request.headers.get("Origin")
        if host not in self._hosts:
            raise web.HTTPForbidden(text=f"Invalid Host header; expected {self._hosts[0]}.")
        is_read = request.method in ("GET", "HEAD")
        if origin != f"http://{host}" and not (is_read and origin is None):
            raise web.HTTPForbidden(text=f"Invalid Origin header; expected http://{host}.")
        if is_read and _is_equal(request.query.get("token", ""), self.token):
            return self._start_session(request)
        if not _is_equal(request.cookies.get(self._cookie_name, ""), self._session_key):
            raise web.HTTPUnauthorized(text="Open the URL that `kxm dash` printed, with its token.")
        return await handler(request)

    def _start_session(self, request: web.Request) -> web.Response:
        # A location that starts with two slashes would name another host.
        path = str(request.rel_url.without_query_params("token")).lstrip("/")
        response = web.Response(status=303, headers={"Location": f"/{path}"})
        response.set_cookie(self._cookie_name, self._session_key, httponly=True, samesite="Strict")
        return response


async def add_security_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_SECURITY_HEADERS)


def _is_equal(candidate: str, secret: str) -> bool:
    return candidate.isascii() and secrets.compare_digest(candidate, secret)


def _load_session_key(planes: Planes) -> str:
    identity = sha256(bytes(planes.project_root or planes.hub_workspace)).hexdigest()[:16]
    path = get_state_home() / "dashboard" / f"{identity}.key"
    if path.exists() and (key := path.read_text(encoding="ascii", errors="ignore").strip()):
        return key
    key = secrets.token_urlsafe(32)
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_atomic(path, key.encode(), durable=True)
    return key
