"""Malformed, oversized and fuzzed requests get a client error, never a server error."""

import json
import random
import socket

import pytest

from tests.support import build_stage
from tests.support.hubs import ADMIN_TOKEN, PROJECT_TOKEN, build_bearer_header

EDGE_CASE_VALUES = [
    None,
    True,
    0,
    -1,
    1.5,
    1e308,
    10**30,
    "",
    " ",
    "\0",
    "😀" * 5000,
    "\ud800",
    [],
    {},
]
EDGE_CASE_VALUES += [
    [None],
    [[]],
    {"": ""},
    {"a": {"messageIds": [{}]}},
    "'; DROP TABLE runs;--",
    "work",
]


def send_raw_request(hub, request, *, half_close=False):
    with socket.create_connection(("127.0.0.1", hub.port), timeout=60) as connection:
        connection.sendall(request)
        if half_close:
            connection.shutdown(socket.SHUT_WR)
        return connection.recv(4096)


@pytest.mark.parametrize(
    "body",
    [
        b"[]",
        b"null",
        b'{"task": NaN}',
        b'{"task": "\\ud83"}',
        b'{"task": "\xff"}',
        b'{"task": ' + b"9" * 5000 + b"}",
        b"[" * 200_000,
        b'{"task":' * 129 + b"1" + b"}" * 129,
        '{"task": 1}'.encode("utf-16"),
    ],
    ids=lambda body: ascii(body[:16]),
)
def test_malformed_body_is_rejected(start_hub, body):
    hub = start_hub()
    hub.register_agent()
    assert hub.deliver_webhook(body).error == (400, "invalid_json")


def test_lone_surrogates_are_replaced(start_hub):
    hub = start_hub(promptTemplate="<{{task}}>")
    agent = hub.register_agent()
    hub.start_run(rb'{"task": "\ud83d \uDE00 \ud83d\uD83D\ude00 \\ud83d \\\ud83d"}')
    assert "<\ufffd \ufffd \ufffd😀 \\ud83d \\\ufffd>" in agent.get_inbox()[0]["content"]


@pytest.mark.parametrize("suffix", ["; charset=UTF-8", "-patch+json"])
def test_media_type_with_json_prefix_is_accepted(start_hub, suffix):
    hub = start_hub()
    agent = hub.register_agent()
    headers = agent.headers | {"content-type": f"application/json{suffix}"}
    assert hub.request("POST", f"/v1/agents/{agent.id}/heartbeat", b"{}", headers).status == 200


def test_body_at_the_depth_or_size_limit_is_accepted(start_hub):
    hub = start_hub()
    hub.register_agent()
    assert hub.deliver_webhook(b'{"task":' * 128 + b'"{["' + b"}" * 128).status == 202
    assert hub.deliver_webhook(b"{}".ljust(262_144)).status == 202


def test_oversized_body_is_rejected_before_it_is_fully_received(start_hub):
    hub = start_hub()
    request_head = (
        b"POST /v1/webhooks/flow HTTP/1.1\r\nHost: h\r\nContent-Type: application/json\r\n"
    )
    assert b" 413 " in send_raw_request(hub, request_head + b"Content-Length: 9999999999\r\n\r\n")
    chunked_body = b"Transfer-Encoding: chunked\r\n\r\nfffffff\r\n" + b" " * (25 * 1024 * 1024 + 1)
    assert b" 413 " in send_raw_request(hub, request_head + chunked_body)
    assert b" 100 " in send_raw_request(
        hub, request_head + b"Expect: 100-continue\r\nContent-Length: 2\r\n\r\n"
    )
    assert b" 401 " in send_raw_request(
        hub, request_head + b"Content-Encoding: gzip\r\nContent-Length: 2\r\n\r\n{}"
    )
    for malformed_body in (
        b"Content-Length: 9\r\n\r\n{",
        b"Transfer-Encoding: chunked\r\n\r\nzz\r\n",
    ):
        assert b" 500 " not in send_raw_request(hub, request_head + malformed_body, half_close=True)
    assert hub.find_log_lines("internal_error") == []


def test_invalid_utf8_in_paths_and_headers(start_hub_with_run):
    hub, agent, run_id = start_hub_with_run()
    identity_headers = "".join(
        f"{name}: {value}\r\n" for name, value in agent.headers.items()
    ).encode()
    for path in [
        b"/v1/workflows/%ff%00",
        b"/v1/workflows/\xff",
        b"/v1/messages/%ed%a0%80",
        b"/v1/events?agentId=\xff%ff",
        b"/v1/workflows?limit=%00\xff",
        b"/v1/agents/%s/inbox?limit=%%C2%%B2" % agent.id.encode(),
        b"//",
    ]:
        for header in (b"x-request-id: \xff", b"authorization: Bearer \xff"):
            response = send_raw_request(
                hub,
                b"GET %s HTTP/1.1\r\nHost: h\r\n%s%s\r\n\r\n" % (path, identity_headers, header),
            )
            assert response[9:10] in (b"2", b"4"), (path, response)
    not_found_reply = hub.request(
        "PUT", f"/v1/workflows/{run_id}", None, {"x-request-id": "client-id"}
    )
    assert not_found_reply.body == {
        "error": "route not found",
        "code": "route_not_found",
        "requestId": "client-id",
    }
    assert not_found_reply.headers["x-request-id"] == "client-id"


def mutate_json(rng, body):
    if isinstance(body, dict) and body and rng.random() < 0.9:
        key = rng.choice(list(body))
        if rng.random() < 0.1:
            return {name: value for name, value in body.items() if name != key}
        return body | {key: mutate_json(rng, body[key])}
    if isinstance(body, list) and rng.random() < 0.5:
        return [mutate_json(rng, item) for item in body]
    return rng.choice(EDGE_CASE_VALUES)


def test_mutated_body_never_causes_a_server_error(start_hub):
    policy = {"kind": "peer-reply", "minProducers": 1, "eligibleAgents": ["peer"]}
    hub = start_hub(build_stage("work", requiredEvidence=["r"], evidencePolicies={"r": policy}))
    agent, peer, rng = hub.register_agent(), hub.register_agent("peer"), random.Random(5)
    statuses = set()
    for _ in range(150):
        run_id = hub.start_run()
        context = {"runId": run_id, "stageId": "work", "requirementKey": "r", "attempt": 1}
        message_id = agent.send_message("peer", workflowContext=context).body["message"]["id"]
        checkpoint = {"stageId": "work", "status": "passed", "summary": "s", "evidence": {"k": "v"}}
        checkpoint["evidenceRefs"] = {"r": {"messageIds": [message_id]}}
        entry = {"category": "lesson", "summary": "s", "area": "gates", "severity": "info"}
        entry |= {"stageId": "work", "details": "d", "evidence": ["e"], "relatedEntryIds": []}
        message = {"target": "peer", "content": "c", "delivery": "steer", "hops": 0, "maxHops": 2}
        message |= {"ttlMs": 5000, "idempotencyKey": run_id, "workflowContext": context}
        registration = {
            "name": run_id,
            "project": "product",
            "purpose": "p",
            "model": "m",
            "host": "h",
        }
        admin_body = {"stageId": "work", "requirementKey": "r", "reason": "r"}
        for path, headers, body in [
            ("/agents/register", build_bearer_header(PROJECT_TOKEN), registration),
            ("/messages", agent.headers, message),
            (f"/messages/{message_id}/reply", peer.headers, {"content": "c"}),
            (f"/workflows/{run_id}/journal", agent.headers, entry),
            (f"/workflows/{run_id}/degradations", build_bearer_header(ADMIN_TOKEN), admin_body),
            (f"/workflows/{run_id}/checkpoints", agent.headers, checkpoint | {"outcome": "passed"}),
            (
                f"/workflows/{run_id}/waits",
                agent.headers,
                checkpoint | {"signalKey": "ci", "timeoutMs": 5e4},
            ),
            ("signal", None, checkpoint),
            ("start", None, {"task": {"a": [1]}, "event": "e"}),
            (f"/workflows/{run_id}/cancel", build_bearer_header(ADMIN_TOKEN), admin_body),
        ]:
            mutated_body = bytearray(json.dumps(mutate_json(rng, body)).encode())
            if rng.random() < 0.15:
                mutated_body[rng.randrange(len(mutated_body))] = rng.randrange(256)
            if path == "/messages" and rng.random() < 0.7:
                peer.send_reply(message_id)
            if path == "signal":
                agent.post_wait(run_id, "work")
                reply = hub.send_signal(run_id, body=bytes(mutated_body))
            elif path == "start":
                reply = hub.deliver_webhook(bytes(mutated_body))
            else:
                reply = hub.request("POST", f"/v1{path}", bytes(mutated_body), headers)
            assert reply.status < 500, (
                path,
                mutated_body[:300],
                hub.find_log_lines("internal_error"),
            )
            statuses.add(reply.status)
    assert statuses >= {200, 201, 202, 400, 404, 409}
    assert agent.get("/improvements").status == 200 and hub.find_log_lines("internal_error") == []
