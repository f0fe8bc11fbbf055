"""`kxm run --simulated` produces the same result as `kxm simulate`."""

from hypothesis import given, settings
from hypothesis import strategies as st

from kxm_compile import simulate
from kxm_compile.diagnostics.document import Document
from kxm_compile.lowering.runtime import lower_runtime
from kxm_exec.runtime import Runtime
from tests.support import COMPLETED, FAILED, build_runtime_definition, build_step
from tests.support.projects import (
    GATE_TO_TERMINAL,
    TO_TERMINAL,
    build_back_edge,
    build_requirement,
    get_status_and_reason,
)


@st.composite
def generate_cases(draw):
    step_ids = [f"s{index}" for index in range(draw(st.integers(1, 5)))]
    targets = st.sampled_from([COMPLETED, FAILED]) | st.builds(
        build_back_edge, st.sampled_from(step_ids), st.integers(1, 3)
    )
    steps, trace_entries = [], []
    for step_id, next_target in zip(step_ids, [*step_ids[1:], COMPLETED], strict=True):
        kind = draw(st.sampled_from(["agent", "moa", "gate", "approval", "wait"]))
        other_outcomes = ["implementation-failure"] if kind == "gate" else ["failed", "rework"]
        on = {"passed": next_target} | draw(
            st.dictionaries(st.sampled_from(other_outcomes), targets)
        )
        fields = {"maxAttempts": draw(st.integers(1, 4)), "timeoutMs": 0}
        steps.append(
            build_step(
                step_id, on, kind, requiredEvidence=[build_requirement("key", minimum=2)], **fields
            )
        )
        trace_entries += [f"{step_id}:{outcome}" for outcome in (*on, *on, other_outcomes[0])]
    limits = {"maxTransitions": draw(st.integers(1, 15)), "maxRunDurationMs": 0}
    trace = " ".join(draw(st.lists(st.sampled_from(trace_entries), max_size=8)))
    return build_runtime_definition(*steps, limits=limits), trace


def test_simulated_run_matches_simulate_even_if_it_is_resumed(project):
    project.write_workflow(build_step("a", TO_TERMINAL))
    runtime = Runtime(project.root)
    compiled_project, reasons = runtime.load_workflow().project, set()

    @settings(max_examples=200)
    @given(generate_cases(), st.integers(1, 6))
    def check_case(case, pause_attempt_count):
        definition, trace = case
        workflow = lower_runtime(
            "flow", Document("flow.yaml", "yaml", data=definition), compiled_project
        )
        run = runtime.start(workflow, trace=trace)
        run.drive(should_stop=lambda: len(run.history.attempts) == pause_attempt_count)
        run = runtime.open(run.id)
        run.drive()
        expected = simulate(workflow, trace)
        assert get_status_and_reason(run) == (expected.status, expected.reason)
        assert [attempt.step for attempt in run.history.attempts] == expected.path
        reasons.add(run.reason)

    check_case()
    assert reasons == {
        "",
        "outcome_unknown",
        "budget_edge",
        "budget_transitions",
        "budget_step_attempts",
    }
    assert project.calls == []


def test_both_commands_print_the_same_result(project):
    check_step = build_step(
        "check",
        {**GATE_TO_TERMINAL, "implementation-failure": build_back_edge("code")},
        "gate",
        maxAttempts=2,
    )
    project.write_workflow(build_step("code", {"passed": "check"}, maxAttempts=2), check_step)
    trace = "--trace", "check:implementation-failure*3"
    run = project.run_json("run", "--simulated", *trace, exit_code=1)["run"]
    simulation = project.run_json("simulate", ".", *trace, exit_code=1)
    for key in ("status", "reason", "path"):
        assert run[key] == simulation[key]
    assert run["notes"] == ["never used in the trace: check:implementation-failure"]


def test_invalid_trace_creates_no_run(project):
    project.write_workflow(build_step("a", TO_TERMINAL))
    error = project.run_json("run", "--simulated", "--trace", "b:failed", exit_code=2)
    assert error["error"] == "trace_invalid"
    assert not Runtime(project.root).state_directory.store_path.exists()
