"""A driver crash at any point loses no result and repeats no finished call."""

import random
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from kxm_exec.runtime.workspace import locks
from tests.support import build_step, wait_until
from tests.support.projects import (
    GATE_TO_TERMINAL,
    TO_TERMINAL,
    WRITE_ACCESS,
    build_back_edge,
    build_panel,
    get_status_and_reason,
    list_outcomes,
)

CRASH_POINT_COUNT = 62
KILL_DRIVER_SCRIPT = '[ -e "$OUT/kill-$$" ] && { spawn_grandchild; kill -9 $PPID; wait; }\n'
REVIEW_SCRIPT = """
case $call_id in
  review.1.alpha | review.1.gamma) print_outcome rework;;
  *) print_outcome passed;;
esac
"""
EXPECTED_OUTCOMES = [
    "plan:passed",
    "code:passed",
    "review:rework",
    "code:passed",
    "review:passed",
    "check:passed",
]
EXPECTED_CALLS = {"plan.1.writer", "code.1.writer", "code.2.writer", "check.1"} | {
    f"review.{attempt}.{agent}" for attempt in (1, 2) for agent in ("alpha", "beta", "gamma")
}


def start_looping_run(project):
    join = {"strategy": "all-settled", "minimumPassed": 2}
    project.write_workflow(
        build_step("plan", {"passed": "code"}),
        build_step("code", {"passed": "review"}, repositories=WRITE_ACCESS, maxAttempts=2),
        build_panel(
            "review",
            {"passed": "check", "rework": build_back_edge("code")},
            join=join,
            maxAttempts=2,
        ),
        build_step("check", GATE_TO_TERMINAL, "gate"),
        agent_script=KILL_DRIVER_SCRIPT + REVIEW_SCRIPT,
        gate_script=KILL_DRIVER_SCRIPT + "true",
    )
    return project.start_run()


def drive_until_crash(crash_point, project, run):
    script = Path(__file__).with_name("crashing_driver.py")
    command = [sys.executable, "-P", script, project.root, run.id, str(crash_point)]
    return subprocess.run(command, capture_output=True, text=True)


def test_run_without_a_crash_commits_once_per_step_and_once_per_panel_member(project):
    run = start_looping_run(project)
    assert drive_until_crash(0, project, run).stdout == f"{CRASH_POINT_COUNT}\n"
    run.refresh()
    assert list_outcomes(run) == EXPECTED_OUTCOMES
    assert sorted(project.calls) == sorted(EXPECTED_CALLS)
    # Six steps, nine agent calls, and two commits that create the run and mark it as running.
    assert len(run.journal.store.read_commits(run.journal.row, 0)) == 6 + 9 + 2


@pytest.mark.parametrize(
    "crash_point", sorted(random.Random(4).sample(range(1, CRASH_POINT_COUNT + 1), 30))
)
def test_killed_run_resumes_to_the_same_result(project, crash_point):
    run = start_looping_run(project)
    assert drive_until_crash(crash_point, project, run).returncode == -signal.SIGKILL
    run.refresh()
    history = run.history
    finished_calls = {
        f"{attempt.step}.{attempt.number}.{call.agent}"
        for attempt in history.attempts
        for call in attempt.calls
    }
    if history.has_ended:
        finished_calls.add("check.1")
    current_attempt = history.current_attempt
    may_have_side_effects = current_attempt.step in ("code", "check") and not current_attempt.calls
    call_count = len(project.calls)

    if run.drive() == "blocked_uncertain":
        assert may_have_side_effects and run.reason == "interrupted"
        assert len(project.calls) == call_count
        assert project.list_live_grandchildren() == []
        run.drive(recover="retry")
    else:
        assert not may_have_side_effects or "check.1" in finished_calls

    assert get_status_and_reason(run) == ("completed", "")
    assert list_outcomes(run) == EXPECTED_OUTCOMES
    assert set(project.calls) == EXPECTED_CALLS
    assert project.list_live_grandchildren() == []
    assert [call for call in finished_calls if project.calls.count(call) != 1] == []


def crash_driver(project, step, **options):
    """Kill the driver once the script of `step` hangs. Return the run and the orphaned process."""
    project.write_workflow(step, **options)
    driver = project.spawn_kxm("run")
    orphan = project.wait_for_grandchild(step["id"], step.get("agent", ""))
    driver.kill()
    driver.wait()
    assert orphan.is_alive
    return project.open_run(), orphan


def test_only_one_of_two_concurrent_drivers_owns_the_run(project):
    agent_script = "is_first_call && hang; wait_for_marker go; print_outcome passed"
    run, orphan = crash_driver(project, build_step("a", TO_TERMINAL), agent_script=agent_script)
    assert "no process is driving it" in project.run_kxm("runs", "status", run.id).stdout
    drivers = [project.spawn_kxm("runs", "drive", run.id) for _ in range(2)]
    rejected_driver, *_ = wait_until(
        lambda: [driver for driver in drivers if driver.poll() is not None]
    )
    assert rejected_driver.returncode == 1
    assert "run_busy" in rejected_driver.stdout.read()
    project.create_marker("go")
    assert sorted(driver.wait() for driver in drivers) == [0, 1]
    assert project.calls == ["a.1.writer"] * 2
    assert not orphan.is_alive


@pytest.mark.parametrize(
    ("options", "action", "exit_code", "call_count"),
    [([], "retry", 0, 2), (["--detach"], "fail", 1, 1)],
)
def test_interrupted_gate_is_retried_only_on_request(
    project, options, action, exit_code, call_count
):
    run, orphan = crash_driver(
        project,
        build_step("a", GATE_TO_TERMINAL, "gate"),
        gate_script="is_first_call && hang; true",
    )
    result = project.run_kxm("runs", "drive", run.id, *options)
    assert result.returncode == 3
    assert not orphan.is_alive
    assert len(project.calls) == 1
    assert f"kxm runs drive {run.id} --recover retry" in result.stdout
    assert project.run_kxm("runs", "drive", run.id, "--recover", action).returncode == exit_code
    assert len(project.calls) == call_count


def test_driver_waits_for_a_briefly_held_owner_lock(project):
    project.write_workflow(build_step("a", TO_TERMINAL))
    run = project.start_run()
    stale_lock = locks.acquire_ownership(locks.get_owner_lock_path(run.journal.state_path, run.id))
    assert run.drive(on_progress=stale_lock.close) == "completed"


def test_next_run_terminates_the_children_of_a_crashed_writer(project):
    agent_script = "is_first_call && hang; print_outcome passed"
    _, orphan = crash_driver(
        project, build_step("a", TO_TERMINAL, repositories=WRITE_ACCESS), agent_script=agent_script
    )
    assert project.start_run().drive() == "completed"
    assert not orphan.is_alive


def test_cancelling_a_crashed_run_terminates_its_children(project):
    run, orphan = crash_driver(
        project, build_step("a", GATE_TO_TERMINAL, "gate"), gate_script="hang"
    )
    assert run.cancel() is True
    assert get_status_and_reason(run) == ("cancelled", "operator_cancel")
    assert not orphan.is_alive
