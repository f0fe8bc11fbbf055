"""Body size limits, timeouts, HEAD requests, webhook rate limits and rejection logging."""

import json
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from hashlib import sha256
from pathlib import Path
from urllib.parse import urlencode

import pytest

from kxm_exec.signing import sign_body
from tests.support import build_hub_definition, build_stage, wait_until
from tests.support.hubs import ADMIN_TOKEN, START_SECRET, build_bearer_header, start_hub_process

PATH = "/v1/webhooks/flow"
MIB = 1024 * 1024
TIMEOUT_CONSTANT = "kxm_exec.hub.http.body.REQUEST_TIMEOUT_SECONDS"
REQUEST_HEAD = f"POST {PATH} HTTP/1.1\r\nHost: h\r\nContent-Type: application/json\r\n".encode()


def build_headers(body, content_type="application/json"):
    return {"X-Hub-Signature-256": sign_body(START_SECRET, body), "content-type": content_type}


def open_socket(hub):
    return socket.create_connection(("127.0.0.1", hub.port), timeout=30)


def read_until_closed(connection):
    with connection.makefile("rb") as stream:
        return stream.read()


def get_peak_memory_mib(process):
    status = Path(f"/proc/{process.pid}/status").read_text(encoding="utf-8")
    return int(status.split("VmHWM:")[1].split()[0]) // 1024


def test_body_limit_is_25_mib_for_starts_and_256_kib_otherwise(start_hub):
    hub = start_hub()
    coordinator = hub.register_agent()
    run_id = hub.start_run(b'{"task": "it"}'.rjust(25 * MIB))
    assert "Do it." in coordinator.get_inbox()[0]["content"]
    assert hub.send_signal(run_id, body=b"{}".ljust(262_145)).error == (413, "payload_too_large")


@pytest.mark.parametrize("is_chunked", [False, True])
@pytest.mark.parametrize("is_form", [False, True])
def test_large_github_delivery_starts_a_run_in_every_encoding(start_hub, is_form, is_chunked):
    hub = start_hub(source="github")
    coordinator = hub.register_agent()
    text = json.dumps({"commits": "é% +" * 150_000, "task": "a+b é"}, ensure_ascii=False)
    body = (urlencode({"payload": text}) if is_form else text).encode()
    content_type = "application/x-www-form-urlencoded" if is_form else "application/json"
    chunks = (body[offset : offset + 50_000] for offset in range(0, len(body), 50_000))
    with closing(hub.connect()) as connection:
        headers = build_headers(body, content_type)
        connection.request("POST", PATH, chunks if is_chunked else body, headers)
        assert connection.getresponse().status == 202
    assert "Do a+b é." in coordinator.get_inbox()[0]["content"]


def test_stalled_large_uploads_block_no_other_delivery(start_hub, monkeypatch):
    monkeypatch.setattr(TIMEOUT_CONSTANT, 3600)
    hub = start_hub()
    hub.register_agent()
    with ExitStack() as stack:
        for _ in range(40):
            connection = stack.enter_context(open_socket(hub))
            connection.sendall(REQUEST_HEAD + b"Content-Length: 25000000\r\n\r\n" + b" " * 300_000)
        assert hub.deliver_webhook().status == hub.deliver_webhook(b"{}".ljust(MIB)).status == 202
        assert hub.find_log_lines("request_refused") == []


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_is_bounded_under_concurrent_large_bodies(tmp_path):
    body = json.dumps({"task": "it", "padding": "x" * (10 * MIB)}).encode()
    with start_hub_process(tmp_path, [build_hub_definition(build_stage("work"))]) as hub:
        hub.register_agent()
        baseline_mib = get_peak_memory_mib(hub.process)

        def send_delivery(secret, delivery_id):
            return hub.deliver_webhook(body, secret=secret, delivery=delivery_id).status

        hub.start_run(delivery="used")
        secrets = [START_SECRET, START_SECRET, "a-wrong-secret-for-tests"] * 12
        with ThreadPoolExecutor(len(secrets)) as pool:
            statuses = list(pool.map(send_delivery, secrets, [None, "used", None] * 12))
        assert statuses == [202, 409, 401] * 12
        assert get_peak_memory_mib(hub.process) - baseline_mib < 120


def test_spool_limit_is_enforced_and_released(start_hub, monkeypatch):
    monkeypatch.setattr("kxm_exec.hub.http.body.MAX_SPOOL_BYTES", MIB)
    hub = start_hub()
    hub.register_agent()
    assert hub.deliver_webhook(b"{}".ljust(MIB + 1)).error == (503, "storage_unavailable")
    assert [hub.deliver_webhook(b"{}".ljust(MIB)).status for _ in range(2)] == [202, 202]


def test_only_deliveries_that_start_a_run_use_the_start_limit(start_hub):
    hub = start_hub(event="opened", settings={"KXM_RATE_LIMIT_MAX": "2"})
    hub.register_agent()
    matching_payload = {"event": "opened"}
    hub.start_run(matching_payload, delivery="first")
    for _ in range(3):
        assert hub.deliver_webhook({"event": "closed"}).status == 204
        assert hub.deliver_webhook(matching_payload, delivery="first").status == 200
        assert hub.request("POST", PATH, matching_payload).status in (401, 429)
    assert hub.deliver_webhook(b"[").error == (400, "invalid_json")
    assert hub.deliver_webhook(matching_payload | {"n": 1}, delivery="first").status == 409
    assert [hub.deliver_webhook(matching_payload).status for _ in range(2)] == [202, 429]
    assert hub.deliver_webhook({"event": "closed"}).status == 204
    duplicate = hub.deliver_webhook(matching_payload, delivery="first")
    assert (duplicate.status, duplicate.headers["x-ratelimit-remaining"]) == (200, "0")


def test_only_applied_signals_use_the_signal_limit(start_hub_with_run):
    stages = [build_stage(name) for name in "abc"]
    hub, coordinator, run_id = start_hub_with_run(*stages, settings={"KXM_RATE_LIMIT_MAX": "2"})
    coordinator.post_wait(run_id, "a")
    assert [hub.send_signal(run_id, delivery="d").status for _ in range(4)] == [202, 200, 200, 200]
    assert [hub.send_signal(run_id).status for _ in range(3)] == [409, 409, 429]
    coordinator.post_wait(run_id, "b")
    assert [hub.send_signal(run_id).status for _ in range(2)] == [202, 429]
    assert hub.send_signal(run_id, delivery="d").status == 200


def test_log_names_the_definition_delivery_and_cause(start_hub):
    hub = start_hub(event="opened")
    matching_payload = {"event": "opened"}
    hub.deliver_webhook(matching_payload, delivery="early")
    hub.register_agent()
    run_id = hub.start_run(matching_payload, delivery="repeated")
    hub.deliver_webhook(matching_payload, delivery="repeated")
    hub.deliver_webhook({"event": "closed"}, delivery="ignored")
    hub.deliver_webhook(matching_payload, delivery="forged", secret="a-wrong-secret-for-tests")
    hub.deliver_webhook(matching_payload, delivery="misrouted", definition="flw")
    hub.request("POST", PATH, b"{}", {"content-type": "text/plain", "X-GitHub-Delivery": "text"})
    hub.send_signal(run_id, delivery="signal")
    lines = {line.get("deliveryId"): line for line in hub.lines if "cause" in line}
    for delivery_id, definition_id, cause in [
        ("early", "flow", "has never registered"),
        ("repeated", "flow", "duplicate"),
        ("ignored", "flow", "event"),
        ("forged", "flow", "signature does not match"),
        ("misrouted", "flw", "not found"),
        ("text", "flow", "content-type"),
        ("signal", "flow", "not waiting"),
    ]:
        assert lines[delivery_id]["definitionId"] == definition_id
        assert cause in lines[delivery_id]["cause"]


@pytest.mark.parametrize("source", ["jira", "github"])
def test_body_hash_replaces_a_missing_delivery_id(start_hub, source):
    hub = start_hub(source=source)
    coordinator = hub.register_agent()
    bodies = [b'{"n": 1}', b'{"n": 1}', b'{"n": 2}']
    replies = [hub.request("POST", PATH, body, build_headers(body)) for body in bodies]
    assert [reply.status for reply in replies] == [202, 200, 202]
    assert (
        coordinator.get_run(replies[0].body["runId"])["deliveryId"] == sha256(bodies[0]).hexdigest()
    )


def test_head_matches_get_without_a_body(start_hub_with_run):
    hub, coordinator, run_id = start_hub_with_run()
    fields = {"agent": coordinator.id, "run": run_id, "message": coordinator.get_inbox()[0]["id"]}
    paths = [route.name[4:] for route in hub.server.router.routes if route.name.startswith("GET")]
    assert "/health" in paths and "/v1/events" in paths
    for path in paths:
        is_admin_path = path.endswith(("/metrics", "/deliveries", "/queues", "/activity"))
        headers = build_bearer_header(ADMIN_TOKEN) if is_admin_path else coordinator.headers
        lines = [f"HEAD {path.format(**fields)}?agentId={coordinator.id} HTTP/1.1", "Host: h"]
        lines += [f"{name}: {value}" for name, value in headers.items()]
        with open_socket(hub) as connection:
            connection.sendall("\r\n".join([*lines, "Connection: close", "", ""]).encode())
            head, _, body = read_until_closed(connection).partition(b"\r\n\r\n")
        assert (head[9:12], body) == (b"200", b""), path


def send_incomplete_request(hub, data):
    """Return the first status code that the hub sends before it closes the connection, or b""."""
    response = b""
    with open_socket(hub) as connection:
        # The timeout may expire before all of `data` is sent, and the hub then resets.
        with suppress(ConnectionError):
            connection.sendall(data)
        with suppress(ConnectionError):
            while chunk := connection.recv(MIB):
                response += chunk
    return response[9:12]


@pytest.mark.parametrize("data", [b"", b"GET /health HTTP/1.1\r\nHo"], ids=["idle", "headers"])
def test_stalled_connection_is_closed(start_hub, monkeypatch, data):
    monkeypatch.setattr(TIMEOUT_CONSTANT, 0.1)
    assert send_incomplete_request(start_hub(), data) == b""


def test_stalled_second_request_closes_the_connection(start_hub, monkeypatch):
    monkeypatch.setattr(TIMEOUT_CONSTANT, 0.3)
    hub = start_hub()
    data = b"GET /health HTTP/1.1\r\nHost: h\r\n\r\nGET /hea"
    # A connection that times out before its first request gets no response, and is retried.
    assert wait_until(lambda: send_incomplete_request(hub, data)) == b"200"


@pytest.mark.parametrize(
    "data",
    [
        b"Content-Length: 9\r\n\r\n{",
        b"Content-Length: 9000000\r\n\r\n" + b" " * MIB,
        b"Transfer-Encoding: chunked\r\n\r\n5\r\n{",
    ],
    ids=["body", "large body", "chunk"],
)
def test_stalled_body_is_rejected(start_hub, monkeypatch, data):
    # The hub reads the timeout for headers when it starts, and that for a body on each request.
    monkeypatch.setattr(TIMEOUT_CONSTANT, 3600)
    hub = start_hub()
    monkeypatch.setattr(TIMEOUT_CONSTANT, 0.1)
    assert send_incomplete_request(hub, REQUEST_HEAD + data) == b"408"
