"""Computes the statistics of workflows from the rows that `statistics_samples` reads."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from itertools import chain
from typing import TypeVar

from kxm_exec.base.run_statistics import UNKNOWN, AttemptKey, LimitKey, RowValues, RunKey
from kxm_exec.queries.statistics_models import (
    DayStatistics,
    EndingCount,
    LimitCount,
    RouteStatistics,
    StepStatistics,
    Summary,
    UsageSummary,
    WorkflowStatistics,
)
from kxm_exec.queries.statistics_samples import (
    WorkflowSamples,
    count_samples,
    group_samples,
    unpack_columns,
)

MAX_SORTED_VALUES = 10_000
"""Percentiles of more values come from an evenly spaced subset, because sorting is slow."""

Key = TypeVar("Key")
Group = TypeVar("Group")
_Columns = list[list[float]]


def list_workflow_statistics(rows: Iterable[RowValues]) -> list[WorkflowStatistics]:
    """Return the statistics of each workflow in `rows`, by id. Raises `store_damaged`."""
    return list(map(compute_statistics, group_samples(rows)))


def compute_statistics(samples: WorkflowSamples) -> WorkflowStatistics:
    """Return the statistics of one workflow."""
    endings: Counter[tuple[str, str, str]] = Counter()
    limits: Counter[LimitKey] = Counter()
    for (_, key), packed in samples.runs.items():
        endings[key.status, key.reason, key.step] += count_samples(packed)
        for limit in key.exhausted_limits:
            limits[limit] += count_samples(packed)
    runs_by_day = partition_samples(samples.runs, lambda key: key[0])
    days = [_summarize_day(start_ms, runs_by_day[start_ms]) for start_ms in sorted(runs_by_day)]
    attempts_by_step = partition_samples(samples.attempts, lambda key: key.step)
    return WorkflowStatistics(
        workflow_id=samples.workflow_id,
        currency=samples.currency,
        run_count=endings.total(),
        completion_count=sum(day.completion_count for day in days),
        usage=_summarize_usage(unpack_columns(samples.runs.values())),
        endings=[EndingCount(*ending, count) for ending, count in endings.most_common()],
        limits=[LimitCount(*limit, count) for limit, count in limits.most_common()],
        steps=[_summarize_step(step, attempts) for step, attempts in attempts_by_step.items()],
        days=days,
    )


def partition_samples(
    samples: Mapping[Key, bytes], get_group: Callable[[Key], Group]
) -> dict[Group, dict[Key, bytes]]:
    """Return `samples` split by the group of each key."""
    groups: dict[Group, dict[Key, bytes]] = defaultdict(dict)
    for key, packed in samples.items():
        groups[get_group(key)][key] = packed
    return dict(groups)


def _count_matching(samples: Mapping[Key, bytes], predicate: Callable[[Key], bool] = bool) -> int:
    return sum(count_samples(packed) for key, packed in samples.items() if predicate(key))


def _summarize_day(start_ms: int, runs: Mapping[tuple[int, RunKey], bytes]) -> DayStatistics:
    completion_count = _count_matching(runs, lambda key: key[1].status == "completed")
    usage = _summarize_usage(unpack_columns(runs.values()))
    return DayStatistics(start_ms, _count_matching(runs), completion_count, usage)


def _summarize_step(step: str, attempts: Mapping[AttemptKey, bytes]) -> StepStatistics:
    outcomes: dict[int, Counter[str]] = defaultdict(Counter)
    transitions: Counter[str] = Counter()
    for key, packed in attempts.items():
        outcomes[key.number][key.outcome or f"({key.reason})"] += count_samples(packed)
        if key.outcome and not key.is_stopped_by_limit:
            transitions[key.outcome] += count_samples(packed)
    routes, route_columns = [], []
    for route, samples in sorted(partition_samples(attempts, lambda key: key.route).items()):
        route_columns.append(unpack_columns(samples.values()))
        routes.append(_summarize_route(route, samples, route_columns[-1]))
    usage = routes[0].usage
    if len(routes) > 1:
        usage = _summarize_usage(
            [list(chain(*parts)) for parts in zip(*route_columns, strict=True)]
        )
    return StepStatistics(
        step=step,
        attempt_count=sum(route.attempt_count for route in routes),
        pass_count=sum(route.pass_count for route in routes),
        outcomes_by_attempt={
            number: dict(outcomes[number].most_common()) for number in sorted(outcomes)
        },
        transition_counts=dict(transitions),
        usage=usage,
        routes=[route for route in routes if route.route],
    )


def _summarize_route(
    route: str, attempts: Mapping[AttemptKey, bytes], columns: _Columns
) -> RouteStatistics:
    # Only first attempts count toward completion, because a run that fails has more attempts.
    first_attempts = {key: packed for key, packed in attempts.items() if key.number == 1}
    return RouteStatistics(
        route=route,
        attempt_count=_count_matching(attempts),
        pass_count=_count_matching(attempts, lambda key: key.passed),
        first_attempt_count=_count_matching(first_attempts),
        completion_count=_count_matching(first_attempts, lambda key: key.run_status == "completed"),
        usage=_summarize_usage(columns),
    )


def _summarize_usage(columns: _Columns) -> UsageSummary:
    return UsageSummary(*map(_summarize_values, columns))


def _summarize_values(values: list[float]) -> Summary | None:
    if UNKNOWN in values:
        values = [value for value in values if value != UNKNOWN]
    if not values:
        return None
    # An odd stride does not skip one of two alternating kinds of run.
    stride = math.ceil(len(values) / MAX_SORTED_VALUES) | 1
    ranked = sorted(values[::stride])
    median = round((ranked[(len(ranked) - 1) // 2] + ranked[len(ranked) // 2]) / 2, 9)
    p90 = ranked[math.ceil(len(ranked) * 90 / 100) - 1]
    return Summary(len(values), round(sum(values), 9), median, p90)
