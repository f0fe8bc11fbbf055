"""The Markov chain of a run. `advance` computes each of its transitions, on demand."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from kxm_compile.forecast.rates import (
    Branch,
    Ending,
    Rates,
    StepRates,
    Usage,
    get_default_call_count,
)
from kxm_compile.machine import Result, State, advance
from kxm_compile.model.graph import CHECKPOINT_STATUSES, FAILED, PASSED, Graph, Node

# A state's size grows with the graph, and so do the time and the memory that it takes.
_MAX_STORED_COUNTERS = 2_400_000
_STATE_OVERHEAD = 100
# Each transition of a hub workflow also scans its stages.
_WORK_PER_STAGE = 10


class Vertex:
    """A state of a running run."""

    __slots__ = ("branches", "node", "state", "successors")

    def __init__(self, state: State, node: Node, branches: Sequence[Branch]) -> None:
        self.state = state
        self.node = node
        self.branches = branches
        self.successors: list[Vertex | Ending | None] = [None] * len(branches)
        """By branch index; None until it is computed."""


class _DeadCounters(NamedTuple):
    """The counters of a prefix of the nodes, which a run can no longer reach."""

    node_count: int
    edge_count: int


class Chain:
    """Merges states that differ only in counters that can no longer affect the run.

    Without that, each loop in a sequence of loops would multiply the number of states.
    """

    def __init__(self, graph: Graph, rates: Rates) -> None:
        self.graph = graph
        state_size = len(graph.nodes) + len(graph.edges) + _STATE_OVERHEAD
        stage_count = sum(1 for node in graph.nodes if node.retry)
        self.work_per_advance = state_size + stage_count * _WORK_PER_STAGE
        self.advance_count = 0
        self._max_vertex_count = _MAX_STORED_COUNTERS // state_size
        self._step_rates = [rates.steps.get(node.id) or _build_pass(node) for node in graph.nodes]
        self._vertices: dict[State, Vertex] = {}
        self._dead_counters = _find_dead_counters(graph)
        self._can_reach_run_limit = can_reach_run_limit(graph)
        self.start = self._get_vertex(State.create_initial(graph))

    @property
    def is_full(self) -> bool:
        """Whether new states are no longer stored."""
        return len(self._vertices) >= self._max_vertex_count

    def get_successor(self, vertex: Vertex, branch_index: int) -> Vertex | Ending:
        """Return what follows `vertex` if its attempt ends with the branch at `branch_index`."""
        if successor := vertex.successors[branch_index]:
            return successor
        result = vertex.branches[branch_index].result
        if isinstance(result, Ending):
            return result
        self.advance_count += 1
        state = advance(self.graph, vertex.state, adapt_result(vertex.state, result)).state
        if state.status == "running":
            successor = self._get_vertex(self._normalize_state(state))
        else:
            successor = Ending(state.status, state.reason)
        if not self.is_full:
            vertex.successors[branch_index] = successor
        return successor

    def sort_vertices(self) -> list[Vertex] | None:
        """Return every reachable vertex in topological order, or None if there are too many."""
        postorder: list[Vertex] = []
        visited, stack = {self.start}, [(self.start, 0)]
        while stack:
            if self.is_full:
                return None
            vertex, branch_index = stack.pop()
            if branch_index == len(vertex.branches):
                postorder.append(vertex)
                continue
            stack.append((vertex, branch_index + 1))
            successor = self.get_successor(vertex, branch_index)
            if isinstance(successor, Vertex) and successor not in visited:
                visited.add(successor)
                stack.append((successor, 0))
        return postorder[::-1]

    def _get_vertex(self, state: State) -> Vertex:
        if vertex := self._vertices.get(state):
            return vertex
        node = self.graph.nodes_by_id[state.step]
        branches = self._step_rates[node.index].get_branches(state.attempt_counts[node.index] + 1)
        vertex = Vertex(state, node, branches)
        if not self.is_full:
            self._vertices[state] = vertex
        return vertex

    def _normalize_state(self, state: State) -> State:
        node = self.graph.nodes_by_id[state.step]
        if node.retry:
            # A stage that has passed runs again only after a reset of its count.
            counts = zip(self.graph.nodes, state.attempt_counts, strict=True)
            live_counts = (0 if stage.id in state.passed else count for stage, count in counts)
            return state._replace(attempt_counts=tuple(live_counts))
        node_count, edge_count = self._dead_counters[node.index]
        if not edge_count:
            return state
        # The run's limit needs only the sum of the dead edge counts, which the first one keeps.
        dead_sum = sum(state.edge_counts[:edge_count]) if self._can_reach_run_limit else 0
        return State(
            state.step,
            (0,) * node_count + state.attempt_counts[node_count:],
            (dead_sum,) + (0,) * (edge_count - 1) + state.edge_counts[edge_count:],
        )


def count_max_attempts(graph: Graph) -> int:
    """Return an upper bound on the attempts, and so the transitions, of a Runtime run."""
    return sum(node.max_attempts for node in graph.nodes)


def can_reach_run_limit(graph: Graph) -> bool:
    """Return whether `maxTransitions` may end a Runtime run, so that states must count for it."""
    run_limit = graph.limits.max_transitions
    return bool(run_limit and run_limit < count_max_attempts(graph))


def adapt_result(state: State, result: Result) -> Result:
    """Return `result` as `state` accepts it: an escalated stage takes no custom outcome."""
    if state.escalated and result.outcome not in CHECKPOINT_STATUSES:
        return Result.from_outcome(PASSED if result.passed else FAILED)
    return result


def _build_pass(node: Node) -> StepRates:
    usage = Usage(agent_calls=get_default_call_count(node))
    return StepRates([Branch(Result.from_outcome(PASSED), 1.0, usage)])


def _find_dead_counters(graph: Graph) -> list[_DeadCounters]:
    """Return, by node index, the longest prefix of the nodes that no later node leads into."""
    back_edges = [edge for edge in graph.edges if edge.is_back_edge]
    inside_loops = {
        index
        for edge in back_edges
        for index in range(
            graph.nodes_by_id[edge.target].index + 1, graph.nodes_by_id[edge.source].index + 1
        )
    }
    dead_counters: list[_DeadCounters] = []
    edge_count = 0
    for node in graph.nodes:
        if node.index in inside_loops:
            dead_counters.append(dead_counters[-1])
        else:
            dead_counters.append(_DeadCounters(node.index, edge_count))
        edge_count += len(node.edges)
    return dead_counters
