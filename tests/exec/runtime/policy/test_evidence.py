"""Required evidence, and the digests that `planHash` and `reproOracle` check."""

import pytest

from tests.exec.runtime.field_coverage import covers_fields
from tests.support import COMPLETED, build_step
from tests.support.projects import (
    GATE_TO_TERMINAL,
    TO_TERMINAL,
    build_back_edge,
    build_panel,
    build_requirement,
    get_status_and_reason,
    list_outcomes,
)

PASSED_ONLY = {"passed": COMPLETED}
PLAN_HASH = {"planHash": {"stageId": "plan", "evidenceKey": "plan"}, "requirePlanHash": ["code"]}
REPRO_ORACLE = {"reproOracle": {"stageId": "confirm", "evidenceKey": "repro"}}


@covers_fields("requiredEvidence", "requiredEvidence.key")
@pytest.mark.parametrize(
    ("on", "reason"), [(TO_TERMINAL, ""), (PASSED_ONLY, "evidence_incomplete")]
)
def test_pass_without_required_evidence_is_reprompted_once_and_then_fails(project, on, reason):
    run = project.run_workflow(
        build_step("plan", on, requiredEvidence=[build_requirement("plan")]),
        agent_script="print_evidence other x",
    )
    assert get_status_and_reason(run) == ("failed", reason)
    assert len(project.calls) == 2
    assert "lacked the evidence `plan`" in project.read_prompt("plan.1.writer")


def test_evidence_is_accepted_after_the_reminder(project):
    agent_script = "is_first_call && print_outcome passed || print_evidence plan x"
    run = project.run_workflow(
        build_step("plan", TO_TERMINAL, requiredEvidence=[build_requirement("plan")]),
        agent_script=agent_script,
    )
    assert run.status == "completed"


@covers_fields("requiredEvidence.minimum")
@pytest.mark.parametrize(
    ("values", "status"), [('["a", "b"]', "completed"), ('["a", "a"]', "failed")]
)
def test_minimum_counts_distinct_values(project, values, status):
    agent_script = f'print_outcome passed \'"evidence": {{"links": {values}}}\''
    run = project.run_workflow(
        build_step("a", TO_TERMINAL, requiredEvidence=[build_requirement("links", minimum=2)]),
        agent_script=agent_script,
    )
    assert run.status == status


def test_panel_members_contribute_to_one_minimum(project):
    review = build_panel(
        "review", TO_TERMINAL, requiredEvidence=[build_requirement("notes", minimum=3)]
    )
    run = project.run_workflow(review, agent_script="print_evidence notes $KXM_AGENT")
    assert run.status == "completed"
    assert len(project.calls) == 3


def test_gate_writes_evidence_to_a_file(project):
    requirements = [build_requirement("ran", "gate"), build_requirement("pr", "receipt", minimum=2)]
    gate_script = r'printf "\357\273\277pr=a=1\r\nnoise\r\npr = b\r\nempty=\r\n" > "$KXM_EVIDENCE"'
    run = project.run_workflow(
        build_step("ship", GATE_TO_TERMINAL, "gate", requiredEvidence=requirements),
        gate_script=gate_script,
    )
    assert run.history.current_attempt.result.evidence == {
        "ran": ["ship#1 passed"],
        "pr": ["a=1", "b"],
    }
    assert run.status == "completed"


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_evidence_file_that_is_not_utf8_is_rejected(project, encoding):
    run = project.run_workflow(
        build_step("ship", GATE_TO_TERMINAL, "gate", requiredEvidence=[build_requirement("plan")]),
        gate_script='cat evidence > "$KXM_EVIDENCE"',
        files={"evidence": "plan=résumé.md\n".encode(encoding)},
    )
    assert run.status == "failed"
    assert run.history.current_attempt.result.evidence == {}
    assert run.history.notes == [
        "the KXM_EVIDENCE file of `ship` is not UTF-8 text, so it is ignored"
    ]


@pytest.mark.parametrize(
    ("expect", "gate_script", "expected"),
    [
        ("pass", "true", ("implementation-failure", "")),
        ("fail", "false", ("", "evidence_incomplete")),
    ],
)
def test_gate_without_required_evidence_does_not_pass(project, expect, gate_script, expected):
    on = GATE_TO_TERMINAL | ({"repro-missing": TO_TERMINAL["failed"]} if expect == "fail" else {})
    run = project.run_workflow(
        build_step("ship", on, "gate", expect=expect, requiredEvidence=[build_requirement("pr")]),
        gate_script=gate_script,
    )
    assert (run.history.current_attempt.result.outcome, run.reason) == expected


@covers_fields("requiredEvidence.reusableAcrossAttempts")
@pytest.mark.parametrize(("is_reusable", "status"), [(True, "completed"), (False, "failed")])
def test_only_reusable_evidence_is_taken_from_earlier_attempts(project, is_reusable, status):
    later_step = build_step(
        "b",
        TO_TERMINAL,
        requiredEvidence=[build_requirement("plan", reusableAcrossAttempts=is_reusable)],
    )
    agent_script = "[ $KXM_STEP = a ] && print_evidence plan x || print_outcome passed"
    run = project.run_workflow(
        build_step("a", {"passed": "b"}), later_step, agent_script=agent_script
    )
    assert run.status == status


@covers_fields("requiredEvidence.kind")
@pytest.mark.parametrize(("gate_script", "status"), [("true", "completed"), ("false", "failed")])
def test_gate_evidence_cannot_be_supplied_by_a_script(project, gate_script, status):
    transitions = {"passed": "ship", "implementation-failure": "ship"}
    run = project.run_workflow(
        build_step("code", {"passed": "check"}),
        build_step(
            "check", transitions, "gate", requiredEvidence=[build_requirement("green", "gate")]
        ),
        build_step(
            "ship",
            TO_TERMINAL,
            requiredEvidence=[build_requirement("green", "gate", reusableAcrossAttempts=True)],
        ),
        agent_script="print_evidence green claimed",
        gate_script=f'echo green=yes > "$KXM_EVIDENCE"; {gate_script}',
    )
    assert run.status == status


def run_until_plan_approval(project, value="plan.md"):
    return project.run_workflow(
        build_step(
            "plan", {"passed": "ok"}, requiredEvidence=[build_requirement("plan")], maxAttempts=2
        ),
        build_step(
            "ok", {"passed": "code", "rejected": build_back_edge("plan")}, "approval", maxAttempts=2
        ),
        build_step("code", TO_TERMINAL),
        agent_script=f"print_evidence plan '{value}'",
        files={"plan.md": "one"},
        **PLAN_HASH,
    )


@covers_fields("planHash", "requirePlanHash", "stageId", "evidenceKey")
@pytest.mark.parametrize(
    "modify_file", [lambda path: path.write_text("two"), lambda path: path.unlink()]
)
def test_changed_plan_fails_the_run_before_the_step_starts(project, modify_file):
    run = run_until_plan_approval(project)
    modify_file(project.root / "plan.md")
    run.decide()
    run.drive()
    assert get_status_and_reason(run) == ("failed", "plan_changed")
    assert project.calls == ["plan.1.writer"]


def test_plan_changed_while_the_step_is_blocked_fails_the_run(project):
    run = run_until_plan_approval(project)
    project.write_scripts(agent="exit 1")
    run.decide()
    assert run.drive() == "blocked_uncertain"
    (project.root / "plan.md").write_text("two")
    assert run.drive(recover="retry") == "failed"
    assert run.reason == "plan_changed"


def test_returning_to_the_plan_step_resets_its_digest(project):
    run = run_until_plan_approval(project)
    (project.root / "plan.md").write_text("two")
    run.decide("rejected", "too vague")
    run.drive()
    run.decide()
    assert run.drive() == "completed"
    assert "too vague" in project.read_prompt("plan.2.writer")


@pytest.mark.parametrize("value", ["../out/calls", "words " * 100, "nul\\u0000byte"])
def test_value_that_is_not_a_project_file_is_hashed_as_text(project, value):
    run = run_until_plan_approval(project, value)
    (project.output_directory / "calls").write_text("changed\n")
    run.decide()
    assert run.drive() == "completed"


def run_reproduction_workflow(project, fix_script):
    repro_requirement = build_requirement("repro", reusableAcrossAttempts=True)
    return project.run_workflow(
        build_step("write", {"passed": "confirm"}, maxAttempts=2),
        build_step(
            "confirm",
            {"passed": "fix"},
            requiredEvidence=[build_requirement("repro")],
            maxAttempts=2,
        ),
        build_step(
            "fix",
            {**TO_TERMINAL, "redo": build_back_edge("write")},
            requiredEvidence=[repro_requirement],
            maxAttempts=2,
        ),
        agent_script=f"""case $KXM_STEP in
            write) echo "assert $KXM_ATTEMPT" > t.py; print_evidence repro t.py;;
            confirm) print_outcome passed;;
            fix) {fix_script};;
        esac""",
        **REPRO_ORACLE,
    )


@covers_fields("reproOracle")
@pytest.mark.parametrize(
    ("fix_script", "expected"),
    [
        ("print_outcome passed", ("completed", "")),
        ("print_evidence repro ./t.py", ("completed", "")),
        ("echo pass > t.py; print_outcome passed", ("failed", "weakened_reproduction")),
        ("echo pass > u.py; print_evidence repro u.py", ("failed", "weakened_reproduction")),
    ],
)
def test_confirmed_reproduction_must_not_change(project, fix_script, expected):
    assert get_status_and_reason(run_reproduction_workflow(project, fix_script)) == expected


def test_returning_to_a_step_before_the_oracle_resets_its_digest(project):
    run = run_reproduction_workflow(
        project, "[ $KXM_ATTEMPT = 1 ] && print_outcome redo || print_outcome passed"
    )
    assert run.status == "completed"
    assert len(list_outcomes(run)) == 6


def test_evidence_over_the_size_limit_is_rejected_with_a_note(project):
    gate_script = """printf 'first=1\\nsecond=%01100000d\\n' 0 > "$KXM_EVIDENCE" """
    run = project.run_workflow(build_step("a", GATE_TO_TERMINAL, "gate"), gate_script=gate_script)
    assert run.history.current_attempt.result.evidence == {}
    assert "exceeds 1 MiB" in run.history.notes[0]
