"""One run of the Jira example, from the signed delivery to the retrospective.

The hub, the worker and the commands are real. The coordinator is a script, GitHub is a local fake,
and this program sends Jira's webhook, so no account or model is needed. Everything runs in a
temporary directory and on loopback.
"""

import json
import os
import re
import secrets
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, chdir, contextmanager, suppress
from pathlib import Path
from typing import Any

from fake_github import FakeGitHub

from kxm_exec.client import Hub
from kxm_exec.client.transport import fetch_response
from kxm_exec.queries.hub_runs import get_run
from kxm_exec.signing import sign_body

EXAMPLE_DIRECTORY = Path(__file__).resolve().parent
KXM = [sys.executable, "-m", "kxm_exec"]
TIMEOUT_SECONDS = 120


def main(stack: ExitStack) -> None:
    print(__doc__.rstrip())
    stack.enter_context(chdir(stack.enter_context(tempfile.TemporaryDirectory())))
    github = stack.enter_context(FakeGitHub())
    project_token = prepare_environment(github)

    print_heading("Validate the definition, then start the hub with it")
    run_kxm("gate validate --file jira-development.json")
    hub_log_path = stack.enter_context(start_kxm("hub start"))
    url = wait_until(
        "the hub to listen", lambda: re.search(r"http://[\d.:]+", read_text(hub_log_path))
    )[0]
    print(f"the hub listens at {url}")
    os.environ["KXM_SERVER_URL"] = url
    hub = Hub(url)

    print_heading("Start the coordinator (FAKE: a script with placeholder evidence)")
    worker_command = "agent worker --name coordinator --project product --harness scripted"
    stack.enter_context(start_kxm(worker_command, KXM_AUTH_TOKEN=project_token))
    wait_until("the coordinator to register", lambda: hub.health()["agents"])

    print_heading("Deliver a signed webhook as Jira would, and once more as its retry")
    run_id = deliver_webhook(hub)["runId"]
    deliver_webhook(hub)

    print_heading("The coordinator passes three stages, then waits for CI with no agent running")
    wait_for_status(run_id, "waiting")
    run_kxm(f"workflow get {run_id}")

    watch_command = f"gate github watch --run-id {run_id} --stage-id checks"
    watch_command += " --signal-key github-pr-42-checks --repo org/repo --pr 42 --required ci"
    print_heading("CI fails (FAKE: GitHub), which uses an attempt and prompts the coordinator")
    github.push_commit("failure")
    run_kxm(f"{watch_command} --interval-ms 200")
    wait_for_status(run_id, "waiting")

    print_heading("CI passes on the next commit, and the coordinator finishes the run")
    github.push_commit("success")
    run_kxm(f"{watch_command} --interval-ms 200")
    wait_for_status(run_id, "completed")
    run_kxm(f"workflow get {run_id}")

    print_heading("Export the run's retrospective")
    run_kxm(f"workflow export {run_id}")
    print(f"\n{read_text(Path('.kxm/assets/retrospectives', f'{run_id}.md'))}")


def prepare_environment(github: FakeGitHub) -> str:
    """Write the demo's files, replace the user's variables and return the project token."""
    shutil.copy(EXAMPLE_DIRECTORY / "jira-development.json", ".")
    harness = {"argv": [sys.executable, str(EXAMPLE_DIRECTORY / "scripted_coordinator.py")]}
    harnesses = {"schema": "kxm.harnesses.v1", "harnesses": {"scripted": harness}}
    Path(".kxm").mkdir()
    Path(".kxm/harnesses.yaml").write_text(json.dumps(harnesses), encoding="utf-8")
    for name in [name for name in os.environ if name.startswith(("KXM_", "GITHUB_", "GH_"))]:
        del os.environ[name]
    project_token = secrets.token_urlsafe()
    os.environ.update(
        JIRA_WEBHOOK_SECRET=secrets.token_urlsafe(),
        WORKFLOW_SIGNAL_SECRET=secrets.token_urlsafe(),
        KXM_AUTH_TOKEN=secrets.token_urlsafe(),
        KXM_PROJECT_TOKENS=json.dumps({"product": project_token}),
        KXM_WEBHOOK_WORKFLOWS_FILE="jira-development.json",
        KXM_WORKFLOW_ID="jira-development",
        KXM_STATE_HOME=str(Path("state").absolute()),
        KXM_PORT="0",
        GITHUB_API_URL=github.url,
        GITHUB_TOKEN="dummy-github-token",
    )
    return project_token


def deliver_webhook(hub: Hub) -> dict:
    body = (EXAMPLE_DIRECTORY / "jira-issue-updated.json").read_bytes()
    headers = {
        "content-type": "application/json",
        "x-hub-signature": sign_body(os.environ["JIRA_WEBHOOK_SECRET"], body),
        "x-atlassian-webhook-identifier": "demo-delivery-1",
    }
    response = fetch_response("POST", f"{hub.url}/v1/webhooks/jira-development", headers, body, 30)
    print(f"POST /v1/webhooks/jira-development\n{response.status} {response.body.decode()}")
    return json.loads(response.body)


def print_heading(text: str) -> None:
    print(f"\n== {text}\n")


def run_kxm(command: str) -> None:
    print(f"$ kxm {command}", flush=True)
    subprocess.run([*KXM, *shlex.split(command)], stderr=subprocess.STDOUT, check=True)


@contextmanager
def start_kxm(command: str, **variables: str) -> Iterator[Path]:
    """Run a `kxm` command in the background, and yield the path of its log."""
    print(f"$ kxm {command} &")
    log_path = Path(f"{command.split()[0]}.log")
    with log_path.open("wb") as output:
        argv, environment = [*KXM, *shlex.split(command)], os.environ | variables
        process = subprocess.Popen(argv, env=environment, stdout=output, stderr=output)
    try:
        yield log_path
    except Exception:
        print(f"\nThe log of `kxm {command}`:\n{read_text(log_path)}", file=sys.stderr)
        raise
    finally:
        process.terminate()
        process.wait()


def wait_for_status(run_id: str, status: str) -> None:
    wait_until(f"the run to be {status}", lambda: get_run(run_id)[0]["status"] == status)


def wait_until(description: str, predicate: Callable[[], Any]) -> Any:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (result := predicate()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"timed out after {TIMEOUT_SECONDS} s waiting for {description}")
        time.sleep(0.05)
    return result


def read_text(path: Path) -> str:
    return path.read_text(encoding="utf-8")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    with ExitStack() as cleanup, suppress(KeyboardInterrupt):
        main(cleanup)
