"""`kxm hub start`, `view` and `stop`, as processes."""

import json
import os
import sqlite3
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack, closing

import pytest

from kxm_compile.base.errors import KxmError
from kxm_exec.hub.model.settings import HubSettings
from kxm_exec.hub.services.event_log import EventLog
from kxm_exec.hub.services.tokens import get_tokens_path, resolve_unsaved_tokens
from tests.support import build_hub_definition, build_stage, run_kxm, write_files
from tests.support.hubs import build_bearer_header, build_hub_environment, start_hub_process

DEFINITIONS = [build_hub_definition(build_stage("work"))]
WORKER_SCRIPT = """
import time
from kxm_exec.base.hub_workspace import HubWorkspace
from kxm_exec.process.pid_files import hold_pid_file
with hold_pid_file(HubWorkspace(), "worker", "alpha"):
    print(flush=True)
    time.sleep(120)
"""


def test_start_view_and_stop(working_directory):
    with (
        start_hub_process(working_directory, DEFINITIONS, KXM_AUTH_TOKEN="") as hub,
        subprocess.Popen([sys.executable, "-c", WORKER_SCRIPT], stdout=subprocess.PIPE) as worker,
    ):
        try:
            store_path = working_directory / ".kxm/state/hub.db"
            assert (
                hub.banner == f"kxm hub listening at {hub.url}; storage={store_path}; auth=token\n"
            )
            assert hub.url.startswith("http://127.0.0.1:")
            assert (store_path.parent / ".gitignore").read_text() == "*\n"
            token = json.loads(get_tokens_path().read_bytes())["admin"]
            metrics = hub.request("GET", "/metrics", None, build_bearer_header(token)).body
            assert "# TYPE kxm_online_agents gauge\nkxm_online_agents 0.0\n" in metrics
            view_result = run_kxm("hub", "view", env={"KXM_SERVER_URL": hub.url})
            assert view_result.stdout == "hub health=true ready=true · loopback hub\n"
            second_start = run_kxm("hub", "start", env=build_hub_environment(DEFINITIONS))
            assert second_start.returncode == 1 and "hub_already_running" in second_start.stderr
            port_conflict_environment = build_hub_environment(
                [], KXM_PORT=str(hub.port), KXM_DATA_PATH=":memory:"
            )
            assert (
                "cannot listen on 127.0.0.1"
                in run_kxm("hub", "start", env=port_conflict_environment).stderr
            )
            worker.stdout.readline()
            assert run_kxm("hub", "stop", "--dry-run").stdout.startswith("would stop hub")
            stop_result = json.loads(run_kxm("hub", "stop", "--json", "--wait-ms", 30_000).stdout)
        finally:
            worker.kill()
        assert stop_result["stopped"] == [
            f"hub (pid {hub.process.pid})",
            f"worker alpha (pid {worker.pid})",
        ]
        assert hub.process.wait() == 0
        assert (
            token
            not in hub.process.stdout.read().decode() + (working_directory / "hub.log").read_text()
        )
    assert run_kxm("hub", "view", env={"KXM_SERVER_URL": hub.url}).returncode == 1


def test_stop_ignores_a_process_with_a_reused_pid(working_directory):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as unrelated_process:
        record = {"role": "hub", "name": "", "pid": unrelated_process.pid, "started": 1}
        files = {
            "processes/hub-1.json": record,
            "processes/x.json": "{",
            "hub.pid": unrelated_process.pid,
        }
        write_files(working_directory / ".kxm/state", files)
        result = json.loads(run_kxm("hub", "stop", "--json").stdout)
        assert unrelated_process.poll() is None
    assert (result["error"], result["ignored"]) == ("no_pid_files", ["hub-1.json", "x.json"])
    assert (working_directory / ".kxm/state/hub.pid").exists()


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"KXM_WEBHOOK_WORKFLOWS": "{}"}, "must be a JSON array"),
        ({"KXM_WEBHOOK_WORKFLOWS": json.dumps(DEFINITIONS)}, "workflow.secret must be a string"),
        ({"KXM_DATA_PATH": "foreign.db"}, "is not a kxm-toolkit hub store"),
    ],
)
def test_start_fails_for_invalid_configuration(working_directory, setting, message):
    with closing(sqlite3.connect("foreign.db")) as foreign_database:
        foreign_database.execute("CREATE TABLE workflow_runs (record)")
    original_bytes = (working_directory / "foreign.db").read_bytes()
    result = run_kxm("hub", "start", env={"KXM_PORT": "0"} | setting)
    assert result.returncode == 1 and message in result.stderr
    assert (working_directory / "foreign.db").read_bytes() == original_bytes


def test_dry_run_writes_nothing(working_directory):
    result = run_kxm(
        "hub", "start", "--dry-run", env=build_hub_environment(DEFINITIONS, KXM_AUTH_TOKEN="")
    )
    assert result.stdout.startswith("would serve 1 workflow on 127.0.0.1:0")
    assert list(working_directory.iterdir()) == [] and not get_tokens_path().exists()


@pytest.mark.parametrize(
    "tokens", ['{"a": ""}', '{"a": 1}', '["s3cret"]', "{a: s3cret}", '{"a": "s3cret é"}']
)
def test_invalid_token_map_error_omits_the_value(tokens):
    with pytest.raises(KxmError, match="KXM_PROJECT_TOKENS must be") as error:
        resolve_unsaved_tokens({"KXM_PROJECT_TOKENS": tokens})
    assert "s3cret" not in str(error.value)


@pytest.mark.parametrize("port", ["http", "-1", "65536", "²"])
def test_invalid_port_error_names_the_variable(port):
    with pytest.raises(KxmError, match="KXM_PORT must be an integer"):
        HubSettings.from_environment({"KXM_PORT": port})


def test_full_log_pipe_drops_lines_without_blocking():
    read_descriptor, write_descriptor = os.pipe()
    log = EventLog(write_descriptor)
    for _ in range(60_000):
        log({"event": "workflow_started", "padding": "x" * 100})
    metrics = log.render_metrics(Counter())
    os.close(read_descriptor)
    log.close()
    os.close(write_descriptor)
    assert "kxm_webhooks_accepted_total 60000.0\n" in metrics
    assert "kxm_log_lines_dropped_total 0.0\n" not in metrics


def test_hub_stops_while_its_log_and_streams_are_blocked(working_directory):
    os.mkfifo(working_directory / "hub.log")
    with ExitStack() as stack:
        stack.callback(
            os.close, os.open(working_directory / "hub.log", os.O_RDONLY | os.O_NONBLOCK)
        )
        hub = stack.enter_context(start_hub_process(working_directory, DEFINITIONS))
        stack.callback(hub.process.kill)
        agent = hub.register_agent()
        for _ in range(500):  # Enough to fill the log pipe and the socket buffers.
            hub.start_run({"task": "x" * 25_000})
        for path in ("/v1/events", f"/v1/agents/{agent.id}/inbox"):
            connection = stack.enter_context(closing(hub.connect()))
            connection.request("GET", path, headers=agent.headers)
            assert stack.enter_context(connection.getresponse()).status == 200
        incomplete_request = stack.enter_context(closing(hub.connect()))
        incomplete_request.request("POST", "/v1/webhooks/flow", b"{", {"content-length": "9"})
        assert hub.request("GET", "/ready").status == 200
        hub.process.terminate()
        assert hub.process.wait(60) == 0
