"""The evidence rules of both planes."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from hashlib import sha256

from kxm_compile.model.graph import Node, Requirement

Evidence = Mapping[str, Sequence[str]]
"""Distinct values by key, in submission order."""


def merge_evidence(*sources: Evidence) -> dict[str, list[str]]:
    """Return the union of `sources`, without duplicate values."""
    merged: dict[str, list[str]] = {}
    for source in sources:
        for key, values in source.items():
            merged[key] = list(dict.fromkeys([*merged.get(key, ()), *values]))
    return merged


def compute_digest(values: Iterable[str]) -> str:
    """Return the order-independent hash that a plan or reproduction lock stores."""
    return sha256("\n".join(sorted(values)).encode("utf-8", "surrogatepass")).hexdigest()


def get_required_producer_count(requirement: Requirement, degraded: Collection[str] = ()) -> int:
    """Return the quorum size: the degraded minimum if `degraded` contains the requirement's key."""
    quorum = requirement.quorum
    assert quorum
    if requirement.key in degraded and quorum.degraded_minimum:
        return quorum.degraded_minimum
    return quorum.minimum


def find_missing_requirements(
    node: Node,
    evidence: Evidence,
    producers: Mapping[str, Collection[str]],
    degraded: Collection[str] = (),
) -> list[Requirement]:
    """Return the unmet requirements of `node`. `producers` has the verified producers by key."""

    def is_satisfied(requirement: Requirement) -> bool:
        if requirement.quorum:
            producer_count = len(set(producers.get(requirement.key, ())))
            return producer_count >= get_required_producer_count(requirement, degraded)
        return len(evidence.get(requirement.key, ())) >= requirement.minimum

    return [requirement for requirement in node.evidence if not is_satisfied(requirement)]
