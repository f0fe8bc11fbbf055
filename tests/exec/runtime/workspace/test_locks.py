"""Run slots, the checkout lock and the order in which queued runs start."""

import pytest

from tests.support import build_step, wait_until
from tests.support.projects import (
    TO_TERMINAL,
    WRITE_ACCESS,
    get_status_and_reason,
)

API_WRITER = {"repositories": {"control": "read", "api": "write"}}


@pytest.mark.parametrize("slot_count", [1, 5])
def test_queued_runs_start_in_creation_order(project, slot_count):
    agent_script = 'echo $KXM_RUN_ID >> "$OUT/order"; wait_for_marker go; print_outcome passed'
    limits = {"maxConcurrentRuns": slot_count}
    project.write_workflow(
        build_step("a", TO_TERMINAL, repositories=WRITE_ACCESS),
        agent_script=agent_script,
        project_limits=limits,
    )
    runs = [project.start_run() for _ in range(5)]
    runs[0].detach()
    wait_until((project.output_directory / "order").exists)
    for run in reversed(runs[1:]):
        run.detach()
        wait_until(lambda run=run: project.open_run(run.id).reason)
    project.create_marker("go")
    wait_until(lambda: all(project.open_run(run.id).history.has_ended for run in runs))
    assert (project.output_directory / "order").read_text().split() == [run.id for run in runs]


def test_queued_run_without_a_driver_does_not_delay_the_next_run(project):
    project.write_workflow(build_step("a", TO_TERMINAL))
    project.start_run()
    assert project.start_run().drive() == "completed"


def drive_two_runs(project, fields, slot_count):
    """Drive two runs whose agents block on the marker `go`, and return the second run."""
    agent_script = 'touch "$OUT/$KXM_RUN_ID"; wait_for_marker go; print_outcome passed'
    project.write_workflow(
        build_step("a", TO_TERMINAL, **fields),
        agent_script=agent_script,
        project_limits={"maxConcurrentRuns": slot_count},
    )
    first_run, second_run = project.start_run(), project.start_run()
    project.spawn_kxm("runs", "drive", first_run.id)
    wait_until((project.output_directory / first_run.id).exists)
    project.spawn_kxm("runs", "drive", second_run.id)
    return second_run


@pytest.mark.parametrize(
    ("fields", "slot_count", "reason"),
    [({}, 1, "max_concurrent_runs"), (API_WRITER, 2, "checkout_busy")],
)
def test_run_queues_for_a_run_slot_and_a_writer_for_the_checkout(
    project, fields, slot_count, reason
):
    second_run = drive_two_runs(project, fields, slot_count)
    wait_until(lambda: get_status_and_reason(project.open_run(second_run.id)) == ("queued", reason))
    assert len(project.calls) == 1
    project.create_marker("go")
    assert [driver.wait() for driver in project.processes] == [0, 0]


def test_read_only_runs_share_the_checkout(project):
    second_run = drive_two_runs(project, {}, 2)
    wait_until((project.output_directory / second_run.id).exists)
    project.create_marker("go")
    assert [driver.wait() for driver in project.processes] == [0, 0]


def test_writer_killed_in_the_queue_resumes_without_recovery(project):
    second_run = drive_two_runs(project, API_WRITER, 2)
    wait_until(lambda: project.open_run(second_run.id).reason == "checkout_busy")
    project.processes[1].kill()
    project.processes[1].wait()
    project.create_marker("go")
    assert second_run.drive() == "completed"


def test_waiting_run_holds_no_lock(project):
    project.write_workflow(
        build_step("a", {"passed": "ok"}, **API_WRITER), build_step("ok", TO_TERMINAL, "approval")
    )
    project.spawn_kxm("run", "--wait")
    wait_until(lambda: project.open_run().status == "waiting")
    assert project.start_run().drive() == "waiting"
    assert len(project.calls) == 2
