"""Checkpoints, waits and signals, and the transitions that they cause."""

import hashlib

import pytest

from tests.support import build_stage

DAY_MS = 86_400_000
EVIDENCE_REFS = {"k": {"messageIds": ["m"]}}


def list_stage_states(run):
    return [(stage["status"], stage["attempts"]) for stage in run["stages"]]


def test_pass_requires_every_key_and_rejection_changes_nothing(start_hub_with_run):
    _, agent, run_id = start_hub_with_run(
        build_stage("a", requiredEvidence=["Plan  Review", "diff"]), build_stage("b")
    )
    initial_run = agent.get_run(run_id)
    reply = agent.post_checkpoint(
        run_id, "a", evidence={"diff": " ", "extra": "x", " PLAN review": "ok"}
    )
    assert reply.error == (400, "workflow_evidence_incomplete")
    assert reply.body["error"] == "stage a is missing required evidence: diff"
    assert reply.body["providedRequirements"] == ["extra", "plan review"]
    assert agent.get_run(run_id) == initial_run
    response = agent.post_checkpoint(
        run_id, "a", evidence={"diff": " d ", "plan review": "ok"}
    ).body
    assert (response["instruction"], response["retry"]) == ("Continue with stage b.", False)
    assert response["run"]["stages"][0]["evidence"] == {"diff": ["d"], "plan review": ["ok"]}
    final_response = agent.post_checkpoint(run_id, "b").body
    assert final_response["completed"] and "completedAt" in final_response["run"]
    assert not {"currentStage", "reason", "transitions"} & final_response["run"].keys()
    assert agent.post_checkpoint(run_id, "b").body["error"] == "workflow is completed"


@pytest.mark.parametrize(
    ("fields", "status", "code"),
    [
        ({"stageId": 1}, 400, "protocol_error"),
        ({"summary": "😀" * 2001}, 400, "protocol_error"),
        ({"status": "done"}, 400, "invalid_checkpoint_status"),
        ({"evidence": ["x"]}, 400, "invalid_workflow_evidence"),
        ({"evidence": {"k": 1}}, 400, "invalid_workflow_evidence"),
        ({"evidence": {"k": "1", " K": "2"}}, 400, "invalid_workflow_evidence"),
        ({"evidenceRefs": {"k": {"messageIds": []}}}, 400, "invalid_workflow_evidence_refs"),
        ({"evidenceRefs": EVIDENCE_REFS}, 400, "workflow_evidence_policy_missing"),
        (
            {"status": "failed", "evidenceRefs": EVIDENCE_REFS},
            400,
            "invalid_workflow_evidence_refs",
        ),
        ({"stageId": "c"}, 404, "workflow_stage_not_found"),
        ({"stageId": "b"}, 409, "workflow_stage_out_of_order"),
        ({"outcome": "undeclared"}, 400, "invalid_checkpoint_outcome"),
        ({"status": "failed", "outcome": "passed"}, 400, "invalid_checkpoint_outcome"),
    ],
)
def test_invalid_checkpoint_is_rejected(start_hub_with_run, fields, status, code):
    _, agent, run_id = start_hub_with_run(build_stage("a", on={"passed": "b"}), build_stage("b"))
    body = {"stageId": "a", "status": "passed", "summary": "s"} | fields
    assert agent.post(f"/workflows/{run_id}/checkpoints", **body).error == (status, code)
    assert list_stage_states(agent.get_run(run_id)) == [("in_progress", 0), ("pending", 0)]


def test_failure_consumes_an_attempt_and_its_evidence_is_only_journaled(start_hub_with_run):
    _, agent, run_id = start_hub_with_run(
        build_stage("a", label="Build", requiredEvidence=["log"], maxAttempts=2)
    )
    assert agent.post_checkpoint(run_id, "a", "failed", evidence={"log": "red"}).body["retry"]
    assert agent.post_checkpoint(run_id, "a").status == 400
    last_response = agent.post_checkpoint(run_id, "a", "warning").body
    assert (last_response["run"]["status"], last_response["run"]["reason"]) == (
        "failed",
        "budget_step_attempts",
    )
    assert (
        list_stage_states(last_response["run"]) == [("warning", 2)] and not last_response["retry"]
    )
    assert "has failed" in last_response["instruction"]
    entries = [
        (entry["severity"], entry["summary"], entry["evidence"], entry["attempt"])
        for entry in agent.get_journal(run_id)
    ]
    assert entries == [
        ("error", "Build: Done.", ["log: red"], 1),
        ("warning", "Build: Done.", [], 2),
    ]


def test_back_edge_reopens_passed_stages_until_its_budget_is_exhausted(start_hub_with_run):
    back_edge = {"rework": {"target": "a", "maxTransitions": 1}}
    hub, agent, run_id = start_hub_with_run(
        build_stage("a"), build_stage("b"), build_stage("c", on=back_edge), maxTransitions=9
    )
    for name in "ab":
        agent.post_checkpoint(run_id, name, evidence={"note": "old"})
    reopened_run = agent.post_checkpoint(run_id, "c", "failed", outcome="rework").body["run"]
    assert list_stage_states(reopened_run) == [("in_progress", 0), ("pending", 0), ("pending", 1)]
    assert "old" not in str(reopened_run) and "summary" not in reopened_run["stages"][0]
    [transition] = reopened_run["transitions"]
    assert (transition["fromStage"], transition["toStage"], transition["outcome"]) == (
        "c",
        "a",
        "rework",
    )
    assert agent.get_journal(run_id)[-1]["summary"] == "typed transition c -> a (rework)"
    for name in "ab":
        agent.post_checkpoint(run_id, name)
    assert (
        agent.post_checkpoint(run_id, "c", "failed", outcome="rework").body["run"]["status"]
        == "failed"
    )
    assert agent.get_journal(run_id)[-1]["evidence"] == [
        "class:transition_budget_exhausted",
        "stage:c",
    ]
    assert hub.find_log_lines("workflow_failed")[0]["reason"] == "budget_edge"


def test_terminal_transition_on_a_custom_outcome_fails_the_run(start_hub_with_run):
    _, agent, run_id = start_hub_with_run(build_stage("a", on={"blocked": "$terminal"}))
    response = agent.post_checkpoint(run_id, "a", "failed", outcome="blocked").body
    assert (response["run"]["status"], response["completed"]) == ("failed", False)


def test_reproduction_cannot_be_weakened(start_hub_with_run):
    hub, agent, run_id = start_hub_with_run(
        build_stage("a"), build_stage("b"), reproOracle={"stageId": "a", "evidenceKey": "R"}
    )
    oracle = agent.post_checkpoint(run_id, "a", evidence={"r": "test"}).body["run"]["oracle"]
    assert oracle["sha256"] == hashlib.sha256(b"test").hexdigest()
    weakened_evidence, expected_error = {"r": "skip"}, (400, "weakened_reproduction")
    assert (
        agent.post_checkpoint(run_id, "b", "failed", evidence=weakened_evidence).error
        == expected_error
    )
    assert agent.post_wait(run_id, "b", evidence=weakened_evidence).error == expected_error
    agent.post_wait(run_id, "b")
    assert hub.send_signal(run_id, evidence=weakened_evidence).error == expected_error
    assert hub.send_signal(run_id, evidence={"r": "test"}).body["completed"]


def test_stage_can_require_the_plan_hash(start_hub_with_run):
    lock_fields = {"planHash": {"stageId": "a", "evidenceKey": "plan"}, "requirePlanHash": ["b"]}
    hub, agent, unplanned_id = start_hub_with_run(build_stage("a"), build_stage("b"), **lock_fields)
    planned_id = hub.start_run()
    agent.post_checkpoint(unplanned_id, "a")
    agent.post_checkpoint(planned_id, "a", evidence={"plan": "p"})
    assert agent.post_checkpoint(unplanned_id, "b").error == (400, "plan_hash_required")
    assert agent.post_checkpoint(planned_id, "b").body["run"]["planHash"]["evidenceKey"] == "plan"


def test_escalation_waits_one_day_for_a_signal(start_hub_with_run):
    hub, agent, run_id = start_hub_with_run(
        build_stage("a", autoResumeLimit=1), build_stage("b", autoResumeLimit=1)
    )
    response = agent.post_checkpoint(run_id, "a", "failed", summary="x" * 4000).body
    assert response["run"]["waiting"]["signalKey"] == "audit_escalation" and not response["retry"]
    assert response["run"]["stages"][0]["receipt"]["escalationReason"] == "x" * 4000
    assert agent.post_checkpoint(run_id, "a").body["error"] == "workflow is waiting"
    assert hub.send_signal(run_id, "audit_escalation", summary="Continue.").status == 202
    assert agent.get_run(run_id)["stages"][0]["auditEscalation"]["ruling"] == "Continue."
    agent.post_checkpoint(run_id, "b", "failed")
    hub.advance_clock(DAY_MS)
    assert agent.get_run(run_id)["reason"] == "wait_timeout"


def test_signal_merges_saved_evidence_and_resumes_the_coordinator(start_hub_with_run):
    hub, agent, run_id = start_hub_with_run(
        build_stage("a", requiredEvidence=["pr", "ci"]), build_stage("b")
    )
    assert hub.send_signal(run_id).error == (409, "workflow_not_waiting")
    assert agent.post_wait(run_id, "a", "-x").error == (400, "invalid_signal_key")
    assert agent.post_wait(run_id, "a", timeoutMs=999).error == (400, "protocol_error")
    wait_reply = agent.post_wait(run_id, "a", evidence={"pr": "42"}, timeoutMs=600_000.0)
    assert (wait_reply.status, list_stage_states(wait_reply.body["run"])[0]) == (
        202,
        ("waiting", 0),
    )
    assert agent.post_wait(run_id, "a").error == (409, "workflow_not_running")
    assert agent.send_reply(agent.get_inbox()[0]["id"]).status == 200
    assert hub.send_signal(run_id, "cd").error == (409, "workflow_signal_mismatch")
    for key in ("workflow.run", "workflow.stage", "workflow.signal"):
        assert hub.send_signal(run_id, evidence={key: "b"}).body["contextKey"] == key
    assert hub.send_signal(run_id).body["missingRequirements"] == ["ci"]
    first, duplicate = (
        hub.send_signal(run_id, evidence={"ci": "green"}, delivery="d") for _ in range(2)
    )
    expected_fields = {"status": "passed", "stageId": "a", "signalKey": "ci", "resumed": True}
    expected_fields |= {"degraded": False, "degradedRequirements": []}
    assert first[:2] == (
        202,
        expected_fields | {"duplicate": False, "retry": False, "completed": False},
    )
    assert duplicate[:2] == (
        200,
        expected_fields | {"duplicate": True, "receivedAt": duplicate.body["receivedAt"]},
    )
    assert hub.send_signal(run_id, delivery="d").error == (409, "workflow_signal_delivery_conflict")
    [resume_prompt] = agent.get_inbox()
    assert resume_prompt["content"].startswith(
        f"Resume durable workflow run: {run_id}\nWorkflow: flow\n"
        "External signal: ci\nResult: passed\n"
        "Summary: From outside.\nEvidence: ci: green\n\nContinue with stage b."
    )
    assert agent.get_run(run_id)["stages"][0]["evidence"] == {"pr": ["42"], "ci": ["green"]}


def test_failed_signal_is_journaled_and_discards_saved_evidence(start_hub_with_run):
    hub, agent, run_id = start_hub_with_run(
        build_stage("a", requiredEvidence=["pr"], on={"passed": "$terminal"})
    )
    agent.post_wait(run_id, "a", evidence={"pr": "42"})
    large_evidence = {f"key {index}": "😀" * 500 for index in range(40)}
    assert hub.send_signal(run_id, status="failed", evidence=large_evidence).body["retry"]
    assert len(agent.get_inbox()[-1]["content"].encode("utf-16-le")) <= 2 * 32_000
    agent.post_wait(run_id, "a")
    assert hub.send_signal(run_id).error == (400, "workflow_evidence_incomplete")
    assert hub.send_signal(run_id, evidence={"pr": "43"}).status == 200
    categories = [(entry["category"], entry["area"]) for entry in agent.get_journal(run_id)]
    assert categories == [("error", "gates"), ("state-change", "workflow")]


@pytest.mark.parametrize("sweep", [True, False])
def test_expired_wait_fails_the_run_and_notifies_the_coordinator(start_hub_with_run, sweep):
    hub, agent, run_id = start_hub_with_run()
    agent.post_wait(run_id, "work", timeoutMs=60_000)
    hub.advance_clock(60_000, sweep=sweep)
    assert hub.send_signal(run_id).body["runStatus"] == "failed"
    assert list_stage_states(agent.get_run(run_id)) == [("failed", 0)]
    assert [message["fromName"] for message in agent.get_inbox()] == [
        "webhook:flow",
        "timeout:flow",
    ]
    [entry] = agent.get_journal(run_id)
    assert entry["area"] == "harness" and entry["evidence"][1].startswith("wait-expired:")


def test_only_a_reply_to_the_latest_prompt_fails_the_run(start_hub_with_run):
    hub, agent, run_id = start_hub_with_run(build_stage("a"), build_stage("b"))
    agent.post_wait(run_id, "a")
    hub.send_signal(run_id)
    first, latest = agent.get_inbox()
    agent.send_reply(first["id"])
    assert agent.get_run(run_id)["status"] == "running"
    agent.send_reply(latest["id"])
    assert (agent.get_run(run_id)["reason"], list_stage_states(agent.get_run(run_id))[1][0]) == (
        "early_reply",
        "in_progress",
    )
    assert agent.get_journal(run_id)[-1]["evidence"] == [f"message:{latest['id']}"]


def test_expired_prompt_fails_a_running_run_but_not_a_waiting_run(start_hub_with_run):
    hub, agent, running_id = start_hub_with_run(ttlMs=60_000)
    waiting_id = hub.start_run()
    agent.post_wait(waiting_id, "work")
    hub.advance_clock(60_000)
    assert agent.get_run(running_id)["reason"] == "prompt_expired"
    assert agent.get_run(waiting_id)["status"] == "waiting"


def test_operator_cancels_a_run_and_its_prompt(start_hub_with_run):
    hub, agent, run_id = start_hub_with_run()
    agent.post_wait(run_id, "work")
    first, duplicate = (
        hub.request_as_admin("POST", f"/v1/workflows/{run_id}/cancel", reason="Obsolete.")
        for _ in range(2)
    )
    assert (first.body["run"]["reason"], duplicate.body["duplicate"]) == ("operator_cancel", True)
    assert agent.get_inbox() == [] and hub.send_signal(run_id).error == (
        409,
        "workflow_not_waiting",
    )
    completed_id = hub.start_run()
    agent.post_checkpoint(completed_id, "work")
    assert hub.request_as_admin("POST", f"/v1/workflows/{completed_id}/cancel").error == (
        409,
        "workflow_terminal",
    )
