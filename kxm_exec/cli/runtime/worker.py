"""The handler of `kxm runtime worker`."""

from __future__ import annotations

import time
from concurrent.futures import ThreadPoolExecutor

import click

from kxm_compile.base.errors import UsageError
from kxm_compile.model.project import PROJECT_FILE
from kxm_exec.cli.framework.options import is_dry_run
from kxm_exec.cli.framework.output import print_result
from kxm_exec.integrations.temporal_notifier import send_notification
from kxm_exec.runtime import Runtime
from kxm_exec.runtime.engine.engine_selection import require_temporal_extra
from kxm_exec.runtime.engine.signals import capture_stop_signals
from kxm_exec.runtime.workspace.run_queue import DEFAULT_WORKTREE_SLOT_COUNT

_POLL_SECONDS = 0.1


def serve_task_queue(concurrency: int | None) -> None:
    """Serve until a stop signal. Raises `remote_required` or `temporal_unavailable`."""
    require_temporal_extra()
    from kxm_exec.runtime.temporal.replica import Cluster
    from kxm_exec.runtime.temporal.settings import TemporalSettings, load_project
    from kxm_exec.runtime.temporal.worker import RunWorker

    project_root = Runtime().project_root
    project = load_project(project_root)
    settings = TemporalSettings.from_project(project)
    limits = project.get_file_data(PROJECT_FILE).get("limits", {})
    slot_count = int(limits.get("maxConcurrentRuns", DEFAULT_WORKTREE_SLOT_COUNT))
    if concurrency and concurrency > slot_count:
        message = (
            f"--concurrency {concurrency} exceeds the project's {slot_count} runs on one machine;"
            f" raise `limits.maxConcurrentRuns` in {PROJECT_FILE}"
        )
        raise UsageError("usage_error", message)
    cluster = Cluster(project_root, settings)
    cluster.check_access()
    subject = f"the task queue `{settings.task_queue}` at {cluster.connection.address}"
    if is_dry_run():
        print_result(f"would serve {subject}", dryRun=True, taskQueue=settings.task_queue)
        return
    worker = RunWorker(cluster, concurrency or slot_count, send_notification)
    with capture_stop_signals() as received_signals, ThreadPoolExecutor(1) as threads:
        serving = threads.submit(worker.serve)
        click.echo(f"serving {subject}", err=True)
        while not (serving.done() or received_signals):
            time.sleep(_POLL_SECONDS)
        if received_signals:
            click.echo("finishing the running steps; a second signal interrupts them", err=True)
        worker.drain()
        while not serving.done():
            time.sleep(_POLL_SECONDS)
            if len(received_signals) > 1:
                worker.stop()
        serving.result()
    print_result("the worker has stopped", taskQueue=settings.task_queue)
