"""A decision, signal, recovery or degradation applies only to the attempt that its sender saw."""

import shlex

import pytest

from kxm_compile import KxmError
from tests.exec.runtime.terminal import Terminal
from tests.support import COMPLETED, FAILED, build_step
from tests.support.projects import (
    TO_TERMINAL,
    build_back_edge,
    build_panel,
    build_producer_requirement,
    get_status_and_reason,
    list_outcomes,
)

APPROVALS = (
    build_step(
        "approve-plan", {"passed": "approve-deploy", "rejected": "approve-deploy"}, "approval"
    ),
    build_step("approve-deploy", {"passed": COMPLETED, "rejected": FAILED}, "approval"),
)
WAITS = build_step("first", {"passed": "second"}, "wait"), build_step("second", TO_TERMINAL, "wait")


def build_review_loop(edge_limit=2, plan_attempts=9, review_attempts=9):
    transitions = {"passed": COMPLETED, "rejected": build_back_edge("plan", edge_limit)}
    return (
        build_step("plan", {"passed": "review"}, maxAttempts=plan_attempts),
        build_step("review", transitions, "approval", maxAttempts=review_attempts),
    )


def drive_until_idle(run):
    """Take over from the background driver, and stop at the next wait."""
    run.drive(
        wait=True,
        should_stop=lambda: (
            run.status == "waiting" and not run.history.current_attempt.received_input
        ),
    )


def send_command(project, run, *arguments):
    result = project.run_kxm(*arguments)
    assert result.returncode == 0, result.stderr
    run.refresh()
    drive_until_idle(run)


def get_error_code(function, *arguments, **options):
    with pytest.raises(KxmError) as error:
        function(*arguments, **options)
    return error.value.code


def get_printed_command(project, run, label):
    lines = project.run_kxm("runs", "status", run.id).stdout.splitlines()
    (line,) = (line for line in lines if line.startswith(f"{label}:"))
    return shlex.split(line.partition(":")[2])[1:]


@pytest.mark.parametrize("command", ["approve", "reject"])
def test_resent_decision_does_not_apply_to_the_next_approval(project, command):
    run = project.run_workflow(*APPROVALS)
    send_command(project, run, "runs", command, run.id)
    error = project.run_json("runs", command, run.id, exit_code=1)
    assert error["error"] == "step_required"
    assert project.open_run().status == "waiting"
    assert "--step approve-deploy --attempt 1" in error["detail"]
    send_command(project, run, "runs", "approve", run.id, "--step", "approve-deploy")
    assert run.status == "completed"


@pytest.mark.parametrize(
    ("steps", "label"),
    [(APPROVALS, "passed"), (build_review_loop(), "rejected"), (WAITS, "passed")],
)
def test_printed_command_applies_once(project, steps, label):
    run = project.run_workflow(*steps)
    command = get_printed_command(project, run, label)
    send_command(project, run, *command)
    assert project.run_json(*command, exit_code=1)["error"] == "attempt_mismatch"
    assert project.open_run().status == "waiting"


def test_decision_after_a_loop_requires_an_attempt_unless_the_same_user_revises_it(
    project, monkeypatch
):
    run = project.run_workflow(*build_review_loop())
    run.decide("rejected")
    run.drive()
    assert get_error_code(project.open_run().decide, "rejected") == "step_required"
    assert get_error_code(project.open_run().decide, "rejected", step="review") == "step_required"
    with monkeypatch.context() as patch:
        patch.setenv("LOGNAME", "second-approver")
        assert get_error_code(project.open_run().decide) == "step_required"
    project.open_run().decide()
    assert run.drive() == "completed"


def test_stale_decision_of_a_second_sender_is_rejected(project):
    first_sender = project.run_workflow(*build_review_loop())
    second_sender = project.open_run()
    first_sender.decide("rejected")
    first_sender.drive()
    assert get_error_code(second_sender.decide) == "step_required"
    assert get_error_code(second_sender.decide, step="review", attempt=1) == "attempt_mismatch"
    second_sender.decide(step="review", attempt=2)
    assert second_sender.drive() == "completed"


def test_late_decision_does_not_apply_to_the_approval_after_a_timeout(project):
    expiring_step = build_step(
        "ask", dict.fromkeys(TO_TERMINAL, "approve-deploy"), "approval", timeoutMs=1
    )
    project.write_workflow(expiring_step, APPROVALS[1])
    run = project.start_run()
    run.drive(
        wait=True, should_stop=lambda: run.status == "waiting" and len(run.history.attempts) == 2
    )
    assert get_error_code(project.open_run().decide) == "step_required"


@pytest.mark.parametrize(("keys", "exit_code"), [("y\n", 0), ("\n", 1)])
def test_terminal_shows_the_step_and_prompts_for_confirmation(project, keys, exit_code):
    run = project.run_workflow(*APPROVALS)
    run.decide()
    run.drive()
    terminal = Terminal(project, "runs", "approve", run.id)
    output = terminal.send_keys_after("Apply `passed` to `approve-deploy` #1?", keys)
    assert "waiting at `approve-deploy`" in output
    assert terminal.process.wait() == exit_code
    assert project.open_run().status == ("waiting" if exit_code else "completed")


def test_resent_signal_does_not_apply_to_the_next_wait(project):
    run = project.run_workflow(*WAITS)
    run.signal("ci", "passed", "green")
    run.drive()
    assert get_error_code(run.signal, "ci", "passed", "green") == "step_required"
    assert run.signal("ci", "passed", "green", delivery="build-8")
    assert run.drive() == "completed"


@pytest.mark.parametrize(
    "arguments",
    [
        ("security", "passed", "green"),
        ("ci", "failed", "green"),
        ("ci", "passed", "another summary"),
        ("ci", "passed", "green", "url=a"),
        ("ci", "passed", "green", "--step", "second"),
    ],
)
def test_reused_delivery_id_is_a_conflict(project, arguments):
    run = project.run_workflow(*WAITS)
    run.signal("ci", "passed", "green", delivery="d1")
    run.drive()
    error = project.run_json(
        "gate", "signal", run.id, *arguments, "--delivery-id", "d1", exit_code=1
    )
    assert error["error"] == "workflow_signal_delivery_conflict"
    assert project.open_run().status == "waiting"


@pytest.mark.parametrize("action", ["retry", "fail"])
def test_resent_recovery_does_not_apply_to_the_next_step(project, action):
    steps = build_step("a", {"passed": "b", "failed": "b"}), build_step("b", TO_TERMINAL)
    run = project.run_workflow(*steps, agent_script="is_first_call && exit 1; print_outcome passed")
    printed_command = get_printed_command(project, run, "retry the step")
    assert run.drive(recover=action) == "blocked_uncertain"
    assert get_error_code(run.drive, recover=action) == "step_required"
    assert project.run_json(*printed_command, exit_code=1)["error"] == "attempt_mismatch"
    assert run.drive(recover="retry", step="b", attempt=1) == "completed"


@pytest.mark.parametrize("options", [["retry"], ["fail", "--detach"], ["retry", "--dry-run"]])
def test_ended_run_cannot_be_recovered(project, options):
    run = project.run_workflow(build_step("a", TO_TERMINAL), agent_script="print_outcome failed")
    error = project.run_json("runs", "drive", run.id, "--recover", *options, exit_code=1)
    assert error["error"] == "run_ended"
    assert "`failed`" in error["detail"] and f"kxm runs retry {run.id}" in error["detail"]


def test_driving_an_ended_run_reports_that_no_step_ran(project):
    run = project.run_workflow(build_step("a", TO_TERMINAL), agent_script="print_outcome failed")
    assert "no step was run" in project.run_kxm("runs", "drive", run.id).stdout


def test_waiting_run_cannot_be_recovered(project):
    run = project.run_workflow(*APPROVALS)
    assert get_error_code(run.drive, recover="retry") == "run_not_blocked"


def test_resent_degradation_does_not_apply_to_the_next_attempt(project):
    evidence = [build_producer_requirement("ok", 2, ["alpha", "beta"], degraded_minimum=1)]
    join = {"strategy": "all-settled", "minimumPassed": 2}
    transitions = {"passed": "ship", "quorum-not-met": FAILED}
    project.write_workflow(
        build_panel("review", transitions, join=join, requiredEvidence=evidence, maxAttempts=2),
        build_step(
            "ship", {"passed": COMPLETED, "rejected": build_back_edge("review", 1)}, "approval"
        ),
    )
    run = project.start_run()
    command = "gate", "degrade", run.id, "review", "--requirement", "ok", "--reason", "beta is down"
    project.run_json(*command)
    run.drive()
    assert project.run_json(*command, exit_code=1)["error"] == "step_required"
    assert project.run_json(*command, "--attempt", "1", exit_code=1)["error"] == "attempt_mismatch"
    project.run_json(*command, "--attempt", "2")
    assert [degradation.attempt for degradation in project.open_run().history.degradations] == [
        1,
        2,
    ]


def test_remaining_retries_are_shown_and_the_last_rejection_reports_the_failure(project):
    run = project.run_workflow(*build_review_loop())
    for attempt, expected in enumerate(["2 retries remain", "1 retry remains"], 1):
        assert f"`rejected`: {expected}" in project.run_kxm("runs", "status", run.id).stdout
        send_command(project, run, "runs", "reject", run.id, "--attempt", attempt)
    assert "0 retries remain" in Terminal(project, "runs", "drive", run.id).read_until(
        "answer later: "
    )
    result = project.run_kxm("runs", "reject", run.id, "--attempt", 3)
    assert result.returncode == 1
    assert "follow it" not in result.stdout
    assert "the run has ended\nfailed at `review` (budget_edge)" in result.stdout
    assert get_status_and_reason(project.open_run()) == ("failed", "budget_edge")
    assert len(list_outcomes(project.open_run())) == 6


@pytest.mark.parametrize(("limits", "expected"), [((5, 2, 9), 1), ((5, 9, 1), 0), ((5, 9, 9), 5)])
def test_retry_count_follows_the_lowest_limit(project, limits, expected):
    run = project.run_workflow(*build_review_loop(*limits))
    output = project.run_json("runs", "status", run.id)
    assert output["run"]["remainingRetries"] == {"rejected": expected}
