"""End-to-end runs with real processes: typed commands, docs/hub.md and the demo."""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from runpy import run_path

import psutil
import pytest

from kxm_exec.queries.hub_runs import list_runs
from kxm_exec.signing import sign_body
from tests.support import EXAMPLES, KXM, ROOT, run_kxm, wait_until, write_files
from tests.support.hub_commands import invoke_command, normalize_output
from tests.support.hubs import RunningHub
from tests.support.manual import read_code_fences
from tests.support.waiting import MonitoredProcess

EXAMPLE = EXAMPLES / "webhook-workflows"


@pytest.fixture
def github(monkeypatch):
    with run_path(EXAMPLE / "fake_github.py")["FakeGitHub"]() as fake_github:
        monkeypatch.setenv("GITHUB_API_URL", fake_github.url)
        yield fake_github


@contextmanager
def start_service(argv, environment):
    """Start a hub or worker, and yield the first output line, which indicates readiness."""
    with MonitoredProcess(argv, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline()
        finally:
            process.terminate()


def parse_hub_url(banner):
    return re.fullmatch(r"kxm hub listening at (\S+); storage=.*; auth=token\n", banner)[1]


def wait_for_idle_run():
    """Return the newest run once it is waiting or finished."""

    def find_idle_run():
        newest_run = list_runs()[0]
        return newest_run if newest_run["status"] != "running" else None

    return wait_until(find_idle_run)


def test_jira_issue_produces_completed_run(working_directory, github, monkeypatch):
    harness = {"argv": ["python", str(EXAMPLE / "scripted_coordinator.py")]}
    harnesses = {"schema": "kxm.harnesses.v1", "harnesses": {"script": harness}}
    write_files(working_directory, {"product/.kxm/harnesses.yaml": harnesses})
    start_secret, signal_secret = "a-high-entropy-start-secret", "a-separate-callback-secret"
    definitions, payload = EXAMPLE / "jira-development.json", EXAMPLE / "jira-issue-updated.json"
    secrets = {"JIRA_WEBHOOK_SECRET": start_secret, "WORKFLOW_SIGNAL_SECRET": signal_secret}

    def run_command(*arguments, **settings):
        result = run_kxm(*arguments, env=settings)
        assert result.returncode == 0, result.stderr
        return result.stdout

    validated = run_command("gate", "validate", "--file", definitions, **secrets)
    assert validated == "validated 1 workflow(s) from file\n"
    assert run_command("lint", definitions)

    with ExitStack() as stack:
        settings = secrets | {
            "KXM_PORT": "0",
            "KXM_AUTH_TOKEN": "the-admin-token",
            "KXM_PROJECT_TOKENS": '{"product":"the-project-token"}',
            "KXM_WEBHOOK_WORKFLOWS_FILE": str(definitions),
        }
        url = parse_hub_url(
            stack.enter_context(start_service([KXM, "hub", "start"], os.environ | settings))
        )
        monkeypatch.setenv("KXM_SERVER_URL", url)

        def deliver_as_jira():
            body = payload.read_bytes()
            headers = {"X-Hub-Signature": sign_body(start_secret, body)}
            headers["X-Atlassian-Webhook-Identifier"] = "jira-1"
            return RunningHub(url, working_directory).request(
                "POST", "/v1/webhooks/jira-development", body, headers
            )

        assert deliver_as_jira().error == (409, "workflow_target_unavailable")
        worker_command = "agent worker --name coordinator --project product --harness script"
        argv = [KXM, *worker_command.split(), "--session-isolation", "workflow"]
        settings = {
            "KXM_AUTH_TOKEN": "the-project-token",
            "KXM_WORKDIR": str(working_directory / "product"),
        }
        assert "online" in stack.enter_context(start_service(argv, os.environ | settings))
        first, retry = deliver_as_jira(), deliver_as_jira()
        run_id = first.body["runId"]
        assert (first.status, retry.status, retry.body["runId"]) == (202, 200, run_id)

        stages = [stage["status"] for stage in wait_for_idle_run()["stages"]]
        assert stages == ["passed", "passed", "passed", "waiting", "pending"]
        watch_command = (
            f"gate github watch --run-id {run_id} --stage-id checks --repo org/repo --pr 42"
        )
        watch_command += " --signal-key github-pr-42-checks --required ci --interval-ms 1"
        settings = {
            "KXM_WORKFLOW_ID": "jira-development",
            "KXM_WORKFLOW_SIGNAL_SECRET": signal_secret,
        }
        watch_output = run_command(*watch_command.split(), **settings, GITHUB_TOKEN="a-token")
        assert (watch_output, wait_for_idle_run()["status"]) == (
            "required GitHub checks passed\n",
            "completed",
        )

        retrospective = working_directory / ".kxm/assets/retrospectives" / f"{run_id}.json"
        wait_until(retrospective.with_suffix(".md").exists)
    retrospective.unlink()
    assert run_command("workflow", "export", run_id) == f"exported {retrospective}\n"
    assert json.loads(retrospective.read_bytes())["counts"]["byCategory"] == {"lesson": 1}
    stored_run = json.loads(run_command("workflow", "get", run_id, "--json"))["run"]
    assert stored_run["stages"][3]["evidence"]["github.check:ci"] == ["conclusion:success"]


def test_hub_page_examples_run_as_written(working_directory, github):
    del github.check_states[0]  # The page uses the default poll interval.
    environment = os.environ | {"TOOLKIT": str(ROOT), "KXM_PORT": "0"}
    exports, last_output = "", ""
    with ExitStack() as stack:
        for language, block in read_code_fences("hub.md"):
            if language == "text":
                assert normalize_output(last_output) == normalize_output(block)
            elif language == "json":
                server = json.loads(block)["mcpServers"]["kxm"]
                assert invoke_command(*server["args"], "--dry-run", **server["env"]).exit_code == 0
            elif re.search("kxm (hub start|agent worker)", block):
                # These commands block their shell, so later blocks run in a new one.
                script = exports + re.sub("^kxm", "exec kxm", block, flags=re.MULTILINE)
                banner = stack.enter_context(start_service(["bash", "-ec", script], environment))
                if "hub start" in block:
                    environment["KXM_SERVER_URL"] = parse_hub_url(banner)
                exports = ""
            else:
                line = block if language == "sh" else f"python <<'END'\n{block}END"
                result = subprocess.run(
                    ["bash", "-ec", exports + line], env=environment, capture_output=True, text=True
                )
                assert result.returncode == 0, block + result.stderr
                last_output = result.stdout
                exports += "".join(re.findall("^export .*\n", block, re.MULTILINE))
                if "KXM_SERVER_URL" in environment:
                    environment["RUN"] = wait_for_idle_run()["id"]
    assert [record["status"] for record in list_runs()] == ["failed", "completed"]


def test_demo_completes_and_leaves_no_files_or_processes(working_directory, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(working_directory))
    result = subprocess.run(
        [sys.executable, EXAMPLE / "demo.py"], capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 0, result.stdout + result.stderr
    for line in "FAKE", "checks failed", "completed: 5 of 5", "# Workflow retrospective":
        assert line in result.stdout
    assert [*working_directory.iterdir(), *os.scandir(os.environ["KXM_STATE_HOME"])] == []
    assert not [
        process
        for process in psutil.process_iter(["cwd"])
        if (process.info["cwd"] or "").startswith(f"{working_directory}/")
    ]
