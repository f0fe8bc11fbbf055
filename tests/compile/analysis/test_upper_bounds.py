import random
from functools import cache

import pytest

from kxm_compile import load
from kxm_compile.analysis import longest_runs
from kxm_compile.analysis.upper_bounds import compute_upper_bounds
from kxm_compile.catalog import load_bases
from kxm_compile.machine import State
from tests.compile.analysis.oracle import SEEDS, SMALL_GENERATORS, StateSpace
from tests.support import (
    COMPLETED,
    build_hub_definition,
    build_runtime_definition,
    build_stage,
    build_step,
    lower_definition,
)


def compute_max_weight(graph, get_weight):
    state_space = StateSpace(graph)

    @cache
    def compute_from(state):
        successor_weights = [
            compute_from(update.state) for _, update in state_space.successors[state]
        ]
        return (
            get_weight(graph.nodes_by_id[state.step]) + max(successor_weights)
            if successor_weights
            else 0
        )

    return compute_from(State.create_initial(graph))


@pytest.fixture
def without_state_search(monkeypatch):
    monkeypatch.setattr(longest_runs, "_MAX_COUNTERS", 0)


@pytest.mark.parametrize("plane", SMALL_GENERATORS)
def test_attempt_bound_is_exact_for_few_states(plane):
    workflows = [lower_definition(SMALL_GENERATORS[plane](seed)) for seed in SEEDS[::4]]
    workflows = [item for item in workflows if longest_runs.explore_states(item.graph)]
    assert len(workflows) > len(SEEDS) // 5
    for workflow in workflows:
        expected = compute_max_weight(workflow.graph, lambda node: 1)
        assert compute_upper_bounds(workflow).attempts == expected


@pytest.mark.usefixtures("without_state_search")
@pytest.mark.parametrize("plane", SMALL_GENERATORS)
def test_attempt_bound_holds_for_every_run(plane):
    tight_count = 0
    for seed in SEEDS[::2]:
        workflow = lower_definition(SMALL_GENERATORS[plane](seed))
        bound = compute_upper_bounds(workflow).attempts
        actual = compute_max_weight(workflow.graph, lambda node: 1)
        assert actual <= bound, seed
        tight_count += actual == bound
    assert tight_count > len(SEEDS[::2]) // 10


@pytest.mark.usefixtures("without_state_search")
def test_duration_and_agent_call_bounds_hold_for_every_run():
    for seed in SEEDS[::4]:
        definition, rng = SMALL_GENERATORS["runtime"](seed), random.Random(seed)
        for step in definition["steps"]:
            step["timeoutMs"] = rng.randint(1, 9)
        workflow = lower_definition(definition)
        bounds = compute_upper_bounds(workflow)
        assert (
            compute_max_weight(workflow.graph, lambda node: node.timeout_ms) <= bounds.duration_ms
        ), seed
        assert (
            compute_max_weight(workflow.graph, lambda node: node.runs_agents) <= bounds.agent_calls
        ), seed


@pytest.mark.usefixtures("without_state_search")
def test_hub_with_skippable_stages_and_no_budget_is_bounded():
    stages = [
        build_stage("a", on={"failed": "b"}),
        build_stage("b", on={"warning": "c"}),
        build_stage("c"),
    ]
    workflow = lower_definition(build_hub_definition(*stages))
    assert (
        9
        < compute_max_weight(workflow.graph, lambda node: 1)
        <= compute_upper_bounds(workflow).attempts
    )


def build_panel_and_wait(wait_fields=(), **limits):
    assignments = {"target": 3, "maxAttemptsPerAssignment": 2}
    back_edge = {"target": "panel", "maxTransitions": 1}
    return lower_definition(
        build_runtime_definition(
            build_step(
                "panel", {"passed": "ci"}, assignments=assignments, timeoutMs=10, maxAttempts=2
            ),
            build_step(
                "ci",
                {"passed": COMPLETED, "failed": back_edge},
                "wait",
                maxAttempts=2,
                **dict(wait_fields),
            ),
            limits={"maxTransitions": 9, **limits},
        )
    )


def test_bounds_include_panel_slots_retries_and_waits():
    assert compute_upper_bounds(build_panel_and_wait({"timeoutMs": 1000})) == (4, 12, 20, 2020)


def test_wait_without_timeout_leaves_duration_unbounded():
    assert compute_upper_bounds(build_panel_and_wait()) == (4, 12, 20, None)


def test_run_duration_limit_bounds_work_but_not_waits():
    bounds = compute_upper_bounds(build_panel_and_wait({"timeoutMs": 1000}, maxRunDurationMs=15))
    assert (bounds.work_ms, bounds.duration_ms) == (15, 2015)


def test_agent_time_limit_bounds_work():
    assert compute_upper_bounds(build_panel_and_wait(maxAgentTimeMs=15)).work_ms == 15


def test_project_provides_default_timeouts(working_directory):
    load_bases()["project"].write_files(working_directory)
    assert compute_upper_bounds(load(working_directory)).duration_ms == 3_600_000 + 600_000


@pytest.mark.usefixtures("without_state_search")
def test_hub_with_declared_passed_edges_is_bounded_by_max_transitions():
    stages = [build_stage("a", on={"passed": "b"}), build_stage("b", on={"passed": "c"})]
    stages.append(build_stage("c", on={"passed": "$terminal", "redo": "a"}))
    workflow = lower_definition(build_hub_definition(*stages, maxTransitions=6))
    assert (
        compute_upper_bounds(workflow).attempts
        == compute_max_weight(workflow.graph, lambda node: 1)
        == 21
    )
