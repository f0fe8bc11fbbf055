"""Tasks that the server gives to a worker which has lost its network or is suspended."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace

import pytest
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import (
    PollActivityTaskQueueRequest,
    PollWorkflowTaskQueueRequest,
)
from temporalio.testing import ActivityEnvironment
from temporalio.worker import Worker

from kxm_exec.runtime.temporal.connection import get_event_loop
from kxm_exec.runtime.temporal.messages import AttemptRequest
from kxm_exec.runtime.temporal.worker import RunWorker
from kxm_exec.runtime.temporal.workflow import RunWorkflow
from tests.support import build_step, wait_until
from tests.support.clusters import TemporalProject, fetch_history, run_coroutine, serve_in_thread
from tests.support.projects import TO_TERMINAL, WRITE_ACCESS


@contextmanager
def serve_workflows_only(client, task_queue):
    async def create_worker():
        return Worker(client, task_queue=task_queue, workflows=[RunWorkflow])

    worker = run_coroutine(create_worker())
    polling = asyncio.run_coroutine_threadsafe(worker.run(), get_event_loop())
    try:
        yield
    finally:
        run_coroutine(worker.shutdown())
        polling.result()


def has_timed_out_activity(run):
    events = fetch_history(run).events
    return any(event.HasField("activity_task_timed_out_event_attributes") for event in events)


@pytest.fixture
def project(temporal_variables, tmp_path):
    with closing(TemporalProject(tmp_path, heartbeatTimeoutMs=10_000)) as project:
        yield project


def test_writer_that_no_worker_started_is_offered_again_and_runs_once(project):
    project.write_workflow(build_step("write", TO_TERMINAL, repositories=WRITE_ACCESS))
    run = project.start_run()
    run.detach()
    cluster = run.journal.cluster
    client = cluster.connection.client
    request = PollActivityTaskQueueRequest(
        namespace=client.namespace, task_queue=TaskQueue(name=project.task_queue)
    )
    with serve_workflows_only(client, project.task_queue):
        task = run_coroutine(client.workflow_service.poll_activity_task_queue(request))
        wait_until(lambda: has_timed_out_activity(run))

    # The suspended worker resumes, and finds the task in its socket.
    environment = ActivityEnvironment(client)
    environment.info = replace(environment.info, workflow_id=run.id, task_token=task.task_token)
    (attempt_request,) = run_coroutine(
        client.data_converter.decode(task.input.payloads, [AttemptRequest])
    )
    run_coroutine(environment.run(RunWorker(cluster, 1, None).execute_attempt, attempt_request))
    assert project.calls == []

    with serve_in_thread(project.root, project.task_queue):
        assert run.drive() == "completed"
    assert project.calls == ["write.1.writer"]


def test_query_that_no_worker_answered_is_repeated(project):
    project.write_workflow(build_step("review", TO_TERMINAL, "approval"))
    with serve_in_thread(project.root, project.task_queue):
        run = project.start_run()
        assert run.drive() == "waiting"
    client = run.journal.cluster.connection.client
    request = PollWorkflowTaskQueueRequest(
        namespace=client.namespace, task_queue=TaskQueue(name=project.task_queue)
    )
    with ThreadPoolExecutor(1) as threads:
        refreshing = threads.submit(run.journal.cluster.connection.read_commits, run.id, 0)
        task = run_coroutine(client.workflow_service.poll_workflow_task_queue(request))
        assert task.query.query_type == "read_commits"
        with serve_in_thread(project.root, project.task_queue):
            assert refreshing.result().total_count == run.journal.commit_count
