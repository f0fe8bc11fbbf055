"""Scripted projects whose runs execute on Temporal."""

import asyncio
import os
import uuid
from contextlib import contextmanager
from threading import Thread

from kxm_exec.integrations.temporal_notifier import send_notification
from kxm_exec.runtime.temporal.connection import get_event_loop
from kxm_exec.runtime.temporal.replica import Cluster
from kxm_exec.runtime.temporal.settings import TemporalSettings
from kxm_exec.runtime.temporal.worker import RunWorker
from tests.support import KXM, wait_until
from tests.support.projects import PROJECT_ID, ScriptedProject, commit_all, run_git
from tests.support.waiting import MonitoredProcess

RUNTIME_FILE = ".kxm/runtime.yaml"


@contextmanager
def serve_in_thread(root, task_queue, concurrency=4):
    """Run a worker for the clone at `root` in this process, and yield it."""
    settings = TemporalSettings(PROJECT_ID, "origin", task_queue, 0)
    worker = RunWorker(Cluster(root, settings), concurrency, send_notification)
    thread = Thread(target=worker.serve)
    thread.start()
    try:
        yield worker
    finally:
        worker.stop()
        thread.join()


class TemporalProject(ScriptedProject):
    """A Git repository with a bare remote, and a task queue of its own."""

    def __init__(self, directory, **settings):
        super().__init__(directory)
        self.remote_path, self.task_queue = directory / "remote.git", str(uuid.uuid4())
        self._settings = {"remote": "origin", "taskQueue": self.task_queue, **settings}
        run_git(directory, "init", "--bare", "--initial-branch=main", self.remote_path)
        run_git(directory, "init", "--initial-branch=main", self.root)
        run_git(self.root, "remote", "add", "origin", self.remote_path)

    def write_workflow(self, *steps, files=None, **options):
        files = dict(files or {})
        settings = {"schema": "kxm.runtime.v1", **files.get(RUNTIME_FILE, {})}
        if settings.get("workspace", {}).get("mode") == "in-place":
            del settings["workspace"]
        files[RUNTIME_FILE] = settings | {"engine": "temporal", "temporal": self._settings}
        super().write_workflow(*steps, files=files, **options)
        commit_all(self.root)
        return self

    def create_clone(self, name):
        """Return another machine's clone, and the variables that give it its own state."""
        run_git(self.root, "push", "origin", "main")
        run_git(self.root.parent, "clone", self.remote_path, name)
        return self.root.parent / name, {"KXM_STATE_HOME": str(self.root.parent / f"{name}-state")}


@contextmanager
def start_worker_process(project, name, *arguments):
    """Yield a `kxm runtime worker` in a new clone. Its scripts have `name` in $WORKER."""
    root, variables = project.create_clone(name)
    log_path = root.with_suffix(".log")
    with (
        log_path.open("wb") as log,
        MonitoredProcess(
            [KXM, "runtime", "worker", *arguments],
            cwd=root,
            env=os.environ | variables | {"WORKER": name},
            stdout=log,
            stderr=log,
            log_path=log_path,
        ) as process,
    ):
        try:
            wait_until(lambda: b"serving" in log_path.read_bytes())
            yield process
        finally:
            process.kill()


def fetch_history(run):
    """Return the Temporal history of the latest execution of `run`'s workflow."""
    handle = run.journal.cluster.connection.client.get_workflow_handle(run.id)
    return run_coroutine(handle.fetch_history())


def run_coroutine(coroutine):
    """Return the result of `coroutine`, from the event loop that Temporal's clients use."""
    return asyncio.run_coroutine_threadsafe(coroutine, get_event_loop()).result()
