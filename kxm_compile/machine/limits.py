"""The limits that can stop a run, with their key paths."""

from __future__ import annotations

from typing import Literal, NamedTuple

from kxm_compile.base.formatting import format_count, format_suggestion
from kxm_compile.diagnostics.document import KeyPath
from kxm_compile.machine.state import State
from kxm_compile.model.graph import Edge, Graph, Node

LimitKind = Literal["run", "stage", "edge", "attempts", "escalation"]


class Limit(NamedTuple):
    kind: LimitKind
    value: int | None
    """None if unlimited."""
    key_path: KeyPath
    """The key path of the limit, even if the document omits it."""
    step: str = ""
    outcome: str = ""

    def format_description(self) -> str:
        """Return a phrase that states the limit and its value."""
        kind, value, _, step, outcome = self
        assert value
        transitions = format_count(value, "transition")
        return {
            "run": f"a run is limited to {transitions}",
            "stage": f"`{step}` is limited to {transitions} in total",
            "edge": f"`{outcome}` in `{step}` is limited to {transitions}",
            "attempts": f"`{step}` is limited to {format_count(value, 'attempt')}",
            "escalation": f"`{step}` escalates after {format_count(value, 'failure')}",
        }[kind]


def get_strictest_limit(*limits: int | None) -> int | None:
    """Return the smallest of `limits`. None means unlimited."""
    return min((limit for limit in limits if limit is not None), default=None)


def get_run_limit(graph: Graph) -> Limit:
    """Return the limit on the run's transitions."""
    return Limit("run", graph.limits.max_transitions, graph.budget_key_path)


def get_stage_limit(node: Node) -> Limit:
    """Return the limit on the transitions out of a hub stage."""
    return Limit("stage", node.max_transitions, (*node.key_path, "maxTransitions"), node.id)


def get_edge_limit(edge: Edge) -> Limit:
    """Return the limit on the uses of `edge`."""
    return Limit("edge", edge.limit, (*edge.key_path, "maxTransitions"), edge.source, edge.outcome)


def get_attempt_limit(node: Node) -> Limit:
    """Return the limit on the attempts at `node`."""
    return Limit("attempts", node.max_attempts, (*node.key_path, "maxAttempts"), node.id)


def get_escalation_limit(node: Node) -> Limit:
    """Return the number of failures after which a hub stage escalates."""
    value = node.retry.escalate_after if node.retry else None
    return Limit("escalation", value, (*node.key_path, "autoResumeLimit"), node.id)


def find_exceeded_limit(graph: Graph, outcome: str, state: State) -> Limit | None:
    """Return the limit that ended or escalated the run, or None. `state` follows `outcome`."""
    node = graph.nodes_by_id[state.step]
    if state.escalated:
        return get_escalation_limit(node)
    match state.reason:
        case "budget_transitions":
            return get_run_limit(graph)
        case "budget_stage":
            return get_stage_limit(node)
        case "budget_edge":
            return get_edge_limit(node.edges[outcome])
        case "budget_step_attempts" if node.retry:
            return get_attempt_limit(node)
        case "budget_step_attempts":
            return get_attempt_limit(graph.nodes_by_id[node.edges[outcome].target])
    return None


def format_termination_cause(graph: Graph, outcome: str, state: State) -> str:
    """Return the reason that `outcome` ended the run, or "" for a declared terminal."""
    if state.reason == "outcome_unknown":
        hint = format_suggestion(outcome, graph.nodes_by_id[state.step].edges)
        return f"`{state.step}` has no transition for `{outcome}`; {hint}"
    limit = find_exceeded_limit(graph, outcome, state)
    return limit.format_description() if limit else ""
