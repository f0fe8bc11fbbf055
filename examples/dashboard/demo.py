"""Serves `kxm dash` for a temporary project with finished, waiting and live runs.

The Runtime, the hub and the worker are real. The agents are scripts, and their costs are invented,
so no account or model is needed. The arguments are passed to `kxm dash`.
"""

import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, chdir, suppress
from pathlib import Path

from kxm_exec.client import Hub
from kxm_exec.client.transport import fetch_response
from kxm_exec.runtime import Run, Runtime
from kxm_exec.signing import sign_body

EXAMPLES = Path(__file__).resolve().parents[1]
HUB_EXAMPLE = EXAMPLES / "webhook-workflows"
KXM = [sys.executable, "-m", "kxm_exec"]


def main(stack: ExitStack) -> None:
    print(__doc__)
    directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    stack.enter_context(chdir(shutil.copytree(EXAMPLES / "repair", directory / "durations")))
    project_token = prepare_environment(directory)
    prepare_project()
    start_hub(stack, project_token)
    stack.callback(cancel_runs)
    print("Recording a history of runs...", flush=True)
    record_history()
    start_live_runs()
    edit_workflow()
    start_kxm(stack, "dash", *sys.argv[1:]).wait()


def prepare_environment(directory: Path) -> str:
    """Replace the user's KXM variables, and return the project token."""
    for name in [name for name in os.environ if name.startswith(("KXM_", "GIT_"))]:
        del os.environ[name]
    project_token = secrets.token_urlsafe()
    os.environ.update(
        JIRA_WEBHOOK_SECRET=secrets.token_urlsafe(),
        WORKFLOW_SIGNAL_SECRET=secrets.token_urlsafe(),
        KXM_AUTH_TOKEN=secrets.token_urlsafe(),
        KXM_PROJECT_TOKENS=json.dumps({"product": project_token}),
        KXM_WEBHOOK_WORKFLOWS_FILE="jira-development.json",
        KXM_STATE_HOME=str(directory / "state"),
        KXM_PORT="0",
        PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    )
    return project_token


def prepare_project() -> None:
    shutil.copy(HUB_EXAMPLE / "jira-development.json", ".")
    harnesses = {
        "script": {"argv": [sys.executable, str(EXAMPLES / "dashboard/demo_agent.py")]},
        "coordinator": {"argv": [sys.executable, str(HUB_EXAMPLE / "scripted_coordinator.py")]},
    }
    document = {"schema": "kxm.harnesses.v1", "harnesses": harnesses}
    Path(".kxm/harnesses.yaml").write_text(json.dumps(document), encoding="utf-8")
    with Path(".kxm/project.yaml").open("a", encoding="utf-8") as project_file:
        project_file.write("limits:\n  maxConcurrentRuns: 4\n")
    git = ["git", "-c", "user.name=demo", "-c", "user.email=demo@example.test"]
    git += ["-c", "commit.gpgSign=false"]
    for arguments in (["init", "-q"], ["add", "-A"], ["commit", "-qnm", "Add the example"]):
        subprocess.run([*git, *arguments], check=True)


def start_hub(stack: ExitStack, project_token: str) -> None:
    """Start a hub and its coordinator, and deliver three webhooks, one of which is ignored."""
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    process = start_kxm(stack, "hub", "start", "--json", **streams)
    hub = Hub(json.loads(process.stdout.readline())["url"])
    os.environ["KXM_SERVER_URL"] = hub.url
    options = ["--name", "coordinator", "--project", "product", "--harness", "coordinator"]
    environment = os.environ | {"KXM_AUTH_TOKEN": project_token}
    streams["stdout"] = subprocess.DEVNULL
    worker = start_kxm(stack, "agent", "worker", *options, env=environment, **streams)
    while not hub.health()["agents"]:
        if worker.poll() is not None:
            sys.exit(f"`kxm agent worker` exited with code {worker.returncode}")
        time.sleep(0.05)
    payload = json.loads((HUB_EXAMPLE / "jira-issue-updated.json").read_bytes())
    for number, event in ((318, "updated"), (321, "updated"), (325, "created")):
        payload["issue"]["key"], payload["webhookEvent"] = f"SHOP-{number}", f"jira:issue_{event}"
        body = json.dumps(payload).encode()
        headers = {
            "content-type": "application/json",
            "x-hub-signature": sign_body(os.environ["JIRA_WEBHOOK_SECRET"], body),
            "x-atlassian-webhook-identifier": f"delivery-{number}",
        }
        fetch_response("POST", f"{hub.url}/v1/webhooks/jira-development", headers, body, 30)


def record_history() -> None:
    drive_run("default", "hour-length", "An hour is parsed as 360 seconds")
    drive_run("default", "day-unit", "Accept `d` as a unit", fail="implement")
    for name, prompt, outcome in (
        ("compound-durations", "Parse 1h30m as the sum of its parts", "passed"),
        ("regex-rewrite", "Replace the parser with one regular expression", "rejected"),
    ):
        run = drive_run("reviewed", name, prompt)
        run.decide(outcome, "Reviewed the plan.")
        if run.drive() == "waiting":
            run.signal("ci", "passed", "All checks passed.")
            run.drive()


def start_live_runs() -> None:
    drive_run("reviewed", "timeout-parsing", "Fix the timeouts that the scheduler misreads")
    run = drive_run("reviewed", "retry-delays", "Correct the retry delays in the configuration")
    run.decide("passed", "The plan is small and has a test.")
    run.drive()
    for workflow, name, prompt, delay in (
        ("default", "cache-expiry", "Cache entries expire ten times too early", "15"),
        ("reviewed", "session-length", "Sessions of 1h30m end after one hour", "5"),
    ):
        Runtime().start(workflow, prompt, name=name, parameters={"delay": delay}).detach()


def drive_run(workflow: str, name: str, prompt: str, **parameters: str) -> Run:
    run = Runtime().start(workflow, prompt, name=name, parameters={"delay": "0", **parameters})
    run.drive()
    return run


def edit_workflow() -> None:
    """Leave an uncommitted edit, which has a lint finding and a diff against HEAD."""
    path = Path(".kxm/workflows/default.yaml")
    text = path.read_text(encoding="utf-8").replace("maxTransitions: 2}", "maxTransitions: 3}")
    path.write_text(text, encoding="utf-8")


def cancel_runs() -> None:
    runtime = Runtime()
    for stored_run in runtime.list_runs(limit=1000):
        runtime.open(stored_run.row.id).cancel()


def start_kxm(stack: ExitStack, *arguments: str, **options) -> subprocess.Popen:
    """Start a command that `stack` terminates."""
    process = stack.enter_context(subprocess.Popen([*KXM, *arguments], **options))
    stack.callback(process.terminate)
    return process


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    with ExitStack() as cleanup, suppress(KeyboardInterrupt):
        main(cleanup)
