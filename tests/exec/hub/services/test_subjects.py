"""Subjects, cancellation, schedules and signal policies on a real hub."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from kxm_exec.hub.model.settings import DAY_MS
from kxm_exec.signing import sign_body
from tests.support import EXAMPLES, build_stage
from tests.support.hubs import START_SECRET, start_hub_thread

JIRA_DEFINITIONS = json.loads((EXAMPLES / "webhook-workflows/jira-development.json").read_bytes())


@pytest.fixture
def jira_hub(tmp_path):
    with start_hub_thread(tmp_path, JIRA_DEFINITIONS) as hub:
        hub.coordinator = hub.register_agent()
        yield hub


def deliver_jira_update(hub, number, field, value, status="In Progress"):
    change = {"field": field, "fieldtype": "jira", "from": None, "to": "3", "toString": value}
    payload = {
        "timestamp": 1799400000000 + number,
        "webhookEvent": "jira:issue_updated",
        "issue_event_type_name": "issue_generic",
        "user": {"accountId": "5b10a2844c20165700ede21g"},
        "issue": {
            "id": "10002",
            "key": "SHOP-7",
            "fields": {"summary": "A bug", "status": {"name": status}},
        },
        "changelog": {"id": str(number), "items": [{"field": "Rank", "toString": "Up"}, change]},
    }
    body = json.dumps(payload).encode()
    headers = {
        "x-hub-signature": sign_body(START_SECRET, body),
        "x-atlassian-webhook-identifier": f"jira-{number}",
    }
    return hub.request("POST", "/v1/webhooks/jira-development", body, headers)


def list_runs(hub):
    return hub.request_as_admin("GET", "/v1/workflows").body["runs"]


def test_one_transition_and_four_edits_give_one_run_and_closing_cancels_it(jira_hub):
    hub = jira_hub
    run_id = deliver_jira_update(hub, 0, "status", "In Progress").body["runId"]
    for number, field in enumerate(("summary", "labels", "assignee", "description"), 1):
        assert deliver_jira_update(hub, number, field, "In Progress").status == 204
    assert deliver_jira_update(hub, 5, "status", "Done", "Done").body["cancelled"] == [run_id]
    [run] = list_runs(hub)
    assert (run["subject"], run["status"], run["reason"]) == ("SHOP-7", "failed", "trigger_cancel")
    assert hub.coordinator.get_inbox() == []
    retrospective = hub.directory / f".kxm/assets/retrospectives/{run_id}.md"
    hub.advance_clock(0)
    assert "- Subject: SHOP-7\n" in retrospective.read_text(encoding="utf-8")

    reopened_id = deliver_jira_update(hub, 6, "status", "In Progress").body["runId"]
    assert deliver_jira_update(hub, 5, "status", "Done", "Done").body["duplicate"]
    assert hub.coordinator.get_run(reopened_id)["status"] == "running"


def test_twenty_simultaneous_deliveries_give_one_run(jira_hub):
    def deliver_transition(number):
        return deliver_jira_update(jira_hub, number, "status", "In Progress")

    with ThreadPoolExecutor(20) as executor:
        replies = list(executor.map(deliver_transition, range(20)))
    [run] = list_runs(jira_hub)
    assert sorted(reply.status for reply in replies) == [200] * 19 + [202]
    assert {reply.body["runId"] for reply in replies} == {run["id"]}
    jira_hub.request_as_admin("POST", f"/v1/workflows/{run['id']}/cancel")
    assert all(deliver_transition(number).body["duplicate"] for number in range(20))


def test_queued_runs_start_in_order_across_a_restart(start_hub):
    fields = {"subject": "{{task}}", "onConflict": "queue"}
    hub = start_hub(**fields)
    agent = hub.register_agent()
    first_id, second_id, third_id, fourth_id = (hub.start_run() for _ in range(4))
    assert agent.post_checkpoint(second_id, "work").body["runStatus"] == "queued"
    hub.request_as_admin("POST", f"/v1/workflows/{second_id}/cancel")
    assert [message["workflowRunId"] for message in agent.get_inbox()] == [first_id]
    agent.hub = start_hub(**fields)
    agent.post_checkpoint(first_id, "work")
    assert f"{third_id}\nWorkflow: flow\n\nDo it." in agent.get_inbox()[-1]["content"]
    assert agent.get_run(fourth_id)["status"] == "queued"


def test_replace_fails_the_earlier_run_and_an_empty_subject_matches_none(start_hub_with_run):
    hub, agent, first_id = start_hub_with_run(subject="{{task}}", onConflict="replace")
    run_ids = [hub.start_run(), hub.start_run({"other": 1}), hub.start_run({"other": 1})]
    assert agent.get_run(first_id)["reason"] == "replaced"
    assert [message["workflowRunId"] for message in agent.get_inbox()] == run_ids


def test_schedule_fires_once_across_restarts_and_clock_changes(start_hub):
    fields = {"schedule": {"cron": "0 0 1 1 *"}, "event": "other", "promptTemplate": "{{date}}"}
    start_hub(**fields)
    hub = start_hub(**fields)
    hub.advance_clock(800 * DAY_MS)
    [prompt] = hub.register_agent().get_inbox()
    assert "-01-01\n" in prompt["content"]
    hub = start_hub(**fields)
    hub.advance_clock(800 * DAY_MS)
    assert [run["id"] for run in list_runs(hub)] == [prompt["workflowRunId"]]


def test_only_a_signal_supplies_a_key_with_a_signal_policy(start_hub_with_run):
    stage = build_stage("ci", requiredEvidence=["ci"], evidencePolicies={"CI": {"kind": "signal"}})
    hub, agent, run_id = start_hub_with_run(stage)
    agent.post_wait(run_id, "ci")
    hub.send_signal(run_id, status="failed", evidence={"ci": "failure"})
    assert agent.post_checkpoint(run_id, "ci").error == (400, "workflow_evidence_incomplete")
    for post_request in (agent.post_checkpoint, agent.post_wait):
        reply = post_request(run_id, "ci", evidence={" Ci": "success"})
        assert reply.error == (400, "workflow_evidence_signal_only")
    agent.post_wait(run_id, "ci")
    assert hub.send_signal(run_id, evidence={"ci": "success"}).body["completed"]
