"""Webhook signatures: the KXM sender contract, and the body-only scheme of Jira and GitHub.

A body-only signature cannot distinguish a retry from a replay, so the contract also signs the
timestamp, the delivery id and the route.
"""

from __future__ import annotations

import hmac
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from kxm_compile.base.errors import KxmError, UsageError
from kxm_compile.base.hub_text import get_utf16_length, trim_whitespace
from kxm_exec.base.clock import now_ms

SIGNATURE_HEADER = "x-kxm-signature"
TIMESTAMP_HEADER = "x-kxm-timestamp"
DELIVERY_HEADER = "x-kxm-delivery-id"
MAX_CLOCK_SKEW_SECONDS = 300
MAX_DELIVERY_ID_LENGTH = 128

_ALGORITHM = "sha256="


class Scope(NamedTuple):
    """The operation that a signature authorizes: starting a definition, or one signal of a run."""

    definition_id: str
    run_id: str = ""
    signal_key: str = ""


class SignatureError(KxmError):
    """A request failed authentication. `status` is the HTTP status for the response."""

    def __init__(self, code: str, message: str, status: int = 401) -> None:
        super().__init__(code, message)
        self.status = status


def sign(
    secret: str, scope: Scope, delivery_id: str, body: bytes, timestamp_ms: int | None = None
) -> dict[str, str]:
    """Return the signature, timestamp and delivery id headers. Sign each retry again.

    `timestamp_ms` defaults to the current time. Raises `UsageError` if `delivery_id` or a field
    of `scope` contains a line break.
    """
    delivery_id = trim_whitespace(delivery_id)
    if _has_line_break(delivery_id, *scope):
        raise UsageError("invalid_signed_field", "an id or a signal key contains a line break")
    timestamp = str((now_ms() if timestamp_ms is None else timestamp_ms) // 1000)
    signature = sign_body(secret, _build_signed_prefix(scope, timestamp, delivery_id) + body)
    return {SIGNATURE_HEADER: signature, TIMESTAMP_HEADER: timestamp, DELIVERY_HEADER: delivery_id}


def verify_request(
    secret: str,
    scope: Scope,
    headers: Mapping[str, str],
    body: bytes,
    timestamp_ms: int | None = None,
) -> str:
    """Verify a request's signature and return its delivery id. Raises `SignatureError`.

    Header names are looked up in lower case; the fields of `scope` are already URL-decoded.
    """
    signature = _parse_signature(headers.get(SIGNATURE_HEADER), SIGNATURE_HEADER)
    timestamp = headers.get(TIMESTAMP_HEADER, "").strip()
    if not (len(timestamp) <= 12 and timestamp.isascii() and timestamp.isdigit()):
        message = f"{TIMESTAMP_HEADER} must be the time of sending, in Unix seconds"
        raise SignatureError("webhook_timestamp_invalid", message)
    delivery_id = trim_whitespace(headers.get(DELIVERY_HEADER, ""))
    if not 0 < get_utf16_length(delivery_id) <= MAX_DELIVERY_ID_LENGTH:
        message = f"{DELIVERY_HEADER} must have 1 to {MAX_DELIVERY_ID_LENGTH} characters"
        raise SignatureError("protocol_error", message, 400)
    # A line break would make the boundaries between signed fields ambiguous.
    if _has_line_break(delivery_id, *scope):
        raise _build_mismatch_error()
    _compare_signatures(
        signature, sign_body(secret, _build_signed_prefix(scope, timestamp, delivery_id) + body)
    )
    skew = abs((now_ms() if timestamp_ms is None else timestamp_ms) // 1000 - int(timestamp))
    if skew > MAX_CLOCK_SKEW_SECONDS:
        message = (
            f"the signature's timestamp is {skew} seconds from the hub's clock, and the limit is"
            f" {MAX_CLOCK_SKEW_SECONDS}; sign at send time, and check the sender's clock"
        )
        raise SignatureError("webhook_timestamp_expired", message)
    return delivery_id


def sign_body(secret: str, body: bytes) -> str:
    """Return the signature that Jira and GitHub send as `X-Hub-Signature-256`."""
    mac = _get_keyed_hmac(secret).copy()
    mac.update(body)
    return _ALGORITHM + mac.hexdigest()


def verify_body(secret: str, signature: str | None, body: bytes) -> None:
    """Verify a body-only `signature` from Jira or GitHub. Raises `SignatureError`."""
    _compare_signatures(_parse_signature(signature, "x-hub-signature-256"), sign_body(secret, body))


@lru_cache(maxsize=256)
def _get_keyed_hmac(secret: str) -> hmac.HMAC:
    """Cached because key setup takes longer than signing a typical body."""
    return hmac.new(_encode_text(secret), digestmod="sha256")


def _build_signed_prefix(scope: Scope, timestamp: str, delivery_id: str) -> bytes:
    kind = "signal" if scope.run_id else "start"
    return _encode_text("\n".join(("kxm-webhook-v1", kind, timestamp, delivery_id, *scope, "")))


def _parse_signature(header: str | None, name: str) -> str:
    signature = (header or "").strip()
    if not signature:
        message = f"the request has no {name} header; sign it under the KXM sender contract"
        raise SignatureError("webhook_signature_missing", message)
    if not signature.startswith(_ALGORITHM):
        message = f"the signature must be `{_ALGORITHM}` and a hex HMAC-SHA256"
        raise SignatureError("webhook_signature_unsupported", message)
    return signature


def _compare_signatures(actual: str, expected: str) -> None:
    if not (actual.isascii() and hmac.compare_digest(actual, expected)):
        raise _build_mismatch_error()


def _build_mismatch_error() -> SignatureError:
    message = "the signature does not match; check the secret, and sign the exact bytes sent"
    return SignatureError("webhook_signature_invalid", message)


def _has_line_break(*fields: str) -> bool:
    joined = "".join(fields)
    return "\n" in joined or "\r" in joined


def _encode_text(text: str) -> bytes:
    # Headers and variables that are not UTF-8 are decoded with lone surrogates.
    return text.encode("utf-8", "surrogatepass")
