"""`compute_forecast`, and the figures that it returns."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kxm_compile.base.errors import UsageError
from kxm_compile.forecast.chain import Chain
from kxm_compile.forecast.rates import Ending, Rates
from kxm_compile.forecast.solvers import (
    Distribution,
    Tally,
    compute_distributions,
    sample_runs,
    solve_exactly,
)
from kxm_compile.forecast.spending import SpendingLimits
from kxm_compile.machine import Result, State
from kxm_compile.model.graph import Graph
from kxm_compile.model.workflow import Workflow

ASSUMPTION = "each attempt's outcome is independent of the earlier attempts of its run"
_Z_95 = 1.959964

Interval = tuple[float, float]
"""A 95% confidence interval."""


class Estimate(NamedTuple):
    """A measure of a run, such as its cost."""

    mean: float
    p90: float
    mean_interval: Interval | None
    """None if the mean is exact and the rates are declared."""


class EndingProbability(NamedTuple):
    status: str
    reason: str
    probability: float


@dataclass(frozen=True, slots=True)
class Forecast:
    workflow_id: str
    completion_probability: float
    completion_interval: Interval | None
    """Covers the sampling of runs and the sample size of observed rates; None without either."""
    endings: Sequence[EndingProbability]
    """The most probable first."""
    cost: Estimate
    duration_ms: Estimate
    agent_calls: Estimate
    currency: str
    sample_count: int | None
    """The number of sampled runs, or None if the probabilities and the means are exact."""
    are_percentiles_exact: bool
    expected_attempts: Mapping[str, float]
    """By step id."""
    unrated_steps: Sequence[str]
    rates: Rates = field(repr=False)
    budget_stops: Mapping[tuple[State, Result], float] = field(repr=False)
    """The probability of each attempt after which a limit of `advance` ends the run."""

    @property
    def is_exact(self) -> bool:
        return self.sample_count is None

    def to_json(self) -> dict[str, Any]:
        """Return the fields of `kxm forecast --json`."""
        steps = [
            {
                "step": step,
                "expectedAttempts": attempt_count,
                "sampleSize": self.rates.steps[step].sample_size if step in self.rates.steps else 0,
            }
            for step, attempt_count in self.expected_attempts.items()
        ]
        return {
            "workflow": self.workflow_id,
            "exact": self.is_exact,
            "sampleCount": self.sample_count,
            "completionProbability": self.completion_probability,
            "completionInterval": self.completion_interval,
            "endings": [
                {"status": status, "reason": reason, "probability": probability}
                for status, reason, probability in self.endings
            ],
            "currency": self.currency,
            **_serialize_estimate("Cost", self.cost),
            **_serialize_estimate("DurationMs", self.duration_ms),
            **_serialize_estimate("AgentCalls", self.agent_calls),
            "percentilesExact": self.are_percentiles_exact,
            "runCount": self.rates.run_count,
            "steps": steps,
            "unratedSteps": list(self.unrated_steps),
            "assumption": ASSUMPTION,
        }


def compute_forecast(
    workflow: Workflow, rates: Rates, *, seed: int = 0, sample_count: int | None = None
) -> Forecast:
    """Return the forecast for one run of `workflow`. Raises `rates_missing` for empty `rates`.

    `seed` and `sample_count` apply only if there are too many states for an exact result.
    """
    limits = SpendingLimits.from_workflow(workflow)
    return forecast_graph(workflow.graph, limits, rates, seed, sample_count)


def forecast_graph(
    graph: Graph, limits: SpendingLimits, rates: Rates, seed: int, sample_count: int | None
) -> Forecast:
    """Return the result of `compute_forecast` for `graph` under `limits`."""
    unrated_steps = [node.id for node in graph.nodes if node.id not in rates.steps]
    if len(unrated_steps) == len(graph.nodes):
        message = f"no step of `{graph.id}` has rates; list at least one under `steps`"
        raise UsageError("rates_missing", message)
    chain = Chain(graph, rates)
    tally, distributions = None, None
    if vertices := chain.sort_vertices():
        tally = solve_exactly(chain, vertices, limits)
        distributions = compute_distributions(chain, vertices, limits) if tally else None
    are_percentiles_exact, sampled_count = distributions is not None, None
    if tally is None or distributions is None:
        samples = sample_runs(chain, limits, seed, sample_count)
        distributions = list(map(_build_distribution, zip(*samples.usages, strict=True)))
        if tally is None:
            tally, sampled_count = samples.tally, len(samples.usages)
    total_weight = sampled_count or 1
    expected_attempts = {
        node.id: tally.attempt_counts[node.id] / total_weight for node in graph.nodes
    }
    sample_size = _compute_effective_size(rates, expected_attempts, sampled_count)
    cost, duration_ms, agent_calls = (
        _build_estimate(total / total_weight, distribution, sample_size)
        for total, distribution in zip(tally.usage, distributions, strict=True)
    )
    completion = min(tally.endings.get(Ending("completed"), 0) / total_weight, 1)
    return Forecast(
        workflow_id=graph.id,
        completion_probability=completion,
        completion_interval=_compute_wilson(completion, sample_size) if sample_size else None,
        endings=_list_endings(tally, total_weight),
        cost=cost,
        duration_ms=duration_ms,
        agent_calls=agent_calls,
        currency=graph.limits.currency or "USD",
        sample_count=sampled_count,
        are_percentiles_exact=are_percentiles_exact,
        expected_attempts=expected_attempts,
        unrated_steps=unrated_steps,
        rates=rates,
        budget_stops={stop: weight / total_weight for stop, weight in tally.budget_stops.items()},
    )


def _list_endings(tally: Tally, total_weight: float) -> list[EndingProbability]:
    endings = [
        EndingProbability(status, reason, weight / total_weight)
        for (status, reason), weight in tally.endings.items()
    ]
    return sorted(endings, key=lambda ending: -ending.probability)


def _build_distribution(values: Sequence[float]) -> Distribution:
    return {value: count / len(values) for value, count in Counter(values).items()}


def _compute_effective_size(
    rates: Rates, expected_attempts: Mapping[str, float], sampled_count: int | None
) -> float | None:
    """Return how many independent runs the figures are worth, or None if they have no error.

    Observed rates are worth as many runs as the least observed step has attempts for.
    """
    sizes: list[float] = [sampled_count] if sampled_count else []
    if rates.run_count:
        run_counts: list[float] = [rates.run_count]
        for step, step_rates in rates.steps.items():
            if step_rates.sample_size and expected_attempts.get(step):
                run_counts.append(step_rates.sample_size / expected_attempts[step])
        sizes.append(min(run_counts))
    return 1 / sum(1 / size for size in sizes) if sizes else None


def _compute_wilson(probability: float, sample_size: float) -> Interval:
    """Return the Wilson score interval, which is not empty at a probability of 0 or 1."""
    ratio = _Z_95**2 / sample_size
    center = (probability + ratio / 2) / (1 + ratio)
    margin = math.sqrt(ratio * probability * (1 - probability) + ratio**2 / 4) / (1 + ratio)
    return max(center - margin, 0), min(center + margin, 1)


def _build_estimate(mean: float, distribution: Distribution, sample_size: float | None) -> Estimate:
    p90, cumulative_probability = 0.0, 0.0
    for p90 in sorted(distribution):
        cumulative_probability += distribution[p90]
        if cumulative_probability >= 0.9 - 1e-12:
            break
    if not sample_size or round(sample_size) < 2:  # One run gives no estimate of the variance.
        return Estimate(mean, p90, None)
    variance = sum(weight * (value - mean) ** 2 for value, weight in distribution.items())
    degrees_of_freedom = max(sample_size - 1, 1)
    margin = _compute_t_quantile(degrees_of_freedom) * math.sqrt(variance / degrees_of_freedom)
    return Estimate(mean, p90, (max(mean - margin, 0), mean + margin))


def _compute_t_quantile(degrees_of_freedom: float) -> float:
    """Return the 97.5th percentile of Student's t distribution, to within 1%."""
    # The Cornish-Fisher expansion, with a last term that fits one degree of freedom.
    coefficients = (_Z_95, 2.372, 2.822, 2.556, 1.59, 1.406)
    return sum(value / degrees_of_freedom**power for power, value in enumerate(coefficients))


def _serialize_estimate(name: str, estimate: Estimate) -> dict[str, Any]:
    return {
        f"expected{name}": estimate.mean,
        f"expected{name}Interval": estimate.mean_interval,
        f"p90{name}": estimate.p90,
    }
