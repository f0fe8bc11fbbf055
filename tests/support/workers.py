"""Starts hub workers for tests, in a thread or as a `kxm agent worker` process."""

import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from kxm_exec.client import Hub
from kxm_exec.harness.selection import load_harness
from kxm_exec.queries.hub_runs import get_run
from kxm_exec.worker.service import Worker
from kxm_exec.worker.settings import WorkerSettings
from kxm_exec.worker.state_store import open_state_store
from tests.support import KXM, build_hub_definition, build_stage, wait_until, write_files
from tests.support.hubs import PROJECT_TOKEN
from tests.support.projects import run_git
from tests.support.waiting import MonitoredProcess, register_monitor

FLOW = build_hub_definition(
    build_stage("build"), build_stage("ship"), signalSecretEnv="SIGNAL_SECRET"
)

SCRIPT_PRELUDE = """
import json, os, time

def post_to_hub(path, **fields):
    import http.client
    env = os.environ
    connection = http.client.HTTPConnection(env["KXM_SERVER_URL"].removeprefix("http://"))
    headers = {"x-kxm-agent-id": env["KXM_AGENT_ID"], "x-kxm-agent-key": env["KXM_AGENT_KEY"]}
    headers["content-type"] = "application/json"
    connection.request("POST", "/v1" + path, json.dumps(fields), headers)
    assert connection.getresponse().status < 300

def post_checkpoint(stage_id):
    path = f"/workflows/{run_id}/checkpoints"
    post_to_hub(path, stageId=stage_id, status="passed", summary="Done.")

def post_wait(stage_id, **fields):
    path = f"/workflows/{run_id}/waits"
    post_to_hub(path, stageId=stage_id, signalKey="ci", summary="Waiting.", **fields)

def wait_for_file(name="go"):
    open(f"{directory}/holding", "w").close()
    while not os.path.exists(f"{directory}/{name}"):
        time.sleep(0.01)

run_id = os.environ["KXM_RUN_ID"]
turn = len(open(f"{directory}/calls.jsonl").readlines())
"""
"""Definitions for a fake agent's script.

`turn` is the 1-based call number. `wait_for_file` creates the file `holding` before it blocks.
"""


@contextmanager
def start_worker_thread(url, workdir, harness="pi", name="coordinator", **options):
    """Run a worker in a thread. Once it is online, yield the list that it appends log lines to."""
    settings = WorkerSettings(
        Hub(url, PROJECT_TOKEN), name, "product", workdir, load_harness(harness, workdir), **options
    )
    log_lines, online = [], threading.Event()
    with open_state_store(settings) as state_store, ThreadPoolExecutor(1) as pool:
        worker = Worker(settings, state_store, log_lines.append)
        future = pool.submit(worker.run, lambda _: online.set())

        def format_output():
            state = f"ended with {future.exception()!r}" if future.done() else "is running"
            return "\n".join([f"the worker thread `{name}` {state}:", *log_lines])

        try:
            with register_monitor(future.done, format_output):
                wait_until(online.is_set)
                yield log_lines
        finally:
            worker.stop()
            future.result()


@contextmanager
def start_worker_process(url, directory, *options, **variables):
    """Run `kxm agent worker` in `directory` and yield the process once it is online.

    The process's `read_log()` returns its output so far.
    """
    environment = os.environ | {"KXM_SERVER_URL": url, "KXM_AUTH_TOKEN": PROJECT_TOKEN} | variables
    argv = [KXM, "agent", "worker", "--name", "coordinator", "--project", "product", *options]
    log_path = Path(directory, "worker.log")
    with (
        log_path.open("wb") as log,
        MonitoredProcess(
            argv, cwd=directory, env=environment, stdout=log, stderr=log, log_path=log_path
        ) as worker,
    ):
        try:
            worker.read_log = lambda: log_path.read_text(encoding="utf-8")
            wait_until(lambda: " online in " in worker.read_log())
            yield worker
        finally:
            worker.terminate()


def wait_for_log_lines(log_lines, substring):
    return wait_until(lambda: [line for line in log_lines if substring in line])


def wait_for_reply(agent, message_id):
    """Block until the message has a reply, and return the reply's content."""
    path = f"/messages/{message_id}"
    return wait_until(lambda: agent.get(path).body["message"].get("reply"))["content"]


def read_stored_run(hub, run_id):
    """Return the run and its journal from the hub's store, without registering an agent."""
    return get_run(run_id, hub.directory / ".kxm")


def create_repository(directory):
    """Return a repository with one commit on `main`, whose `origin` is `remote.git` beside it."""
    repository = write_files(directory / "product", {"README": "initial\n"})
    for arguments in (
        ("init", "--bare", "../remote.git"),
        ("init", "--initial-branch=main"),
        ("config", "user.name", "Test"),
        ("config", "user.email", "test@example.com"),
        ("remote", "add", "origin", str(directory / "remote.git")),
        ("add", "README"),
        ("commit", "-m", "initial"),
    ):
        run_git(repository, *arguments)
    return repository


def read_git(directory, *arguments):
    """Return the standard output of a Git command."""
    return subprocess.check_output(["git", *arguments], cwd=directory, text=True)
