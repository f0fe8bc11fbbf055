"""The transition function `advance`: the only implementation of attempts, budgets and terminals."""

from __future__ import annotations

from typing import NamedTuple

from kxm_compile.base.formatting import format_list
from kxm_compile.machine.state import State
from kxm_compile.model.graph import CHECKPOINT_STATUSES, PASSED, Edge, Graph, Node


class Result(NamedTuple):
    """The result of one attempt."""

    outcome: str
    passed: bool
    """Differs from `outcome == "passed"` only for a hub pass under a custom key."""
    unhandled_reason: str = "outcome_unknown"
    """The run's failure reason if the node has no edge for `outcome`."""

    @classmethod
    def from_outcome(cls, outcome: str) -> Result:
        return cls(outcome, outcome == PASSED)


class StateUpdate(NamedTuple):
    state: State
    edge: Edge | None = None
    """The declared transition that was taken, if any."""
    reset_steps: tuple[str, ...] = ()
    """The ids of the nodes that were reset, which invalidates their evidence."""


def advance(graph: Graph, state: State, result: Result) -> StateUpdate:
    """Return the update for `result`. Check an external result with `find_result_error` first."""
    node = graph.nodes_by_id[state.step]
    edge = node.edges.get(result.outcome)
    passed = state.passed | {node.id} if node.retry and result.passed else state.passed
    attempt_counts = _increment_count(state.attempt_counts, node.index)
    state = State(node.id, attempt_counts, state.edge_counts, passed)
    if node.retry and result.passed:
        if edge is None:
            return StateUpdate(_move_to_first_pending(graph, state))
    elif node.retry:
        attempt_count = state.attempt_counts[node.index]
        if attempt_count >= node.max_attempts:
            return StateUpdate(state.terminate("failed", "budget_step_attempts"))
        if node.retry.escalate_after and attempt_count >= node.retry.escalate_after:
            return StateUpdate(state._replace(escalated=True))
        if edge is None:
            return StateUpdate(state)
    elif edge is None:
        return StateUpdate(state.terminate("failed", result.unhandled_reason))
    if reason := _find_exhausted_budget(graph, state, node, edge):
        return StateUpdate(state.terminate("failed", reason))
    return _take_edge(graph, state, edge)


def build_error_result(node: Node, reason: str) -> Result:
    """Return the result of a timeout or of missing evidence: the node's failure outcome, if any."""
    # For a gate with `expect: fail`, an error must not be routed like the gate's own result.
    return Result("" if node.expects_failure else node.failure_outcome, False, reason)


def list_possible_results(graph: Graph, state: State) -> list[Result]:
    """Return every result that the active node can produce in `state`."""
    node = graph.nodes_by_id[state.step]
    outcomes = CHECKPOINT_STATUSES if state.escalated else node.outcomes
    results = [Result.from_outcome(outcome) for outcome in outcomes]
    if node.retry:
        results += [Result(key, True) for key in outcomes if key not in CHECKPOINT_STATUSES]
    return results


def find_result_error(graph: Graph, state: State, result: Result) -> str | None:
    """Return an error message if the active node cannot produce `result`, otherwise None."""
    if result in list_possible_results(graph, state):
        return None
    node = graph.nodes_by_id[state.step]
    if state.escalated:
        return f"`{node.id}` is escalated; expected {format_list(CHECKPOINT_STATUSES, 'or')}"
    if result.outcome in node.outcomes:
        return f"the status contradicts the outcome `{result.outcome}` at `{node.id}`"
    expected = format_list(node.outcomes, "or")
    return f"invalid outcome `{result.outcome}` for `{node.id}`; expected {expected}"


def _find_exhausted_budget(graph: Graph, state: State, node: Node, edge: Edge) -> str | None:
    """Return the reason code of the first budget that `edge` would exceed, or None."""
    if edge.limit and state.edge_counts[edge.index] >= edge.limit:
        return "budget_edge"
    if node.max_transitions and node.max_transitions <= sum(
        state.edge_counts[outgoing.index] for outgoing in node.edges.values()
    ):
        return "budget_stage"
    if graph.limits.max_transitions and sum(state.edge_counts) >= graph.limits.max_transitions:
        return "budget_transitions"
    if not edge.terminal_status:
        target = graph.nodes_by_id[edge.target]
        if not target.retry and state.attempt_counts[target.index] >= target.max_attempts:
            return "budget_step_attempts"
    return None


def _take_edge(graph: Graph, state: State, edge: Edge) -> StateUpdate:
    edge_counts = _increment_count(state.edge_counts, edge.index)
    if edge.terminal_status:
        status = edge.terminal_status
        state = State(state.step, state.attempt_counts, edge_counts, state.passed, status=status)
        return StateUpdate(state, edge)
    target = graph.nodes_by_id[edge.target]
    if not target.retry:
        return StateUpdate(State(target.id, state.attempt_counts, edge_counts), edge)
    # A back-edge invalidates the passes after its target, so that reviews run again.
    later_nodes = graph.nodes[target.index + 1 :] if edge.is_back_edge else ()
    reset_nodes = [target, *(node for node in later_nodes if node.id in state.passed)]
    attempt_counts = list(state.attempt_counts)
    for node in reset_nodes:
        attempt_counts[node.index] = 0
    reset_steps = tuple(node.id for node in reset_nodes)
    passed = state.passed.difference(reset_steps)
    return StateUpdate(
        State(target.id, tuple(attempt_counts), edge_counts, passed), edge, reset_steps
    )


def _move_to_first_pending(graph: Graph, state: State) -> State:
    for node in graph.nodes:
        if node.id not in state.passed:
            return state._replace(step=node.id)
    return state.terminate("completed")


def _increment_count(counts: tuple[int, ...], index: int) -> tuple[int, ...]:
    new_counts = list(counts)
    new_counts[index] += 1
    return tuple(new_counts)
