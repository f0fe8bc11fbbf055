"""Each agent call is an activity of its own, which any worker can take."""

import json
from contextlib import ExitStack

import pytest

from tests.support import build_step
from tests.support.clusters import fetch_history, serve_in_thread
from tests.support.projects import (
    GATE_TO_TERMINAL,
    TO_TERMINAL,
    WRITE_ACCESS,
    build_panel,
    get_status_and_reason,
)

PAIR = ("alpha", "beta")
BARRIER = 'touch "$OUT/$KXM_AGENT"; wait_for_marker alpha; wait_for_marker beta'
IGNORED_ASSETS = {".gitignore": ".kxm/assets/\n"}


def list_requests(run, activity_type):
    """Return the input of each `activity_type` activity that was scheduled."""
    events = (event.activity_task_scheduled_event_attributes for event in fetch_history(run).events)
    return [
        json.loads(event.input.payloads[0].data)
        for event in events
        if event.activity_type.name == activity_type
    ]


@pytest.fixture
def run_on_workers(project_without_worker):
    """Drives a new run with one worker, in a clone of its own, for each of `concurrencies`."""

    def drive_run(*concurrencies):
        project = project_without_worker
        with ExitStack() as workers:
            for index, concurrency in enumerate(concurrencies):
                root, _ = project.create_clone(f"worker-{index}")
                workers.enter_context(serve_in_thread(root, project.task_queue, concurrency))
            run = project.start_run()
            run.drive()
        return run

    return drive_run


@pytest.mark.parametrize("concurrencies", [(1, 1), (2,)])
def test_next_step_has_the_assets_and_logs_of_every_member(
    project_without_worker, run_on_workers, concurrencies
):
    project_without_worker.write_workflow(
        build_panel("review", {"passed": "check"}, agents=PAIR),
        build_step("check", GATE_TO_TERMINAL, "gate"),
        agent_script=f"""
            {BARRIER}
            mkdir -p .kxm/assets
            echo $KXM_AGENT > .kxm/assets/$KXM_AGENT.md
            echo $KXM_AGENT > .kxm/assets/shared.md
            print_outcome passed
        """,
        gate_script="grep alpha .kxm/assets/alpha.md && grep beta .kxm/assets/beta.md",
        files=IGNORED_ASSETS,
    )
    run = run_on_workers(*concurrencies)
    assert run.status == "completed"
    assert {request["slot_index"] for request in list_requests(run, "execute_call")} == {0, 1}
    has_conflict_note = any("wrote `.kxm/assets/shared.md`" in note for note in run.history.notes)
    assert has_conflict_note == (len(concurrencies) > 1)
    attempt = run.history.attempts[0]
    for call in attempt.calls:
        reply_path = run.journal.get_log_directory(attempt) / call.log_name / "reply.txt"
        assert f"review.1.{call.agent}" in reply_path.read_text()


def test_write_of_a_member_on_another_worker_fails_the_step_and_is_undone(
    project_without_worker, run_on_workers
):
    project_without_worker.write_workflow(
        build_panel("review", {"passed": TO_TERMINAL["passed"]}, agents=PAIR),
        agent_script=f"{BARRIER}; [ $KXM_AGENT = beta ] && hang; touch new; print_outcome passed",
    )
    run = run_on_workers(1, 1)
    assert get_status_and_reason(run) == ("failed", "repository_not_writable")
    assert run.diff() == ""
    assert "were undone" in run.history.notes[-1]
    assert project_without_worker.list_live_grandchildren() == []


def test_panel_is_not_limited_to_the_size_of_a_worker(project_without_worker, run_on_workers):
    project_without_worker.write_workflow(build_panel("review", TO_TERMINAL))
    assert run_on_workers(1).status == "completed"
    assert len(project_without_worker.calls) == 3


def test_each_writer_continues_from_the_files_and_the_timeout_of_the_previous_one(project):
    run = project.run_workflow(
        build_panel("write", TO_TERMINAL, repositories=WRITE_ACCESS),
        agent_script="echo $KXM_AGENT >> work.txt; print_outcome passed",
    )
    assert run.status == "completed"
    assert run.diff().endswith("+alpha\n+beta\n+gamma\n")
    first, second, _ = (call.duration_ms for call in run.history.current_attempt.calls)
    elapsed_ms = sorted(
        {request["elapsed_ms"] for request in list_requests(run, "execute_attempt")}
    )
    assert len(elapsed_ms) == 3
    assert elapsed_ms[2] >= first + second
