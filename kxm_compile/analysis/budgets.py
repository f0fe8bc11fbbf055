"""Budget analysis: whether a run can complete, and how often it can take each loop."""

from __future__ import annotations

from collections import deque
from contextlib import suppress
from functools import cached_property
from itertools import takewhile
from operator import is_
from typing import NamedTuple

from kxm_compile.analysis import SearchLimitError
from kxm_compile.analysis.flow import MinCostFlow
from kxm_compile.analysis.network import (
    FlowNetwork,
    get_entry_vertex,
    get_exit_vertex,
    has_default_edge,
    is_skippable,
)
from kxm_compile.analysis.search import SearchQuery, StateSearch
from kxm_compile.analysis.witness import Hop, WitnessRun
from kxm_compile.machine import Result
from kxm_compile.model.graph import Edge, Graph, Node

_COMPLETION_QUERY = SearchQuery(lambda *_: 0, lambda _, state: state.status == "completed")


class EdgeUsage(NamedTuple):
    """Bounds on the uses of an edge in a completed run; equal unless the search hit its limit."""

    min_count: int
    max_count: int
    witness: WitnessRun | None
    """A completed run that takes the edge `min_count` times, if `min_count` is positive."""


def list_back_edges(graph: Graph) -> list[Edge]:
    """Return the back-edges, except those for an outcome that their step cannot produce."""
    return [
        edge
        for edge in graph.edges
        if edge.is_back_edge and graph.nodes_by_id[edge.source].can_take_edge(edge)
    ]


def get_declared_limit(edge: Edge) -> int:
    """Return the edge's `maxTransitions`, or 1 if it has none."""
    return edge.limit or 1


class BudgetAnalyzer:
    """Solves budget queries for one graph, and caches the work that they share."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._network = FlowNetwork(graph)
        self._completion_flow = MinCostFlow.from_goal(
            self._network, self._network.completion_vertex
        )
        self._next_hops_by_goal: dict[int, dict[str, Hop]] = {}
        self._last_replay: tuple[list[Hop], WitnessRun] = [], WitnessRun(graph)

    @cached_property
    def search(self) -> StateSearch:
        return StateSearch(self.graph)

    @cached_property
    def _searches(self) -> list[StateSearch]:
        """The searches in order. Skipped stages multiply states, so the first excludes them."""
        nodes = self.graph.nodes
        if any(map(is_skippable, nodes)) and any(map(has_default_edge, nodes)):
            return [StateSearch(self.graph, allow_skipped_stages=False), self.search]
        return [self.search]

    def find_shortest_run(self) -> WitnessRun | None:
        """Return the completed run with the fewest transitions, or None.

        Raises `SearchLimitError`.
        """
        if self._completion_flow is None:
            return None
        run = self._replay_hops(self._completion_flow.find_walk())
        return run if run and run.is_completed else self.search.find_best_run(_COMPLETION_QUERY)

    def compute_edge_usage(self, edge: Edge) -> EdgeUsage:
        """Return how often a completed run can take `edge`, up to its declared limit."""
        max_count, witness = get_declared_limit(edge), None
        with suppress(SearchLimitError):
            max_count, hops = self._compute_flow_bound(edge)
            run = self._replay_hops(hops)
            witness = run if run and run.is_completed else None
        min_count = min(max_count, witness.get_edge_count(edge)) if witness else 0
        if min_count == max_count:
            return EdgeUsage(min_count, max_count, witness)
        query = SearchQuery(
            lambda count, _node, _result, update: min(max_count, count + (update.edge is edge)),
            lambda count, state: count if state.status == "completed" else 0,
            target_score=max_count,
            greedy=True,
        )
        for search in self._searches:
            try:
                witness = search.find_best_run(query)
            except SearchLimitError:
                return EdgeUsage(min_count, max_count, witness)
            min_count = min(max_count, witness.get_edge_count(edge)) if witness else 0
            if min_count == max_count:
                break
        return EdgeUsage(min_count, min_count, witness)

    def find_run_taking_edge(self, edge: Edge) -> WitnessRun | None:
        """Return a run that ends by first taking `edge`, or None. Raises `SearchLimitError`."""
        source = self.graph.nodes_by_id[edge.source]
        if not source.can_take_edge(edge):
            return None
        if (flow := MinCostFlow.from_goal(self._network, get_entry_vertex(source))) is None:
            return None
        run = self._replay_hops(flow.find_walk())
        if run and run.follow_hops([Hop(source, edge)]):
            return run
        query = SearchQuery(
            lambda _taken, _node, _result, update: update.edge is edge, lambda taken, _: taken
        )
        return self.search.find_best_run(query)

    def find_run_with_attempts(self, node: Node, count: int) -> WitnessRun | None:
        """Return a run that starts `count` attempts at `node`, or None.

        Raises `SearchLimitError`.
        """
        if not node.retry:
            arc = self._network.node_arcs[node.index]
            with suppress(SearchLimitError):
                return self._find_run_to_vertex(get_exit_vertex(node), arc, count)
        query = SearchQuery(
            lambda attempt_count, current_node, _result, _update: min(
                count, attempt_count + (current_node is node)
            ),
            lambda attempt_count, state: (
                attempt_count + (state.is_running and state.step == node.id) >= count
            ),
            greedy=True,
            tracked_node=node,
        )
        return self.search.find_best_run(query)

    def find_incomplete_run(self) -> WitnessRun:
        """Return a run along the shortest path to completion, for a graph where none completes."""
        run = WitnessRun(self.graph)
        self._advance_to_vertex(run, self._network.completion_vertex)
        return run.pass_remaining_steps()

    def find_exhausting_run(self, edge: Edge, usage: EdgeUsage) -> WitnessRun | None:
        """Return a run that exhausts a budget by trying to take `edge` more than `usage` allows.

        Returns None if the graph's structure, and not a budget, prevents that.
        """
        run = WitnessRun(self.graph)
        if witness := usage.witness:
            lengths = [
                length for length, update in enumerate(witness.updates, 1) if update.edge is edge
            ]
            run = witness.copy_prefix(lengths[-1])
        source = self.graph.nodes_by_id[edge.source]
        source_vertex = get_entry_vertex(source)
        if (
            not self._advance_to_vertex(run, source_vertex)
            and edge.index in self._network.edge_arcs
        ):
            # A run that fails at the edge is more informative than one that fails before it.
            with suppress(SearchLimitError):
                arc = self._network.edge_arcs[edge.index]
                run = self._find_run_to_vertex(source_vertex, arc, usage.min_count) or run
        while self._advance_to_vertex(run, source_vertex):
            if not run.take_hop(Hop(source, edge)):
                while run.state.is_running:
                    run.apply_result(Result.from_outcome(edge.outcome))
            self._advance_to_vertex(run, self._network.completion_vertex)
        return run if run.state.reason.startswith("budget_") else None

    def _compute_flow_bound(self, edge: Edge) -> tuple[int, list[Hop] | None]:
        """Return the flow network's upper bound on the uses of `edge`, and a walk that meets it."""
        arc, max_count = self._network.edge_arcs.get(edge.index), get_declared_limit(edge)
        while max_count and arc is not None and self._completion_flow:
            flow = self._completion_flow.copy()
            max_count = flow.require_flow(arc, max_count)
            if not max_count:
                break
            if hops := flow.find_walk():
                return max_count, hops
            max_count -= 1
        return 0, None

    def _find_run_to_vertex(self, goal: int, arc: int, count: int) -> WitnessRun | None:
        """Return a run that reaches `goal` after traversing `arc` `count` times, or None."""
        flow = MinCostFlow.from_goal(self._network, goal)
        if flow is None or flow.require_flow(arc, count) != count:
            return None
        return self._replay_hops(flow.find_walk())

    def _replay_hops(self, hops: list[Hop] | None) -> WitnessRun | None:
        """Return the run that takes `hops`, or None if `advance` diverges from them."""
        if hops is None:
            return None
        # Most walks share a prefix with the previous walk, so only the rest is replayed.
        last_hops, last_run = self._last_replay
        prefix_length = len(list(takewhile(bool, map(is_, hops, last_hops))))
        run = last_run.copy_prefix(prefix_length)
        if not run.follow_hops(hops[prefix_length:]):
            return None
        self._last_replay = hops, run.copy_prefix(len(hops))
        return run

    def _advance_to_vertex(self, run: WitnessRun, goal: int) -> bool:
        """Extend `run` along a shortest path to `goal`, and return whether it arrived."""
        next_hops = self._get_next_hops(goal)
        while run.state.is_running and (hop := next_hops.get(run.state.step)):
            run.take_hop(hop)
        node = self.graph.nodes_by_id[run.state.step]
        return run.state.is_running and get_entry_vertex(node) == goal

    def _get_next_hops(self, goal: int) -> dict[str, Hop]:
        """Return the first hop of a shortest path to `goal`, by node id. Budgets are ignored."""
        if goal not in self._next_hops_by_goal:
            network, next_hops = self._network, {}
            visited, queue = {goal}, deque([goal])
            while queue:
                vertex = queue.popleft()
                for reverse_arc in network.outgoing_arcs[vertex]:
                    if hop := network.hops.get(reverse_arc - 1):
                        entry_vertex = get_entry_vertex(hop.node)
                        if entry_vertex not in visited and (hop.edge or vertex == entry_vertex + 2):
                            visited.add(entry_vertex)
                            queue.append(entry_vertex)
                            next_hops[hop.node.id] = hop
            self._next_hops_by_goal[goal] = next_hops
        return self._next_hops_by_goal[goal]
