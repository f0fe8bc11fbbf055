"""Input from outside a run: approval decisions, signals and their deadlines."""

import getpass
from concurrent.futures import ThreadPoolExecutor

import pytest

from kxm_compile import KxmError
from kxm_exec.base import clock
from tests.exec.runtime.field_coverage import covers_fields
from tests.support import COMPLETED, FAILED, build_step, wait_until
from tests.support.projects import (
    TO_TERMINAL,
    build_requirement,
    get_status_and_reason,
    list_outcomes,
)

CANCELLED = {"target": "$terminal", "terminalStatus": "cancelled"}
APPROVAL = build_step("ok", {"passed": "ci", "rejected": FAILED, "dropped": CANCELLED}, "approval")
WAIT = build_step(
    "ci", TO_TERMINAL, "wait", requiredEvidence=[build_requirement("url", "receipt", minimum=2)]
)


def test_noninteractive_run_prints_the_next_command_and_each_input_starts_a_driver(project):
    project.write_workflow(APPROVAL, WAIT)
    result = project.run_kxm("run")
    run = project.open_run()
    assert result.returncode == 3
    assert f"kxm runs approve {run.id}" in result.stdout
    assert "with --reason" in project.run_kxm("runs", "approve", run.id, "looks good").stderr
    assert project.run_kxm("runs", "approve", run.id[:10], "--reason", "fine").returncode == 0
    wait_until(lambda: project.open_run().reason == "signal")
    signal_command = "gate", "signal", run.id, "ci", "passed", "green", "url=a", "url=b=c"
    assert project.run_kxm(*signal_command, "--dry-run").stdout == "would post signal to KXM run\n"
    result = project.run_kxm(*signal_command[:-1], "--dry-run")
    assert "would currently be rejected" in result.stdout
    assert project.open_run().status == "waiting"
    assert project.run_json(*signal_command)["ok"]
    wait_until(lambda: project.open_run().status == "completed")
    approval_attempt, wait_attempt = project.run_json("runs", "status", run.id)["run"]["attempts"]
    assert approval_attempt["by"] == getpass.getuser()
    assert approval_attempt["summary"] == "fine"
    assert wait_attempt["evidence"] == {"url": ["a", "b=c"]}


@pytest.mark.parametrize(
    ("on", "options", "outcome"),
    [
        (APPROVAL["on"], [], "rejected"),
        ({"passed": "ci", "failed": FAILED}, [], "failed"),
        (APPROVAL["on"], ["--outcome", "dropped"], "dropped"),
    ],
)
def test_reject_selects_the_outcome(project, on, options, outcome):
    run = project.run_workflow(APPROVAL | {"on": on}, WAIT)
    assert project.run_kxm("runs", "reject", run.id, *options).returncode == 0
    run.drive(wait=True)
    assert list_outcomes(run) == [f"ok:{outcome}"]


@covers_fields("signal")
@pytest.mark.parametrize(
    ("first_step", "send_input", "code"),
    [
        (APPROVAL, lambda run: run.signal("ci", "passed"), "not_awaited"),
        (APPROVAL, lambda run: run.decide("failed"), "outcome_unknown"),
        (WAIT, lambda run: run.decide(), "not_awaited"),
        (WAIT, lambda run: run.signal("deploy", "failed"), "not_awaited"),
        (WAIT, lambda run: run.signal("ci", "warning"), "outcome_unknown"),
        (WAIT, lambda run: run.signal("ci", "passed", "", {"url": ["a"]}), "evidence_incomplete"),
    ],
)
def test_rejected_input_leaves_the_journal_unchanged(project, first_step, send_input, code):
    run = project.run_workflow(*([APPROVAL, WAIT] if first_step is APPROVAL else [WAIT]))
    events_before = list(run.history.events)
    with pytest.raises(KxmError) as error:
        send_input(run)
    assert error.value.code == code
    assert project.open_run().history.events == events_before


def test_duplicate_delivery_does_not_apply_to_the_next_wait(project):
    run = project.run_workflow(
        build_step("first", {"passed": "second"}, "wait"), build_step("second", TO_TERMINAL, "wait")
    )
    signal_command = "gate", "signal", run.id, "ci", "passed", "green", "--delivery-id", "build-7"
    assert not project.run_json(*signal_command)["duplicate"]
    wait_until(
        lambda: project.open_run().history.current_attempt.step == "second" and not run.is_driven
    )
    assert project.run_json(*signal_command)["duplicate"]
    wait_until(lambda: not run.is_driven)
    assert run.drive() == "waiting"
    assert list_outcomes(run) == ["first:passed"]


def test_child_process_of_a_run_cannot_approve(project):
    run = project.run_workflow(APPROVAL, WAIT)
    error = project.run_json(
        "runs", "approve", run.id, exit_code=1, env={"KXM_RUN_ID": "run_other"}
    )
    assert error["error"] == "decision_forbidden"
    assert project.open_run().status == "waiting"


def test_exactly_one_concurrent_decision_is_accepted(project):
    project.run_workflow(APPROVAL, WAIT)

    def try_decide(outcome):
        try:
            return project.open_run().decide(outcome) or outcome
        except KxmError as error:
            assert error.code == "run_not_waiting"

    with ThreadPoolExecutor(8) as pool:
        (accepted_outcome,) = filter(None, pool.map(try_decide, ["passed", "rejected"] * 4))
    run = project.open_run()
    run.drive()
    assert list_outcomes(run) == [f"ok:{accepted_outcome}"]


def test_wait_option_blocks_until_the_input_arrives(project):
    project.write_workflow(build_step("ok", TO_TERMINAL, "approval"))
    driver = project.spawn_kxm("run", "--wait")
    wait_until(lambda: project.open_run().status == "waiting")
    assert project.open_run().is_driven
    project.open_run().decide()
    assert driver.wait() == 0
    assert driver.stdout.read().count("kxm runs approve") == 1


def test_input_that_arrives_while_the_driver_exits_is_not_lost(project):
    project.write_workflow(build_step("ok", TO_TERMINAL, "approval"))
    run = project.start_run()

    def approve_from_another_handle():
        if (other_handle := project.open_run()).status == "waiting":
            other_handle.decide()
            assert not other_handle.detach()

    assert run.drive(on_progress=approve_from_another_handle) == "completed"


def test_waiting_driver_enforces_the_deadline(project):
    project.write_workflow(build_step("ci", {"passed": COMPLETED}, "wait", timeoutMs=100))
    run = project.start_run()
    run.drive(wait=True)
    assert get_status_and_reason(run) == ("failed", "step_timeout")


@pytest.fixture
def start_overdue_run(project, monkeypatch):
    """A factory for a run that started waiting two hours ago, with a timeout of one hour."""

    def start_run(*steps):
        get_time_ns = clock.time.time_ns
        with monkeypatch.context() as patch:
            patch.setattr(clock.time, "time_ns", lambda: get_time_ns() - 7200 * 10**9)
            run = project.run_workflow(steps[0] | {"timeoutMs": 3_600_000}, *steps[1:])
        assert run.status == "waiting"
        return run

    return start_run


@pytest.mark.parametrize("command", ["status", "list"])
def test_deadline_applies_without_a_driver(project, start_overdue_run, command):
    run = start_overdue_run(build_step("ok", {"passed": COMPLETED}, "approval"))
    with pytest.raises(KxmError, match="deadline of `ok` passed"):
        run.decide()
    arguments = [run.id] if command == "status" else []
    assert "step_timeout" in project.run_kxm("runs", command, *arguments).stdout
    run = project.open_run()
    assert run.status == "waiting"  # A query does not record the timeout.
    run.drive()
    assert get_status_and_reason(run) == ("failed", "step_timeout")


def test_reading_an_overdue_run_starts_no_step(project, start_overdue_run):
    run = start_overdue_run(
        build_step("ci", {"passed": COMPLETED, "failed": "notify"}, "wait"),
        build_step("notify", TO_TERMINAL),
    )
    previewed_status = run.preview_history().current_status
    assert get_status_and_reason(previewed_status) == ("paused", "deadline_passed")
    assert project.calls == []
    assert run.drive() == "completed"
    assert list_outcomes(run) == ["ci:failed", "notify:passed"]


def test_rejecting_an_approval_without_a_failure_outcome_suggests_cancel(project):
    run = project.run_workflow(build_step("ok", {"passed": COMPLETED}, "approval"))
    error = project.run_json("runs", "reject", run.id, exit_code=1)
    assert error["error"] == "outcome_unknown"
    assert project.open_run().status == "waiting"
    assert error["detail"].endswith(f"kxm runs cancel {run.id}")


def test_a_string_is_one_evidence_value(project):
    run = project.run_workflow(build_step("review", TO_TERMINAL, "approval"))
    run.decide(evidence={"build": "1742"})
    assert run.history.current_attempt.received_input.evidence == {"build": ["1742"]}
