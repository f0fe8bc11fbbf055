"""Evaluates a chain: exactly, by propagating probability through it, or by sampling runs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from random import Random
from typing import NamedTuple

from kxm_compile.forecast.chain import Chain, Vertex, adapt_result
from kxm_compile.forecast.rates import Branch, Ending, Usage
from kxm_compile.forecast.spending import NO_TOTALS, UNLIMITED, SpendingLimits, Totals
from kxm_compile.machine import Result, State

MAX_SAMPLE_COUNT = 10_000
MIN_SAMPLE_COUNT = 100
# The work is counted and not timed, so that a forecast is the same on every machine.
_MAX_PROPAGATIONS = 60_000
_MAX_SAMPLING_WORK = 22_000_000
_WORK_PER_ATTEMPT = 40

Distribution = Mapping[float, float]
"""The probability of each value."""


class Tally:
    """The probability-weighted sums of an evaluation."""

    def __init__(self) -> None:
        self.endings: dict[Ending, float] = defaultdict(float)
        self.usage = [0.0] * len(Usage._fields)
        self.attempt_counts: dict[str, float] = defaultdict(float)
        self.budget_stops: dict[tuple[State, Result], float] = defaultdict(float)
        """The attempts after which a limit of `advance` ended the run."""

    def add_ending(self, vertex: Vertex, branch: Branch, ending: Ending, weight: float) -> None:
        self.endings[ending] += weight
        if isinstance(branch.result, Result) and ending.reason.startswith("budget_"):
            self.budget_stops[vertex.state, adapt_result(vertex.state, branch.result)] += weight


class Samples(NamedTuple):
    tally: Tally
    """With a weight of 1 for each run."""
    usages: Sequence[Usage]


def solve_exactly(chain: Chain, vertices: Sequence[Vertex], limits: SpendingLimits) -> Tally | None:
    """Return the exact tally, or None if it takes too much work or depends on variable usage."""
    limits = _drop_unreachable_limits(chain, vertices, limits)
    has_limits = limits != UNLIMITED
    if has_limits and _has_variable_usage(vertices):
        return None
    tally, propagation_count = Tally(), 0
    arrivals: dict[Vertex, dict[Totals, float]] = defaultdict(lambda: defaultdict(float))
    arrivals[chain.start][NO_TOTALS] = 1.0
    for vertex in vertices:
        for totals, probability in arrivals.pop(vertex, {}).items():
            if ending := limits.check_totals(totals):
                tally.endings[ending] += probability
                continue
            propagation_count += len(vertex.branches)
            if has_limits and propagation_count > _MAX_PROPAGATIONS:
                return None
            tally.attempt_counts[vertex.node.id] += probability
            for index, branch in enumerate(vertex.branches):
                weight = probability * branch.probability
                new_totals, usage, ending = limits.apply_usage(
                    totals, vertex.node, branch.mean_usage
                )
                for measure_index, value in enumerate(usage):
                    tally.usage[measure_index] += weight * value
                successor = chain.get_successor(vertex, index)
                if ending:
                    tally.endings[ending] += weight
                elif isinstance(successor, Ending):
                    tally.add_ending(vertex, branch, successor, weight)
                else:
                    arrivals[successor][new_totals] += weight
    return tally


def compute_distributions(
    chain: Chain, vertices: Sequence[Vertex], limits: SpendingLimits
) -> list[Distribution] | None:
    """Return the exact distribution of each field of a run's `Usage`, or None if it is too large.

    Also returns None if the usage of an attempt varies.
    """
    if _has_variable_usage(vertices):
        return None
    distributions: list[dict[float, float]] = [defaultdict(float) for _ in Usage._fields]
    arrivals: dict[Vertex, dict[tuple[Totals, Usage], float]]
    arrivals = defaultdict(lambda: defaultdict(float))
    arrivals[chain.start][NO_TOTALS, Usage()] = 1.0
    propagation_count = 0

    def add_run(run_usage: Usage, probability: float) -> None:
        for distribution, value in zip(distributions, run_usage, strict=True):
            distribution[value] += probability

    for vertex in vertices:
        for (totals, run_usage), probability in arrivals.pop(vertex, {}).items():
            if limits.check_totals(totals):
                add_run(run_usage, probability)
                continue
            propagation_count += len(vertex.branches)
            if propagation_count > _MAX_PROPAGATIONS // 3:
                return None
            for index, branch in enumerate(vertex.branches):
                new_totals, usage, ending = limits.apply_usage(
                    totals, vertex.node, branch.mean_usage
                )
                new_usage = Usage(*(round(a + b, 9) for a, b in zip(run_usage, usage, strict=True)))
                successor = ending or chain.get_successor(vertex, index)
                if isinstance(successor, Ending):
                    add_run(new_usage, probability * branch.probability)
                else:
                    arrivals[successor][new_totals, new_usage] += probability * branch.probability
    return list(distributions)


def sample_runs(
    chain: Chain, limits: SpendingLimits, seed: int, sample_count: int | None
) -> Samples:
    """Return `sample_count` random runs, or by default as many as a fixed amount of work allows.

    Each run has its own seed, so that two versions of a workflow get the same random numbers.
    """
    tally, usages = Tally(), []
    initial_advance_count, attempt_count = chain.advance_count, 0
    for run_index in range(sample_count or MAX_SAMPLE_COUNT):
        random = Random(seed << 32 | run_index)
        usage, run_attempt_count = _sample_run(chain, limits, random, tally)
        usages.append(usage)
        attempt_count += run_attempt_count
        work = attempt_count * _WORK_PER_ATTEMPT
        work += (chain.advance_count - initial_advance_count) * chain.work_per_advance
        if not sample_count and len(usages) >= MIN_SAMPLE_COUNT and work > _MAX_SAMPLING_WORK:
            break
    tally.usage = [sum(column) for column in zip(*usages, strict=True)]
    return Samples(tally, usages)


def _sample_run(
    chain: Chain, limits: SpendingLimits, random: Random, tally: Tally
) -> tuple[Usage, int]:
    """Add one run's ending and attempts to `tally`, and return its usage and attempt count."""
    vertex, totals, has_limits = chain.start, NO_TOTALS, limits != UNLIMITED
    usages = [Usage()]
    ending = limits.check_totals(totals)
    while not ending:
        tally.attempt_counts[vertex.node.id] += 1
        index = _choose_branch(vertex.branches, random.random())
        branch = vertex.branches[index]
        usage = random.choice(branch.usage_samples) if branch.usage_samples else branch.mean_usage
        if has_limits:
            totals, usage, ending = limits.apply_usage(totals, vertex.node, usage)
        usages.append(usage)
        if ending:
            break
        successor = chain.get_successor(vertex, index)
        if isinstance(successor, Ending):
            tally.add_ending(vertex, branch, successor, 1)
            break
        vertex, ending = successor, limits.check_totals(totals)
    if ending:
        tally.endings[ending] += 1
    return Usage(*map(sum, zip(*usages, strict=True))), len(usages) - 1


def _choose_branch(branches: Sequence[Branch], quantile: float) -> int:
    for index, branch in enumerate(branches):
        quantile -= branch.probability
        if quantile < 0:
            return index
    return len(branches) - 1


def _has_variable_usage(vertices: Sequence[Vertex]) -> bool:
    return any(branch.usage_samples for vertex in vertices for branch in vertex.branches)


def _drop_unreachable_limits(
    chain: Chain, vertices: Sequence[Vertex], limits: SpendingLimits
) -> SpendingLimits:
    """Return `limits` without those that even the most expensive run stays under."""
    if limits == UNLIMITED:
        return limits
    # These limits are finite, so that `apply_usage` counts toward them, but are never reached.
    counting_limits = SpendingLimits(1e300, 1e300, 1e300)
    max_usages: dict[int, Usage] = {}
    max_totals: dict[Vertex | None, Totals] = defaultdict(lambda: NO_TOTALS)
    for vertex in vertices:
        for index, branch in enumerate(vertex.branches):
            if id(branch) not in max_usages:
                columns = zip(branch.mean_usage, *branch.usage_samples, strict=True)
                max_usages[id(branch)] = Usage(*map(max, columns))
            totals, _, _ = counting_limits.apply_usage(
                max_totals[vertex], vertex.node, max_usages[id(branch)]
            )
            successor = chain.get_successor(vertex, index)
            key = successor if isinstance(successor, Vertex) else None
            cost, agent_ms, run_ms = map(max, max_totals[key], totals)
            max_totals[key] = cost, agent_ms, run_ms
    return SpendingLimits(
        *(
            limit if total >= limit else unlimited
            for total, limit, unlimited in zip(max_totals[None], limits, UNLIMITED, strict=True)
        )
    )
