"""Join strategies, which combine the votes of a panel into one result."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from kxm_compile.machine.evidence import Evidence, get_required_producer_count
from kxm_compile.machine.transition import Result
from kxm_compile.model.graph import FAILED, PASSED, Node

QUORUM_NOT_MET = Result.from_outcome("quorum-not-met")
CONFLICT = Result("", False, "join_conflict")


class Vote(NamedTuple):
    agent: str
    outcome: str | None
    """None if the member finished without a valid reply."""


def join_votes(
    node: Node,
    votes: Sequence[Vote],
    pending_agents: Sequence[str] = (),
    degraded: Collection[str] = (),
    reusable_producers: Evidence | None = None,
) -> Result | None:
    """Return the panel's result, or None while `pending_agents` could still change it.

    `degraded` has the evidence keys whose producer policy an operator has degraded.
    `reusable_producers` has the producers from previous attempts, by reusable key.
    """
    required_count = _get_required_vote_count(node, degraded)

    def is_sufficient(agents: Sequence[str]) -> bool:
        for requirement in node.evidence:
            if requirement.quorum:
                producers = {*agents, *(reusable_producers or {}).get(requirement.key, ())}
                producers.intersection_update(requirement.quorum.eligible)
                if len(producers) < get_required_producer_count(requirement, degraded):
                    return False
        return len(agents) >= required_count

    passing_agents = [vote.agent for vote in votes if vote.outcome == PASSED]
    if is_sufficient(passing_agents):
        return Result.from_outcome(PASSED)
    if is_sufficient([*passing_agents, *pending_agents]):
        return None
    match node.panel.strategy:
        case "first-success":
            return Result.from_outcome(FAILED)
        case "all":
            return _join_all(node, votes, len(pending_agents))
    vote_counts = Counter(vote.outcome for vote in votes)
    for outcome in node.outcomes:
        if outcome != PASSED and vote_counts[outcome] + len(pending_agents) >= required_count:
            return Result.from_outcome(outcome) if vote_counts[outcome] >= required_count else None
    return QUORUM_NOT_MET


def _get_required_vote_count(node: Node, degraded: Collection[str]) -> int:
    panel = node.panel
    count = panel.minimum_passed or panel.minimum
    count = {"all": panel.target, "first-success": 1}.get(panel.strategy, count)
    for requirement in node.evidence:
        if requirement.key in degraded:
            count = min(count, get_required_producer_count(requirement, degraded))
    return count


def is_veto(node: Node, outcome: str) -> bool:
    """Return whether, under `all`, one vote for `outcome` overrides the other members' passes."""
    edge = node.edges.get(outcome)
    return outcome == FAILED or (edge is not None and edge.is_back_edge)


def _join_all(node: Node, votes: Sequence[Vote], pending_count: int) -> Result | None:
    """Return the result under `all` when it is not a pass. A missing vote counts as `failed`."""
    outcomes = {vote.outcome or FAILED for vote in votes}
    if undeclared_outcomes := outcomes.difference(node.outcomes):
        return Result.from_outcome(min(undeclared_outcomes))
    non_passing = outcomes - {PASSED}
    if non_passing and all(is_veto(node, outcome) for outcome in non_passing):
        outcomes = non_passing
    if len(outcomes) > 1:
        return CONFLICT
    if pending_count:
        return None
    (outcome,) = outcomes
    return QUORUM_NOT_MET if outcome == PASSED else Result.from_outcome(outcome)
