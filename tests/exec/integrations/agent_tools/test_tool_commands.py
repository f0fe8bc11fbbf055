"""The agent tools as commands."""

import json

import pytest

from tests.support.hub_commands import (
    build_agent_environment,
    build_registration_environment,
    invoke_command,
    invoke_json_command,
    start_run_at_checks,
)
from tests.support.hubs import PROJECT_TOKEN


def list_online_agents(hub):
    return [agent["name"] for agent in hub.coordinator.get("/agents").body["agents"]]


def test_commands_use_worker_identity_and_keep_it_online(hub):
    run_id, identity = hub.start_run(), build_agent_environment(hub.coordinator)
    arguments = ["workflow", "checkpoint", run_id, "build", "passed", "Built."]
    output = json.loads(
        invoke_command(*arguments, "--evidence", {"Changed  files": "a.py"}, **identity).stdout
    )
    assert (output["schema"], "ok" in output) == ("kxm.cli-result.v1", False)
    assert output["run"]["currentStage"] == "checks"
    wait_result = invoke_json_command(
        "workflow", "wait", run_id, "checks", "ci", "CI", "--timeout-ms", 5000, **identity
    )
    assert wait_result["run"]["waiting"]["signalKey"] == "ci"
    assert hub.find_log_lines("agent_left") == []


def test_standalone_commands_register_and_deregister(hub):
    sent = invoke_json_command(
        "peer", "send", "coordinator", "Hello", **build_registration_environment("alpha")
    )
    assert (sent["status"], sent["target"]) == ("queued", "coordinator")
    assert list_online_agents(hub) == ["coordinator"]
    message_id, identity = sent["messageId"], build_agent_environment(hub.coordinator)
    assert invoke_json_command("peer", "inbox", **identity)["messages"][0]["content"] == "Hello"
    assert (
        invoke_json_command("peer", "reply", message_id, "Hi", **identity)["recipient"] == "alpha"
    )
    for subcommand in ("get", "await"):
        result = invoke_json_command(
            "peer", subcommand, message_id, **build_registration_environment("alpha")
        )
        assert result["reply"]["content"] == "Hi"
    agents = invoke_json_command("peer", "list", "--include-offline", **identity)["agents"]
    assert [agent["name"] for agent in agents] == ["alpha", "coordinator"]


def test_checkpoint_accepts_outcome(hub):
    arguments = [
        "workflow",
        "checkpoint",
        start_run_at_checks(hub, waiting=False),
        "checks",
        "failed",
        "No.",
    ]
    result = invoke_json_command(
        *arguments, "--outcome", "rework", **build_agent_environment(hub.coordinator)
    )
    assert result["run"]["currentStage"] == "build"


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["plan", "gates", "Do it"], {"area": "gates"}),
        (["plan", "Do it", "--stage-id", "build"], {"area": "implementation"}),
        (["plan", "gates", "--summary", "Do it"], {"area": "gates"}),
        (["plan", "gates", "--payload", {"summary": "Do it"}], {"area": "gates"}),
        (
            [
                "--payload",
                {"category": "plan", "summary": "x", "area": "other"},
                "--summary",
                "Do it",
            ],
            {},
        ),
        (["lesson", "other", "Do it", "--evidence", "a b", "c"], {"evidence": ["a b", "c"]}),
    ],
)
def test_positionals_options_and_payload_combine(hub, arguments, expected):
    entry = invoke_json_command(
        "workflow",
        "record",
        hub.start_run(),
        *arguments,
        **build_agent_environment(hub.coordinator),
    )["entry"]
    assert entry.items() >= {"summary": "Do it", **expected}.items()


def test_peer_replies_become_evidence(hub):
    peers, identity = (
        [hub.register_agent("alpha"), hub.register_agent("beta")],
        build_agent_environment(hub.coordinator),
    )
    run_id = hub.start_run(definition="reviewed")
    context = {"runId": run_id, "stageId": "review", "requirementKey": "review", "attempt": 1}
    fanout_options = ["--content", "Review?", "--workflow-context", context, "--timeout-ms", 0]
    result = invoke_json_command(
        "peer", "fanout", "--targets", "alpha", "beta", *fanout_options, **identity
    )
    message_ids = [response["messageId"] for response in result["responses"]]
    for peer, message_id in zip(peers, message_ids, strict=True):
        peer.send_reply(message_id)
    evidence_options = ["--evidence-refs", {"review": {"messageIds": message_ids}}]
    assert invoke_json_command(
        "workflow", "checkpoint", run_id, "review", "passed", "Ok", *evidence_options, **identity
    )["completed"]
    extra_message_id = invoke_json_command("peer", "send", "alpha", "More?", **identity)[
        "messageId"
    ]
    assert (
        invoke_json_command("peer", "cancel", extra_message_id, **identity)["status"] == "cancelled"
    )
    assert "signals" in invoke_json_command("workflow", "report", **identity)


def test_hub_error_includes_reason_and_details(hub):
    arguments = ["workflow", "checkpoint", hub.start_run(), "build", "passed", "Built."]
    failure = invoke_json_command(*arguments, code=1, **build_agent_environment(hub.coordinator))
    assert (failure["error"], failure["code"]) == ("command_failed", "workflow_evidence_incomplete")
    assert failure["missingRequirements"] == ["changed files"]
    result = invoke_command(*arguments, **build_registration_environment("x"))
    assert "set KXM_AGENT_NAME to the run's coordinator" in result.stderr
    result = invoke_command(*arguments, **build_registration_environment("coordinator"))
    assert "already online" in result.stderr
    other_project = build_registration_environment("x") | {"KXM_PROJECT": "other"}
    assert "KXM_PROJECT (`other`)" in invoke_command(*arguments, **other_project).stderr


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["send", "beta"], '"content" is a required property'),
        (["send", "--payload", {"taget": "beta"}], "did you mean `target`"),
        (["send", "beta", "Hi", "--payload", {"ttlMs": "soon"}], "ttlMs:"),
        (["send", "beta", "Hi", "--workflow-context", "{"], "--workflow-context must be"),
        (["send", "beta", "Hi", "--delivery", "\udcff"], "cannot be read"),
        (["fanout", "--content", "Hi", "--targets", *"abcd"], "targets:"),
    ],
)
def test_invalid_arguments_are_rejected_before_any_request(hub, arguments, expected_message):
    failure = invoke_json_command(
        "peer", *arguments, code=2, **build_registration_environment("alpha")
    )
    assert failure["error"] == "invalid_payload" and expected_message in failure["detail"]
    assert len(hub.find_log_lines("agent_registered")) == 1


def test_dry_run_sends_nothing_and_token_is_required(hub):
    arguments = ["peer", "send", "coordinator", "Hello"]
    environment = build_registration_environment("alpha")
    assert invoke_command(*arguments, "--dry-run", **environment).stdout == "would call kxm_send\n"
    assert invoke_json_command(*arguments, code=2)["error"] == "project_token_missing"
    assert "quote text" in invoke_command(*arguments, "there", **environment).stderr
    assert hub.coordinator.get_inbox() == []


def test_secrets_are_not_printed(hub):
    hub.register_agent("alpha")
    hub.coordinator.send_message("alpha", f"use {PROJECT_TOKEN} or sk-abcdefgh1234")
    hub.advance_clock(60_000)
    inbox = invoke_json_command("peer", "inbox", **build_registration_environment("alpha"))
    assert inbox["messages"][0]["content"] == "use [redacted] or [redacted]"
