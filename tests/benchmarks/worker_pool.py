"""Three workers finish 100 runs, although one worker is killed and one turn hangs."""

import sys
import time
from collections import Counter
from contextlib import ExitStack

from tests.benchmarks.measure import ResultRow
from tests.support import wait_until, write_files
from tests.support.hubs import start_hub_process
from tests.support.workers import FLOW, create_repository, read_git, start_worker_process

RUN_COUNT = 100
TIMEOUT_SECONDS = 600
# It holds a lock on its run for as long as it lives, which detects two simultaneous turns.
HARNESS_SCRIPT = """
import fcntl, json, os, socket, subprocess, sys, time
output, env, prompt = sys.argv[1], os.environ, sys.stdin.read()
run_id = env["KXM_RUN_ID"]
lock = open(f"{output}/{run_id}.lock", "w")
try:
    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
except OSError:
    open(f"{output}/{run_id}.overlap", "w")
if "Do hang" in prompt:
    time.sleep(600)
command = f"git checkout -qB {run_id} && echo $$ >> {run_id} && git add -A"
command += f" && git commit -qm {run_id} && git push -q origin HEAD"
subprocess.run(command, shell=True, check=True)
if "Do crash" in prompt and not os.path.exists(f"{output}/victim"):
    with open(f"{output}/victim", "w") as file:
        file.write(str(os.getppid()))
    time.sleep(600)
for stage in "build", "ship":
    body = json.dumps({"stageId": stage, "status": "passed", "summary": "Done."})
    host, port = env["KXM_SERVER_URL"].removeprefix("http://").split(":")
    with socket.create_connection((host, port)) as connection:
        connection.sendall((
            f"POST /v1/workflows/{run_id}/checkpoints HTTP/1.0\\r\\n"
            f"x-kxm-agent-id: {env['KXM_AGENT_ID']}\\r\\n"
            f"x-kxm-agent-key: {env['KXM_AGENT_KEY']}\\r\\n"
            f"content-type: application/json\\r\\ncontent-length: {len(body)}\\r\\n\\r\\n{body}"
        ).encode())
        connection.recv(1)
"""


def run_benchmarks(runner):
    seconds = run_pool(runner.create_directory("worker-pool"))
    name = f"{RUN_COUNT} runs on 3 workers, 1 killed and 1 turn hung"
    yield ResultRow(name, f"{seconds:.1f} s", "", "no overlap or foreign commit", "none", True)


def run_pool(directory):
    """Return the duration in seconds. Raises `AssertionError` if a guarantee is violated."""
    repository, output = create_repository(directory), directory / "output"
    output.mkdir()
    harnesses = {"script": {"argv": [sys.executable, "-IS", "-c", HARNESS_SCRIPT, str(output)]}}
    settings = {"schema": "kxm.harnesses.v1", "harnesses": harnesses}
    write_files(repository, {".kxm/harnesses.yaml": settings})
    options = ("--harness", "script", "--concurrency", "2", "--turn-timeout", "15s")
    variables = {"KXM_WORKDIR": str(repository), "KXM_STATE_HOME": str(directory / "state")}
    with ExitStack() as stack:
        hub = stack.enter_context(
            start_hub_process(directory, [FLOW], KXM_STATE_HOME=variables["KXM_STATE_HOME"])
        )
        workers = {}
        for index in range(3):
            log_directory = directory / f"worker-{index}"
            log_directory.mkdir()
            context = start_worker_process(hub.url, log_directory, *options, **variables)
            worker = stack.enter_context(context)
            workers[str(worker.pid)] = worker
        start_time = time.monotonic()
        run_ids = [hub.start_run({"task": task}) for task in ("crash", *["work"] * (RUN_COUNT - 2))]
        victim_path = output / "victim"
        victim_pid = wait_until(lambda: victim_path.exists() and victim_path.read_text("utf-8"))
        workers[victim_pid].kill()
        hub.start_run({"task": "hang"})
        while any(hub.request_as_admin("GET", "/v1/queues").body["runs"].values()):
            assert time.monotonic() - start_time < TIMEOUT_SECONDS
            time.sleep(0.25)
        seconds = time.monotonic() - start_time
        runs = hub.request_as_admin("GET", "/v1/workflows").body["runs"]
    outcomes = Counter(run.get("reason", run["status"]) for run in runs)
    assert outcomes == {"completed": RUN_COUNT - 1, "turn_timeout": 1}, outcomes
    assert not list(output.glob("*.overlap"))
    for run_id in run_ids:
        subjects = read_git(directory / "remote.git", "log", "--format=%s", run_id).split()
        assert set(subjects) == {run_id, "initial"}
    return seconds
