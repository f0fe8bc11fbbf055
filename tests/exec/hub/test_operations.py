"""Reloading, rotation, retries, the operator's lists, metrics and trusted proxies."""

import asyncio
import json
import signal
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from kxm_exec.client import Hub
from kxm_exec.hub.model.listing import DeliveryFilter, RunFilter
from kxm_exec.hub.model.settings import HOUR_MS
from kxm_exec.queries.hub_sources import LocalHubSource, RemoteHubSource
from tests.support import build_hub_definition, build_stage
from tests.support.hub_commands import invoke_command, invoke_json_command
from tests.support.hubs import ADMIN_TOKEN, START_SECRET, build_bearer_header, start_hub_process
from tests.support.waiting import wait_until

NEW_SECRET = "the-rotated-secret-for-tests"


def build_admin_environment(hub):
    return {
        "KXM_SERVER_URL": hub.url,
        "KXM_AUTH_TOKEN": ADMIN_TOKEN,
        "KXM_WORKSPACE_DIR": str(hub.directory / ".kxm"),
    }


def test_twenty_reloads_and_a_rotation_lose_no_delivery(tmp_path):
    definition = build_hub_definition(build_stage("work"))
    path, secrets_directory = tmp_path / "hub.json", tmp_path / "secrets"
    secrets_directory.mkdir()
    settings = {
        "KXM_WEBHOOK_WORKFLOWS": "",
        "KXM_WEBHOOK_WORKFLOWS_FILE": str(path),
        "KXM_SECRETS_DIR": str(secrets_directory),
    }

    def write_definition(**fields):
        path.write_text(json.dumps([definition | fields]), encoding="utf-8")

    def reload_repeatedly(secret, reload_count, **fields):
        def send_deliveries():
            run_ids = [hub.start_run(secret=secret)]
            while not is_done.is_set():
                run_ids.append(hub.start_run(secret=secret))
            return run_ids

        is_done = Event()
        with ThreadPoolExecutor(3) as executor:
            senders = [executor.submit(send_deliveries) for _ in range(3)]
            try:
                for number in range(reload_count):
                    write_definition(promptTemplate=f"{number} of {reload_count}", **fields)
                    assert invoke_json_command("hub", "reload", **admin)["changed"] == ["flow"]
            finally:
                is_done.set()
        return [run_id for sender in senders for run_id in sender.result()]

    write_definition()
    with start_hub_process(tmp_path, [definition], **settings) as hub:
        agent, admin = hub.register_agent(), build_admin_environment(hub)
        (secrets_directory / "NEW").write_text(f"{NEW_SECRET}\r\n", encoding="utf-8-sig")
        rotation = {"secretEnv": "NEW", "previousSecretEnv": definition["secretEnv"]}
        run_ids = reload_repeatedly(START_SECRET, 12, **rotation)
        run_ids += reload_repeatedly(NEW_SECRET, 8, secretEnv="NEW")
        assert {run["id"] for run in agent.get("/workflows").body["runs"]} == set(run_ids)
        assert hub.deliver_webhook().status == 401

        write_definition(stages=[])
        result = invoke_command("hub", "reload", **admin)
        assert result.exit_code == 1 and "`stages` cannot be empty" in result.output
        hub.start_run(secret=NEW_SECRET)

        write_definition(id="renamed", target="other")
        hub.process.send_signal(signal.SIGHUP)
        wait_until(lambda: hub.deliver_webhook(secret=NEW_SECRET).status == 404)
        assert hub.deliver_webhook(definition="renamed").error[1] == "workflow_target_unavailable"


def test_deliveries_show_the_path_and_value_and_are_bounded(start_hub, monkeypatch):
    monkeypatch.setattr("kxm_exec.hub.store.repositories.deliveries.MAX_DELIVERY_COUNT", 3)
    hub = start_hub(filter={"path": "task", "equals": "it"})
    hub.deliver_webhook()
    hub.register_agent()
    hub.start_run()
    hub.deliver_webhook(secret="an-incorrect-secret-value")
    hub.deliver_webhook(b"{")
    hub.deliver_webhook({"task": "other", "text": "confidential"})
    hub.advance_clock(0)
    admin = build_admin_environment(hub)
    records = invoke_json_command("hub", "deliveries", **admin)["deliveries"]
    assert [record["result"] for record in records] == ["ignored", "rejected", "started"]
    assert "confidential" not in json.dumps(records)
    assert "ignored   task is `other`" in invoke_command("hub", "deliveries", **admin).output


def test_retry_from_a_stage_keeps_the_prompt_and_earlier_evidence(start_hub_with_run):
    stages = build_stage("plan"), build_stage("build", maxAttempts=1), build_stage("ship")
    lock = {"planHash": {"stageId": "plan", "evidenceKey": "plan"}, "requirePlanHash": ["build"]}
    stages[0]["requiredEvidence"] = ["plan"]
    hub, agent, run_id = start_hub_with_run(*stages, subject="{{task}}", **lock)

    def retry_run(stage_id, code):
        arguments = "workflow", "retry", run_id, "--from", stage_id
        return invoke_json_command(*arguments, code=code, **build_admin_environment(hub))

    agent.post_checkpoint(run_id, "plan", evidence={"plan": "A plan."})
    assert retry_run("plan", 1)["code"] == "workflow_not_finished"
    agent.post_checkpoint(run_id, "build", "failed")
    assert retry_run("ship", 1)["code"] == "workflow_stage_out_of_order"
    retry_id = retry_run("build", 0)["runId"]
    assert retry_run("build", 1)["code"] == "workflow_subject_conflict"
    original_prompt, prompt = (message["content"] for message in agent.get_inbox())
    assert prompt == original_prompt.replace(run_id, retry_id)
    agent.post_checkpoint(retry_id, "build")
    run = agent.post_checkpoint(retry_id, "ship").body["run"]
    assert (run["status"], run["retryOf"]) == ("completed", run_id)
    assert run["stages"][0]["evidence"] == {"plan": ["A plan."]}


def test_lists_and_metrics_tell_queued_runs_from_running_ones(start_hub):
    hub = start_hub(subject="{{task}}")
    agent, admin = hub.register_agent(), build_admin_environment(hub)
    hub.advance_clock(-2 * HOUR_MS, sweep=False)
    running_id = hub.start_run({"task": "a"})
    hub.advance_clock(2 * HOUR_MS, sweep=False)
    waiting_id, queued_id = hub.start_run({"task": "b"}), hub.start_run({"task": "c"})
    agent.post(f"/messages/{agent.get_inbox()[0]['id']}/ack")
    agent.post_wait(waiting_id, "work")
    for options, expected in (
        ("--status queued", [queued_id]),
        ("--status running --status waiting", [waiting_id, running_id]),
        ("--subject b --definition flow", [waiting_id]),
        ("--definition other", []),
        ("--older-than 1h30m", [running_id]),
    ):
        result = invoke_json_command("workflow", "list", *options.split(), **admin)
        assert ([run["id"] for run in result["runs"]], result["omitted"]) == (expected, 0)

    for source in (
        LocalHubSource(hub.directory / ".kxm"),
        RemoteHubSource(Hub(hub.url, ADMIN_TOKEN)),
    ):
        first_page = source.list_runs(RunFilter(), None, 2)
        last_page = source.list_runs(RunFilter(), first_page.next_cursor, 2)
        activities = [run.activity for run in first_page.runs + last_page.runs]
        assert (activities, last_page.next_cursor) == (["queued", "waiting", "running"], None)
        assert source.get_run(queued_id).summary.subject == "c"
        assert source.list_deliveries(DeliveryFilter("flow", "started"), None, 2).next_cursor == 2
        assert source.get_queues()["agents"][0]["openMessages"] == 3

    async def add_cost():
        await hub.server.committer.submit_job(hub.server.hub.store.runs.add_cost, running_id, 1.25)

    asyncio.run_coroutine_threadsafe(add_cost(), hub.loop).result()
    assert agent.post_checkpoint(running_id, "work", "failed").body["run"]["cost"] == 1.25
    lines = hub.request_as_admin("GET", "/metrics").body.splitlines()
    metrics = dict(line.split() for line in lines if not line.startswith("#"))
    assert (metrics["kxm_queue_depth"], metrics["kxm_cost_usd_total"]) == ("1.0", "1.25")
    assert float(metrics["kxm_oldest_unfinished_run_age_seconds"]) >= 7200


@pytest.mark.parametrize(("proxies", "expected_status"), [("127.0.0.0/8", 200), ("", 429)])
def test_limits_apply_to_the_client_behind_a_trusted_proxy(start_hub, proxies, expected_status):
    hub = start_hub(settings={"KXM_TRUSTED_PROXIES": proxies, "KXM_RATE_LIMIT_MAX": "1"})

    def get_status(token, forwarded_for):
        headers = build_bearer_header(token) | {"x-forwarded-for": forwarded_for}
        return hub.request("GET", "/v1/queues", None, headers).status

    assert get_status("incorrect", "192.0.2.1") == 401
    assert get_status(ADMIN_TOKEN, "192.0.2.9, 192.0.2.1:4711, 127.0.0.2") == 429
    assert get_status(ADMIN_TOKEN, "192.0.2.2") == expected_status
