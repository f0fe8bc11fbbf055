"""Idempotency: whether a request is new, a duplicate, or a reuse of another request's key."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal

Classification = Literal["new", "duplicate", "conflict"]


def classify_request(content: object, previous_contents: Iterable[object]) -> Classification:
    """Compare `content` with that of the accepted requests that had the same idempotency key.

    Returns `new` if there is none, `duplicate` if the first is equal, and otherwise `conflict`.
    """
    for previous_content in previous_contents:
        return "duplicate" if previous_content == content else "conflict"
    return "new"
