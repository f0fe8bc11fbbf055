"""Finds the exact maximum of a sum over a run's attempts, if the graph has few states."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from kxm_compile.machine import State, advance, list_possible_results
from kxm_compile.model.graph import Graph

# A state has one counter for each node and edge, and takes time in proportion.
_MAX_COUNTERS = 20_000

Successors = Mapping[State, set[State]]
"""The running states that can follow each running state, in reverse topological order."""


def explore_states(graph: Graph) -> Successors | None:
    """Return every reachable running state, or None if there are too many."""
    max_state_count = _MAX_COUNTERS // (len(graph.nodes) + len(graph.edges))
    successors: dict[State, set[State]] = {}
    postorder: dict[State, set[State]] = {}
    stack = [State.create_initial(graph)]
    while stack:
        state = stack[-1]
        if state in successors:
            postorder.setdefault(stack.pop(), successors[state])
            continue
        if len(successors) == max_state_count:
            return None
        updates = (advance(graph, state, result) for result in list_possible_results(graph, state))
        successors[state] = {update.state for update in updates if update.state.is_running}
        stack += successors[state]
    return postorder


def compute_max_weight(graph: Graph, successors: Successors, weights: Sequence[int]) -> int:
    """Return the maximum sum of `weights`, by node, over the attempts of a run."""
    totals: dict[State, int] = {}
    for state, next_states in successors.items():
        remaining = max(map(totals.__getitem__, next_states), default=0)
        totals[state] = weights[graph.nodes_by_id[state.step].index] + remaining
    return totals[State.create_initial(graph)]
