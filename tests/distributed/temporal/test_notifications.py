"""Workers deliver a Temporal run's notifications, as activities."""

import pytest

from tests.exec.runtime.test_notifications import (
    AGENT_STEP,
    APPROVAL,
    build_command_target,
    read_events,
    write_workflow,
)
from tests.support import wait_until


def list_final_events(project, run):
    """Return the delivered events once the workflow has closed."""
    assert run.journal.cluster.connection.await_result(run.id, 120)
    return [(event["event"], event["reason"]) for event in read_events(project)]


def test_hanging_target_delays_only_its_own_notifications_which_stay_in_order(project):
    condition = "if mkdir started; then until [ -e resume ]; do sleep 0.02; done; fi"
    write_workflow(project, APPROVAL, build_command_target(project, condition))
    run = project.start_run()
    assert run.drive() == "waiting"
    wait_until((project.output_directory / "started").exists)
    run.decide()
    assert run.drive() == "completed"
    project.create_marker("resume")
    assert list_final_events(project, run) == [("waiting", "approval"), ("completed", "")]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"agent_script": "exit 1"}, ("blocked", "harness_failed")),
        (
            {"agent_script": "hang", "limits": {"maxRunDurationMs": 1}},
            ("failed", "budget_run_duration"),
        ),
    ],
)
def test_stop_is_notified_once_unless_a_user_requested_it(project, options, expected):
    write_workflow(project, AGENT_STEP, build_command_target(project), **options)
    run = project.start_run()
    run.drive()
    run.cancel()
    assert list_final_events(project, run) == [expected]


def test_failed_delivery_is_retried(project):
    write_workflow(project, AGENT_STEP, build_command_target(project, "! mkdir failed"))
    run = project.start_run()
    run.drive()
    assert list_final_events(project, run) == [("completed", "")]
