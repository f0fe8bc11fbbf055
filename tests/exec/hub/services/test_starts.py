"""Webhook starts: signatures, filters, deduplication and pinned definitions."""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import pytest

from kxm_compile.base import hub_text
from kxm_exec.signing import Scope, sign, sign_body
from tests.support import build_hub_definition, build_stage
from tests.support.hubs import START_SECRET, start_hub_thread

PATH = "/v1/webhooks/flow"
DELIVERY_HEADERS = {"jira": "X-Atlassian-Webhook-Identifier", "github": "X-GitHub-Delivery"}


def deliver_as_provider(hub, source, body, delivery="d-1", **headers):
    signed_headers = {
        "X-Hub-Signature-256": sign_body(START_SECRET, body),
        DELIVERY_HEADERS[source]: delivery,
    }
    return hub.request("POST", PATH, body, signed_headers | headers)


def test_start_stores_a_run_and_its_prompt_and_returns_only_the_id(start_hub):
    hub = start_hub(delivery="steer")
    coordinator = hub.register_agent("Coordinator")
    reply = hub.deliver_webhook({"task": "it", "private": "not for the store", "event": " made "})
    run_id = reply.body["runId"]
    expected_body = {
        "run": {"id": run_id, "status": "running"},
        "runId": run_id,
        "duplicate": False,
    }
    assert (reply.status, reply.body) == (202, expected_body)
    run, [prompt] = coordinator.get_run(run_id), coordinator.get_inbox()
    assert (run["event"], run["currentStage"], run["messageId"]) == ("made", "work", prompt["id"])
    assert prompt["content"].startswith(f"Durable workflow run: {run_id}\nWorkflow: flow\n\nDo it.")
    assert "1. work (stageId: work, maxAttempts: 3)" in prompt["content"]
    assert (prompt["from"], prompt["fromName"]) == (f"workflow:{run_id}", "webhook:flow")
    assert (prompt["delivery"], prompt["workflowRunId"]) == ("steer", run_id)
    stored_bytes = hub.read_stored_bytes()
    assert b"Do it." in stored_bytes and b"not for the store" not in stored_bytes
    assert (
        START_SECRET.encode() not in stored_bytes and coordinator.key.encode() not in stored_bytes
    )


def test_definition_hash_includes_defaults(start_hub_with_run):
    _, coordinator, run_id = start_hub_with_run(build_stage("work", on={"passed": "$terminal"}))
    normalized = build_hub_definition(
        build_stage("work", label="work", maxAttempts=3, requiredEvidence=[]),
        source="generic",
        delivery="followUp",
    )
    normalized["stages"][0]["on"] = {"passed": {"target": "$terminal"}}
    del normalized["secretEnv"]
    text = json.dumps(normalized, sort_keys=True, separators=(",", ":"))
    assert (
        coordinator.get_run(run_id)["definitionHash"] == hashlib.sha256(text.encode()).hexdigest()
    )


def test_published_signatures_are_accepted(tmp_path):
    definition = build_hub_definition(build_stage("work"), id="wf")
    with start_hub_thread(tmp_path, [definition], START_SECRET="0123456789abcdef") as hub:
        hub.advance_clock(1_700_000_000_000 - hub.get_time_ms())
        hub.register_agent()

        def post_signed(path, signature):
            headers = {"x-kxm-timestamp": "1700000000", "x-kxm-delivery-id": "d-1"}
            return hub.request("POST", path, b"{}", headers | {"x-kxm-signature": signature})

        start_signature = "sha256=72f6d1eb6a3b621c06fd5a4a5b8cfba0bef0043eaafc21047b1e859941a4d2b3"
        signal_signature = "sha256=edd6770e34c0b0fa12549db48b6e0a99c5df86467a0dc6d052c5198a93c871a7"
        signal_path = "/v1/webhooks/wf/runs/run_1/signals/ci"
        assert post_signed("/v1/webhooks/wf", start_signature).status == 202
        assert post_signed(signal_path, signal_signature).error == (404, "workflow_not_found")
        assert post_signed(signal_path, start_signature).error == (401, "webhook_signature_invalid")
        hub.advance_clock(302_000)
        assert post_signed("/v1/webhooks/wf", start_signature).error == (
            401,
            "webhook_timestamp_expired",
        )


def test_reused_delivery_id_is_a_duplicate_or_a_conflict(start_hub):
    hub = start_hub()
    assert hub.deliver_webhook(delivery="d").error == (409, "workflow_target_unavailable")
    hub.register_agent()
    run_id = hub.start_run(delivery="d")
    duplicate = hub.deliver_webhook(delivery="d")
    assert (duplicate.status, duplicate.body) == (
        200,
        {"duplicate": True, "runId": run_id, "status": "running"},
    )
    assert hub.deliver_webhook({"task": 2}, delivery="d").error == (
        409,
        "webhook_delivery_conflict",
    )
    assert hub.start_run(delivery="e") != run_id


def test_concurrent_starts_with_one_delivery_id_create_one_run(start_hub):
    hub = start_hub()
    coordinator = hub.register_agent()
    with ThreadPoolExecutor(20) as pool:
        replies = list(pool.map(lambda _: hub.deliver_webhook(delivery="d"), range(20)))
    assert sorted(reply.status for reply in replies) == [200] * 19 + [202]
    assert len({reply.body["runId"] for reply in replies}) == len(coordinator.get_inbox()) == 1


@pytest.mark.parametrize("source", DELIVERY_HEADERS)
def test_provider_signature_covers_raw_bytes_and_replays_are_rejected(start_hub, source):
    hub = start_hub(source=source, promptTemplate="{{title}}!")
    coordinator, body = hub.register_agent(), '{ "title":"café 😀" }\n'.encode()
    assert deliver_as_provider(hub, source, body).status == 202
    assert "café 😀!" in coordinator.get_inbox()[0]["content"]
    assert deliver_as_provider(hub, source, body).status == 200
    assert deliver_as_provider(hub, source, body, "d-2").error == (409, "webhook_payload_replayed")
    assert hub.deliver_webhook(body).status == 202
    other_source = next(name for name in DELIVERY_HEADERS if name != source)
    assert deliver_as_provider(hub, other_source, b"{}").status == 202
    assert deliver_as_provider(hub, source, b"{ }", "d" * 129).error == (400, "protocol_error")
    for signature, code in [
        ("sha256=café".encode(), "invalid"),
        (b"sha256=\xff", "invalid"),
        (sign_body(START_SECRET, b"{}").replace("sha256", "sha1"), "unsupported"),
        (None, "missing"),
    ]:
        reply = deliver_as_provider(hub, source, b"{}", **{"X-Hub-Signature-256": signature})
        assert reply.error == (401, f"webhook_signature_{code}")


def test_signature_header_precedence(start_hub):
    hub, valid_signature = start_hub(source="jira"), sign_body(START_SECRET, b"{}")
    hub.register_agent()
    invalid_headers = {"X-Hub-Signature-256": "sha256=00", "X-Hub-Signature": valid_signature}
    assert deliver_as_provider(hub, "jira", b"{}", **invalid_headers).status == 401
    assert (
        deliver_as_provider(hub, "jira", b"{}", **{"x-kxm-signature": valid_signature}).status
        == 401
    )
    assert (
        deliver_as_provider(
            hub, "jira", b"{}", **invalid_headers | {"X-Hub-Signature-256": None}
        ).status
        == 202
    )
    assert deliver_as_provider(start_hub(), "github", b"{}").error == (
        401,
        "webhook_signature_missing",
    )


def test_github_ping_and_form_bodies(start_hub):
    hub = start_hub(source="github")
    coordinator, form_headers = (
        hub.register_agent(),
        {"content-type": "application/x-www-form-urlencoded"},
    )
    assert (
        deliver_as_provider(hub, "github", b'{"zen":"z"}', **{"X-GitHub-Event": "ping"}).status
        == 204
    )
    assert coordinator.get_inbox() == []
    body = urlencode({"payload": '{"task": "a+b é"}'}).encode()
    assert deliver_as_provider(hub, "github", body, **form_headers).status == 202
    assert "Do a+b é." in coordinator.get_inbox()[0]["content"]
    for invalid_form in (b"payload=%FF", b"other=1", b"payload={}&payload={}", b"\xff"):
        assert deliver_as_provider(hub, "github", invalid_form, **form_headers).error == (
            400,
            "invalid_json",
        )
    assert deliver_as_provider(start_hub(source="jira"), "jira", body, **form_headers).status == 415


def test_filtered_delivery_stores_nothing(start_hub):
    hub = start_hub(event="moved", filter={"path": "to.name", "equals": "Doing"})
    matching_payload = {"webhookEvent": "moved", "to": {"name": "Doing"}}
    assert (
        hub.deliver_webhook(matching_payload | {"webhookEvent": "made"}, delivery="d").status == 204
    )
    assert (
        hub.deliver_webhook(matching_payload | {"to": {"name": "Done"}}, delivery="d").status == 204
    )
    hub.register_agent()
    assert hub.deliver_webhook(matching_payload, delivery="d").status == 202
    assert [line["cause"] for line in hub.find_log_lines("webhook_ignored")] == ["event", "filter"]


def test_request_validation_order(start_hub):
    hub, text_headers = start_hub(), {"content-type": "text/plain"}
    assert hub.request("POST", f"{PATH}x", b"[", text_headers).error == (404, "webhook_not_found")
    assert hub.request("POST", PATH, b"[", text_headers).error == (415, "unsupported_media_type")
    oversized_body = b"[" * (25 * 1024 * 1024 + 1)
    assert hub.request("POST", PATH, oversized_body).error == (413, "payload_too_large")
    assert hub.request("POST", PATH, b"[").error == (401, "webhook_signature_missing")
    assert hub.deliver_webhook(b"[").error == (400, "invalid_json")
    signed_headers = sign(START_SECRET, Scope("flow"), "d", b"")
    assert hub.request("POST", PATH, b"", signed_headers).error == (
        409,
        "workflow_target_unavailable",
    )


def test_prompt_may_have_32000_utf16_units(start_hub):
    hub = start_hub(promptTemplate="Do {{task}}")
    coordinator = hub.register_agent()
    hub.start_run({"task": ""})
    remaining_length = 32_000 - len(coordinator.get_inbox()[0]["content"])
    hub.start_run({"task": "x" * (remaining_length - 2) + "😀"})
    hub.start_run({"task": "x" * (remaining_length - 1) + "😀"})
    _, complete, truncated = (message["content"] for message in coordinator.get_inbox())
    assert "x😀" in complete and "x… [truncated]" in truncated
    assert hub_text.get_utf16_length(complete) == 32_000 >= hub_text.get_utf16_length(truncated)


def test_definition_id_with_special_characters_and_body_with_bom(start_hub):
    hub = start_hub(id="a/b é%")
    hub.register_agent()
    assert hub.deliver_webhook(b'\xef\xbb\xbf{"task": 1}\r\n', definition="a/b é%").status == 202


def test_run_finishes_on_its_pinned_definition(start_hub_with_run, start_hub):
    _, coordinator, run_id = start_hub_with_run(build_stage("build"), build_stage("ship"))
    coordinator.post_wait(run_id, "build")
    coordinator.hub = hub = start_hub(
        build_stage("build"), build_stage("inserted"), build_stage("ship")
    )
    assert "inserted" not in coordinator.get_inbox()[0]["content"]
    assert hub.send_signal(run_id).status == 202
    assert coordinator.post_checkpoint(run_id, "ship").body["completed"]
    assert len(coordinator.get_run(hub.start_run())["stages"]) == 3


def test_renamed_definition_accepts_signals_until_its_runs_end(start_hub_with_run, start_hub):
    _, coordinator, run_id = start_hub_with_run()
    coordinator.post_wait(run_id, "work")
    start_hub(id="renamed")
    hub = start_hub(id="renamed")
    assert hub.deliver_webhook().error == (404, "webhook_not_found")
    assert hub.send_signal(run_id, secret=START_SECRET).error == (401, "webhook_signature_invalid")
    assert hub.send_signal(run_id, definition="renamed").error == (404, "workflow_not_found")
    assert hub.send_signal(run_id).body["completed"] and not hub.find_log_lines("runs_stranded")
    assert start_hub(id="renamed").send_signal(run_id).error == (404, "webhook_not_found")


@pytest.mark.parametrize("environment", [{}, {"SIGNAL_SECRET": ""}])
def test_runs_without_a_callback_secret_are_logged(start_hub_with_run, start_hub, environment):
    _, coordinator, run_id = start_hub_with_run()
    coordinator.post_wait(run_id, "work")
    hub = start_hub(id="renamed", signalSecretEnv="ANOTHER_SECRET", settings=environment)
    [line] = hub.find_log_lines("runs_stranded")
    assert (line["definitionId"], line["runs"]) == ("flow", 1)
    assert hub.send_signal(run_id, secret="").error == (404, "webhook_not_found")
    assert start_hub(id="renamed").send_signal(run_id).body["completed"]


def test_checksum_collision_is_not_a_duplicate(tmp_path, monkeypatch):
    monkeypatch.setattr("kxm_exec.hub.store.repositories.runs.crc32", lambda *_: 1)
    definitions = [
        build_hub_definition(build_stage("work"), id=name, source="jira") for name in ("flow", "b")
    ]
    with start_hub_thread(tmp_path, definitions) as hub:
        agent, other_id = hub.register_agent(), hub.start_run(b"{}", definition="b", delivery="d-1")
        first, second = (
            deliver_as_provider(hub, "jira", b"{}"),
            deliver_as_provider(hub, "jira", b"{ }", "d-2"),
        )
        assert (first.status, second.status) == (202, 202)
        assert deliver_as_provider(hub, "jira", b"{ }", "d-2").body["runId"] == second.body["runId"]
        assert deliver_as_provider(hub, "jira", b"{}", "d-3").error == (
            409,
            "webhook_payload_replayed",
        )
        similar_id = other_id[:-1] + ("1" if other_id.endswith("0") else "0")
        assert agent.get(f"/workflows/{similar_id}").error == (404, "workflow_not_found")


def test_run_order_is_preserved_when_the_clock_moves_backward(start_hub_with_run, start_hub):
    hub, coordinator, first_id = start_hub_with_run()
    hub.advance_clock(3_600_000)
    second_id = hub.start_run()
    coordinator.hub = hub = start_hub()
    run_ids = [first_id, second_id, hub.start_run()]
    assert [prompt["workflowRunId"] for prompt in coordinator.get_inbox()] == run_ids
