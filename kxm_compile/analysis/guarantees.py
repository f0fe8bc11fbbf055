"""Decides what every completed run guarantees about a step, and finds counterexamples."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from typing import Literal, NamedTuple

from kxm_compile.analysis.network import has_default_edge
from kxm_compile.analysis.ordering import find_completion_without
from kxm_compile.analysis.search import SearchQuery, StateSearch
from kxm_compile.analysis.witness import WitnessRun
from kxm_compile.machine import Result
from kxm_compile.model.graph import PASSED, Node


class Guarantee(NamedTuple):
    """A property of every completed run.

    `visited`: the run attempts `step`. `after_write`: it attempts `step` after its last write.
    `not_last`: its last result at `step` is not a failure with `outcome`.
    """

    kind: Literal["visited", "after_write", "not_last"]
    step: str
    outcome: str = ""


class GuaranteeChecker:
    """Checks the guarantees of one graph. Each method can raise `SearchLimitError`."""

    def __init__(self, search: StateSearch, writers: Collection[str]) -> None:
        """`writers` has the ids of the steps whose attempts count as writes."""
        self._search, self._graph, self._writers = search, search.graph, writers
        self._violated: set[Guarantee] = set()
        self._completing_steps: dict[str, set[str]] = {}
        self._predecessors: dict[str | None, list[str]] = defaultdict(list)
        """By target. None is the `completed` terminal."""
        for edge in self._graph.edges:
            if edge.terminal_status in (None, "completed"):
                self._predecessors[None if edge.terminal_status else edge.target].append(
                    edge.source
                )

    def is_guaranteed(self, guarantee: Guarantee) -> bool:
        """Return whether no completed run violates `guarantee`."""
        # One run usually violates many guarantees, which then need no search.
        return guarantee not in self._violated and self.find_violation(guarantee) is None

    def find_violation(self, guarantee: Guarantee) -> WitnessRun | None:
        """Return the completed run with the fewest transitions that violates it, or None."""
        kind, step, outcome = guarantee
        node = self._graph.nodes_by_id[step]
        completing_steps = self._get_completing_steps(node)

        def is_step(current_node: Node, _result: Result) -> bool:
            return current_node is node

        run = None
        if kind == "visited":
            if self._graph.nodes[0].id in completing_steps:
                query = SearchQuery(
                    lambda is_visited, current_node, *_: is_visited or current_node is node,
                    lambda is_visited, state: not is_visited and state.status == "completed",
                )
                run = self._search.find_best_run(query)
        elif kind == "after_write":
            if step in self._writers or not completing_steps.isdisjoint(self._writers):
                run = find_completion_without(
                    self._search, lambda current_node, _: current_node.id in self._writers, is_step
                )
        elif (edge := node.edges.get(outcome)) and outcome != PASSED:
            failure = Result(outcome, False)
            if edge.terminal_status == "completed" or edge.target in completing_steps:
                run = find_completion_without(
                    self._search,
                    lambda current_node, result: current_node is node and result == failure,
                    is_step,
                )
        if run:
            self._record_violations(run)
        return run

    def _record_violations(self, run: WitnessRun) -> None:
        walk = run.walk
        last_indexes = {entry.step: index for index, entry in enumerate(walk)}
        last_write = max((last_indexes.get(step, -1) for step in self._writers), default=-1)
        for step in self._graph.nodes_by_id:
            index = last_indexes.get(step, -1)
            if index < 0:
                self._violated.add(Guarantee("visited", step))
            elif not walk[index].result.passed:
                self._violated.add(Guarantee("not_last", step, walk[index].result.outcome))
            if last_write >= max(index, 0):
                self._violated.add(Guarantee("after_write", step))

    def _get_completing_steps(self, avoided: Node) -> set[str]:
        """Return a superset of the steps from which a run completes while `avoided` is pending."""
        if avoided.id not in self._completing_steps:
            nodes = self._graph.nodes_by_id
            default_sources = [step for step, node in nodes.items() if has_default_edge(node)]
            steps, stack = set(), list(self._predecessors[None])
            while stack:
                step = stack.pop()
                if step not in steps and step != avoided.id:
                    steps.add(step)
                    stack += self._predecessors[step]
                    # A default edge leads to the first pending stage, so never past `avoided`.
                    if default_sources and nodes[step].index < avoided.index:
                        stack += default_sources
            self._completing_steps[avoided.id] = steps
        return self._completing_steps[avoided.id]
