"""Authentication on every route, and the rate limit."""

import json

from kxm_exec.signing import Scope, sign, sign_body
from tests.support import build_hub_definition, build_stage
from tests.support.hubs import (
    ADMIN_TOKEN,
    OTHER_TOKEN,
    PROJECT_TOKEN,
    SIGNAL_SECRET,
    START_SECRET,
    build_bearer_header,
    start_hub_thread,
)

FIELDS = {"name": "new", "project": "product", "target": "peer", "content": "c", "stageId": "work"}
BODY = json.dumps(FIELDS | {"status": "passed", "summary": "s", "signalKey": "ci"}).encode()
PUBLIC_ROUTES = ("GET /health", "GET /ready")
ADMIN_PATH_SUFFIXES = (
    "/retry",
    "/activity",
    "/deliveries",
    "/queues",
    "/reload",
    "/metrics",
    "/degradations",
    "/cancel",
)


def test_every_route_rejects_invalid_credentials(start_hub_with_run):
    hub, agent, run_id = start_hub_with_run()
    peer, foreign_agent = (
        hub.register_agent("peer"),
        hub.register_agent("coordinator", "other", OTHER_TOKEN),
    )
    agent.post_wait(run_id, "work")
    path_parameters = {"run": run_id, "agent": agent.id, "message": agent.get_inbox()[0]["id"]}
    start_scope, signal_scope = Scope("flow"), Scope("flow", run_id, "ci")
    tokens = [ADMIN_TOKEN, PROJECT_TOKEN, OTHER_TOKEN, START_SECRET, SIGNAL_SECRET, agent.key, ""]
    signature_headers = {
        (secret, scope): sign(secret, scope, "d", BODY)
        for secret in tokens
        for scope in (
            start_scope,
            signal_scope,
            Scope("flow", "run_0", "ci"),
            Scope("flow", run_id, "cd"),
        )
    }
    invalid_token_headers = [
        build_bearer_header(token) for token in tokens if token != PROJECT_TOKEN
    ]
    invalid_token_headers += [
        {"authorization": f"Basic {PROJECT_TOKEN}"},
        build_bearer_header(PROJECT_TOKEN[:-1]),
    ]
    credentials = [
        {},
        agent.headers,
        build_bearer_header(PROJECT_TOKEN),
        *invalid_token_headers,
        *signature_headers.values(),
    ]
    credentials += [agent.headers | token for token in invalid_token_headers[1:]]
    credentials += [{"x-hub-signature-256": sign_body(secret, BODY)} for secret in tokens]
    for key in (peer.key, foreign_agent.key, PROJECT_TOKEN, "", agent.key[:-1], "é"):
        credentials.append(agent.headers | {"x-kxm-agent-key": key})

    def is_authorized(name, headers):
        if "/webhooks/" in name:
            expected_key = (
                (SIGNAL_SECRET, signal_scope)
                if "/signals/" in name
                else (START_SECRET, start_scope)
            )
            return headers is signature_headers[expected_key]
        if name.endswith(ADMIN_PATH_SUFFIXES):
            return headers == build_bearer_header(ADMIN_TOKEN)
        return headers == (
            build_bearer_header(PROJECT_TOKEN) if "/register" in name else agent.headers
        )

    initial_dump = hub.dump_store()
    route_names = [
        route.name for route in hub.server.router.routes if route.name not in PUBLIC_ROUTES
    ]
    assert len(route_names) == 31
    for name in route_names:
        method, path = name.format(**path_parameters, definition="flow", key="ci").split()
        body = BODY if method == "POST" else None
        invalid_credentials = [
            headers for headers in credentials if not is_authorized(name, headers)
        ]
        assert len(invalid_credentials) == len(credentials) - 1
        if is_authorized(name, agent.headers):
            invalid_credentials.append(agent.headers | build_bearer_header(ADMIN_TOKEN))
            invalid_credentials.append(
                agent.headers | {"x-kxm-agent-key": peer.key} | build_bearer_header(PROJECT_TOKEN)
            )
        if name in ("GET /v1/workflows", "GET /v1/workflows/{run}"):
            admin_headers = build_bearer_header(ADMIN_TOKEN)
            invalid_credentials = [other for other in invalid_credentials if other != admin_headers]
        for headers in invalid_credentials:
            assert hub.request(method, path, body, headers).status == 401, (name, headers)
        if name.endswith("/status"):
            # Any agent of the run's project may read its status.
            assert hub.request(method, path, body, peer.headers).body == {"status": "waiting"}
            assert hub.request(method, path, body, foreign_agent.headers).status == 404
            continue
        for other_agent in (
            (peer, foreign_agent)
            if any(field in path for field in path_parameters.values())
            else ()
        ):
            assert hub.request(method, path, body, other_agent.headers).status in (401, 403), name
    assert hub.request("GET", f"/v1/events?agentId={agent.id}", None, peer.headers).status == 401
    assert hub.dump_store() == initial_dump
    log_text = json.dumps(hub.lines)
    assert not any(secret in log_text for secret in tokens if secret)


def test_coordinator_name_is_disclosed_only_within_the_project(start_hub_with_run):
    hub, _, run_id = start_hub_with_run()
    peer_response = hub.register_agent("peer").get(f"/workflows/{run_id}").body
    foreign_response = (
        hub.register_agent("outsider", "other", OTHER_TOKEN).get(f"/workflows/{run_id}").body
    )
    assert (peer_response["code"], peer_response["assignedCoordinatorName"]) == (
        "workflow_forbidden",
        "coordinator",
    )
    assert "assignedCoordinatorName" not in foreign_response


def test_unlisted_project_accepts_only_the_admin_token(start_hub):
    hub, fields = start_hub(), {"name": "alpha", "project": "unlisted"}
    assert (
        hub.request("POST", "/v1/agents/register", fields, build_bearer_header(OTHER_TOKEN)).status
        == 401
    )
    assert hub.request_as_admin("POST", "/v1/agents/register", **fields).status == 201


def test_secret_cannot_signal_a_run_of_another_definition(tmp_path):
    definitions = [build_hub_definition(build_stage("work"), id=name) for name in ("flow", "other")]
    with start_hub_thread(tmp_path, definitions) as hub:
        agent, run_id = hub.register_agent(), hub.start_run()
        agent.post_wait(run_id, "work")
        assert hub.send_signal(run_id, definition="other", secret=START_SECRET).status == 404
        assert hub.send_signal(run_id, secret=START_SECRET).body["completed"]


def test_spoofed_agent_id_neither_bypasses_nor_consumes_a_quota(start_hub):
    hub = start_hub(settings={"KXM_RATE_LIMIT_MAX": "4"})
    agent = hub.register_agent()
    spoofed_headers = [
        {"x-kxm-agent-id": name} for name in ("a", "b", agent.id, "c", agent.id, "d")
    ]
    replies = [hub.request("GET", "/v1/agents", None, headers) for headers in spoofed_headers]
    assert [reply.status for reply in replies] == [401] * 4 + [429] * 2
    assert 0 < int(replies[-1].headers["retry-after"]) <= 60
    assert hub.request_as_admin("GET", "/metrics").status == 200 and hub.register_agent("alpha")
    assert hub.request("GET", "/health").status == hub.request("GET", "/ready").status == 200
    agent_replies = [agent.get("/agents") for _ in range(5)]
    assert [reply.headers["x-ratelimit-remaining"] for reply in agent_replies] == list("32100")
    assert [reply.status for reply in agent_replies] == [200] * 4 + [429]
    assert [hub.deliver_webhook().status for _ in range(5)] == [202] * 4 + [429]
    hub.advance_clock(60_000)
    assert len(agent.get_inbox()) == 4


def test_each_token_has_a_quota_and_failed_authentication_is_limited(start_hub):
    hub = start_hub(settings={"KXM_RATE_LIMIT_MAX": "2"})
    assert [hub.request_as_admin("GET", "/metrics").status for _ in range(3)] == [200, 200, 429]
    assert hub.register_agent("alpha")
    hub.advance_clock(60_000)
    replies = [hub.request("GET", "/metrics", None, build_bearer_header(token)) for token in "ab"]
    assert [reply.status for reply in replies] == [401, 401]
    assert hub.request_as_admin("GET", "/metrics").error == (429, "rate_limited")
