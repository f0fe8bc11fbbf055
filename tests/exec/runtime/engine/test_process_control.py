"""Stopping a run, driving it in the background, and cleaning up its child processes."""

import signal
import subprocess

import psutil
import pytest

from tests.support import build_step, wait_until
from tests.support.projects import (
    GATE_TO_TERMINAL,
    TO_TERMINAL,
    WRITE_ACCESS,
    build_panel,
    get_status_and_reason,
    list_outcomes,
)

HANG_ONCE_SCRIPT = "is_first_call && hang; print_outcome passed"


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_signal_terminates_every_child_and_pauses_the_run(project, signal_number):
    def undo_nohup():
        signal.signal(signal.SIGHUP, signal.SIG_DFL)

    project.write_workflow(build_panel("a", TO_TERMINAL), agent_script=HANG_ONCE_SCRIPT)
    driver = project.spawn_kxm("run", preexec_fn=undo_nohup)
    children = [project.wait_for_grandchild("a", agent) for agent in ("alpha", "beta", "gamma")]
    driver.send_signal(signal_number)
    assert driver.wait() == 128 + signal_number
    assert not any(child.is_alive for child in children)
    run = project.open_run()
    assert f"resume it: kxm runs drive {run.id}" in driver.stdout.read()
    assert get_status_and_reason(run) == ("paused", "interrupted")
    assert run.drive() == "completed"
    assert list_outcomes(run) == ["a:passed"]


def test_stopping_a_running_writer_blocks_the_run(project):
    project.write_workflow(
        build_step("a", TO_TERMINAL, repositories=WRITE_ACCESS), agent_script=HANG_ONCE_SCRIPT
    )
    run = project.start_run()
    run.drive(should_stop=(project.output_directory / "awriter.pid").exists)
    assert get_status_and_reason(run) == ("blocked_uncertain", "interrupted")
    assert project.list_live_grandchildren() == []


def test_stopping_before_a_writer_starts_pauses_the_run(project):
    project.write_workflow(
        build_step("a", {"passed": "b"}), build_step("b", TO_TERMINAL, repositories=WRITE_ACCESS)
    )
    run = project.start_run()
    assert run.drive(should_stop=lambda: run.history.current_attempt.step == "b") == "paused"
    assert run.drive() == "completed"
    assert project.calls == ["a.1.writer", "b.1.writer"]


def test_exception_in_the_caller_terminates_the_children(project):
    def raise_interrupt():
        if (project.output_directory / "a.pid").exists():
            raise KeyboardInterrupt

    project.write_workflow(build_step("a", GATE_TO_TERMINAL, "gate"), gate_script="hang")
    run = project.start_run()
    with pytest.raises(KeyboardInterrupt):
        run.drive(on_progress=raise_interrupt)
    assert project.list_live_grandchildren() == []
    assert not run.is_driven
    assert run.drive() == "blocked_uncertain"


def test_cancel_stops_a_background_driver_and_its_follower(project):
    project.write_workflow(build_step("a", GATE_TO_TERMINAL, "gate"), gate_script="hang")
    run = project.run_json("run", "--detach")["run"]
    child = project.wait_for_grandchild("a")
    follower = project.spawn_kxm("runs", "drive", run["id"], "--wait")
    result = project.run_kxm("runs", "cancel", run["id"], "--dry-run")
    assert result.stdout.startswith("would cancel")
    assert child.is_alive
    assert project.run_kxm("runs", "cancel", run["id"]).stdout == f"run {run['id']}: cancelled\n"
    assert not child.is_alive
    assert follower.wait() == 1
    assert project.run_json("runs", "cancel", run["id"])["idempotent"] is True


def test_follower_prints_the_steps_of_another_driver(project):
    project.write_workflow(
        build_step("a", {"passed": "b"}),
        build_step("b", TO_TERMINAL),
        agent_script="wait_for_marker go; print_outcome passed",
    )
    run = project.start_run()
    assert run.detach()
    follower = project.spawn_kxm("runs", "drive", run.id, "--wait")
    assert run.id in follower.stdout.readline()
    project.create_marker("go")
    assert follower.wait() == 0
    assert len(project.calls) == 2
    assert "b #1  passed" in follower.stdout.read()


def test_closed_stdout_does_not_stop_the_run(project):
    project.write_workflow(
        build_step("a", TO_TERMINAL), agent_script="wait_for_marker go; print_outcome passed"
    )
    driver = project.spawn_kxm("run")
    driver.stdout.readline()
    driver.stdout.close()
    project.create_marker("go")
    assert driver.wait() == 0
    assert project.open_run().status == "completed"


def test_background_process_of_a_gate_is_terminated(project):
    run = project.run_workflow(
        build_step("a", GATE_TO_TERMINAL, "gate"), gate_script="spawn_grandchild"
    )
    assert run.status == "completed"
    assert project.list_live_grandchildren() == []


@pytest.mark.parametrize(("kind", "on"), [("agent", TO_TERMINAL), ("gate", GATE_TO_TERMINAL)])
def test_unbounded_child_output_uses_bounded_memory_and_disk(project, kind, on):
    flood_script = 'yes | head -c 600000000; touch "$OUT/flooded"; yes'
    project.write_workflow(
        build_step("a", on, kind), agent_script=flood_script, gate_script=flood_script
    )
    driver = project.spawn_kxm("run", stdout=subprocess.DEVNULL)
    wait_until((project.output_directory / "flooded").exists)
    assert psutil.Process(driver.pid).memory_info().rss < 200 * 2**20
    run = project.open_run()
    assert run.cancel() is True
    assert driver.wait() == 1
    assert sum(path.stat().st_size for path in run.journal.state_path.rglob("*")) < 70 * 2**20
