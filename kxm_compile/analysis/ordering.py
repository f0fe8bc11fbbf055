"""Searches for runs that violate a step order. Each search can raise `SearchLimitError`."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable

from kxm_compile.analysis.search import SearchQuery, StateSearch
from kxm_compile.analysis.witness import WitnessRun
from kxm_compile.machine import Result, State, StateUpdate
from kxm_compile.model.graph import Edge, Graph, Node

AttemptPredicate = Callable[[Node, Result], bool]
"""Selects attempts by their node and result."""


def match_passes(*nodes: Node) -> AttemptPredicate:
    """Return a predicate that matches a passing attempt at any of `nodes`."""
    ids = {node.id for node in nodes}
    return lambda node, result: result.passed and node.id in ids


def find_entry_before(
    search: StateSearch, node: Node, prerequisite: AttemptPredicate
) -> WitnessRun | None:
    """Return a run that enters `node` before any attempt matches `prerequisite`, or None."""
    return search.find_best_run(
        SearchQuery(
            lambda is_met, current_node, result, _update: (
                is_met or prerequisite(current_node, result)
            ),
            lambda is_met, state: not is_met and state.is_running and state.step == node.id,
        )
    )


def find_completion_without(
    search: StateSearch, trigger: AttemptPredicate, response: AttemptPredicate
) -> WitnessRun | None:
    """Return a completed run with no `response` after its last `trigger`, or None."""

    def observe(is_pending: int, node: Node, result: Result, _update: StateUpdate) -> int:
        return trigger(node, result) or (is_pending and not response(node, result))

    return search.find_best_run(SearchQuery(observe, _is_pending_at_completion))


def find_unchecked_completion(
    search: StateSearch, writer: Node, checks: Collection[str]
) -> WitnessRun | None:
    """Return a completed run where a gate passes, `writer` runs and none of `checks` follows."""
    ungated, check_pending, gated = range(3)

    def observe(monitor: int, node: Node, result: Result, _update: StateUpdate) -> int:
        if node.kind == "gate":
            return gated if result.passed else ungated
        if monitor == ungated:
            return monitor
        if node is writer:
            return check_pending
        return gated if node.id in checks else monitor

    return search.find_best_run(SearchQuery(observe, _is_pending_at_completion))


def can_reach_completion(
    graph: Graph, edges: Iterable[Edge], excluded_steps: Collection[str]
) -> bool:
    """Return whether a path leads from one of `edges` to completion, ignoring budgets.

    This is much faster than a search, and excludes nearly every Runtime step.
    """
    visited, stack = set(excluded_steps), list(edges)
    while stack:
        edge = stack.pop()
        if edge.terminal_status == "completed":
            return True
        if not edge.terminal_status and edge.target not in visited:
            visited.add(edge.target)
            stack += graph.nodes_by_id[edge.target].edges.values()
    return False


def _is_pending_at_completion(monitor: int, state: State) -> int:
    return monitor == 1 and state.status == "completed"
