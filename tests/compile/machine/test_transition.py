import pytest
from hypothesis import given
from hypothesis import strategies as st

from kxm_compile import UsageError, simulate
from kxm_compile.machine import Result, State, advance, build_error_result, list_possible_results
from kxm_compile.machine.trace import TraceEntry, format_trace
from tests.support import (
    COMPLETED,
    FAILED,
    build_hub_definition,
    build_runtime_definition,
    build_stage,
    build_step,
    lower_definition,
)


def simulate_summary(workflow, trace=""):
    run = simulate(workflow, trace)
    return run.status, run.reason, " ".join(run.path)


def build_loop_workflow(edge_limit=2, attempts=3, budget=10, **gate_fields):
    retry = {"target": "build", "maxTransitions": edge_limit}
    on = {"passed": COMPLETED, "implementation-failure": retry, "failed": FAILED}
    return lower_definition(
        build_runtime_definition(
            build_step("build", {"passed": "test", "blocked": FAILED}, maxAttempts=attempts),
            build_step("test", on, "gate", maxAttempts=20, **gate_fields),
            limits={"maxTransitions": budget},
        )
    )


def build_hub_workflow(*stages, **fields):
    return lower_definition(build_hub_definition(*stages, **{"maxTransitions": 20} | fields))


@pytest.mark.parametrize(
    ("limits", "failures", "status", "reason"),
    [
        ({}, 2, "completed", ""),
        ({"edge_limit": 1}, 2, "failed", "budget_edge"),
        ({"attempts": 2}, 2, "failed", "budget_step_attempts"),
        ({"budget": 6}, 2, "completed", ""),
        ({"budget": 5}, 2, "failed", "budget_transitions"),
        ({"edge_limit": 1, "attempts": 2, "budget": 3}, 2, "failed", "budget_edge"),
        ({"attempts": 2, "budget": 3}, 2, "failed", "budget_transitions"),
    ],
)
def test_runtime_budgets_are_checked_in_order(limits, failures, status, reason):
    assert simulate_summary(
        build_loop_workflow(**limits), f"test:implementation-failure*{failures}"
    )[:2] == (status, reason)


def test_default_budget_is_the_step_count():
    steps = build_step("a", {"passed": "b"}), build_step("b", {"passed": COMPLETED})
    assert lower_definition(build_runtime_definition(*steps)).graph.limits.max_transitions == 2


def test_only_an_undeclared_outcome_sets_a_reason():
    assert simulate_summary(build_loop_workflow(), "build:blocked") == ("failed", "", "build")
    assert simulate_summary(build_loop_workflow(), "build:undeclared") == (
        "failed",
        "outcome_unknown",
        "build",
    )


def test_error_result_takes_the_failure_edge_unless_the_gate_expects_failure():
    for gate_fields, reason in (({}, ""), ({"expect": "fail"}, "step_timeout")):
        graph = build_loop_workflow(**gate_fields).graph
        gate_state = advance(
            graph, State.create_initial(graph), Result.from_outcome("passed")
        ).state
        timeout = build_error_result(graph.nodes_by_id["test"], "step_timeout")
        assert advance(graph, gate_state, timeout).state.reason == reason


def test_stage_retries_until_max_attempts():
    workflow = build_hub_workflow(build_stage("a"), build_stage("b"))
    assert simulate_summary(workflow, "a:failed a:warning") == ("completed", "", "a a a b")
    assert simulate_summary(workflow, "b:failed*3") == ("failed", "budget_step_attempts", "a b b b")


def test_back_edge_resets_passed_stages():
    workflow = build_hub_workflow(
        build_stage("a"), build_stage("review"), build_stage("ci", on={"failed": "a"})
    )
    assert simulate_summary(workflow, "ci:failed") == ("completed", "", "a review ci a review ci")
    assert simulate(workflow, "ci:failed").updates[2].reset_steps == ("a", "review")


def test_default_edge_keeps_attempt_count_and_declared_edge_resets_it():
    ci_stage = build_stage("ci", on={"failed": "a"}, maxAttempts=2)
    assert (
        simulate_summary(build_hub_workflow(build_stage("a"), ci_stage), "ci:failed*2")[1]
        == "budget_step_attempts"
    )
    assert (
        simulate_summary(
            build_hub_workflow(build_stage("a", on={"passed": "ci"}), ci_stage), "ci:failed*2"
        )[0]
        == "completed"
    )


def test_budgets_count_declared_passed_edges_but_not_default_edges():
    assert (
        simulate_summary(
            build_hub_workflow(
                build_stage("a"), build_stage("b"), build_stage("c"), maxTransitions=1
            )
        )[0]
        == "completed"
    )
    ci_stage = build_stage(
        "ci", on={"failed": "a", "passed": "$terminal"}, maxTransitions=2, maxAttempts=9
    )
    assert simulate_summary(build_hub_workflow(build_stage("a"), ci_stage), "ci:failed*2")[:2] == (
        "failed",
        "budget_stage",
    )


@pytest.mark.parametrize(
    ("trace", "status"),
    [
        ("a:blocked", "failed"),
        ("a:passed/blocked", "failed"),
        ("a:warning", "failed"),
        ("b:warning", "completed"),
    ],
)
def test_only_success_completes_at_a_hub_terminal(trace, status):
    on = {"blocked": "$terminal", "warning": "$terminal"}
    assert simulate_summary(
        build_hub_workflow(build_stage("a", on=on), build_stage("b", on=on)), trace
    )[:2] == (status, "")


def test_escalation_precedes_the_edge_and_accepts_only_a_status():
    workflow = build_hub_workflow(
        build_stage("a"), build_stage("b", autoResumeLimit=1, on={"failed": "a", "redo": "a"})
    )
    run = simulate(workflow, "b:failed")
    assert [update.state.escalated for update in run.updates] == [False, True, False]
    assert run.path == ["a", "b", "b"]
    with pytest.raises(UsageError, match="escalated"):
        simulate(workflow, "b:failed b:redo")


@pytest.mark.parametrize(
    ("workflow", "trace", "expected_message"),
    [
        (build_loop_workflow(), "tset:failed", "did you mean `test`"),
        (build_loop_workflow(), "test:failed", "invalid outcome `failed`"),
        (build_loop_workflow(), "test", "cannot parse"),
        (build_loop_workflow(), "test:x*0", "cannot parse"),
        (build_loop_workflow(), "test:failed/x", "only `passed` takes a key"),
        (build_hub_workflow(build_stage("a")), "a:blocked", "invalid outcome `blocked`"),
        (
            build_hub_workflow(build_stage("a", on={"failed": "a"})),
            "a:passed/failed",
            "contradicts",
        ),
    ],
)
def test_invalid_trace_is_rejected(workflow, trace, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        simulate(workflow, trace)


def test_unused_entries_are_reported():
    run = simulate(build_loop_workflow(), "build:blocked test:implementation-failure*999999")
    assert run.unused == ("test:implementation-failure*999999",)


@given(st.text(alphabet='abuildtes:*/", 12\\\n\ud800é', max_size=25))
def test_arbitrary_text_is_simulated_or_rejected(text):
    try:
        assert simulate(build_loop_workflow(), text).status in ("completed", "failed")
    except UsageError as error:
        assert error.code == "trace_invalid"


@given(st.data(), st.text(min_size=1).filter(lambda name: name not in ("a", "$terminal")))
def test_every_walk_and_state_round_trips(data, name):
    generated_stage = build_stage(name, on={name: "a", "failed": name}, autoResumeLimit=2)
    graph = build_hub_workflow(build_stage("a"), generated_stage, maxTransitions=5).graph
    state, walk = State.create_initial(graph), []
    while state.is_running:
        walk.append(
            TraceEntry(state.step, data.draw(st.sampled_from(list_possible_results(graph, state))))
        )
        state = advance(graph, state, walk[-1].result).state
        assert State.from_json(graph, state.to_json(graph)) == state
    run = simulate(graph, format_trace(walk))
    assert (list(run.walk), run.state, run.unused) == (walk, state, ())
