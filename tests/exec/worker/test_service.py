"""`kxm agent worker` as a process: its settings, its tools, and crashes on either side."""

import re
import subprocess
import threading
from contextlib import ExitStack
from pathlib import Path

import pytest

import kxm_exec.worker
from kxm_exec.base.directories import get_state_home
from kxm_exec.cli.agents.commands import worker as worker_command
from kxm_exec.process import identify_process
from kxm_exec.worker import service
from tests.support import run_kxm, wait_until, write_files
from tests.support.hub_commands import invoke_command, invoke_json_command
from tests.support.hubs import PROJECT_TOKEN, start_hub_process, start_hub_thread
from tests.support.manual import read_code_blocks, read_page
from tests.support.mock_server import start_mock_server
from tests.support.workers import (
    FLOW,
    SCRIPT_PRELUDE,
    read_stored_run,
    start_worker_process,
    start_worker_thread,
    wait_for_log_lines,
    wait_for_reply,
)

WORKER_COMMAND = ("agent", "worker", "--name", "coordinator", "--project", "product")

CLI_CHECKPOINT_SCRIPT = """
import os, subprocess
for stage in "build", "ship":
    argv = ["kxm", "workflow", "checkpoint", os.environ["KXM_RUN_ID"], stage, "passed", "Done."]
    subprocess.run(argv, check=True, capture_output=True)
"""
MCP_CHECKPOINT_SCRIPT = """
import json, os, subprocess, tomllib
if "-c" in options:
    server = tomllib.loads("\\n".join(options["-c"]))["mcp_servers"]["kxm"]
    environment = {name: os.environ[name] for name in ["PATH", *server["env_vars"]]}
else:
    server, environment = json.loads(options["--mcp-config"][0])["mcpServers"]["kxm"], None
pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": environment}
with subprocess.Popen([server["command"], *server["args"]], **pipes) as mcp_server:
    def send_rpc(method, params, **fields):
        line = json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **fields})
        print(line, file=mcp_server.stdin, flush=True)
        return fields and mcp_server.stdout.readline()
    handshake = {"protocolVersion": "2025-06-18", "capabilities": {}}
    send_rpc("initialize", handshake | {"clientInfo": {"name": "fake", "version": "1"}}, id=0)
    send_rpc("notifications/initialized", {})
    for stage in "build", "ship":
        fields = {"runId": os.environ["KXM_RUN_ID"], "stageId": stage, "status": "passed"}
        call = {"name": "kxm_workflow_checkpoint", "arguments": fields | {"summary": "Done."}}
        send_rpc("tools/call", call, id=stage)
"""


@pytest.fixture
def settings(hub):
    return {"KXM_SERVER_URL": hub.url, "KXM_AUTH_TOKEN": PROJECT_TOKEN}


def test_no_turn_starts_if_definitions_file_becomes_unreadable(hub, fake_agents, working_directory):
    definitions = write_files(working_directory, {"hub.json": [FLOW]}) / "hub.json"
    peer = hub.register_agent("asker")
    with start_worker_process(
        hub.url, working_directory, KXM_WEBHOOK_WORKFLOWS_FILE="hub.json"
    ) as worker:
        definitions.unlink()
        message_path = f"/messages/{peer.send_message('coordinator').body['message']['id']}"
        wait_until(
            lambda: worker.poll() is not None or "reply" in peer.get(message_path).body["message"]
        )
        assert peer.get(message_path).body["message"]["status"] == "delivered"
        assert "KXM_WEBHOOK_WORKFLOWS_FILE cannot be read" in worker.read_log()
    assert fake_agents.read_calls() == []


def test_worker_coordinates_with_only_agent_credentials(hub, fake_agents, working_directory):
    fake_agents.set_script(CLI_CHECKPOINT_SCRIPT)
    # Another `kxm` on PATH and a `kxm_exec` package in the working directory are both ignored.
    write_files(
        working_directory,
        {"fake-agents/kxm": "#!/bin/sh\nexit 9\n", "my work/kxm_exec/__init__.py": "1/0"},
    )
    (fake_agents.directory / "kxm").chmod(0o755)
    options = ["--model", "v/m", "--session-isolation", "workflow", "--tools", "read,bash"]
    secrets = {
        "KXM_WORKFLOW_SECRET": "a-start-secret",
        "KXM_WORKDIR": str(working_directory / "my work"),
    }
    with start_worker_process(hub.url, working_directory, *options, **secrets) as worker:
        run_id = hub.start_run()
        wait_until(lambda: "replied" in worker.read_log())
        assert run_kxm("hub", "stop", "--wait-ms", 30_000).stdout.startswith("stopped worker")
        assert worker.wait() == 0
    assert read_stored_run(hub, run_id)[0]["status"] == "completed"
    assert hub.find_log_lines("agent_left")
    [call] = fake_agents.read_calls()
    assert call["cwd"] == str(working_directory / "my work")
    assert call["options"]["--tools"] == ["read,bash"]
    assert not {PROJECT_TOKEN, "a-start-secret"} & set(call["environment"].values())
    exposed_text = f"{call['argv']}{call['prompt']}{worker.read_log()}"
    assert call["environment"]["KXM_AGENT_KEY"] not in exposed_text


@pytest.mark.parametrize("harness", ["claude", "codex"])
def test_mcp_settings_connect_to_hub(hub, fake_agents, working_directory, harness):
    fake_agents.set_script(MCP_CHECKPOINT_SCRIPT)
    with start_worker_thread(hub.url, working_directory, harness) as log:
        run_id = hub.start_run()
        wait_until(lambda: len(log) > 1)
    assert read_stored_run(hub, run_id)[0]["status"] == "completed", log


def test_each_command_in_turn_prompt_exists():
    text = (
        Path(kxm_exec.worker.__file__).with_name("turn_prompt.md.jinja").read_text(encoding="utf-8")
    )
    lines = re.findall(r"^- kxm_\w+: `kxm (\w+) (\w+)(.*)", text, re.MULTILINE)
    assert len(lines) == 9
    for group, name, remainder in lines:
        usage = invoke_command(group, name, "--help")
        assert usage.exit_code == 0
        assert all(flag in usage.output for flag in re.findall(r"--[\w-]+", remainder))


def test_turn_continues_through_hub_restart(fake_agents, working_directory):
    fake_agents.set_script(
        f"{SCRIPT_PRELUDE}\npost_checkpoint('build'); wait_for_file()\n"
        "post_checkpoint('ship'); print('Shipped.')"
    )
    with (
        start_hub_process(working_directory, [FLOW]) as first,
        start_worker_process(first.url, working_directory) as worker,
    ):
        run_id = first.start_run()
        # The store shows the checkpoint before the fake agent receives the response.
        wait_until((fake_agents.directory / "holding").exists)
        assert read_stored_run(first, run_id)[0]["currentStage"] == "ship"
        first.process.kill()
        wait_until(lambda: "retrying" in worker.read_log())
        with start_hub_process(working_directory, [FLOW], KXM_PORT=str(first.port)) as second:
            wait_until(lambda: "reconnected to the hub" in worker.read_log())
            (fake_agents.directory / "go").touch()
            wait_until(lambda: "replied" in worker.read_log())
            assert read_stored_run(second, run_id)[0]["status"] == "completed"
            assert len(fake_agents.read_calls()) == 1


def test_turns_during_hub_outage_do_not_fail_run(fake_agents, working_directory):
    script = "if turn < 4: wait_for_file(f'go-{turn}')\n"
    script += "else: post_checkpoint('build'); post_checkpoint('ship')"
    fake_agents.set_script(f"{SCRIPT_PRELUDE}\n{script}")
    with ExitStack() as hub_stack:
        hub = hub_stack.enter_context(start_hub_thread(working_directory, [FLOW]))
        with start_worker_thread(hub.url, working_directory) as log:
            run_id = hub.start_run()
            for turn in 1, 2, 3:
                wait_until(lambda turn=turn: len(fake_agents.read_calls()) == turn)
                hub_stack.close()
                (fake_agents.directory / f"go-{turn}").touch()
                wait_until(lambda turn=turn: len(wait_for_log_lines(log, "retrying")) >= turn)
                hub = hub_stack.enter_context(
                    start_hub_thread(working_directory, [FLOW], KXM_PORT=str(hub.port))
                )
            wait_for_log_lines(log, "replied")
    assert read_stored_run(hub, run_id)[0]["status"] == "completed"


def test_reply_survives_hub_and_worker_crash(fake_agents, working_directory):
    fake_agents.set_script(f"{SCRIPT_PRELUDE}\nwait_for_file(); print('An expensive reply.')")
    with (
        start_hub_process(working_directory, [FLOW]) as first,
        start_worker_process(first.url, working_directory) as worker,
    ):
        message_id = first.register_agent("asker").send_message("coordinator").body["message"]["id"]
        wait_until(fake_agents.read_calls)
        first.process.kill()
        first.process.wait()
        (fake_agents.directory / "go").touch()
        wait_until(lambda: list(get_state_home().rglob("answer-*")))
        worker.kill()
    with (
        start_hub_process(working_directory, [FLOW], KXM_PORT=str(first.port)) as hub,
        start_worker_thread(hub.url, working_directory),
    ):
        assert wait_for_reply(hub.register_agent("asker"), message_id) == "An expensive reply."
    assert len(fake_agents.read_calls()) == 1


@pytest.mark.parametrize("stop_method", ["kill", "terminate"])
def test_worker_stopped_during_turn_preserves_run_and_leaves_no_harness(
    hub, fake_agents, working_directory, stop_method
):
    fake_agents.set_script(
        f"{SCRIPT_PRELUDE}\nif turn == 1: wait_for_file()\n"
        "post_checkpoint('build'); post_checkpoint('ship')"
    )
    with start_worker_process(hub.url, working_directory) as worker:
        run_id = hub.start_run()
        [call] = wait_until(fake_agents.read_calls)
        getattr(worker, stop_method)()
        worker.wait()
    wait_until(lambda: identify_process(call["pid"]) is None)
    with start_worker_thread(hub.url, working_directory):
        wait_until(lambda: hub.find_log_lines("message_replied"))
    assert read_stored_run(hub, run_id)[0]["status"] == "completed"
    assert "was interrupted" in fake_agents.read_calls()[1]["prompt"]


def test_rejected_name_or_token_ends_worker(hub, fake_agents, working_directory, settings):
    def get_startup_error(**overrides):
        result = run_kxm(*WORKER_COMMAND, env=settings | overrides)
        assert result.returncode == 1
        return result.stderr

    assert "invalid_auth" in get_startup_error(KXM_AUTH_TOKEN="a-wrong-token")
    hub.register_agent("coordinator")
    assert "is already online" in get_startup_error()


@pytest.mark.parametrize(
    ("options", "overrides", "code", "error"),
    [
        ([], {"KXM_AUTH_TOKEN": ""}, 2, "project_token_missing"),
        ([], {"KXM_WORKDIR": "missing"}, 2, "workdir_missing"),
        ([], {"KXM_WORKDIR": "~no-such-user/src"}, 2, "workdir_missing"),
        ([], {"KXM_WEBHOOK_WORKFLOWS_FILE": "absent.json"}, 2, "workflow_source_invalid"),
        ([], {"PATH": "missing"}, 1, "program_missing"),
        (["--harness", "grok"], {}, 2, "harness_unknown"),
        (["--harness", "codex", "--tools", "read"], {}, 2, "harness_unsupported"),
        (["--max-cost", "nan"], {}, 2, "usage_error"),
        (["--turn-timeout", "0s"], {}, 2, "usage_error"),
        (["--concurrency", "2", "--session-isolation", "off"], {}, 2, "usage_error"),
        (["--base", "main", "--in-place"], {}, 2, "usage_error"),
        (["--base", "main"], {}, 1, "base_unknown"),
        (["--tools", "raed"], {}, 2, "harness_unsupported"),
    ],
)
def test_invalid_settings_are_rejected_at_startup(
    fake_agents, settings, options, overrides, code, error
):
    failure = invoke_json_command(
        *WORKER_COMMAND, "--dry-run", *options, code=code, **settings | overrides
    )
    assert failure["error"] == error


def test_invalid_harness_file_is_reported(working_directory, settings):
    write_files(
        working_directory,
        {".kxm/harnesses.yaml": "schema: kxm.harnesses.v1\nharnesses:\n  custom: {}\n"},
    )
    failure = invoke_json_command(*WORKER_COMMAND, "--dry-run", code=1, **settings)
    assert failure["diagnostics"][0]["line"] == 3


def test_name_and_project_are_required(settings):
    assert invoke_command("agent", "worker", "--dry-run", **settings).exit_code == 2


def test_dry_run_warns_and_does_not_register(hub, fake_agents, settings):
    result = invoke_command(
        *WORKER_COMMAND, "--dry-run", "--read-only", "--tools", "read,kxm_send", **settings
    )
    assert result.stdout.startswith("would run worker coordinator in product")
    assert "does not restrict the hub's tools" in result.stderr
    assert "can answer but not coordinate" in result.stderr
    assert not hub.find_log_lines("agent_registered")


def test_workers_page_starts_worker_and_lists_every_option(
    hub, fake_agents, working_directory, monkeypatch
):
    option_names = {param.opts[0] for param in worker_command.params} - {"--json", "--workspace"}
    assert option_names <= set(re.findall(r"`(--[\w-]+)`", read_page("workers.md")))
    script = read_code_blocks("workers.md", "sh")[0].replace("\nkxm ", "\nexec kxm ")
    script = script.replace("http://127.0.0.1:7331", hub.url)
    script = script.replace("replace-with-the-project-token", PROJECT_TOKEN)
    monkeypatch.setenv("HOME", str(write_files(working_directory, {"src/product/README": ""})))
    with subprocess.Popen(["bash", "-c", script], stdout=subprocess.PIPE, text=True) as worker:
        banner = worker.stdout.readline()
        worker.terminate()
    assert banner.startswith("kxm worker coordinator online in product")
    assert worker.returncode == 0


def test_heartbeats_keep_busy_worker_online(hub, fake_agents, working_directory, monkeypatch):
    monkeypatch.setattr(service, "RENEWAL_INTERVAL_SECONDS", 0.02)
    fake_agents.set_script(f"{SCRIPT_PRELUDE}\nwait_for_file()")
    peer = hub.register_agent("asker")

    def get_last_seen_time():
        agents = peer.get("/agents").body["agents"]
        return next(agent["lastSeenAt"] for agent in agents if agent["name"] == "coordinator")

    with start_worker_thread(hub.url, working_directory):
        hub.start_run()
        wait_until(fake_agents.read_calls)
        initial_time = get_last_seen_time()
        assert wait_until(lambda: get_last_seen_time() > initial_time)


def test_worker_registers_again_with_replaced_hub(fake_agents, working_directory):
    with ExitStack() as worker_stack:
        with start_hub_thread(working_directory / "old") as old_hub:
            worker_stack.enter_context(start_worker_thread(old_hub.url, working_directory))
        with start_hub_thread(working_directory / "new", KXM_PORT=str(old_hub.port)) as new_hub:
            wait_until(lambda: new_hub.find_log_lines("agent_registered"))
            peer = new_hub.register_agent("asker")
            message_id = peer.send_message("coordinator").body["message"]["id"]
            assert wait_for_reply(peer, message_id) == "A reply."


def test_stopped_worker_stays_offline_and_leaves_no_thread(hub, fake_agents, working_directory):
    peer, threads = hub.register_agent("asker"), set(threading.enumerate())
    for _ in range(40):
        with start_worker_thread(hub.url, working_directory):
            pass
        assert set(threading.enumerate()) <= threads
        assert [agent["name"] for agent in peer.get("/agents").body["agents"]] == ["asker"]


def test_proxy_404_during_outage_is_retried(hub, fake_agents, working_directory):
    registration_response = {"agent": {"id": "agt_1"}, "agentKey": "key_1"}

    def respond_as_proxy(path):
        return (
            (200, registration_response, {})
            if path.endswith("/register")
            else (404, b"no backend", {})
        )

    with (
        start_mock_server(respond_as_proxy) as proxy_server,
        start_worker_thread(proxy_server.url, working_directory),
    ):
        wait_until(lambda: sum(path.endswith("/leases") for path, *_ in proxy_server.requests) > 1)
