"""Reproduces each symptom in the troubleshooting table of docs/hub.md."""

import json

import pytest

from kxm_exec.signing import sign_body
from tests.support import hubs, write_files
from tests.support.hub_commands import (
    FLOW,
    build_agent_environment,
    invoke_command,
    invoke_json_command,
    start_run_at_checks,
)


@pytest.mark.parametrize(
    ("content", "symptom"),
    [
        ("schema: kxm.workflow.v1\nsteps: []\n", "must be a JSON array"),
        (FLOW, "must be a JSON array"),
        ([FLOW | {"secretEnv": "UNSET"}], "workflow.secret must be a string"),
        ([FLOW | {"signalSecretEnv": "UNSET"}], "ecret must be a string"),
    ],
)
def test_invalid_definitions_prevent_hub_start(working_directory, content, symptom):
    write_files(working_directory, {"definitions": content})
    settings = hubs.build_hub_environment([FLOW], KXM_WEBHOOK_WORKFLOWS_FILE="definitions")
    result = invoke_command("hub", "start", **settings | {"KXM_WEBHOOK_WORKFLOWS": None})
    assert result.exit_code == 1 and symptom in result.stderr
    assert ("UNSET" in result.stderr) == ("UNSET" in json.dumps(content))


def test_delivery_is_rejected_until_coordinator_registers(working_directory):
    with hubs.start_hub_thread(working_directory, [FLOW]) as hub:
        settings = {"KXM_SERVER_URL": hub.url, "KXM_WORKFLOW_SECRET": hubs.START_SECRET}
        failure = invoke_json_command("workflow", "start", "flow", code=1, **settings)
        assert (failure["status"], failure["code"]) == (409, "workflow_target_unavailable")
        hub.register_agent()
        assert invoke_json_command("workflow", "start", "flow", **settings)["status"] == 202
    result = invoke_command("workflow", "start", "flow", KXM_RETRY_MS="0", **settings)
    assert "is the hub running?" in result.stderr


def test_filtered_start_creates_no_run(hub):
    result = invoke_command("workflow", "start", "filtered")
    assert (result.exit_code, result.stdout) == (0, "started workflow accepted\n")
    assert "does not match the event or the filter" in result.stderr
    assert invoke_command("workflow", "list").stdout == "0 workflow(s)\n"


def test_checkpoint_errors_name_cause(hub):
    def get_checkpoint_error(run_id, stage_id):
        arguments = ["workflow", "checkpoint", run_id, stage_id, "passed", "Done."]
        return invoke_command(*arguments, **build_agent_environment(hub.coordinator)).stderr

    assert "stage build is missing required evidence: changed files" in get_checkpoint_error(
        hub.start_run(), "build"
    )
    assert "stage checks is not currently active" in get_checkpoint_error(hub.start_run(), "checks")
    assert "workflow is waiting" in get_checkpoint_error(start_run_at_checks(hub), "checks")


def test_early_reply_fails_run(hub):
    run_id = hub.start_run()
    invoke_json_command(
        "peer",
        "reply",
        hub.coordinator.get_inbox()[0]["id"],
        "Done.",
        **build_agent_environment(hub.coordinator),
    )
    output = invoke_command("workflow", "get", run_id).stdout
    assert "status       failed" in output and "repl" in output.partition("journal")[2]


def test_signal_errors_name_cause(hub):
    def get_signal_error(key, *arguments):
        result = invoke_command("gate", "signal", run_id, key, "failed", *arguments)
        assert result.exit_code == 1 and "signed signal failed: " in result.stderr
        return result.stderr

    run_id = start_run_at_checks(hub)
    assert "signal key does not match" in get_signal_error("wrong", "Failed")
    invoke_json_command("gate", "signal", run_id, "ci", "failed", "Failed", "--delivery-id", "d")
    assert "not waiting" in get_signal_error("ci", "Failed")
    assert "delivery id was already used" in get_signal_error(
        "ci", "Failed again", "--delivery-id", "d"
    )
    hub.advance_clock(400_000, sweep=False)
    assert "check the sender's clock" in get_signal_error("ci", "Failed")


def test_body_signature_is_rejected_for_generic_start_and_signal(hub):
    signal_path = f"/runs/{start_run_at_checks(hub)}/signals/ci"
    for path, secret in ("", hubs.START_SECRET), (signal_path, hubs.SIGNAL_SECRET):
        headers = {"X-Hub-Signature-256": sign_body(secret, b"{}")}
        response = hub.request("POST", f"/v1/webhooks/flow{path}", b"{}", headers)
        assert response.error == (401, "webhook_signature_missing")
