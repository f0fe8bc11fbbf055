"""State-space search through `advance`, with counterexample-guided abstraction refinement.

Counters multiply states, and few are relevant to one query. The search therefore starts with no
counters, which over-approximates the real runs: if it finds no witness, none exists. If a witness
fails to replay, the search tracks the counter that exceeded its limit and restarts.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from heapq import heappop, heappush
from itertools import count
from operator import le
from typing import NamedTuple

from kxm_compile.analysis import SearchLimitError
from kxm_compile.analysis.network import has_default_edge
from kxm_compile.analysis.witness import WitnessRun
from kxm_compile.base.work_limit import consume_work, get_remaining_work
from kxm_compile.machine import Result, State, StateUpdate, advance, list_possible_results
from kxm_compile.machine.limits import Limit, find_exceeded_limit, get_attempt_limit
from kxm_compile.model.graph import Graph, Node

MAX_WORK_UNITS = 1_600_000
"""Shared by all queries on one graph. Each query may use a quarter of the remainder."""
MIN_WORK_UNITS = 8_000
_ADVANCE_WORK_UNITS = 8
"""The cost of one `advance` call, relative to one cached update."""


class SearchQuery(NamedTuple):
    """A search goal. An integer monitor state summarizes the history of each run."""

    observe: Callable[[int, Node, Result, StateUpdate], int]
    """Returns the monitor state after an attempt. The initial state is 0."""
    score: Callable[[int, State], int]
    """Returns the run's score as a witness; 0 if it is not a witness."""
    target_score: int = 1
    """The score at which the search stops."""
    greedy: bool = False
    """Whether to expand higher monitor states first: faster, but the witness may be longer."""
    tracked_node: Node | None = None
    """A node whose attempts are always tracked, because escalation adds attempts without edges."""


class _AbstractState(NamedTuple):
    """A state without its untracked counters."""

    step: str
    passed: frozenset[str]
    escalated: bool
    attempt_counts: tuple[int, ...]
    edge_counts: tuple[int, ...]
    consumed: tuple[int, ...]
    """The consumed amount of each tracked limit."""


class _Abstraction:
    """The set of counters that a search tracks."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._initial_state = State.create_initial(graph)
        # Only a default edge depends on `passed`. Any other edge resets its target.
        self._tracks_passes = any(map(has_default_edge, graph.nodes))
        self._node_indexes: list[int] = []
        self._edge_indexes: list[int] = []
        self._edge_groups: list[list[int]] = []

    def track_limit(self, limit: Limit) -> None:
        node = self._graph.nodes_by_id[limit.step]
        if limit.kind in ("attempts", "escalation"):
            self._node_indexes.append(node.index)
            return
        edges = [node.edges[limit.outcome]] if limit.kind == "edge" else node.edges.values()
        self._edge_groups.append([edge.index for edge in edges])
        self._edge_indexes = sorted({*self._edge_indexes, *self._edge_groups[-1]})

    def abstract_state(self, state: State) -> _AbstractState:
        passed = state.passed if self._tracks_passes else self._initial_state.passed
        attempt_counts = tuple([state.attempt_counts[index] for index in self._node_indexes])
        get_edge_count = state.edge_counts.__getitem__
        consumed = (
            *attempt_counts,
            *[sum(map(get_edge_count, edges)) for edges in self._edge_groups],
        )
        edge_counts = tuple(map(get_edge_count, self._edge_indexes))
        return _AbstractState(
            state.step, passed, state.escalated, attempt_counts, edge_counts, consumed
        )

    def concretize_state(self, abstract: _AbstractState) -> State:
        attempt_counts = _expand_counts(
            self._initial_state.attempt_counts, self._node_indexes, abstract.attempt_counts
        )
        edge_counts = _expand_counts(
            self._initial_state.edge_counts, self._edge_indexes, abstract.edge_counts
        )
        return State(
            abstract.step, attempt_counts, edge_counts, abstract.passed, abstract.escalated
        )


class _SearchStep(NamedTuple):
    previous: _SearchStep | None
    result: Result
    update: StateUpdate


class StateSearch:
    """Searches the runs of one graph. Its queries share a cache and a work limit."""

    def __init__(self, graph: Graph, *, allow_skipped_stages: bool = True) -> None:
        """`allow_skipped_stages` includes runs that move past a hub stage that has not passed."""
        self.graph = graph
        self._allow_skipped_stages = allow_skipped_stages
        self._initial_state = State.create_initial(graph)
        self._updates: dict[State, list[tuple[Result, StateUpdate]]] = {}
        # The later workflows of the file need work too.
        self._remaining_work = min(MAX_WORK_UNITS, get_remaining_work() // 2)
        self._reserved_work = 0

    def find_best_run(self, query: SearchQuery) -> WitnessRun | None:
        """Return the highest-scoring run, up to the attempt that scores, or None if all score 0.

        Raises `SearchLimitError` if the query exceeds its share of the work limit.
        """
        self._remaining_work = max(self._remaining_work, MIN_WORK_UNITS)
        self._reserved_work = self._remaining_work * 3 // 4
        abstraction = _Abstraction(self.graph)
        if query.tracked_node:
            abstraction.track_limit(get_attempt_limit(query.tracked_node))
        while (steps := self._search_abstraction(query, abstraction)) is not None:
            run = WitnessRun(self.graph)
            limit = self._replay_steps(run, steps)
            if limit is None:
                return run
            abstraction.track_limit(limit)
        return None

    def _replay_steps(self, run: WitnessRun, steps: list[_SearchStep]) -> Limit | None:
        """Replay `steps` with all counters, and return the limit at which the run diverges."""
        for _, result, expected in steps:
            state = run.apply_result(result).state
            if (state.reason, state.escalated) != (expected.state.reason, expected.state.escalated):
                limit = find_exceeded_limit(self.graph, result.outcome, state)
                assert limit, "a concrete run can diverge from its abstraction only at a limit"
                return limit
        return None

    def _search_abstraction(
        self, query: SearchQuery, abstraction: _Abstraction
    ) -> list[_SearchStep] | None:
        """Return the best walk under `abstraction`, trying walks with fewer transitions first."""
        observe, score, target_score, greedy, tracked_node = query
        budget = self.graph.limits.max_transitions
        best_score, best_step = score(0, self._initial_state), None
        if best_score >= target_score:
            return []
        successors: dict[_AbstractState, list[tuple[Result, StateUpdate, _AbstractState]]] = {}
        visited: dict[object, list[tuple[int, ...]]] = {}
        sequence = count(1)
        queue: list[tuple[int, int, int, int, _AbstractState, _SearchStep | None]]
        queue = [(0, 0, 0, 0, abstraction.abstract_state(self._initial_state), None)]
        while queue and best_score < target_score:
            _, transition_count, _, monitor, abstract, previous_step = heappop(queue)
            consumed = (transition_count, *abstract.consumed)
            key = (abstract[:3], monitor, tracked_node and abstract.attempt_counts[0])
            visited_costs = visited.setdefault(key, [])
            self._consume_work(1 + len(visited_costs) // 4)
            # Prune this run if a visited one dominates it by consuming no more of any limit.
            if any(all(map(le, other, consumed)) for other in visited_costs):
                continue
            visited_costs.append(consumed)
            if abstract not in successors:
                updates = self._get_updates(abstraction.concretize_state(abstract))
                successors[abstract] = [
                    (result, update, abstraction.abstract_state(update.state))
                    for result, update in updates
                ]
            node = self.graph.nodes_by_id[abstract.step]
            self._consume_work(len(successors[abstract]))
            for result, update, successor in successors[abstract]:
                if update.edge and transition_count == budget:
                    continue
                step = _SearchStep(previous_step, result, update)
                next_monitor = observe(monitor, node, result, update)
                if (run_score := score(next_monitor, update.state)) > best_score:
                    best_score, best_step = run_score, step
                if update.state.is_running:
                    priority = -next_monitor if greedy else 0
                    cost = transition_count + bool(update.edge)
                    heappush(queue, (priority, cost, next(sequence), next_monitor, successor, step))
        return list(_iter_ancestors(best_step))[::-1] if best_step else None

    def _get_updates(self, state: State) -> list[tuple[Result, StateUpdate]]:
        """Return the updates from `state`, except abnormal terminations, which no query needs."""
        if state not in self._updates:
            results = list_possible_results(self.graph, state)
            consume_work(len(results) * (len(self.graph.edges) // 32))  # Each copies the counters.
            updates = [(result, advance(self.graph, state, result)) for result in results]
            self._consume_work(_ADVANCE_WORK_UNITS * len(updates))
            self._updates[state] = [
                (result, update)
                for result, update in updates
                if not update.state.reason
                and (self._allow_skipped_stages or not _is_skipping_stage(result, update))
            ]
        return self._updates[state]

    def _consume_work(self, work_units: int) -> None:
        consume_work(work_units)
        self._remaining_work -= work_units
        if self._remaining_work < self._reserved_work:
            raise SearchLimitError


def _is_skipping_stage(result: Result, update: StateUpdate) -> bool:
    edge = update.edge
    return bool(edge and not (result.passed or edge.is_back_edge or edge.terminal_status))


def _expand_counts(
    zeros: tuple[int, ...], indexes: list[int], values: tuple[int, ...]
) -> tuple[int, ...]:
    counts = list(zeros)
    for index, value in zip(indexes, values, strict=True):
        counts[index] = value
    return tuple(counts)


def _iter_ancestors(step: _SearchStep | None) -> Iterator[_SearchStep]:
    while step:
        yield step
        step = step.previous
