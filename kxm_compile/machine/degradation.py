"""Decides, for both planes, whether a request to lower a quorum applies to the current attempt."""

from __future__ import annotations

from collections.abc import Collection
from typing import Literal

from kxm_compile.model.graph import Node

DegradationStatus = Literal["new", "duplicate", "attempt_mismatch", "ambiguous"]


def list_degradable_keys(node: Node) -> list[str]:
    """Return the evidence keys of `node` whose quorum declares a `degradation`."""
    return [
        requirement.key
        for requirement in node.evidence
        if requirement.quorum and requirement.quorum.degraded_minimum
    ]


def classify_degradation(
    requested_attempt: int | None, current_attempt: int, degraded_attempts: Collection[int]
) -> DegradationStatus:
    """Return the status of a request, given the attempts that such a request already degraded.

    A request without an attempt is `ambiguous` once an earlier attempt has been degraded,
    because it may be a retry of the earlier request.
    """
    if requested_attempt not in (None, current_attempt):
        return "attempt_mismatch"
    if current_attempt in degraded_attempts:
        return "duplicate"
    if requested_attempt is None and degraded_attempts:
        return "ambiguous"
    return "new"
