"""The commands that an operator copies from a notification, or tries with `--dry-run`."""

import json
import shlex

import pytest

from tests.support import build_hub_definition, build_stage, wait_until, write_files
from tests.support.hub_commands import invoke_json_command
from tests.support.hubs import ADMIN_TOKEN, SIGNAL_SECRET, start_hub_thread

FLOW = build_hub_definition(
    build_stage("build"),
    build_stage("checks", requiredEvidence=["ci result", "link"], on={"failed": "build"}),
    signalSecretEnv="SIGNAL_SECRET",
    subject="{{task}}",
    maxTransitions=5,
)


@pytest.fixture
def hub(working_directory, monkeypatch):
    settings = {"schema": "kxm.runtime.v1", "notify": [{"argv": ["sh", "-c", "cat >> events"]}]}
    write_files(working_directory, {".kxm/runtime.yaml": settings})
    with start_hub_thread(working_directory, [FLOW]) as running_hub:
        monkeypatch.setenv("KXM_SERVER_URL", running_hub.url)
        monkeypatch.setenv("KXM_AUTH_TOKEN", ADMIN_TOKEN)
        monkeypatch.setenv("KXM_WORKFLOW_SIGNAL_SECRET", SIGNAL_SECRET)
        yield running_hub


def send_command(command, code=0):
    assignment, _, *arguments = shlex.split(command)
    return invoke_json_command(*arguments, code=code, **dict([assignment.split("=")]))


def test_a_notified_command_answers_only_its_own_wait(hub):
    agent = hub.register_agent()
    run_id = hub.start_run({"task": "SHOP-7"})

    def start_wait(wait_count):
        hub.advance_clock(1)
        agent.post_checkpoint(run_id, "build")
        agent.post_wait(run_id, "checks", evidence={"link": "pull/1"})
        wait_until(lambda: len(hub.find_log_lines("notification_sent")) == wait_count)
        return json.loads((hub.directory / "events").read_text().splitlines()[-1])

    first = start_wait(1)
    assert first["subject"] == "SHOP-7" and "link=" not in first["command"]
    send_command(first["actions"][1]["command"])
    second = start_wait(2)
    assert send_command(first["command"], code=1)["code"] == "workflow_signal_context_mismatch"
    assert send_command(second["command"])["completed"]


def test_a_dry_run_of_a_retry_is_checked_and_starts_nothing(hub):
    hub.register_agent()
    run_id = hub.start_run()
    command = "workflow", "retry", run_id, "--dry-run"
    assert invoke_json_command(*command, code=1)["code"] == "workflow_not_finished"
    invoke_json_command("workflow", "cancel", run_id)
    result = invoke_json_command(*command, "--from", "checks", code=1)
    assert result["code"] == "workflow_stage_out_of_order"
    assert invoke_json_command(*command)["stageId"] == "build"
    assert len(hub.find_log_lines("workflow_started")) == 1
