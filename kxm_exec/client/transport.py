"""HTTP for short-lived commands, on `urllib` because it has the lowest import time."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from email.message import Message
from http.client import HTTPException, HTTPResponse
from typing import Any, NamedTuple
from urllib import request
from urllib.parse import quote, urlsplit

from kxm_compile import __version__
from kxm_compile.base.errors import KxmError, UsageError


class Unreachable(KxmError):
    """No response was received. The request may or may not have been processed."""

    request_unsent = False
    """True if the connection was refused, so the request had no effect."""


class Response(NamedTuple):
    status: int
    headers: Message
    body: bytes

    def parse_json(self) -> dict[str, Any] | None:
        """Return the body as a JSON object, or None if it is not one."""
        try:
            data = json.loads(self.body)
        except (ValueError, RecursionError):
            return None
        return data if isinstance(data, dict) else None


def parse_base_url(url: str, setting: str) -> str:
    """Return `url` without a trailing slash. Raises `UsageError` naming `setting` if invalid."""
    url = url.strip().rstrip("/")
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or not url.isascii() or any(character in url for character in "@?# "):
        # The value is omitted: it may contain a password.
        message = f"{setting} must look like `https://host[:port][/path]`, with no user or query"
        raise UsageError("invalid_url", message)
    return url


def build_path(*segments: str) -> str:
    """Return a URL path with each of `segments` percent-encoded as a single segment."""
    return "".join(f"/{quote(segment, safe='', errors='replace')}" for segment in segments)


def is_loopback(url: str) -> bool:
    """Return whether the host of `url` is a loopback address."""
    host = urlsplit(url).hostname or ""
    is_numeric = host.replace(".", "").isdigit()
    return host in ("localhost", "::1") or (is_numeric and host.startswith("127."))


def open_request(
    method: str, url: str, headers: Mapping[str, str], body: bytes | None, timeout: float
) -> HTTPResponse:
    """Send a request and return the unread response, whatever its status. Raises `Unreachable`.

    Redirects are not followed, so `headers` never reach another host.
    """
    opener = request.OpenerDirector()
    opener.addheaders = [("user-agent", f"kxm-toolkit/{__version__}")]
    if not is_loopback(url):
        opener.add_handler(request.ProxyHandler())
        opener.add_handler(request.UnknownHandler())
    if urlsplit(url).scheme == "https" or not is_loopback(url):
        opener.add_handler(request.HTTPSHandler())
    opener.add_handler(request.HTTPHandler())
    encoded_headers = {name: _encode_header(name, value) for name, value in headers.items()}
    with translate_connection_errors(url):
        response: HTTPResponse = opener.open(
            request.Request(url, body, encoded_headers, method=method), timeout=timeout
        )
        return response


def fetch_response(
    method: str, url: str, headers: Mapping[str, str], body: bytes | None, timeout: float
) -> Response:
    """Send a request and return the complete response. Raises `Unreachable`."""
    with (
        open_request(method, url, headers, body, timeout) as response,
        translate_connection_errors(url),
    ):
        return Response(response.status, response.headers, response.read())


@contextmanager
def translate_connection_errors(url: str) -> Iterator[None]:
    """Convert every connection error to `Unreachable`."""
    try:
        yield
    except (OSError, HTTPException, UnicodeError) as connection_error:
        cause = getattr(connection_error, "reason", connection_error)
        parts = urlsplit(url)
        message = f"no response from {parts.scheme}://{parts.netloc}"
        bypasses_proxy = is_loopback(url) or request.proxy_bypass(parts.netloc)
        if not bypasses_proxy and parts.scheme in request.getproxies():
            message += f" through the proxy in {parts.scheme.upper()}_PROXY"
        error = Unreachable(
            "unreachable", f"{message}: {getattr(cause, 'strerror', None) or cause}"
        )
        error.request_unsent = isinstance(cause, ConnectionRefusedError)
        raise error from connection_error


def _encode_header(name: str, value: str) -> str:
    # The standard library's error would quote the value, which may be a token.
    if not value.isprintable():
        raise UsageError("invalid_header", f"the value for `{name}` contains a control character")
    return value.encode().decode("latin-1")
