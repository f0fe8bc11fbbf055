"""The per-request context that route handlers receive.

The body is received first, but its errors are deferred until `get_body`, so that each route
controls the order of its checks.
"""

from __future__ import annotations

import re
from collections.abc import Hashable
from typing import IO, Any

import orjson
from aiohttp import web

from kxm_exec.hub.http.body import MAX_BODY_BYTES, BodySpool, check_size
from kxm_exec.hub.http.proxies import find_client_address
from kxm_exec.hub.http.rate_limit import RateLimiter
from kxm_exec.hub.model.errors import HttpError
from kxm_exec.hub.model.records import AgentRecord, Json
from kxm_exec.hub.services import agents
from kxm_exec.hub.services.context import HubContext

JSON_MEDIA_TYPE = "application/json"
MAX_JSON_DEPTH = 128
# Group 1 is an escaped backslash or a surrogate pair. Any other match is a lone surrogate.
_ESCAPES = re.compile(rb"(?i)(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f][0-9a-f]{2}")


class RequestContext:
    def __init__(self, hub: HubContext, limiter: RateLimiter, request: web.BaseRequest) -> None:
        self.hub, self.request, self._limiter = hub, request, limiter
        self.client_address = request.remote or ""
        if proxies := hub.settings.trusted_proxies:
            forwarded_headers = request.headers.getall("x-forwarded-for", ())
            self.client_address = find_client_address(
                self.client_address, forwarded_headers, proxies
            )
        self.response_headers: dict[str, str] = {}
        self.route_name: str | None = None
        self.path_fields: tuple[str, ...] = ()
        self.delivery_id = ""
        """The webhook delivery id, once it is known."""
        self.error_bucket: Hashable = None
        """The rate-limit key for a request that fails uncharged, or None for the client address."""
        self._is_charged = False
        self.media_type = ""
        self.raw_body = b""
        self._body_error: HttpError | None = None

    async def receive_body(self, spool: BodySpool, max_bytes: int) -> IO[bytes] | None:
        """Receive the body into `raw_body`, or return the spool file of one that is too large."""
        self.media_type = self.get_header("content-type").partition(";")[0].strip().lower()
        content = self.request.content
        try:
            check_size(self.request.content_length or 0, max_bytes)
            is_buffered = content.is_eof() and not content.exception()
            if is_buffered and content.total_bytes <= MAX_BODY_BYTES:
                self.raw_body = content.read_nowait()
                return None
            body = await spool.receive_body(self.request, max_bytes)
        except HttpError as error:
            self._body_error = error
            return None
        if isinstance(body, bytes):
            self.raw_body = body
            return None
        return body

    def get_header(self, name: str) -> str:
        """Return the header `name`, or "" if it is absent. Invalid UTF-8 becomes `?`."""
        value = self.request.headers.get(name, "")
        return value if value.isascii() else value.encode("utf-8", "replace").decode()

    @property
    def token(self) -> str | None:
        """The bearer token: None without an `Authorization` header, and "" for another scheme."""
        if "authorization" not in self.request.headers:
            return None
        scheme, _, token = self.get_header("authorization").partition(" ")
        return token.strip() if scheme.lower() == "bearer" else ""

    @property
    def is_operator_request(self) -> bool:
        """Whether the request has a token and no agent id. The token is not yet verified."""
        return self.token is not None and "x-kxm-agent-id" not in self.request.headers

    def get_body(self, *extra_media_types: str) -> bytes:
        """Return the raw body. Raises `HttpError` for a wrong media type or a receive error."""
        if not (
            self.media_type.startswith(JSON_MEDIA_TYPE) or self.media_type in extra_media_types
        ):
            raise HttpError(
                415, "unsupported_media_type", f"content-type must be {JSON_MEDIA_TYPE}"
            )
        if self._body_error:
            raise self._body_error
        return self.raw_body

    def parse_json(self) -> Json:
        """Return the body as a JSON object with credentials masked. Raises `HttpError`."""
        return self.hub.masker.mask_json(parse_json_object(self.get_body()))

    def charge_quota(self, bucket: Hashable = None) -> None:
        """Count the request once against `bucket` or the client address. Raises a 429 error."""
        if self._is_charged:
            return
        self._is_charged = True
        now_ms = self.hub.monotonic_clock()
        remaining_count, retry_seconds = self._limiter.charge_request(
            bucket or self.client_address, now_ms
        )
        self._set_limit_headers(remaining_count)
        if remaining_count < 0:
            self.response_headers["retry-after"] = str(retry_seconds)
            raise HttpError(
                429, "rate_limited", f"too many requests; try again in {retry_seconds} s"
            )

    def require_quota(self, bucket: Hashable) -> None:
        """Raise a 429 `HttpError` if the quota of `bucket` is exhausted. Otherwise do nothing."""
        if self._limiter.get_remaining_count(bucket, self.hub.monotonic_clock()) <= 0:
            self.charge_quota(bucket)

    def report_quota(self, bucket: Hashable) -> None:
        """Set the rate-limit headers for a request that is not counted."""
        self._set_limit_headers(
            self._limiter.get_remaining_count(bucket, self.hub.monotonic_clock())
        )

    def authenticate_agent(
        self, url_agent_id: str | None = None, *, is_lease_renewal: bool = False
    ) -> AgentRecord:
        """Return the calling agent, which must be `url_agent_id` if set. Raises `HttpError`."""
        agent_id = self.get_header("x-kxm-agent-id") if url_agent_id is None else url_agent_id
        agent = agents.authenticate_agent(self.hub, agent_id, self.get_header("x-kxm-agent-key"))
        # A worker must not lose its leases because its harnesses have exhausted the rate limit.
        if not (is_lease_renewal and agent.worker_id):
            self.charge_quota((agent.id, agent.worker_id))
        agents.renew_lease(self.hub, agent, self.token)
        return agent

    def require_token(self, expected: str) -> None:
        """Raise `HttpError` unless the bearer token is `expected`.

        Tokens may be weak, so failures are rate-limited by address, before the comparison.
        """
        failure_bucket = ("auth_failure", self.client_address)
        self.require_quota(failure_bucket)
        try:
            agents.require_token(expected, self.token)
        except HttpError:
            self.charge_quota(failure_bucket)
            raise
        self.charge_quota(("token", expected, self.client_address))

    def get_query_parameter(self, name: str) -> str | None:
        """Return the query parameter `name`, or None. Invalid UTF-8 becomes `?`."""
        value = self.request.query.get(name)
        return value and value.encode("utf-8", "replace").decode()

    def _set_limit_headers(self, remaining_count: int) -> None:
        self.response_headers["x-ratelimit-limit"] = str(self._limiter.limit)
        self.response_headers["x-ratelimit-remaining"] = str(max(remaining_count, 0))


def parse_json_object(body: bytes) -> Json:
    """Return `body` as a JSON object. Raises a 400 `HttpError` if it is invalid or too deep."""
    try:
        data = _decode_json(body.removeprefix(b"\xef\xbb\xbf") or b"{}")
    except orjson.JSONDecodeError as error:
        raise HttpError(400, "invalid_json", f"the body is not JSON in UTF-8: {error}") from None
    if not isinstance(data, dict):
        raise HttpError(400, "invalid_json", "the body must be a JSON object")
    if body.count(b"{") + body.count(b"[") > MAX_JSON_DEPTH and _is_too_deep(data):
        raise HttpError(
            400, "invalid_json", f"the body is nested over {MAX_JSON_DEPTH} levels deep"
        )
    return data


def _decode_json(body: bytes) -> Any:
    try:
        return orjson.loads(body)
    except orjson.JSONDecodeError:
        if b"\\ud" not in body and b"\\uD" not in body:
            raise
        # JavaScript senders truncate text inside a surrogate pair. Such a body is accepted.
        return orjson.loads(_ESCAPES.sub(lambda match: match[1] or rb"\ufffd", body))


def _is_too_deep(data: Json) -> bool:
    containers: list[Any] = [data]
    for _ in range(MAX_JSON_DEPTH):
        containers = [
            child
            for container in containers
            for child in (container.values() if isinstance(container, dict) else container)
            if isinstance(child, (dict, list))
        ]
    return bool(containers)
