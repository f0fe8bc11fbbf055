"""Counts the remaining retries of a step's loop."""

from __future__ import annotations

from kxm_compile.machine.state import State
from kxm_compile.machine.transition import Result, advance
from kxm_compile.model.graph import PASSED, Graph

MAX_COUNTED_RETRIES = 100


def count_retries(graph: Graph, state: State, outcome: str) -> int | None:
    """Return how often the active step can produce `outcome` and run again if all others pass.

    Every budget on the loop counts. The count stops at `MAX_COUNTED_RETRIES`. Returns None if
    `outcome` does not loop back to the step.
    """
    step = state.step
    for retry_count in range(MAX_COUNTED_RETRIES):
        state = advance(graph, state, Result.from_outcome(outcome)).state
        visited = {step}
        while state.is_running and state.step not in visited:
            visited.add(state.step)
            if PASSED not in graph.nodes_by_id[state.step].edges:
                return None
            state = advance(graph, state, Result.from_outcome(PASSED)).state
        if not state.is_running:
            return retry_count if state.reason else None
        if state.step != step:
            return None
    return MAX_COUNTED_RETRIES
