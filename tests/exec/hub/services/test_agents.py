"""Agent registration and presence, messages between agents, and event streams."""

import json
from contextlib import contextmanager

import pytest

from kxm_exec.hub.http import paged_list, server, stream
from tests.support.hubs import OTHER_TOKEN, PROJECT_TOKEN, build_bearer_header

REGISTRATION = {"name": "Alpha", "project": "product"}


def send_registration(hub, headers=None):
    return hub.request(
        "POST",
        "/v1/agents/register",
        REGISTRATION,
        build_bearer_header(PROJECT_TOKEN) | (headers or {}),
    )


@contextmanager
def open_event_stream(agent):
    """Yield an iterator of the (name, data) events that follow the stream's `ready` event."""

    def read_events(response):
        while event_line := response.readline().decode().strip():
            data = None if event_line[0] == ":" else json.loads(response.readline()[5:])
            response.readline()
            yield event_line.removeprefix("event: "), data

    connection = agent.hub.connect()
    connection.request("GET", f"/v1/events?agentId={agent.id}", headers=agent.headers)
    with connection.getresponse() as response:
        events = read_events(response)
        name, data = next(events)
        assert (name, data["agent"]["id"]) == ("ready", agent.id)
        yield events


def test_name_can_be_resumed_only_when_offline(start_hub):
    hub = start_hub()
    alpha = hub.register_agent("alpha")
    assert send_registration(hub).error == (409, "duplicate_agent_name")
    assert hub.request("GET", "/health").body == {"ok": True, "agents": 1}
    with open_event_stream(alpha) as events:
        hub.advance_clock(30_000, sweep=False)
        resumed = send_registration(hub).body
        assert list(events) == []
    assert (resumed["resumed"], resumed["agent"]["id"]) == (True, alpha.id)
    assert alpha.get("/agents").error == (401, "invalid_agent_identity")


def test_any_request_renews_the_lease_and_inactivity_expires_it(start_hub):
    hub = start_hub()
    alpha, beta = hub.register_agent("alpha"), hub.register_agent("beta")
    hub.register_agent("omega", "other", OTHER_TOKEN)
    hub.advance_clock(20_000)
    alpha.get_inbox()
    hub.advance_clock(20_000)
    assert [agent["name"] for agent in alpha.get("/agents").body["agents"]] == ["alpha"]
    all_agents = alpha.get("/agents?includeOffline=true").body["agents"]
    assert [agent["presence"] for agent in all_agents] == ["online", "offline"]
    assert alpha.send_message("beta").error == (404, "target_not_found")
    assert alpha.send_message("BETA", allowOffline=True).status == 202
    assert beta.post(f"/agents/{beta.id}/heartbeat").body["agent"]["online"]
    assert len(beta.get_inbox()) == 1


def test_key_survives_a_restart_but_not_token_rotation_or_deregistration(start_hub):
    alpha = start_hub().register_agent("alpha")
    alpha.hub = hub = start_hub()
    assert hub.request("GET", "/health").body["agents"] == 0
    assert alpha.get("/agents").status == 200
    assert send_registration(hub, alpha.headers).body["agentKey"] == alpha.key
    assert alpha.delete(f"/agents/{alpha.id}").status == 204
    assert alpha.get("/agents").error == (401, "invalid_agent_identity")
    assert (
        hub.request(
            "GET", "/v1/agents", None, alpha.headers | build_bearer_header(PROJECT_TOKEN)
        ).status
        == 200
    )
    alpha.hub = start_hub(settings={"KXM_PROJECT_TOKENS": '{"product": "a-new-token"}'})
    assert alpha.get("/agents").error == (401, "invalid_agent_identity")


def test_message_lifecycle_from_send_to_reply(start_hub):
    hub = start_hub()
    alpha, beta, omega = map(hub.register_agent, ("alpha", "beta", "omega"))
    hub.register_agent("outsider", "other", OTHER_TOKEN)
    assert alpha.send_message("outsider").error == (404, "target_not_found")
    assert alpha.send_message(alpha.id).error == (400, "self_target")
    assert alpha.send_message("beta", hops=5).error == (400, "hop_limit_reached")
    message = alpha.send_message("beta", idempotencyKey="k").body["message"]
    assert message.keys() == {
        *("id", "project", "from", "fromName", "to", "toName", "content", "delivery", "hops"),
        *("maxHops", "seq", "status", "createdAt", "expiresAt", "idempotencyKey"),
    }
    assert alpha.send_message("beta", idempotencyKey="k")[:2] == (
        200,
        {"message": message, "idempotent": True},
    )
    assert alpha.send_message("beta", "Different content.", idempotencyKey="k").error == (
        409,
        "idempotency_conflict",
    )
    assert omega.send_message("beta", idempotencyKey="k").status == 202
    path = f"/messages/{message['id']}"
    for reply in (
        omega.get(path),
        alpha.post(f"{path}/ack"),
        alpha.send_reply(message["id"]),
        beta.delete(path),
    ):
        assert reply.error == (403, "message_forbidden")
    assert beta.post(f"{path}/ack").body["message"]["status"] == "delivered"
    beta.send_reply(message["id"], "Fine.")
    assert alpha.get(path).body["message"]["reply"]["content"] == "Fine."
    assert beta.send_reply(message["id"]).error == (409, "duplicate_reply")
    assert alpha.delete(path).error == (409, "invalid_message_state")


def test_stream_delivers_events_to_sender_and_recipient(start_hub):
    hub = start_hub()
    alpha = hub.register_agent("alpha")
    with open_event_stream(alpha) as alpha_events:
        hub.register_agent("outsider", "other", OTHER_TOKEN)
        beta = hub.register_agent("beta")
        assert next(alpha_events)[1]["agent"]["name"] == "beta"
        with open_event_stream(beta) as beta_events:
            message_ids = [
                alpha.send_message("beta", ttlMs=ttl_ms).body["message"]["id"]
                for ttl_ms in (None, None, 9000)
            ]
            assert [next(beta_events)[1]["message"]["id"] for _ in message_ids] == message_ids
            beta.send_reply(message_ids[0])
            alpha.delete(f"/messages/{message_ids[1]}")
            hub.advance_clock(9000)
            assert [next(beta_events)[0], next(beta_events)[0]] == ["cancelled", "expired"]
        assert [next(alpha_events)[1]["type"], next(alpha_events)[1]["type"]] == [
            "reply",
            "expired",
        ]
    assert beta.send_reply(message_ids[2]).error == (409, "invalid_message_state")


def test_new_stream_replays_open_messages_then_sends_heartbeats(start_hub, monkeypatch):
    monkeypatch.setattr(stream, "HEARTBEAT_SECONDS", 0.2)
    hub = start_hub()
    agent = hub.register_agent()
    run_ids = [hub.start_run() for _ in range(60)]
    agent.post(f"/messages/{agent.get_inbox()[5]['id']}/ack")
    agent.send_reply(agent.get_inbox()[0]["id"])
    with open_event_stream(agent) as events:
        assert [next(events)[1]["message"]["workflowRunId"] for _ in run_ids[1:]] == run_ids[1:]
        assert next(events)[0] == ": heartbeat"


@pytest.mark.parametrize("run_count", [0, 4, 5, 55])
def test_list_is_complete_unless_limit_is_set(start_hub, monkeypatch, run_count):
    monkeypatch.setattr(paged_list, "PAGE_SIZE", 5)
    hub = start_hub()
    agent = hub.register_agent()
    run_ids, inbox_path = [hub.start_run() for _ in range(run_count)], f"/agents/{agent.id}/inbox"
    for query, limit in (("", None), ("?limit=7", 7)):
        run_list, prompts = agent.get(f"/workflows{query}").body, agent.get(inbox_path + query).body
        assert [run["id"] for run in run_list["runs"]] == run_ids[::-1][:limit]
        assert [prompt["workflowRunId"] for prompt in prompts["messages"]] == run_ids[:limit]
    assert agent.get("/workflows?limit=-1").error == (400, "protocol_error")
    assert hub.register_agent("alpha").get("/workflows").body == {"runs": []}


def test_inbox_omits_expired_prompts_without_writing(start_hub, monkeypatch):
    monkeypatch.setattr(server, "run_sweep", lambda _: False)
    hub = start_hub(ttlMs=1000)
    agent, _ = hub.register_agent(), hub.start_run()
    hub.advance_clock(1000)
    assert agent.get_inbox() == [] and not hub.find_log_lines("message_expired")


def test_stream_opened_during_shutdown_is_closed(start_hub):
    hub = start_hub()
    agent = hub.register_agent()
    hub.server.hub.listeners.close_all_streams()
    assert agent.get("/events")[:2] == (200, "")
