"""Classifies a harness's error by its cause."""

from __future__ import annotations

import re
from typing import Literal, get_args

FailureClass = Literal[
    "rate_limit",
    "transport",
    "provider_unavailable",
    "context_overflow",
    "quota",
    "authentication",
    "unknown",
]
FAILURE_CLASSES: tuple[FailureClass, ...] = get_args(FailureClass)

# These two are tested before the HTTP status, since providers send them with 400, 403 or 429.
_SPECIFIC_MESSAGES: dict[FailureClass, str] = {
    "quota": r"insufficient_quota|quota exceeded|exceeded your current quota|credit balance"
    r"|billing_error|hit your (\w+ )?limit|usage limit",
    "context_overflow": r"prompt is too long|context[ _](window|length)|request_too_large",
}
_GENERAL_MESSAGES: dict[FailureClass, str] = {
    "rate_limit": r"rate[ _]limit|too many requests",
    "authentication": r"authentication|unauthorized|(invalid|incorrect|no) (x-)?api[ -]key"
    r"|not logged in",
    "provider_unavailable": r"overloaded|at capacity|high demand|server[ _]error",
    "transport": r"connection (error|refused|reset|closed|to the API)|unable to connect"
    r"|disconnected|ECONN|ENOTFOUND|socket|fetch failed|error sending request"
    r"|stream (ended|closed)|timed out|^terminated\b",
}
_HTTP_STATUS = re.compile(r"(?:^|status:? |API Error: |\()([45]\d\d)\b")


def classify_error(message: str, http_status: int | None = None) -> FailureClass:
    """Return the class of a vendor's error `message`, which may itself contain `http_status`."""
    return (
        _match_message(message, _SPECIFIC_MESSAGES)
        or _classify_http_status(http_status or find_http_status(message))
        or _match_message(message, _GENERAL_MESSAGES)
        or "unknown"
    )


def find_http_status(message: str) -> int | None:
    """Return the HTTP error status that `message` reports, or None."""
    match = _HTTP_STATUS.search(message)
    return int(match[1]) if match else None


def _match_message(message: str, patterns: dict[FailureClass, str]) -> FailureClass | None:
    for failure_class, pattern in patterns.items():
        if re.search(pattern, message, re.IGNORECASE):
            return failure_class
    return None


def _classify_http_status(status: int | None) -> FailureClass | None:
    match status:
        case 401 | 403:
            return "authentication"
        case 402:
            return "quota"
        case 408:
            return "transport"
        case 413:
            return "context_overflow"
        case 429:
            return "rate_limit"
    return "provider_unavailable" if status and status >= 500 else None
