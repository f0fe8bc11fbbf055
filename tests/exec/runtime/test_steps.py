"""Agent steps, gate steps and the transitions between them."""

import pytest

from kxm_compile import KxmError
from kxm_exec.runtime import Runtime
from tests.exec.runtime.field_coverage import covers_fields
from tests.support import COMPLETED, FAILED, build_step, write_files
from tests.support.projects import (
    GATE_TO_TERMINAL,
    TO_TERMINAL,
    WRITE_ACCESS,
    build_agent,
    build_back_edge,
    build_gate_registry,
    build_harnesses,
    get_status_and_reason,
    list_outcomes,
)


@covers_fields("schema", "steps", "id", "kind", "agent", "gate", "on", "on.target")
def test_outcomes_determine_the_step_order(project):
    run = project.run_workflow(
        build_step("plan", {"passed": "code", "trivial": {"target": "check"}}, agent="alpha"),
        build_step("code", {"passed": "check"}),
        build_step("check", GATE_TO_TERMINAL, "gate"),
        agent_script="print_outcome trivial",
    )
    assert get_status_and_reason(run) == ("completed", "")
    assert project.calls == ["plan.1.alpha", "check.1"]


@covers_fields("on.terminalStatus")
@pytest.mark.parametrize("status", ["completed", "failed", "cancelled"])
def test_declared_terminal_has_no_reason(project, status):
    run = project.run_workflow(
        build_step("only", {"passed": {"target": "$terminal", "terminalStatus": status}})
    )
    assert get_status_and_reason(run) == (status, "")


@covers_fields("maxAttempts", "on.maxTransitions", "limits.maxTransitions")
@pytest.mark.parametrize(
    ("max_attempts", "edge_limit", "max_transitions", "reason"),
    [(3, 9, 9, "budget_step_attempts"), (9, 2, 9, "budget_edge"), (9, 9, 2, "budget_transitions")],
)
def test_each_limit_ends_a_loop(project, max_attempts, edge_limit, max_transitions, reason):
    looping_step = build_step(
        "try",
        {"passed": COMPLETED, "failed": build_back_edge("try", edge_limit)},
        maxAttempts=max_attempts,
    )
    run = project.run_workflow(
        looping_step,
        agent_script="print_outcome failed",
        limits={"maxTransitions": max_transitions},
    )
    assert get_status_and_reason(run) == ("failed", reason)
    assert len(project.calls) == 3


@covers_fields("aliases", "steps.aliases")
def test_aliases_resolve_to_the_workflow_and_its_steps(project):
    project.write_workflow(
        build_step("a", {"passed": "old"}),
        build_step("b", TO_TERMINAL, aliases=["old"]),
        aliases=["former"],
    )
    run = Runtime(project.root).start("former")
    assert run.drive() == "completed"
    assert list_outcomes(run) == ["a:passed", "b:passed"]


@covers_fields("instructions", "steps.description")
def test_prompt_includes_the_task_and_earlier_results(project):
    project.write_workflow(
        build_step("plan", {"passed": "code"}, description="Think first."),
        build_step("code", {"passed": "check"}, instructions="Write {{ it }}.", maxAttempts=2),
        build_step(
            "check",
            {**GATE_TO_TERMINAL, "implementation-failure": build_back_edge("code")},
            "gate",
            maxAttempts=2,
        ),
        agent_script="print_evidence design three-layers",
        gate_script='echo "assertion $KXM_ATTEMPT failed" >&2; [ $KXM_ATTEMPT = 2 ]',
    )
    assert project.start_run("Add café 😀").drive() == "completed"
    assert "Think first." in project.read_prompt("plan.1.writer")
    assert "`passed`, `failed`" in project.read_prompt("plan.1.writer")
    retry_prompt = project.read_prompt("code.2.writer")
    for part in ("Write {{ it }}.", "Add café 😀", "passed by plan.1", "three-layers", "1 failed"):
        assert part in retry_prompt


def test_harness_runs_in_the_project_root_with_the_step_variables(project):
    variables = '"$KXM_RUN_ID $KXM_STEP $KXM_AGENT $KXM_ATTEMPT $KXM_MODEL $KXM_OUTCOMES $1 $PWD"'
    run = project.run_workflow(
        build_step("only", TO_TERMINAL),
        agent_script=f'echo {variables} > "$OUT/variables"; print_outcome passed',
        files={".kxm/harnesses.yaml": build_harnesses(readArgv=["{effort}"])},
    )
    expected = f"{run.id} only writer 1 small passed,failed low {project.root}\n"
    assert (project.output_directory / "variables").read_text() == expected


@pytest.mark.parametrize(
    "invalid_script", ["echo Done!", "print_outcome undeclared", 'echo \'{"summary": "x"}\'']
)
def test_reply_without_a_valid_outcome_is_reprompted(project, invalid_script):
    run = project.run_workflow(
        build_step("only", TO_TERMINAL),
        agent_script=f"if is_first_call; then {invalid_script}; else print_outcome passed; fi",
    )
    assert get_status_and_reason(run) == ("completed", "")
    assert project.calls == ["only.1.writer"] * 2
    assert "previous reply was invalid" in project.read_prompt("only.1.writer")


@pytest.mark.parametrize(
    ("agent_script", "on", "expected"),
    [
        ("echo Done!", TO_TERMINAL, ("failed", "")),
        ("echo Done!", {"passed": COMPLETED}, ("failed", "outcome_unknown")),
        ("print_outcome undeclared", TO_TERMINAL, ("failed", "outcome_unknown")),
    ],
)
def test_second_invalid_reply_fails_the_step(project, agent_script, on, expected):
    run = project.run_workflow(build_step("only", on), agent_script=agent_script)
    assert get_status_and_reason(run) == expected
    assert len(project.calls) == 2


def test_harness_failure_blocks_the_run_and_a_retry_uses_no_attempt(project):
    run = project.run_workflow(
        build_step("only", TO_TERMINAL),
        agent_script="is_first_call && { echo 'no quota' >&2; exit 1; }; print_outcome passed",
    )
    assert get_status_and_reason(run) == ("blocked_uncertain", "harness_failed")
    assert "no quota" in run.history.current_status.detail
    assert run.drive() == "blocked_uncertain"
    assert len(project.calls) == 1
    assert run.drive(recover="retry") == "completed"
    assert project.calls == ["only.1.writer"] * 2


@pytest.mark.parametrize(
    ("on", "reason"), [(TO_TERMINAL, ""), ({"passed": COMPLETED}, "operator_fail")]
)
def test_recover_fail_takes_the_failure_outcome(project, on, reason):
    run = project.run_workflow(build_step("only", on), agent_script="exit 1")
    run.drive(recover="fail")
    assert get_status_and_reason(run) == ("failed", reason)
    assert len(project.calls) == 1


def test_recover_requires_a_blocked_run(project):
    project.write_workflow(build_step("only", TO_TERMINAL))
    run = project.start_run()
    with pytest.raises(KxmError, match="not blocked"):
        run.drive(recover="fail")
    assert run.drive() == "completed"


@covers_fields("expect")
@pytest.mark.parametrize(
    ("expect", "gate_script", "outcome", "reason"),
    [
        ("pass", "true", "passed", ""),
        ("pass", "exit 3", "implementation-failure", ""),
        ("pass", "kill -9 $$", "implementation-failure", ""),
        ("fail", "exit 3", "passed", ""),
        ("fail", "true", "repro-missing", ""),
        ("fail", "kill -9 $$", "", "gate_crashed"),
    ],
)
def test_command_gate_maps_its_exit_status_to_an_outcome(
    project, expect, gate_script, outcome, reason
):
    on = GATE_TO_TERMINAL | ({"repro-missing": FAILED} if expect == "fail" else {})
    run = project.run_workflow(
        build_step("check", on, "gate", expect=expect), gate_script=gate_script
    )
    assert list_outcomes(run) == [f"check:{outcome}"]
    assert run.reason == reason


@pytest.mark.parametrize("state", ["present", "absent", "empty", "outside"])
def test_artifacts_gate_requires_nonempty_files_in_the_assets_directory(project, state):
    registry = build_gate_registry(files={"kind": "artifacts-exist", "paths": ["a/b.md"]})
    project.write_workflow(
        build_step("check", GATE_TO_TERMINAL, "gate", gate="files"),
        files={".kxm/gates.yaml": registry},
    )
    artifact_path = project.root / ".kxm/assets/a/b.md"
    write_files(artifact_path.parent, {artifact_path.name: "" if state == "empty" else "x"})
    if state in ("absent", "outside"):
        artifact_path.unlink()
    if state == "outside":
        artifact_path.symlink_to(project.root / ".kxm/gates.yaml")
    assert project.start_run().drive() == ("completed" if state == "present" else "failed")


@covers_fields("model")
def test_step_model_selector_filters_the_roster(project):
    agent_script = 'echo $KXM_MODEL >> "$OUT/models"; print_outcome passed'
    project.run_workflow(
        build_step("a", {"passed": "b"}),
        build_step("b", TO_TERMINAL, model={"tag": "deep"}),
        agent_script=agent_script,
    )
    assert (project.output_directory / "models").read_text().split() == ["small", "large"]


@covers_fields("tools")
@pytest.mark.parametrize(
    ("tools", "argv"),
    [
        ({"preset": "workspace-writer"}, "write Read,Grep,Edit"),
        ({"preset": "workspace-writer", "deny": ["grep"]}, "write Read,Edit"),
        ({"preset": "read-only"}, "read Read,Grep"),
    ],
)
def test_tool_policy_is_passed_to_the_harness(project, tools, argv):
    tool_names = {"read": {"read": "Read", "grep": "Grep"}, "write": {"edit": "Edit"}}
    harnesses = build_harnesses(
        readArgv=["read", "{tools}"], writeArgv=["write", "{tools}"], tools=tool_names
    )
    files = {".kxm/harnesses.yaml": harnesses}
    files[".kxm/agents/writer.yaml"] = build_agent(tools={"preset": tools["preset"]})
    agent_script = 'echo "$@" > "$OUT/argv"; print_outcome passed'
    project.run_workflow(
        build_step("only", TO_TERMINAL, tools=tools, repositories=WRITE_ACCESS),
        agent_script=agent_script,
        files=files,
    )
    assert (project.output_directory / "argv").read_text().strip() == argv


def test_run_uses_the_definition_that_it_started_with(project):
    run = project.run_workflow(
        build_step("ok", {"passed": "check"}, "approval"),
        build_step("check", GATE_TO_TERMINAL, "gate"),
    )
    write_files(
        project.root, {".kxm/workflows/default.yaml": "invalid: [", ".kxm/gates.yaml": "invalid"}
    )
    run = project.open_run()
    run.decide()
    assert run.drive() == "completed"
    assert project.calls == ["check.1"]


def test_missing_json_reply_is_reported_in_the_detail(project):
    run = project.run_workflow(build_step("only", {"passed": COMPLETED}), agent_script="echo Done.")
    assert run.reason == "outcome_unknown"
    assert run.history.current_status.detail.startswith("the reply did not end in a JSON object\n")
