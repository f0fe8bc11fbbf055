"""Estimates the rates of a forecast from stored runs."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from random import Random
from statistics import fmean
from typing import cast

from kxm_compile.forecast.rates import Branch, Ending, Rates, StepRates, Usage
from kxm_compile.forecast.spending import AGENT_TIME_ENDING, COST_ENDING, RUN_DURATION_ENDING
from kxm_compile.machine import Result
from kxm_compile.model.graph import Node, TerminalStatus
from kxm_compile.model.workflow import Workflow
from kxm_exec.base.run_statistics import UNKNOWN, AttemptKey, Measures
from kxm_exec.queries.statistics import partition_samples
from kxm_exec.queries.statistics_samples import (
    ALL_TIME,
    WorkflowSamples,
    count_samples,
    read_workflow_samples,
    unpack_columns,
)

MIN_SAMPLE_SIZE = 10
"""The attempts that one attempt number needs for rates of its own."""
_MAX_USAGE_SAMPLES = 2000
_SPENDING_REASONS = {COST_ENDING.reason, AGENT_TIME_ENDING.reason, RUN_DURATION_ENDING.reason}

_Attempts = Mapping[AttemptKey, bytes]


def read_stored_rates(
    workflow: Workflow,
    workspace: str | Path | None = None,
    period: range = ALL_TIME,
    project_root: Path | None = None,
) -> Rates | None:
    """Return the rates of the runs that `read_workflow_samples` finds, or None without any."""
    samples = read_workflow_samples(workflow, workspace, period, project_root)
    rates = estimate_rates(workflow, samples) if samples else None
    return rates if rates and rates.steps else None


def estimate_rates(workflow: Workflow, samples: WorkflowSamples) -> Rates:
    """Return the observed frequencies for the steps and outcomes that `workflow` still has."""
    attempts_by_step = partition_samples(samples.attempts, lambda key: key.step)
    steps, default_cost = {}, _compute_default_cost(samples)
    for node in workflow.graph.nodes:
        attempts = attempts_by_step.get(node.id, {})
        attempts = {key: packed for key, packed in attempts.items() if _is_applicable(node, key)}
        if attempts:
            steps[node.id] = _estimate_step(attempts, default_cost)
    return Rates(steps, sum(map(count_samples, samples.runs.values())))


def _compute_default_cost(samples: WorkflowSamples) -> float:
    """Return an attempt's even share of the cost if, as on a hub, only whole runs have a cost."""
    _, attempt_costs, *_ = unpack_columns(samples.attempts.values())
    if any(cost != UNKNOWN for cost in attempt_costs):
        return 0
    _, run_costs, _, _, calls = unpack_columns(samples.runs.values())
    priced_runs = [run for run in zip(run_costs, calls, strict=True) if run[0] != UNKNOWN]
    call_count = sum(count for _, count in priced_runs)
    return sum(cost for cost, _ in priced_runs) / call_count if call_count else 0


def _is_applicable(node: Node, key: AttemptKey) -> bool:
    if key.outcome is None:
        # The forecast applies the current limits on cost and time itself.
        return key.reason not in _SPENDING_REASONS
    return bool(key.reason) or key.outcome in node.outcomes


def _estimate_step(attempts: _Attempts, default_cost: float) -> StepRates:
    """An attempt number with too few samples uses those of all retries, or else of all attempts."""
    default_usage = _compute_known_means(attempts, default_cost)
    branches_by_attempt = {
        number: _build_branches(group, default_usage)
        for number, group in partition_samples(attempts, lambda key: key.number).items()
        if _count_attempts(group) >= MIN_SAMPLE_SIZE
    }
    retries = {key: packed for key, packed in attempts.items() if key.number > 1}
    has_enough_retries = 1 in branches_by_attempt and _count_attempts(retries) >= MIN_SAMPLE_SIZE
    branches = _build_branches(retries if has_enough_retries else attempts, default_usage)
    return StepRates(branches, branches_by_attempt, _count_attempts(attempts))


def _count_attempts(attempts: _Attempts) -> int:
    return sum(map(count_samples, attempts.values()))


def _compute_known_means(attempts: _Attempts, default_cost: float) -> Usage:
    """Return the step's mean cost and duration, which replace the values that were not reported."""
    columns = dict(zip(Measures._fields, unpack_columns(attempts.values()), strict=True))
    costs = [cost for cost in columns["cost"] if cost != UNKNOWN]
    durations = [duration for duration in columns["duration_ms"] if duration != UNKNOWN]
    return Usage(fmean(costs or [default_cost]), fmean(durations or [0]))


def _build_branches(attempts: _Attempts, default_usage: Usage) -> list[Branch]:
    branches, attempt_count = [], _count_attempts(attempts)
    for result, group in partition_samples(attempts, _to_result).items():
        durations, costs, _, _, calls = unpack_columns(group.values())
        costs = [default_usage.cost if cost == UNKNOWN else cost for cost in costs]
        durations = [default_usage.duration_ms if ms == UNKNOWN else ms for ms in durations]
        indexes = Random(0).sample(range(len(calls)), min(len(calls), _MAX_USAGE_SAMPLES))
        usages = [Usage(costs[index], durations[index], calls[index]) for index in indexes]
        mean_usage = Usage(fmean(costs), fmean(durations), fmean(calls))
        usage_samples = usages if len(set(usages)) > 1 else []
        branches.append(Branch(result, len(calls) / attempt_count, mean_usage, usage_samples))
    return branches


def _to_result(key: AttemptKey) -> Result | Ending:
    if key.outcome is None:
        return Ending(cast("TerminalStatus", key.run_status), key.reason)
    result = Result(key.outcome, key.passed)
    return result._replace(unhandled_reason=key.reason) if key.reason else result
