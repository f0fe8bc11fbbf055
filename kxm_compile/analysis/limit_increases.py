"""Finds the smallest limit increases that let a run complete or use a loop's declared limit."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from kxm_compile.analysis import SearchLimitError, overrides
from kxm_compile.analysis.budgets import BudgetAnalyzer, get_declared_limit
from kxm_compile.analysis.flow import MinCostFlow
from kxm_compile.analysis.network import FlowNetwork
from kxm_compile.analysis.witness import Hop, requires_failure
from kxm_compile.diagnostics.document import KeyPath
from kxm_compile.machine import limits
from kxm_compile.machine.limits import Limit
from kxm_compile.model.graph import Edge, Graph

MAX_IMPROVEMENT_BRANCHES = 200


class LimitIncrease(NamedTuple):
    limit: Limit
    new_value: int


class LimitIncreaseSolver:
    """Minimizes the added attempts first, and the added transitions second."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._max_limits = overrides.get_max_limits(graph.plane)
        self._network = FlowNetwork(graph, self._max_limits)
        self._completion_flow = MinCostFlow.from_goal(
            self._network, self._network.completion_vertex
        )

    def solve_for_completion(self) -> list[LimitIncrease]:
        """Return the increases that let a run complete; empty if the format allows none."""
        if self._completion_flow is None:
            return []
        return self._verify_and_minimize(
            self._derive_increases(self._completion_flow),
            lambda analyzer: bool(analyzer.find_shortest_run()),
        )

    def solve_for_edge(self, edge: Edge) -> list[LimitIncrease]:
        """Return the increases that make the limit of `edge` usable; empty if there are none."""
        if self._completion_flow is None:
            return []
        flow, declared_limit = self._completion_flow.copy(), get_declared_limit(edge)
        if flow.require_flow(self._network.edge_arcs[edge.index], declared_limit) < declared_limit:
            return []

        def is_solved(analyzer: BudgetAnalyzer) -> bool:
            return (
                analyzer.compute_edge_usage(analyzer.graph.edges[edge.index]).min_count
                >= declared_limit
            )

        return self._verify_and_minimize(self._derive_increases(flow), is_solved)

    def _verify_and_minimize(
        self, increases: list[LimitIncrease], is_solved: Callable[[BudgetAnalyzer], bool]
    ) -> list[LimitIncrease]:
        """Return `increases` verified and minimized, because a hub graph's flow is approximate."""
        if self._graph.plane != "hub" or not increases:
            return increases

        def is_sufficient(values: dict[KeyPath, int]) -> bool:
            with suppress(SearchLimitError):
                return is_solved(BudgetAnalyzer(overrides.override_limits(self._graph, values)))
            return False

        values = {limit.key_path: new_value for limit, new_value in increases}
        if not is_sufficient(values):
            return []
        for limit, _ in increases:
            key_path = limit.key_path
            while values[key_path] != limit.value:
                reduced_values = values | {key_path: values[key_path] - 1}
                if not is_sufficient(reduced_values):
                    break
                values = reduced_values
        return [
            LimitIncrease(limit, values[limit.key_path])
            for limit, _ in increases
            if values[limit.key_path] != limit.value
        ]

    def _derive_increases(self, flow: MinCostFlow) -> list[LimitIncrease]:
        hops = None
        with suppress(SearchLimitError):
            hops = flow.find_walk(max_improvement_branches=MAX_IMPROVEMENT_BRANCHES)
        increases = [
            LimitIncrease(limit, required_value)
            for limit, required_value in self._list_required_values(hops or [])
            if limit.value and required_value > limit.value
        ]
        return (
            increases
            if all(new_value <= self._max_limits[limit.kind] for limit, new_value in increases)
            else []
        )

    def _list_required_values(self, hops: list[Hop]) -> Iterator[tuple[Limit, int]]:
        """Yield each limit with the value that it needs for a run to take `hops`."""
        graph = self._graph
        edge_counts = Counter(edge.index for _, edge in hops if edge)
        exit_counts = Counter(node.index for node, edge in hops if edge)
        max_failures = _count_max_failures(hops) if graph.nodes[0].retry else {}
        for index, count in sorted(exit_counts.items()):
            node = graph.nodes[index]
            if not node.retry:
                if count > node.max_attempts:
                    yield limits.get_attempt_limit(node), count
                continue
            if failure_count := max_failures.get(node.id):
                # The failure that reaches either limit takes no edge.
                yield limits.get_attempt_limit(node), failure_count + 1
                yield limits.get_escalation_limit(node), failure_count + 1
            yield limits.get_stage_limit(node), count
        for index, count in edge_counts.items():
            if count > (graph.edges[index].limit or count):
                yield limits.get_edge_limit(graph.edges[index]), count
        yield limits.get_run_limit(graph), edge_counts.total()


def _count_max_failures(hops: list[Hop]) -> dict[str, int]:
    """Return each hub stage's maximum number of failed attempts between resets."""
    failure_counts: Counter[str] = Counter()
    max_counts: dict[str, int] = {}
    for node, edge in hops:
        failure_counts[node.id] = (
            failure_counts[node.id] + 1 if edge and requires_failure(node, edge) else 0
        )
        max_counts[node.id] = max(max_counts.get(node.id, 0), failure_counts[node.id])
        if edge:
            failure_counts[edge.target] = 0
    return max_counts
