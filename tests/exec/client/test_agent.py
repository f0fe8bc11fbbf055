from concurrent.futures import ThreadPoolExecutor

import pytest

from kxm_exec.client import Agent, Hub, HubError
from kxm_exec.client.fanout import fan_out_request
from kxm_exec.client.session import AgentSession
from kxm_exec.hub.model import records
from kxm_exec.hub.services import journal
from kxm_exec.integrations.agent_tools.tools import TOOLS
from tests.support import wait_until
from tests.support.hub_commands import (
    build_agent_environment,
    build_registration_environment,
    invoke_json_command,
)
from tests.support.hubs import PROJECT_TOKEN


@pytest.fixture
def register_agent(hub):
    return lambda name: Agent.register(Hub(hub.url, PROJECT_TOKEN), name, "product")


def test_request_and_reply_use_event_stream(register_agent):
    alpha, beta = register_agent("alpha"), register_agent("beta")
    first_message = alpha.send("beta", "café 😀\nsecond line")
    with beta.events() as stream:
        events = iter(stream)
        assert next(events).data["agent"]["name"] == "beta"
        event_type, data = next(events)
        assert (event_type, data["message"]["content"]) == ("message", "café 😀\nsecond line")
        assert beta.ack(first_message["id"])["status"] == "delivered"
        assert alpha.await_reply(first_message["id"], 0)["status"] == "delivered"
        second_message = alpha.send("beta", "never mind")
        alpha.cancel(second_message["id"])
        assert [next(events).type, next(events).type] == ["message", "cancelled"]
    assert [message["id"] for message in beta.inbox()] == [first_message["id"]]
    beta.reply(first_message["id"], "done")
    assert alpha.await_reply(first_message["id"])["reply"]["content"] == "done"


def test_another_thread_can_interrupt_stream(register_agent):
    with register_agent("alpha").events() as stream, ThreadPoolExecutor() as pool:
        events = iter(stream)
        next(events)
        remaining_events = pool.submit(list, events)
        stream.interrupt()
        assert remaining_events.result(60) == []


def test_hub_error_has_code_and_details(hub, register_agent):
    with pytest.raises(HubError) as caught:
        register_agent("alpha").run(hub.start_run())
    assert (caught.value.status, caught.value.code) == (403, "workflow_forbidden")
    assert caught.value.details["assignedCoordinatorName"] == "coordinator"
    with pytest.raises(HubError, match="register again"):
        Agent(Hub(hub.url), hub.coordinator.id, "wrong").events()


def test_fanout_reports_each_peer_and_is_idempotent(register_agent):
    alpha, beta, _ = register_agent("alpha"), register_agent("beta"), register_agent("gamma")
    request_fields = {"content": "Review?", "idempotency_key_prefix": "review-1"}
    with ThreadPoolExecutor() as pool:
        future = pool.submit(fan_out_request, alpha, ["nobody", "beta"], **request_fields)
        beta.reply(wait_until(beta.inbox)[0]["id"], "Fine.")
        missing, replied = future.result(60)
    assert (missing["status"], replied["reply"]) == ("error", "Fine.")
    repeated, unanswered = fan_out_request(alpha, ["beta", "gamma"], **request_fields, timeout_ms=0)
    assert (repeated, unanswered["status"], beta.inbox()) == (replied, "pending", [])


def test_session_registers_again_after_key_is_replaced(hub, register_agent):
    with AgentSession(
        {"KXM_SERVER_URL": hub.url, **build_registration_environment("alpha")}
    ) as session:
        first = session.call_as_agent(Agent.heartbeat)
        hub.advance_clock(60_000)
        register_agent("alpha").leave()
        assert session.call_as_agent(Agent.heartbeat)["id"] == first["id"]
    assert [agent["name"] for agent in register_agent("beta").peers()] == ["beta"]


def test_journal_tool_enums_match_hub():
    properties = TOOLS["kxm_workflow_record"].build_schema()["properties"]
    enum_values = [tuple(properties[name]["enum"]) for name in ("category", "area", "severity")]
    assert enum_values == [journal.CATEGORIES, records.AREAS, journal.SEVERITIES]


def test_inbox_and_runs_span_multiple_pages(hub):
    run_ids = [hub.start_run() for _ in range(201)]
    agent = Agent(Hub(hub.url), hub.coordinator.id, hub.coordinator.key)
    assert [message["workflowRunId"] for message in agent.inbox()] == run_ids
    assert sorted(run["id"] for run in agent.runs()) == sorted(run_ids)


def test_hop_limit_stops_forwarding_loop(hub):
    alpha, beta = hub.register_agent("alpha"), hub.register_agent("beta")
    message_id = alpha.send_message("beta").body["message"]["id"]

    def forward_request(sender, target, code=0):
        environment = build_agent_environment(sender) | {"KXM_MESSAGE_ID": message_id}
        return invoke_json_command(
            "peer", "send", target.id, "What do you think?", code=code, **environment
        )

    for sender, target in [(beta, alpha), (alpha, beta)] * 2:
        message_id = forward_request(sender, target)["messageId"]
    assert forward_request(beta, alpha, code=1)["code"] == "hop_limit_reached"
