"""The hub operations that are available to webhook senders and operators."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from kxm_compile.base.errors import KxmError, UsageError
from kxm_exec.client.transport import (
    Response,
    Unreachable,
    build_path,
    fetch_response,
    parse_base_url,
)
from kxm_exec.signing import Scope, sign

DEFAULT_URL = "http://127.0.0.1:7331"
DEFAULT_RETRY_MS = 15_000

Record = dict[str, Any]


class HubError(KxmError):
    """An error response. `code` and the message come from the hub; `details` has other fields."""

    def __init__(self, response: Response) -> None:
        body = response.parse_json() or {}
        fallback = f"HTTP {response.status} from a server that is not a hub"
        if 300 <= response.status < 400:
            fallback = f"HTTP {response.status}; redirects are not followed, so use the final URL"
        super().__init__(str(body.pop("code", "unexpected_answer")), body.pop("error", fallback))
        self.details = body
        self.status = response.status
        delay = response.headers.get("retry-after", "")
        self.retry_after = int(delay) if delay.isdecimal() else None
        """The `Retry-After` header in seconds, if the response has one."""


def is_transient(error: BaseException) -> bool:
    """Return whether `error` indicates an outage or a rate limit."""
    if isinstance(error, HubError):
        return error.status == 429 or error.status >= 500
    return isinstance(error, Unreachable)


def _is_unsent(error: BaseException) -> bool:
    return isinstance(error, Unreachable) and error.request_unsent


@dataclass(frozen=True)
class Hub:
    """Every request raises `HubError` for an error response and `Unreachable` for no response."""

    url: str = DEFAULT_URL
    token: str | None = field(default=None, repr=False)
    """A project's token for its agents, or the admin token for an operator's requests."""
    timeout: float = 30
    retry_seconds: float = 0
    """How long a call is retried during an outage. One that may have had an effect is retried
    only if it is idempotent."""

    @classmethod
    def from_environment(cls, environment: Mapping[str, str] = os.environ) -> Hub:
        """Return a client configured by `KXM_SERVER_URL`, `KXM_AUTH_TOKEN` and `KXM_RETRY_MS`.

        Raises `UsageError` for an invalid value.
        """
        url = parse_base_url(environment.get("KXM_SERVER_URL") or DEFAULT_URL, "KXM_SERVER_URL")
        token = environment.get("KXM_AUTH_TOKEN", "").strip() or None
        retry_ms = environment.get("KXM_RETRY_MS", "").strip() or str(DEFAULT_RETRY_MS)
        if not retry_ms.isdecimal() or len(retry_ms) > 10:
            message = f"KXM_RETRY_MS must be an integer of 1 to 10 digits, not `{retry_ms[:40]}`"
            raise UsageError("invalid_setting", message)
        return cls(url, token, retry_seconds=int(retry_ms) / 1000)

    def health(self) -> Record:
        """Return the response of the liveness check."""
        return self._fetch_json("GET", "/health", self.add_authorization({}), None)

    def ready(self) -> Record:
        """Return the response of the readiness check."""
        return self._fetch_json("GET", "/ready", self.add_authorization({}), None)

    def start(
        self,
        definition_id: str,
        payload: Record | bytes,
        *,
        secret: str,
        delivery_id: str,
        event: str | None = None,
    ) -> Record:
        """Start a run. Return `{runId, duplicate, ...}`, or `{}` if it was filtered out.

        The request is idempotent for the same `delivery_id` and `payload`.
        """
        body = payload if isinstance(payload, bytes) else encode_json(payload)
        path = build_path("v1", "webhooks", definition_id)
        headers = {"x-github-event": event} if event else {}
        return self._post_signed(path, Scope(definition_id), secret, delivery_id, body, headers)

    def signal(
        self,
        scope: Scope,
        status: str,
        summary: str,
        evidence: Mapping[str, str] | None = None,
        *,
        secret: str,
        delivery_id: str,
    ) -> Record:
        """Signal a waiting run and return the response. Idempotent for one `delivery_id`."""
        body = encode_json({"status": status, "summary": summary, "evidence": dict(evidence or {})})
        definition_id, run_id, signal_key = scope
        path = build_path("v1", "webhooks", definition_id, "runs", run_id, "signals", signal_key)
        return self._post_signed(path, scope, secret, delivery_id, body, {})

    def degrade(
        self,
        run_id: str,
        stage_id: str,
        requirement: str,
        reason: str,
        *,
        attempt: int | None = None,
    ) -> Record:
        """Approve a quorum's degraded minimum for one attempt. Return `{approval, duplicate}`."""
        fields = {"stageId": stage_id, "requirementKey": requirement, "reason": reason}
        path = build_path("v1", "workflows", run_id, "degradations")
        return self.send_request("POST", path, fields | {"attempt": attempt})

    def cancel(self, run_id: str, reason: str | None = None) -> Record:
        """Fail an unfinished run, and return `{run}`."""
        return self.send_request(
            "POST", build_path("v1", "workflows", run_id, "cancel"), {"reason": reason}
        )

    def retry_run(
        self, run_id: str, from_stage: str | None = None, *, dry_run: bool = False
    ) -> Record:
        """Start a run from the task of a finished one, and return `{run, runId}`.

        With `dry_run`, only check the request, and return `{retryOf, stageId}`.
        """
        path = build_path("v1", "workflows", run_id, "retry")
        return self.send_request("POST", path, {"from": from_stage, "dryRun": dry_run})

    def reload_definitions(self, *, dry_run: bool = False) -> Record:
        """Reload the definitions, and return the ids `{workflows, added, changed, removed}`."""
        return self.send_request("POST", "/v1/reload", {"dryRun": dry_run})

    def send_request(
        self,
        method: str,
        path: str,
        fields: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Record:
        """Send a token-authenticated request and return its response. None values are omitted."""
        body_fields = {name: value for name, value in (fields or {}).items() if value is not None}
        body = encode_json(body_fields) if method == "POST" else None
        return self._send_with_retry(
            lambda: self._fetch_json(method, path, self.add_authorization(headers or {}), body),
            is_transient if method == "GET" else _is_unsent,
        )

    def add_authorization(self, headers: Mapping[str, str]) -> dict[str, str]:
        """Return a copy of `headers` with the bearer token, if there is one."""
        if not self.token:
            return dict(headers)
        return {**headers, "authorization": f"Bearer {self.token}"}

    def _post_signed(
        self,
        path: str,
        scope: Scope,
        secret: str,
        delivery_id: str,
        body: bytes,
        headers: dict[str, str],
    ) -> Record:
        def send_request() -> Record:
            # A signature includes its timestamp, so each attempt needs a new one.
            signature_headers = sign(secret, scope, delivery_id, body)
            return self._fetch_json("POST", path, signature_headers | headers, body)

        return self._send_with_retry(send_request, is_transient)

    def _send_with_retry(
        self, send_request: Callable[[], Record], is_retryable: Callable[[BaseException], bool]
    ) -> Record:
        try:
            return send_request()
        except KxmError as error:
            if not (self.retry_seconds and is_retryable(error)):
                raise
        # Imported after the first failure, to keep tenacity out of each command's start-up.
        from kxm_exec.client.retry import RequestRetryPolicy

        return RequestRetryPolicy(is_retryable, self.retry_seconds).call_with_retry(send_request)

    def _fetch_json(
        self, method: str, path: str, headers: dict[str, str], body: bytes | None
    ) -> Record:
        if body is not None:
            headers["content-type"] = "application/json"
        response = fetch_response(method, self.url.rstrip("/") + path, headers, body, self.timeout)
        data = {} if response.status == 204 else response.parse_json()
        if data is None or response.status >= 300:
            raise HubError(response)
        return data


def encode_json(data: Record) -> bytes:
    """Return `data` as compact JSON. Lone surrogates, which UTF-8 cannot encode, are escaped."""
    text = json.dumps(data, ensure_ascii=False, separators=(",", ":"))
    return text.encode("utf-8", "backslashreplace")
