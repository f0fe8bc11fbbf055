"""Commands and tool sessions during a hub outage."""

import os
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from kxm_exec.client import Unreachable
from kxm_exec.client import hub as hub_module
from kxm_exec.client.session import AgentSession
from tests.support.hub_commands import (
    FLOW,
    build_agent_environment,
    build_registration_environment,
    invoke_json_command,
)
from tests.support.hubs import start_hub_thread
from tests.support.mock_server import start_mock_server

SENDER_COMMANDS = [
    ("workflow", "start", "flow"),
    ("gate", "signal", "run_1", "ci", "passed", "Passed."),
]


@pytest.mark.parametrize("arguments", SENDER_COMMANDS)
def test_sender_retries_with_same_delivery_id(hub, arguments):
    responses = [None, (503, b"", {}), (202, {"runId": "run_1", "duplicate": False}, {})]
    with start_mock_server(lambda _: responses.pop(0)) as server:
        delivery_id = invoke_json_command(*arguments, KXM_SERVER_URL=server.url)["deliveryId"]
    sent_ids = [headers["x-kxm-delivery-id"] for _, headers, _ in server.requests]
    assert sent_ids == [delivery_id] * 3


@pytest.mark.parametrize("arguments", SENDER_COMMANDS)
def test_retry_period_is_configurable(hub, arguments):
    with start_mock_server(lambda _: None) as server:
        invoke_json_command(*arguments, code=1, KXM_SERVER_URL=server.url, KXM_RETRY_MS="0")
    assert len(server.requests) == 1
    assert invoke_json_command(*arguments, code=2, KXM_RETRY_MS="5s")["error"] == "invalid_setting"


@pytest.mark.parametrize("is_under_worker", [True, False])
def test_tool_call_survives_hub_restart(working_directory, monkeypatch, is_under_worker):
    with start_hub_thread(working_directory, [FLOW]) as first_hub:
        coordinator = first_hub.register_agent()
        run_id = first_hub.start_run()
        if not is_under_worker:
            coordinator.delete(f"/agents/{coordinator.id}")
    identity = (
        build_agent_environment(coordinator)
        if is_under_worker
        else build_registration_environment("coordinator")
    )
    connection_failed, real_fetch = Event(), hub_module.fetch_response

    def observe_fetch(*arguments):
        try:
            return real_fetch(*arguments)
        except Unreachable:
            connection_failed.set()
            raise

    def send_checkpoint(agent):
        return agent.checkpoint(run_id, "build", "passed", "Done.", evidence={"changed files": "a"})

    monkeypatch.setattr(hub_module, "fetch_response", observe_fetch)
    session = AgentSession(os.environ | identity | {"KXM_SERVER_URL": first_hub.url})
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(session.call_as_agent, send_checkpoint)
        assert connection_failed.wait(60)
        with start_hub_thread(working_directory, [FLOW], KXM_PORT=str(first_hub.port)), session:
            assert future.result()["run"]["currentStage"] == "checks"


def test_possibly_delivered_checkpoint_is_not_retried(hub):
    arguments = ["workflow", "checkpoint", "run_1", "build", "failed", "Failed."]
    with start_mock_server(lambda _: None) as server:
        invoke_json_command(
            *arguments,
            code=1,
            KXM_SERVER_URL=server.url,
            **build_agent_environment(hub.coordinator),
        )
    assert len(server.requests) == 1
