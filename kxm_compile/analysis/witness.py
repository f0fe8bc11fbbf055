"""Witness runs: walks through a graph in which `advance` has validated every attempt."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from kxm_compile.base.work_limit import consume_work
from kxm_compile.machine import Result, State, StateUpdate, advance
from kxm_compile.machine.limits import Limit, find_exceeded_limit
from kxm_compile.machine.trace import TraceEntry, format_trace
from kxm_compile.model.graph import CHECKPOINT_STATUSES, PASSED, Edge, Graph, Node

PASS = Result.from_outcome(PASSED)


class Hop(NamedTuple):
    """One transition of a walk. `edge` is None for a hub stage's default transition."""

    node: Node
    edge: Edge | None


def requires_failure(node: Node, edge: Edge) -> bool:
    """Return whether only a failed attempt takes `edge`, so the stage needs a spare attempt."""
    return bool(node.retry) and edge.outcome != PASSED and edge.outcome in CHECKPOINT_STATUSES


class WitnessRun:
    """A simulated run that is extended one attempt at a time."""

    __slots__ = ("graph", "results", "state", "updates")

    def __init__(self, graph: Graph, state: State | None = None) -> None:
        self.graph = graph
        self.state = state or State.create_initial(graph)
        self.results: list[Result] = []
        self.updates: list[StateUpdate] = []

    @property
    def walk(self) -> list[TraceEntry]:
        steps = [self.graph.nodes[0].id, *(update.state.step for update in self.updates)]
        return list(map(TraceEntry, steps, self.results))

    @property
    def trace(self) -> str:
        return format_trace(self.walk)

    @property
    def is_completed(self) -> bool:
        return self.state.status == "completed"

    def get_edge_count(self, edge: Edge) -> int:
        return self.state.edge_counts[edge.index]

    def find_exceeded_limit(self) -> Limit | None:
        """Return the limit that ended the run. A failure after an escalation counts as that."""
        index = len(self.updates) - 1
        if index > 0 and self.updates[index - 1].state.escalated and not self.results[index].passed:
            index -= 1
        return find_exceeded_limit(
            self.graph, self.results[index].outcome, self.updates[index].state
        )

    def copy_prefix(self, attempt_count: int) -> WitnessRun:
        """Return a copy of the run's first `attempt_count` attempts."""
        run = WitnessRun(
            self.graph, self.updates[attempt_count - 1].state if attempt_count else None
        )
        run.results, run.updates = self.results[:attempt_count], self.updates[:attempt_count]
        return run

    def apply_result(self, result: Result) -> StateUpdate:
        """Finish the active attempt with `result`, and return the state update."""
        return self._record_update(result, advance(self.graph, self.state, result))

    def take_hop(self, hop: Hop) -> bool:
        """Apply the result that selects `hop`, and return whether the run took it."""
        node, edge = hop
        if edge is None:
            return self.apply_result(PASS).edge is None
        result = Result(edge.outcome, edge.outcome == PASSED)
        if node.retry and edge.outcome not in CHECKPOINT_STATUSES:
            # A custom key can have either status. A failure is clearer for a back-edge, but only
            # a pass is exempt from `max_attempts` and leaves no stage pending.
            if edge.is_back_edge and (update := advance(self.graph, self.state, result)).edge:
                self._record_update(result, update)
                return True
            result = Result(edge.outcome, True)
        return self.apply_result(result).edge is edge

    def follow_hops(self, hops: Iterable[Hop]) -> bool:
        """Take `hops` in order, and return whether the run followed all of them."""
        for hop in hops:
            if (
                self.state.step != hop.node.id
                or not self.state.is_running
                or not self.take_hop(hop)
            ):
                return False
        return True

    def pass_remaining_steps(self) -> WitnessRun:
        """Pass every remaining step, as a simulation does after its trace, and return the run."""
        while self.state.is_running:
            self.apply_result(PASS)
        return self

    def _record_update(self, result: Result, update: StateUpdate) -> StateUpdate:
        consume_work(10 + len(self.graph.edges) // 32)
        self.results.append(result)
        self.updates.append(update)
        self.state = update.state
        return update
