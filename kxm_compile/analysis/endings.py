"""Finds the statuses and reasons with which a run can end."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from kxm_compile.analysis import SearchLimitError
from kxm_compile.analysis.budgets import BudgetAnalyzer
from kxm_compile.analysis.search import SearchQuery
from kxm_compile.analysis.witness import WitnessRun
from kxm_compile.machine import Result, State, advance, list_possible_results
from kxm_compile.model.graph import Graph

MAX_COPIED_COUNTERS = 1_500_000
"""The work limit of the search for exhausted budgets. Each `advance` call copies every counter."""


class Ending(NamedTuple):
    status: str
    reason: str = ""


COMPLETED = Ending("completed")


class Endings(NamedTuple):
    runs: dict[Ending, WitnessRun]
    """A run for each ending that is known to be possible."""
    undecided: set[Ending]
    """The endings that a search neither found nor excluded within its work limit."""


def find_endings(analyzer: BudgetAnalyzer) -> Endings:
    """Return the endings of the analyzer's graph."""
    endings = Endings({}, set())
    declared = [COMPLETED, Ending("failed"), Ending("cancelled")]
    for ending in [*declared, Ending("failed", "outcome_unknown")]:
        try:
            if run := _find_ending_run(analyzer, ending):
                endings.runs[ending] = run
        except SearchLimitError:
            endings.undecided.add(ending)
    _search_budget_endings(analyzer.graph, endings)
    return endings


def _find_ending_run(analyzer: BudgetAnalyzer, ending: Ending) -> WitnessRun | None:
    graph = analyzer.graph
    if ending == COMPLETED:
        return analyzer.find_shortest_run()
    if not ending.reason:
        if all(edge.terminal_status != ending.status for edge in graph.edges):
            return None
        query = SearchQuery(lambda *_: 0, lambda _, state: state.status == ending.status)
        return analyzer.search.find_best_run(query)
    unhandled_outcomes = {
        node.id: outcome
        for node in graph.nodes
        for outcome in node.outcomes
        if not node.retry and outcome not in node.edges
    }
    if not unhandled_outcomes:
        return None
    run = analyzer.search.find_best_run(
        SearchQuery(
            lambda *_: 0, lambda _, state: state.is_running and state.step in unhandled_outcomes
        )
    )
    if run:
        run.apply_result(Result.from_outcome(unhandled_outcomes[run.state.step]))
    return run


def _list_budget_reasons(graph: Graph) -> Iterator[str]:
    """Yield the reasons that the graph's limits and loops do not trivially exclude."""
    can_repeat = graph.plane == "hub" or any(edge.is_back_edge for edge in graph.edges)
    if can_repeat:
        yield "budget_step_attempts"
    if can_repeat and any(edge.limit for edge in graph.edges):
        yield "budget_edge"
    if any(node.max_transitions for node in graph.nodes):
        yield "budget_stage"
    budget = graph.limits.max_transitions
    if budget and (can_repeat or budget < len(graph.nodes)):
        yield "budget_transitions"


def _search_budget_endings(graph: Graph, endings: Endings) -> None:
    """Add the endings at exhausted budgets, by a depth-first search that takes loops first.

    `StateSearch` cannot find these: it prunes the runs that consume more of a limit.
    """
    missing = {Ending("failed", reason) for reason in _list_budget_reasons(graph)}
    remaining_calls = MAX_COPIED_COUNTERS // (len(graph.nodes) + len(graph.edges) + 40)
    initial_state = State.create_initial(graph)
    parents: dict[State, tuple[State, Result] | None] = {initial_state: None}
    stack = [initial_state]
    while stack and missing and remaining_calls > 0:
        state = stack.pop()
        successors = []
        for result in list_possible_results(graph, state):
            remaining_calls -= 1
            update = advance(graph, state, result)
            ending = Ending(update.state.status, update.state.reason)
            if ending in missing:
                missing.remove(ending)
                parents[update.state] = state, result
                endings.runs[ending] = _replay_to_state(graph, parents, update.state)
            elif update.state.is_running and update.state not in parents:
                parents[update.state] = state, result
                successors.append(update)
        successors.sort(key=lambda update: bool(update.edge and update.edge.is_back_edge))
        stack += [update.state for update in successors]
    if stack:
        endings.undecided.update(missing)


def _replay_to_state(
    graph: Graph, parents: dict[State, tuple[State, Result] | None], state: State
) -> WitnessRun:
    results = []
    while parent := parents[state]:
        state, result = parent
        results.append(result)
    run = WitnessRun(graph)
    for result in reversed(results):
        run.apply_result(result)
    return run
