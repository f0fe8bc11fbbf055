"""`kxm agent worker` with the real programs."""

import os
import re
import shlex

import pytest

from kxm_exec.harness import HarnessCall, build_harnesses, invoke_harness
from tests.support import KXM, wait_until, write_files
from tests.support.hubs import start_hub_thread
from tests.support.workers import FLOW, read_stored_run, start_worker_process, wait_for_reply
from tests.vendors.project import MODELS
from tests.vendors.responses import CallMcpTool, RunCommand, Text


@pytest.fixture
def hub(tmp_path):
    with start_hub_thread(tmp_path / "hub", [FLOW]) as hub:
        yield hub


def start_worker(hub, vendor, directory):
    directory.mkdir()
    return start_worker_process(
        hub.url, directory, "--harness", vendor, "--model", MODELS[vendor][1]
    )


def build_checkpoint(vendor, request, stage_id):
    run_id = re.search(r"run_[0-9a-f]{8,}", request.text)[0]
    if vendor == "pi":
        argv = ["kxm", "workflow", "checkpoint", run_id, stage_id, "passed", "Done."]
        return RunCommand(shlex.join(argv))
    arguments = {"runId": run_id, "stageId": stage_id, "status": "passed", "summary": "Done."}
    return CallMcpTool("kxm", "kxm_workflow_checkpoint", arguments)


def test_coordinator_completes_hub_run(vendor, hub, model_server, tmp_path):
    model_server.set_script(
        lambda request: build_checkpoint(vendor, request, "build"),
        lambda request: build_checkpoint(vendor, request, "ship"),
        Text("Both stages passed."),
    )
    with start_worker(hub, vendor, tmp_path / "work"):
        run_id = hub.start_run()
        wait_until(lambda: len(model_server.requests) >= 3)
    assert read_stored_run(hub, run_id)[0]["status"] == "completed"


def test_peer_resumes_its_conversation(vendor, hub, model_server, tmp_path):
    model_server.set_script(Text("First answer."), Text("Second answer."))
    sender = hub.register_agent("sender")
    with start_worker(hub, vendor, tmp_path / "work"):
        for expected in ("First answer.", "Second answer."):
            message = sender.send_message("coordinator", correlationId="topic").body["message"]
            assert wait_for_reply(sender, message["id"]) == expected
    assert "First answer." in model_server.requests[-1].text


@pytest.mark.parametrize("vendor", ["claude", "codex"])
def test_turn_waits_for_slow_mcp_server(vendor, hub, model_server, tmp_path):
    slow_kxm = write_files(tmp_path / "slow", {"kxm": f'#!/bin/sh\nsleep 4\nexec {KXM} "$@"'})
    (slow_kxm / "kxm").chmod(0o755)
    sender = hub.register_agent("sender")
    variables = {"KXM_SERVER_URL": hub.url, "KXM_PROJECT": "product", "KXM_AGENT_NAME": "sender"}
    variables |= {"KXM_AGENT_ID": sender.id, "KXM_AGENT_KEY": sender.key}
    variables["PATH"] = f"{slow_kxm}{os.pathsep}{os.environ['PATH']}"
    hub.register_agent("listed-peer")
    model_server.set_script(CallMcpTool("kxm", "kxm_list", {}), Text("Done."))
    result = invoke_harness(
        build_harnesses()[vendor],
        HarnessCall(MODELS[vendor][1], uses_hub_tools=True),
        "List the peers.",
        cwd=slow_kxm,
        environment=os.environ | variables,
    )
    assert result.failure is None
    assert "listed-peer" in model_server.requests[1].text
