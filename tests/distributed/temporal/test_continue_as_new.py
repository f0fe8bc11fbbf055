"""A workflow that continues as new, and the requests that race it."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from kxm_exec.runtime.journal.events import NoteAdded
from kxm_exec.runtime.temporal import workflow
from kxm_exec.runtime.temporal.messages import CommitRange, encode_commit
from tests.support import COMPLETED, build_step, wait_until
from tests.support.clusters import fetch_history
from tests.support.projects import TO_TERMINAL, build_back_edge, list_outcomes

APPROVAL = build_step("review", TO_TERMINAL, "approval")


@pytest.fixture(autouse=True)
def short_history_limit(monkeypatch):
    """Only the first workflow task of an execution is within it."""
    monkeypatch.setattr(workflow, "MAX_HISTORY_LENGTH", 5)


def get_previous_execution_id(run):
    started = fetch_history(run).events[0].workflow_execution_started_event_attributes
    return started.continued_execution_run_id


def route_next_request_to_previous_execution(run):
    """The server does this if the workflow continues as new after it has resolved the request."""
    client = run.journal.cluster.connection.client
    execution_id = wait_until(lambda: get_previous_execution_id(run))

    def get_handle_once(workflow_id):
        del client.get_workflow_handle
        return client.get_workflow_handle(workflow_id, run_id=execution_id)

    client.get_workflow_handle = get_handle_once


def test_run_continues_as_new_without_losing_its_journal(project):
    run = project.run_workflow(
        build_step(
            "try", {"passed": COMPLETED, "failed": build_back_edge("try", 9)}, maxAttempts=9
        ),
        agent_script="[ $KXM_ATTEMPT = 5 ] && print_outcome passed || print_outcome failed",
    )
    assert list_outcomes(run) == ["try:failed"] * 4 + ["try:passed"]
    assert get_previous_execution_id(run)


def test_query_and_update_follow_the_workflow_to_its_next_execution(project):
    run = project.run_workflow(APPROVAL)
    connection, commit_count = run.journal.cluster.connection, run.journal.commit_count
    commit = encode_commit(0, [NoteAdded("late")])
    route_next_request_to_previous_execution(run)
    assert connection.read_commits(run.id, 0).total_count == commit_count
    route_next_request_to_previous_execution(run)
    assert connection.append_commits(run.id, CommitRange(commit_count, [commit]))
    run.refresh()
    assert run.history.notes[-1] == "late"


def test_each_concurrent_update_is_recorded_once(project):
    run = project.run_workflow(APPROVAL)
    notes = [f"note {index}" for index in range(6)]
    with ThreadPoolExecutor(3) as threads:
        list(
            threads.map(
                lambda note: project.open_run().journal.record_events(NoteAdded(note)), notes
            )
        )
    run.refresh()
    assert sorted(note for note in run.history.notes if note in notes) == sorted(notes)
