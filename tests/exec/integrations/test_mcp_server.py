"""`kxm mcp`, through the official SDK's client."""

import json
import os
import subprocess
import sys

import anyio
from mcp import Client, StdioServerParameters

from kxm_exec.client.session import AgentSession
from kxm_exec.integrations.agent_tools.tools import TOOLS
from kxm_exec.integrations.mcp_server import build_server
from tests.support import KXM, wait_until
from tests.support.hub_commands import (
    build_agent_environment,
    build_registration_environment,
    invoke_command,
)
from tests.support.waiting import MonitoredProcess


async def call_tool(client, name, *, is_error=False, **arguments):
    result = await client.call_tool(name, arguments)
    assert result.is_error == is_error, result
    return json.loads(result.content[0].text)


def test_client_coordinates_run_over_stdio(hub):
    hub.coordinator.delete(f"/agents/{hub.coordinator.id}")
    environment = os.environ | build_registration_environment("coordinator")

    async def coordinate_run():
        async with Client(
            StdioServerParameters(command=KXM, args=["mcp"], env=environment)
        ) as client:
            assert [tool.name for tool in (await client.list_tools()).tools] == list(TOOLS)
            wait_until(lambda: hub.find_log_lines("agent_resumed"))
            run_id = hub.start_run()
            [prompt] = (await call_tool(client, "kxm_inbox"))["messages"]
            assert (await call_tool(client, "kxm_workflow_list"))["runs"][0]["id"] == run_id
            checkpoint_arguments = {
                "runId": run_id,
                "stageId": "build",
                "status": "passed",
                "summary": "Built é.",
            }
            failure = await call_tool(
                client, "kxm_workflow_checkpoint", **checkpoint_arguments, is_error=True
            )
            assert failure["missingRequirements"] == ["changed files"]
            evidence = {"changed files": "a.py"}
            await call_tool(
                client,
                "kxm_workflow_checkpoint",
                **checkpoint_arguments,
                evidence=evidence,
                outcome=None,
            )
            wait_arguments = {
                "runId": run_id,
                "stageId": "checks",
                "signalKey": "ci",
                "summary": "CI",
            }
            await call_tool(client, "kxm_workflow_wait", **wait_arguments)
            await call_tool(client, "kxm_reply", messageId=prompt["id"], content="Waiting.")
            hub.send_signal(run_id, evidence={"github.check:ci": "success"})
            return (await call_tool(client, "kxm_workflow_get", runId=run_id))["run"]

    final_run = anyio.run(coordinate_run)
    assert (final_run["status"], final_run["stages"][0]["summary"]) == ("completed", "Built é.")
    wait_until(lambda: len(hub.find_log_lines("agent_left")) == 2)


def test_fanout_does_not_block_other_calls_and_errors_are_explained(hub):
    alpha, replies = hub.register_agent("alpha"), []

    async def send_fanout(client):
        replies.append(await call_tool(client, "kxm_fanout", targets=["alpha"], content="Approve?"))

    async def run_client():
        server = build_server(AgentSession(os.environ | build_agent_environment(hub.coordinator)))
        async with Client(server) as client, anyio.create_task_group() as tasks:
            tasks.start_soon(send_fanout, client)
            [question] = await anyio.to_thread.run_sync(wait_until, alpha.get_inbox)
            assert "kxm_inbox" in (await call_tool(client, "kxm_inbx", is_error=True))["error"]
            assert "runId" in (await call_tool(client, "kxm_workflow_get", is_error=True))["error"]
            assert len((await call_tool(client, "kxm_list"))["agents"]) == 2
            alpha.send_reply(question["id"], "Yes.")

    anyio.run(run_client)
    assert replies[0]["responses"][0]["reply"] == "Yes."


def test_server_deregisters_on_sigterm(hub):
    environment = os.environ | build_registration_environment("alpha")
    with MonitoredProcess([KXM, "mcp"], stdin=subprocess.PIPE, env=environment) as server:
        wait_until(lambda: len(hub.find_log_lines("agent_registered")) == 2)
        server.terminate()
        assert server.wait(60) == 143
    assert len(hub.find_log_lines("agent_left")) == 1


def test_missing_sdk_error_has_install_command(hub, monkeypatch):
    assert invoke_command(
        "mcp", "--dry-run", **build_registration_environment("alpha")
    ).stdout.startswith("would serve 14 tools")
    monkeypatch.setitem(sys.modules, "mcp", None)
    [line] = invoke_command("mcp").stderr.splitlines()
    assert line.endswith("pip install 'kxm-toolkit[mcp]'")
