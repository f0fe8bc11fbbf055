"""Benchmarks of the Temporal engine: the cost of a step, and throughput by worker count."""

import asyncio
import os
import time
from contextlib import ExitStack, closing
from datetime import timedelta
from unittest import mock

import pytest
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import Worker

from kxm_exec.runtime.workspace.git import Git
from tests.benchmarks.measure import ResultRow, build_ratio_row, compute_column_medians
from tests.benchmarks.runtime import build_step_chain
from tests.support import COMPLETED, FAILED
from tests.support.clusters import TemporalProject, serve_in_thread, start_worker_process
from tests.support.projects import build_gate_registry
from tests.support.servers import TemporalServer

STEP_COUNT = 25
ROUND_COUNT = 3
SLEEP_SECONDS = 3
STEPS_PER_WORKER = 4


def run_benchmarks(runner):
    with (
        TemporalServer(runner.create_directory("temporal")) as server,
        pytest.MonkeyPatch.context() as monkeypatch,
    ):
        server.set_variables(monkeypatch)
        monkeypatch.setenv("KXM_STATE_HOME", runner.environment["KXM_STATE_HOME"])
        yield from measure_step_cost(runner)
        yield measure_scaling(runner)


@activity.defn
async def sleep_in_activity(seconds: float) -> None:
    await asyncio.sleep(seconds)


@workflow.defn(sandboxed=False)
class BareWorkflow:
    @workflow.run
    async def run(self, seconds: float) -> None:
        for _ in range(STEP_COUNT):
            await workflow.execute_activity(
                sleep_in_activity, seconds, start_to_close_timeout=timedelta(minutes=1)
            )


async def time_bare_workflow(workflow_id, sleep_seconds):
    client = await Client.connect(os.environ["TEMPORAL_ADDRESS"])
    async with Worker(
        client, task_queue=workflow_id, workflows=[BareWorkflow], activities=[sleep_in_activity]
    ):
        start_time = time.perf_counter()
        await client.execute_workflow(
            BareWorkflow.run, sleep_seconds, id=workflow_id, task_queue=workflow_id
        )
        return time.perf_counter() - start_time


def complete_runs(runs):
    """Submit `runs`, and return the seconds until their workflows have closed."""
    start_time = time.perf_counter()
    for run in runs:
        run.detach()
    for run in runs:
        assert run.journal.cluster.connection.await_result(run.id, 300)
    elapsed_seconds = time.perf_counter() - start_time
    for run in runs:
        run.refresh()
        assert run.status == "completed"
    return elapsed_seconds


def time_run_and_git(project):
    """Return the seconds of one run, and the part of them that Git's processes took."""
    run, run_git, git_seconds = project.start_run(), Git.run, []

    def time_git(*arguments, **options):
        start_time = time.perf_counter()
        try:
            return run_git(*arguments, **options)
        finally:
            git_seconds.append(time.perf_counter() - start_time)

    with mock.patch.object(Git, "run", time_git):
        return complete_runs([run]), sum(git_seconds)


def measure_step_cost(runner):
    """Each step is a gate that checks a file, so that it needs a worker but no process."""
    steps = build_step_chain(STEP_COUNT, {"passed": COMPLETED}, kind="gate", gate="exists")
    for step in steps:
        step["on"]["implementation-failure"] = FAILED
    gates = build_gate_registry(exists={"kind": "artifacts-exist", "paths": ["report.md"]})
    project = TemporalProject(runner.create_directory("step-cost"))
    project.write_workflow(*steps, files={".kxm/gates.yaml": gates, ".kxm/assets/report.md": "ok"})
    samples = []
    with serve_in_thread(project.root, project.task_queue):
        for index in range(ROUND_COUNT):
            total, git = time_run_and_git(project)
            # The server paces tasks, and Git's time hides part of that wait. The bare activity
            # sleeps for as long, so that subtracting Git's time favours neither.
            bare = asyncio.run(time_bare_workflow(f"bare-{index}", git / STEP_COUNT))
            samples.append([total, total - git, bare - git])
    total, step, bare = (seconds / STEP_COUNT for seconds in compute_column_medians(samples))
    yield build_ratio_row("A Temporal step, apart from Git", step, "a bare activity", bare, 1.5)
    yield ResultRow(
        "A Temporal step, with Git and a local remote", f"{total:.3f} s", "", "", "", None
    )


def measure_steps_per_second(runner, worker_count):
    directory = runner.create_directory(f"workers-{worker_count}")
    with closing(TemporalProject(directory)) as project, ExitStack() as workers:
        project.write_workflow(
            *build_step_chain(2, {"passed": COMPLETED}),
            agent_script=f"sleep {SLEEP_SECONDS}; print_outcome passed",
        )
        for index in range(worker_count):
            workers.enter_context(start_worker_process(project, f"w{index}", "--concurrency", "1"))
        runs = [project.start_run() for _ in range(worker_count * STEPS_PER_WORKER // 2)]
        return worker_count * STEPS_PER_WORKER / complete_runs(runs)


def measure_scaling(runner):
    single_rate, rate = (measure_steps_per_second(runner, count) for count in (1, 4))
    efficiency = rate / (4 * single_rate)
    return ResultRow(
        f"Steps that sleep {SLEEP_SECONDS} s, on four Temporal workers",
        f"{rate:.2f}/s",
        f"one worker {single_rate:.2f}/s",
        f"{efficiency:.0%} of linear",
        "80%",
        efficiency >= 0.8,
    )
