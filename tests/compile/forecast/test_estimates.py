"""Forecasts, compared with the enumeration of every run."""

from collections import Counter
from random import Random

import pytest

from kxm_compile import compute_forecast
from kxm_compile.forecast import chain
from kxm_compile.forecast.rates import Branch, Ending, Rates, StepRates, Usage
from kxm_compile.forecast.suggestions import LimitChange, suggest_limits
from kxm_compile.machine import Result, State, advance, list_possible_results
from tests.compile.analysis.oracle import generate_small_hub, generate_small_runtime
from tests.support import (
    COMPLETED,
    build_hub_definition,
    build_runtime_definition,
    build_stage,
    build_step,
    lower_definition,
)

MAX_ENUMERATED_ATTEMPTS = 4000


def generate_rates(graph, seed):
    random = Random(seed)

    def generate_branches(node):
        results = list_possible_results(graph, State.create_initial(graph)._replace(step=node.id))
        results = [results[0], *random.sample(results[1:], 1)]
        weights = [random.uniform(1, 4), random.uniform(0.5, 2)]
        return [
            Branch(result, weight / sum(weights), Usage(random.randint(0, 9), 1000, 1))
            for result, weight in zip(results, weights, strict=True)
        ]

    return Rates(
        {
            node.id: StepRates(generate_branches(node), {2: generate_branches(node)})
            for node in graph.nodes
        }
    )


def enumerate_runs(graph, rates):
    """Return the ending, cost and probability of every run, or None if there are too many."""
    runs, stack = [], [(State.create_initial(graph), 0, 1.0)]
    for _ in range(MAX_ENUMERATED_ATTEMPTS):
        if not stack:
            return runs
        state, cost, probability = stack.pop()
        if not state.is_running:
            runs.append(((state.status, state.reason), cost, probability))
            continue
        attempt_number = state.attempt_counts[graph.nodes_by_id[state.step].index] + 1
        for result, rate, usage, _ in rates.steps[state.step].get_branches(attempt_number):
            if result not in list_possible_results(graph, state):
                result = Result.from_outcome("passed" if result.passed else "failed")
            stack.append(
                (advance(graph, state, result).state, cost + usage.cost, probability * rate)
            )
    return None


def get_endings(forecast):
    return {(status, reason): probability for status, reason, probability in forecast.endings}


def build_repair_loop(**limits):
    retry = {"target": "implement", "maxTransitions": 2}
    definition = build_runtime_definition(
        build_step("implement", {"passed": "verify"}, maxAttempts=3),
        build_step(
            "verify", {"passed": COMPLETED, "implementation-failure": retry}, "gate", maxAttempts=3
        ),
        limits={"maxTransitions": 20, **limits},
    )
    return lower_definition(definition)


def build_repair_rates(pass_rate=0.6, usage_samples=()):
    implement = [Branch(Result.from_outcome("passed"), 1, Usage(1, 1000, 1), usage_samples)]
    verify = [
        Branch(Result.from_outcome("passed"), pass_rate, Usage()),
        Branch(Result.from_outcome("implementation-failure"), 1 - pass_rate, Usage()),
    ]
    return Rates({"implement": StepRates(implement), "verify": StepRates(verify)})


@pytest.mark.parametrize("generate", [generate_small_runtime, generate_small_hub])
def test_forecast_matches_the_enumeration_of_every_run(generate):
    compared_count = 0
    for seed in range(150):
        workflow = lower_definition(generate(seed))
        rates = generate_rates(workflow.graph, seed)
        runs = enumerate_runs(workflow.graph, rates)
        if runs is None:
            continue
        endings = Counter()
        for ending, _, probability in runs:
            endings[ending] += probability
        forecast = compute_forecast(workflow, rates)
        assert forecast.is_exact
        assert get_endings(forecast) == pytest.approx(dict(endings), abs=1e-9), seed
        expected_cost = sum(cost * probability for _, cost, probability in runs)
        assert forecast.cost.mean == pytest.approx(expected_cost, abs=1e-9), seed
        p90 = forecast.cost.p90
        assert sum(probability for _, cost, probability in runs if cost < p90) < 0.9
        assert sum(probability for _, cost, probability in runs if cost <= p90) >= 0.9
        compared_count += 1
    assert compared_count >= 75


def test_a_sequence_of_many_loops_is_exact():
    steps = []
    for index in range(40):
        on = {"passed": f"s{index + 1}" if index < 39 else COMPLETED}
        on["failed"] = {"target": f"s{index}", "maxTransitions": 2}
        steps.append(build_step(f"s{index}", on, maxAttempts=3))
    workflow = lower_definition(build_runtime_definition(*steps, limits={"maxTransitions": 120}))
    branches = [
        Branch(Result.from_outcome("passed"), 0.75, Usage()),
        Branch(Result.from_outcome("failed"), 0.25, Usage()),
    ]
    forecast = compute_forecast(
        workflow, Rates({step["id"]: StepRates(branches) for step in steps})
    )
    assert forecast.is_exact
    assert forecast.completion_probability == pytest.approx((1 - 0.25**3) ** 40, abs=1e-12)


def test_sampling_is_seeded_and_its_interval_contains_the_exact_value(monkeypatch):
    workflow, rates = build_repair_loop(), build_repair_rates()
    exact = compute_forecast(workflow, rates)
    monkeypatch.setattr(chain, "_MAX_STORED_COUNTERS", 300)
    first, second, other = (
        compute_forecast(workflow, rates, seed=seed, sample_count=2000) for seed in (1, 1, 2)
    )
    assert (first.is_exact, first.sample_count) == (False, 2000)
    assert first.to_json() == second.to_json() != other.to_json()
    assert (
        first.completion_interval[0] < exact.completion_probability < first.completion_interval[1]
    )
    assert first.cost.mean_interval[0] < exact.cost.mean < first.cost.mean_interval[1]


@pytest.mark.parametrize(
    ("limits", "ending", "completion", "duration_ms"),
    [
        ({"maxModelCost": 2}, ("failed", "budget_model_cost"), 0.6, 1400),
        ({"maxModelCost": 2.5}, ("failed", "budget_model_cost"), 0.84, 1560),
        ({"maxAgentTimeMs": 2500}, ("failed", "budget_agent_time"), 0.84, 1480),
        ({"maxRunDurationMs": 1500}, ("cancelled", "budget_run_duration"), 0.6, 1200),
    ],
)
def test_limits_on_cost_and_time_end_runs(limits, ending, completion, duration_ms):
    forecast = compute_forecast(build_repair_loop(**limits), build_repair_rates())
    expected = {("completed", ""): completion, ending: 1 - completion}
    assert get_endings(forecast) == pytest.approx(expected)
    assert forecast.duration_ms.mean == pytest.approx(duration_ms)


@pytest.mark.parametrize(("max_cost", "is_exact"), [(100, True), (3, False)])
def test_variable_costs_are_sampled_only_if_they_can_reach_the_limit(max_cost, is_exact):
    rates = build_repair_rates(usage_samples=[Usage(0.5, 1000, 1), Usage(1.5, 1000, 1)])
    forecast = compute_forecast(build_repair_loop(maxModelCost=max_cost), rates, sample_count=500)
    assert (forecast.is_exact, forecast.are_percentiles_exact) == (is_exact, False)


def test_a_percentile_on_the_boundary_is_the_lower_value():
    assert compute_forecast(build_repair_loop(), build_repair_rates(0.9)).cost.p90 == 1


def test_observed_rates_have_an_interval_even_if_every_run_completed():
    branches = [Branch(Result.from_outcome("passed"), 1, Usage())]
    rates = Rates({"verify": StepRates(branches, sample_size=5)}, run_count=5)
    forecast = compute_forecast(build_repair_loop(), rates)
    assert forecast.unrated_steps == ["implement"]
    assert forecast.completion_interval == pytest.approx((0.5655, 1), abs=1e-4)


def test_an_attempt_may_end_the_run_without_a_result():
    branches = [
        Branch(Result.from_outcome("passed"), 0.75, Usage()),
        Branch(Ending("failed", "early_reply"), 0.25, Usage()),
    ]
    workflow = lower_definition(build_hub_definition(build_stage("fix")))
    forecast = compute_forecast(workflow, Rates({"fix": StepRates(branches)}))
    assert get_endings(forecast) == {("completed", ""): 0.75, ("failed", "early_reply"): 0.25}


def test_a_suggestion_raises_every_limit_that_a_retry_needs():
    workflow = build_repair_loop(maxTransitions=6)
    (suggestion,) = suggest_limits(workflow, compute_forecast(workflow, build_repair_rates()))
    assert (suggestion.step, suggestion.retry_number) == ("verify", 3)
    assert set(suggestion.changes) == {
        LimitChange("maxTransitions", 2, 3, "verify", "implementation-failure"),
        LimitChange("maxAttempts", 3, 4, "implement"),
        LimitChange("maxAttempts", 3, 4, "verify"),
        LimitChange("maxTransitions", 6, 8),
    }
    assert suggestion.forecast.completion_probability == pytest.approx(1 - 0.4**4)
    assert suggestion.added_cost == pytest.approx(0.4**3)


@pytest.mark.parametrize(("run_limit", "expected_limits"), [(7, [9]), (8, [9]), (9, [])])
def test_a_suggestion_counts_the_transitions_before_the_loop(run_limit, expected_limits):
    retry = {"target": "implement", "maxTransitions": 2}
    definition = build_runtime_definition(
        build_step("plan", {"passed": "implement"}),
        build_step("implement", {"passed": "verify"}, maxAttempts=3),
        build_step(
            "verify", {"passed": COMPLETED, "implementation-failure": retry}, "gate", maxAttempts=3
        ),
        limits={"maxTransitions": run_limit},
    )
    workflow = lower_definition(definition)
    (suggestion,) = suggest_limits(workflow, compute_forecast(workflow, build_repair_rates()))
    run_limits = [change.new_value for change in suggestion.changes if not change.step]
    assert run_limits == expected_limits
    assert suggestion.forecast.completion_probability == pytest.approx(1 - 0.4**4)


def test_a_suggestion_leaves_a_sufficient_run_limit_alone():
    definition = build_runtime_definition(
        build_step("implement", {"passed": "verify"}),
        build_step(
            "verify",
            {
                "passed": COMPLETED,
                "implementation-failure": {"target": "implement", "maxTransitions": 1},
            },
            "gate",
            maxAttempts=3,
        ),
        limits={"maxTransitions": 4},
    )
    workflow = lower_definition(definition)
    (suggestion,) = suggest_limits(workflow, compute_forecast(workflow, build_repair_rates()))
    assert suggestion.changes == [LimitChange("maxAttempts", 1, 2, "implement")]


def test_a_loop_on_passed_gets_a_suggestion():
    on = {"passed": {"target": "probe", "maxTransitions": 1}, "failed": COMPLETED}
    definition = build_runtime_definition(
        build_step("probe", on, maxAttempts=9), limits={"maxTransitions": 20}
    )
    branches = [Branch(Result.from_outcome(outcome), 0.5, Usage()) for outcome in on]
    workflow, rates = lower_definition(definition), Rates({"probe": StepRates(branches)})
    (suggestion,) = suggest_limits(workflow, compute_forecast(workflow, rates))
    assert suggestion.forecast.completion_probability == 0.875


def test_a_negligible_gain_is_not_suggested_beside_a_large_one():
    pass_rates = {"rare": 0.99, "common": 0.5}
    stages = [build_stage(step, maxAttempts=1) for step in pass_rates]
    workflow = lower_definition(build_hub_definition(*stages))
    passed, failed = Result.from_outcome("passed"), Result.from_outcome("failed")
    steps = {
        step: StepRates([Branch(passed, rate, Usage(1)), Branch(failed, 1 - rate, Usage(1))])
        for step, rate in pass_rates.items()
    }
    suggestions = suggest_limits(workflow, compute_forecast(workflow, Rates(steps)))
    assert [suggestion.step for suggestion in suggestions] == ["common"]


def test_suggestions_are_ranked_by_cost_for_each_completion():
    stages = build_stage("costly", maxAttempts=1), build_stage("cheap", maxAttempts=1)
    workflow = lower_definition(build_hub_definition(*stages))
    steps = {
        step: StepRates(
            [Branch(Result.from_outcome(key), 0.5, Usage(cost)) for key in ("passed", "failed")]
        )
        for step, cost in (("costly", 10), ("cheap", 1))
    }
    suggestions = suggest_limits(workflow, compute_forecast(workflow, Rates(steps)))
    assert [(item.step, item.retry_number) for item in suggestions] == [("cheap", 1), ("costly", 1)]
