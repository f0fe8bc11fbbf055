"""Ranks increases of limits by the completions that they gain for their cost."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kxm_compile.analysis.overrides import get_max_limits, override_limits
from kxm_compile.forecast.chain import can_reach_run_limit, count_max_attempts
from kxm_compile.forecast.estimates import Forecast, forecast_graph
from kxm_compile.forecast.spending import (
    AGENT_TIME_ENDING,
    COST_ENDING,
    RUN_DURATION_ENDING,
    SpendingLimits,
)
from kxm_compile.machine import Result, State, advance
from kxm_compile.machine.limits import find_exceeded_limit, get_run_limit
from kxm_compile.model.graph import PASSED, Graph
from kxm_compile.model.workflow import Workflow

MAX_CANDIDATES = 6
_MIN_GAIN = 0.0005
_MIN_GAIN_RATIO = 0.05
"""A gain below this share of the largest one is omitted: being nearly free, it would rank first."""
_SPENDING_FACTOR = 1.5
_SPENDING_FIELDS = (
    (COST_ENDING, "cost", "maxModelCost"),
    (AGENT_TIME_ENDING, "agent_ms", "maxAgentTimeMs"),
    (RUN_DURATION_ENDING, "run_ms", "maxRunDurationMs"),
)


class LimitChange(NamedTuple):
    field: str
    old_value: float
    new_value: float
    step: str = ""
    outcome: str = ""


class _Candidate(NamedTuple):
    changes: Sequence[LimitChange]
    graph: Graph
    limits: SpendingLimits
    step: str = ""
    retry_number: int | None = None


class Suggestion(NamedTuple):
    changes: Sequence[LimitChange]
    """The limits that must rise together."""
    step: str
    """The step after which the run now stops; empty for a limit on cost or time."""
    retry_number: int | None
    """The retry of `step` that the changes allow, if they allow one."""
    forecast: Forecast
    completion_gain: float
    added_cost: float
    added_agent_calls: float


def suggest_limits(workflow: Workflow, baseline: Forecast, seed: int = 0) -> list[Suggestion]:
    """Return the increases that raise the completion of `baseline`, the most economical first.

    If no step has a cost, they are ranked by agent calls instead.
    """
    limits = SpendingLimits.from_workflow(workflow)
    candidates = [
        *_list_retry_candidates(workflow.graph, limits, baseline),
        *_list_spending_candidates(workflow.graph, limits, baseline),
    ]
    suggestions = []
    for candidate in candidates:
        changes, graph, new_limits, step, retry_number = candidate
        forecast = forecast_graph(graph, new_limits, baseline.rates, seed, baseline.sample_count)
        if _is_run_limit_newly_reached(workflow.graph, forecast):
            changes, graph = _raise_run_limit(workflow.graph, candidate)
            forecast = forecast_graph(
                graph, new_limits, baseline.rates, seed, baseline.sample_count
            )
        gain = forecast.completion_probability - baseline.completion_probability
        if gain >= _MIN_GAIN:
            added_cost = forecast.cost.mean - baseline.cost.mean
            added_calls = forecast.agent_calls.mean - baseline.agent_calls.mean
            suggestions.append(
                Suggestion(changes, step, retry_number, forecast, gain, added_cost, added_calls)
            )
    min_gain = max((item.completion_gain for item in suggestions), default=0) * _MIN_GAIN_RATIO
    return sorted((item for item in suggestions if item.completion_gain >= min_gain), key=_get_rank)


def _is_run_limit_newly_reached(original: Graph, forecast: Forecast) -> bool:
    """Return whether more attempts exhaust a run limit that `original` could never reach.

    The states of its chain omit earlier transitions, so `_raise_limits` cannot detect that.
    """
    if original.plane == "hub" or can_reach_run_limit(original):
        return False
    return any(ending.reason == "budget_transitions" for ending in forecast.endings)


def _raise_run_limit(original: Graph, candidate: _Candidate) -> tuple[list[LimitChange], Graph]:
    """Return the changes and the graph of `candidate`, with the run's limit out of reach again."""
    graph, limit = candidate.graph, get_run_limit(original)
    assert limit.value
    value = min(count_max_attempts(graph), get_max_limits(graph.plane)["run"])
    changes = [change for change in candidate.changes if change.step]
    changes.append(LimitChange("maxTransitions", limit.value, value))
    return changes, override_limits(graph, {limit.key_path: value})


def _get_rank(suggestion: Suggestion) -> tuple[float, ...]:
    gain = suggestion.completion_gain
    cost, calls = suggestion.added_cost / gain, suggestion.added_agent_calls / gain
    return round(cost, 6), round(calls, 6), -gain


def _list_retry_candidates(
    graph: Graph, limits: SpendingLimits, baseline: Forecast
) -> list[_Candidate]:
    """Return a candidate for each step and result at which runs most often exhaust a limit."""
    stops: dict[tuple[str, Result], dict[State, float]] = defaultdict(dict)
    for (state, result), probability in baseline.budget_stops.items():
        stops[state.step, result][state] = probability
    candidates: dict[frozenset[LimitChange], _Candidate] = {}
    for (_, result), states in sorted(stops.items(), key=lambda item: -sum(item[1].values())):
        candidate = _raise_limits(graph, limits, max(states, key=states.__getitem__), result)
        if candidate:
            candidates.setdefault(frozenset(candidate.changes), candidate)
        if len(candidates) == MAX_CANDIDATES:
            break
    return list(candidates.values())


def _raise_limits(
    graph: Graph, limits: SpendingLimits, state: State, result: Result
) -> _Candidate | None:
    """Raise each limit that stops a run that has `result` in `state`, and then always passes."""
    node = graph.nodes_by_id[state.step]
    edge, retry_number = node.edges.get(result.outcome), None
    if edge and edge.is_back_edge:
        retry_number = state.edge_counts[edge.index] + 1
    elif not (edge or result.passed):
        retry_number = state.attempt_counts[node.index] + 1
    changes: dict[object, LimitChange] = {}
    passed_steps: set[str] = set()  # A cycle of `passed` transitions never ends.
    while state.is_running and state.step not in passed_steps:
        next_state = advance(graph, state, result).state
        limit = find_exceeded_limit(graph, result.outcome, next_state)
        if limit is None or next_state.is_running:
            if result.outcome == PASSED:
                passed_steps.add(state.step)
            state, result = next_state, Result.from_outcome(PASSED)
            continue
        assert limit.value
        if limit.value >= get_max_limits(graph.plane)[limit.kind]:
            return None
        field = str(limit.key_path[-1])
        change = LimitChange(field, limit.value, limit.value, limit.step, limit.outcome)
        change = changes.get(limit.key_path, change)
        changes[limit.key_path] = change._replace(new_value=limit.value + 1)
        graph = override_limits(graph, {limit.key_path: limit.value + 1})
    return _Candidate(list(changes.values()), graph, limits, node.id, retry_number)


def _list_spending_candidates(
    graph: Graph, limits: SpendingLimits, baseline: Forecast
) -> Iterator[_Candidate]:
    reasons = {ending.reason for ending in baseline.endings}
    for ending, attribute, field in _SPENDING_FIELDS:
        if ending.reason in reasons:
            old_value = getattr(limits, attribute)
            new_value = old_value * _SPENDING_FACTOR
            new_value = round(new_value, 4) if ending is COST_ENDING else math.ceil(new_value)
            change = LimitChange(field, old_value, new_value)
            yield _Candidate([change], graph, limits._replace(**{attribute: new_value}))
