"""Panel steps: concurrency, joins, routes, producer policies and degradation."""

import pytest

from kxm_compile import LoadError
from tests.exec.runtime.field_coverage import covers_fields
from tests.support import FAILED, build_step
from tests.support.projects import (
    TO_TERMINAL,
    WRITE_ACCESS,
    build_panel,
    build_producer_requirement,
    build_requirement,
    get_status_and_reason,
    list_outcomes,
)

TRANSITIONS = {**TO_TERMINAL, "rework": FAILED, "quorum-not-met": FAILED}
ALL_SETTLED = {"strategy": "all-settled", "minimumPassed": 2}
QUORUM = {"strategy": "quorum", "minimumPassed": 2}
SEQUENTIAL = {"maxParallel": 1}
FAIL_ON_OVERLAP_SCRIPT = (
    'mkdir "$OUT/busy" || exit 1; sleep 0.1; rm -r "$OUT/busy"; print_outcome passed'
)


def build_member_script(alpha, beta, gamma):
    return f"case $KXM_AGENT in alpha) {alpha};; beta) {beta};; gamma) {gamma};; esac"


def list_called_agents(project):
    return sorted(call.split(".")[2] for call in project.calls)


@covers_fields("assignments", "assignments.allowedAgents", "assignments.target")
def test_members_run_concurrently(project):
    barrier_script = """
        touch "$OUT/$KXM_AGENT"
        for agent in alpha beta gamma; do wait_for_marker $agent; done
        print_outcome passed
    """
    run = project.run_workflow(build_panel("review", TRANSITIONS), agent_script=barrier_script)
    assert get_status_and_reason(run) == ("completed", "")


@covers_fields("assignments.maximum")
def test_panel_starts_the_target_count_which_must_not_exceed_the_maximum(project):
    project.run_workflow(
        build_panel("review", TRANSITIONS, assignments={"target": 2, "maximum": 3})
    )
    assert list_called_agents(project) == ["alpha", "beta"]
    with pytest.raises(LoadError, match="maximum"):
        project.run_workflow(
            build_panel("review", TRANSITIONS, assignments={"target": 3, "maximum": 2})
        )


@covers_fields("assignments.maxParallel")
@pytest.mark.parametrize("fields", [{"assignments": SEQUENTIAL}, {"repositories": WRITE_ACCESS}])
def test_max_parallel_or_write_access_serializes_members(project, fields):
    run = project.run_workflow(
        build_panel("review", TRANSITIONS, **fields), agent_script=FAIL_ON_OVERLAP_SCRIPT
    )
    assert run.status == "completed"


@covers_fields("join", "join.strategy", "join.minimumPassed", "assignments.minimum")
@pytest.mark.parametrize(
    ("fields", "outcome", "reason"),
    [
        ({}, "", "join_conflict"),
        ({"join": {"strategy": "all-settled"}}, "passed", ""),
        ({"join": {"strategy": "all-settled"}, "assignments": {"minimum": 2}}, "rework", ""),
        ({"join": ALL_SETTLED}, "rework", ""),
        ({"join": ALL_SETTLED | {"minimumPassed": 3}}, "quorum-not-met", ""),
    ],
)
def test_join_strategy_determines_the_outcome_of_a_split_vote(project, fields, outcome, reason):
    run = project.run_workflow(
        build_panel("review", TRANSITIONS, **fields),
        agent_script=build_member_script(
            "print_outcome passed", "print_outcome rework", "print_outcome rework"
        ),
    )
    assert list_outcomes(run) == [f"review:{outcome}"]
    assert run.reason == reason


@pytest.mark.parametrize(("join", "call_count"), [(QUORUM, 2), (ALL_SETTLED, 3)])
def test_quorum_starts_no_member_once_the_outcome_is_determined(project, join, call_count):
    project.run_workflow(build_panel("review", TRANSITIONS, join=join, assignments=SEQUENTIAL))
    assert len(project.calls) == call_count


@covers_fields("join.cancelRemaining")
def test_cancel_remaining_stops_the_running_members(project):
    fast_script = "wait_for_marker reviewgamma.pid; print_outcome passed"
    review = build_panel("review", TRANSITIONS, join=QUORUM | {"cancelRemaining": True})
    run = project.run_workflow(
        review, agent_script=build_member_script(fast_script, fast_script, "hang")
    )
    assert run.status == "completed"
    assert project.list_live_grandchildren() == []
    assert [call.exit_kind for call in run.history.current_attempt.calls] == [
        "replied",
        "replied",
        "stopped",
    ]


@covers_fields("safeSpeculation")
def test_first_success_uses_only_the_evidence_of_the_first_pass(project):
    race = build_panel("race", TRANSITIONS, join={"strategy": "first-success"})
    with pytest.raises(LoadError, match="safeSpeculation"):
        project.run_workflow(race)
    agent_script = build_member_script(
        "wait_for_marker won; print_evidence fix slow",
        "print_outcome failed",
        "print_evidence fix quick",
    )
    project.write_workflow(race | {"safeSpeculation": True}, agent_script=agent_script)
    run = project.start_run()
    calls = run.history.current_attempt.calls

    def unblock_alpha_after_gamma():
        if any(call.agent == "gamma" for call in calls):
            project.create_marker("won")

    run.drive(on_progress=unblock_alpha_after_gamma)
    assert run.status == "completed"
    assert run.history.current_attempt.result.evidence == {"fix": ["quick"]}
    assert [call.exit_kind for call in calls] == ["replied"] * 3


@pytest.mark.parametrize("invalid_script", ["exit 1", "echo not JSON", "print_outcome undeclared"])
def test_member_without_a_valid_reply_casts_no_vote(project, invalid_script):
    run = project.run_workflow(
        build_panel("review", TRANSITIONS, join=ALL_SETTLED),
        agent_script=build_member_script(
            "print_outcome passed", invalid_script, "print_outcome passed"
        ),
    )
    assert run.status == "completed"
    assert run.history.current_attempt.result.summary[:8] == "2 passed"


def test_harness_failure_of_a_deciding_member_blocks_and_only_that_member_is_retried(project):
    agent_script = build_member_script(
        "print_outcome passed",
        "is_first_call && exit 1; print_outcome passed",
        "print_outcome rework",
    )
    run = project.run_workflow(
        build_panel("review", TRANSITIONS, join=ALL_SETTLED), agent_script=agent_script
    )
    assert get_status_and_reason(run) == ("blocked_uncertain", "harness_failed")
    assert run.drive(recover="retry") == "completed"
    assert list_called_agents(project) == ["alpha", "beta", "beta", "gamma"]


@covers_fields("assignments.maxAttemptsPerAssignment")
@pytest.mark.parametrize(("access", "call_count"), [({}, 3), (WRITE_ACCESS, 1)])
def test_only_a_read_only_member_is_retried_automatically(project, access, call_count):
    step = build_step(
        "only", TO_TERMINAL, assignments={"maxAttemptsPerAssignment": 3}, repositories=access
    )
    assert project.run_workflow(step, agent_script="exit 1").status == "blocked_uncertain"
    assert len(project.calls) == call_count


@covers_fields("assignments.distinctBy")
@pytest.mark.parametrize(
    ("distinct_by", "expected_routes"),
    [([], "aa"), (["model"], "ab"), (["profile"], "ab"), (["provider"], "ac")],
)
def test_members_get_distinct_routes(project, distinct_by, expected_routes):
    assignments = {"distinctBy": distinct_by, **SEQUENTIAL}
    run = project.run_workflow(
        build_panel("review", TRANSITIONS, agents=("alpha", "beta"), assignments=assignments)
    )
    assert "".join(call.model for call in run.history.current_attempt.calls) == expected_routes


@covers_fields(
    "requiredEvidence.producerPolicy",
    "producerPolicy.minimumProducers",
    "producerPolicy.eligibleAgents",
    "producerPolicy.acceptedStatuses",
)
@pytest.mark.parametrize(
    ("beta_outcome", "outcome"), [("passed", "passed"), ("rework", "quorum-not-met")]
)
def test_only_eligible_passing_members_satisfy_a_producer_policy(project, beta_outcome, outcome):
    review = build_panel(
        "review",
        TRANSITIONS,
        join=ALL_SETTLED,
        requiredEvidence=[build_producer_requirement("ok", 2, ["alpha", "beta"])],
    )
    run = project.run_workflow(
        review,
        agent_script=build_member_script(
            "print_outcome passed", f"print_outcome {beta_outcome}", "print_outcome passed"
        ),
    )
    assert list_outcomes(run) == [f"review:{outcome}"]


@covers_fields("producerPolicy.degradation", "degradation.minimumProducers")
def test_degradation_applies_to_one_attempt(project):
    on = {**TRANSITIONS, "passed": "ship"}
    evidence = [build_producer_requirement("ok", 2, ["alpha", "beta"], degraded_minimum=1)]
    project.write_workflow(
        build_panel("review", on, join=ALL_SETTLED, requiredEvidence=evidence, maxAttempts=2),
        build_step("ship", {**TO_TERMINAL, "failed": {"target": "review", "maxTransitions": 1}}),
        agent_script="""
            if [ $KXM_AGENT = alpha ]; then print_outcome passed
            elif [ $KXM_STEP = ship ]; then print_outcome failed
            fi
        """,
    )
    run = project.start_run()
    result = project.run_kxm(
        "gate", "degrade", run.id, "ship", "--requirement", "ok", "--reason", "x"
    )
    assert "degradation" in result.stderr
    options = "--requirement", "ok", "--reason", "beta is down"
    degrade_command = "gate", "degrade", run.id, "review", *options
    result = project.run_kxm(*degrade_command, "--dry-run")
    assert result.stdout == "would approve configured degraded quorum\n"
    assert project.run_json(*degrade_command)["duplicate"] is False
    assert run.degrade("review", "ok", "again") is False
    run.drive()
    assert list_outcomes(run) == ["review:passed", "ship:failed", "review:quorum-not-met"]
    assert run.history.degradations[0].reason == "beta is down"


def test_degradation_applies_to_a_running_panel(project):
    evidence = [build_producer_requirement("ok", 2, ["alpha", "beta"], degraded_minimum=1)]
    review = build_panel(
        "review", TRANSITIONS, join=QUORUM | {"cancelRemaining": True}, requiredEvidence=evidence
    )
    project.write_workflow(
        review, agent_script=build_member_script("print_outcome passed", "hang", "hang")
    )
    run = project.start_run()

    def degrade_after_first_vote():
        if run.history.current_attempt.calls:
            project.open_run().degrade("review", "ok", "slow")

    run.drive(on_progress=degrade_after_first_vote)
    assert run.status == "completed"
    assert project.list_live_grandchildren() == []


def test_quorum_continues_until_the_required_evidence_is_complete(project):
    evidence = [build_requirement("ok", "assignment-result", minimum=3)]
    review = build_panel(
        "review", TRANSITIONS, join=QUORUM, assignments=SEQUENTIAL, requiredEvidence=evidence
    )
    assert project.run_workflow(review).status == "completed"
    assert len(project.calls) == 3
