"""Peer evidence: authorizes requests, verifies replies and approves degradations."""

from __future__ import annotations

from hashlib import sha256
from typing import Any

from kxm_compile.base import hub_text
from kxm_compile.machine.degradation import (
    DegradationStatus,
    classify_degradation,
    list_degradable_keys,
)
from kxm_compile.model.graph import Node
from kxm_exec.base.ids import generate_id
from kxm_exec.hub.model.errors import HttpError
from kxm_exec.hub.model.records import AgentRecord, Evidence, Json, WorkflowContext
from kxm_exec.hub.model.run import HubRun
from kxm_exec.hub.services import fields, journal, runs
from kxm_exec.hub.services.context import HubContext

_CONTEXT_KEYS = frozenset({"runId", "stageId", "requirementKey", "attempt"})

VerifiedReplies = dict[str, list[Json]]
"""Snapshots of verified replies, by requirement."""


def parse_context(raw_context: Any) -> WorkflowContext:
    """Return the normalized `workflowContext`. Raises a 400 `HttpError` if it is invalid."""
    code = "invalid_workflow_context"
    if not isinstance(raw_context, dict) or raw_context.keys() != _CONTEXT_KEYS:
        message = "workflowContext must contain exactly runId, stageId, requirementKey and attempt"
        raise HttpError(400, code, message)
    return {
        "schema": "pi-mesh.workflow-message-context.v1",
        "runId": fields.read_text(raw_context, "runId", 80, code),
        "stageId": fields.read_text(raw_context, "stageId", 64, code),
        "requirementKey": hub_text.normalize_evidence_key(
            fields.read_text(raw_context, "requirementKey", 128, code)
        ),
        "attempt": fields.read_integer(raw_context, "attempt", 1, 1000, None, code),
    }


def authorize_request(
    hub: HubContext,
    context: WorkflowContext,
    sender: AgentRecord,
    peer: AgentRecord,
    correlation_id: str,
) -> int:
    """Return the run's `finished_attempt_count`. Raises `HttpError` for an invalid request."""
    run, key = runs.load_run(hub, context["runId"]), context["requirementKey"]
    if run.record["targetAgentId"] != sender.id:
        message = "only the run's coordinator may send its workflowContext"
        raise HttpError(403, "workflow_context_forbidden", message)
    if run.status != "running" or run.node.id != context["stageId"]:
        message = f"stage {context['stageId']} is not currently active"
        raise HttpError(409, "workflow_context_inactive", message)
    eligible_ids = _get_eligible_ids(run, run.node, key)
    if context["attempt"] != run.attempt:
        message = f"the active attempt is {run.attempt}"
        raise HttpError(409, "workflow_context_attempt_mismatch", message, attempt=run.attempt)
    if peer.id not in eligible_ids:
        message = f"{peer.name} is not an eligible producer of {key}"
        raise HttpError(403, "workflow_evidence_producer_forbidden", message)
    if not correlation_id == context["runId"] == run.id:
        message = "correlationId and workflowContext.runId must be the run's full id"
        raise HttpError(409, "workflow_context_correlation_mismatch", message)
    return run.finished_attempt_count


def verify_replies(
    hub: HubContext, run: HubRun, stage_id: str, evidence_refs: Evidence
) -> VerifiedReplies:
    """Return snapshots of the replies in `evidence_refs`. Raises `HttpError` for an invalid one.

    Only authorized messages have a `workflowContext`, so comparing the context is sufficient.
    """
    replies: VerifiedReplies = {}
    for key, message_ids in evidence_refs.items():
        _get_eligible_ids(run, run.get_stage(stage_id), key)
        replies[key] = [
            _verify_reply(hub, run, stage_id, key, message_id) for message_id in message_ids
        ]
    return replies


def merge_replies(saved: VerifiedReplies, added: VerifiedReplies) -> VerifiedReplies:
    """Return the replies of both arguments, deduplicated by message id."""
    merged = {}
    for key in saved | added:
        replies = [*saved.get(key, ()), *added.get(key, ())]
        merged[key] = list({reply["messageId"]: reply for reply in replies}.values())
    return merged


def get_current_approvals(run: HubRun) -> dict[str, Json]:
    """Return the degradation approvals for the current attempt, by requirement key."""
    return {
        approval["requirementKey"]: approval
        for approval in run.get_progress(run.node.id).get("degradationApprovals", ())
        if approval["attempt"] == run.attempt
    }


def approve_degradation(hub: HubContext, run: HubRun, body: Json) -> Json:
    """Lower a quorum for the current attempt, and return the response body. Raises `HttpError`."""
    stage_id = fields.read_text(body, "stageId", 64)
    reason = fields.read_text(body, "reason", 1000)
    key = hub_text.normalize_evidence_key(fields.read_text(body, "requirementKey", 128))
    if not run.state.is_running:
        run.require_running("workflow_terminal")
    run.require_active_stage(stage_id)
    if key not in list_degradable_keys(run.node):
        message = f"stage {stage_id} declares no degradation for {key}"
        raise HttpError(400, "workflow_degradation_forbidden", message)
    status = _classify_request(run, body, key, reason)
    if status in ("attempt_mismatch", "ambiguous"):
        message = f"stage {stage_id} is at attempt {run.attempt}; set `attempt` to that number"
        raise HttpError(409, "workflow_attempt_mismatch", message)
    if status == "duplicate":
        approval = get_current_approvals(run)[key]
        if approval["reason"] != reason:
            message = "this attempt's degradation was already approved with a different reason"
            raise HttpError(409, "workflow_degradation_conflict", message)
        return {"run": run.to_json(), "approval": approval, "duplicate": True}
    quorum = run.definition.quorums[stage_id, key]
    approval = {
        "schema": "pi-mesh.workflow-degradation-approval.v1",
        "id": generate_id("approval"),
        "requirementKey": key,
        "attempt": run.attempt,
        "policyMinProducers": quorum.minimum,
        "approvedMinProducers": quorum.degraded_minimum,
        "approvedBy": "kxm-admin",
        "reason": reason,
        "approvedAt": hub.now_iso,
    }
    run.get_progress(stage_id).setdefault("degradationApprovals", []).append(approval)
    record_degradation(hub, run, approval, "approved")
    runs.save_run(hub, run)
    return {"run": run.to_json(), "approval": approval, "duplicate": False}


def record_degradation(hub: HubContext, run: HubRun, approval: Json, action: str) -> None:
    """Journal and log `approval`. `action` is `approved` or `used`."""
    key, event = approval["requirementKey"], f"workflow_quorum_degradation_{action}"
    counts = f"{approval['approvedMinProducers']} of {approval['policyMinProducers']}"
    summary = f"degraded quorum {action} for {key} ({counts}): {approval['reason']}"
    evidence = f"class:{event}", f"requirement:{key}", f"approval:{approval['id']}"
    journal.record_hub_entry(
        hub, run, "decision", "warning", run.node.area or "security", summary, evidence
    )
    hub.log_event(event, runId=run.id, stageId=run.node.id, approvalId=approval["id"])


def _classify_request(run: HubRun, body: Json, key: str, reason: str) -> DegradationStatus:
    """An earlier attempt's approval makes the request ambiguous only if its `reason` is equal."""
    requested_attempt = None
    if body.get("attempt") is not None:
        requested_attempt = fields.read_integer(body, "attempt", 1, 2**31, None)
    degraded_attempts = [
        approval["attempt"]
        for approval in run.get_progress(run.node.id).get("degradationApprovals", ())
        if approval["requirementKey"] == key
        and (approval["attempt"] == run.attempt or approval["reason"] == reason)
    ]
    return classify_degradation(requested_attempt, run.attempt, degraded_attempts)


def _get_eligible_ids(run: HubRun, node: Node, key: str) -> list[str]:
    if (node.id, key) not in run.definition.quorums:
        message = f"stage {node.id} has no peer policy for {key}"
        raise HttpError(400, "workflow_evidence_policy_missing", message)
    return [peer["id"] for peer in run.record["producers"][node.id][key]]


def _verify_reply(hub: HubContext, run: HubRun, stage_id: str, key: str, message_id: str) -> Json:
    def build_error(reason: str) -> HttpError:
        message = f"message {message_id} {reason}"
        return HttpError(400, "workflow_provenance_invalid", message, messageId=message_id)

    message = hub.store.messages.get_message(message_id)
    context = message.get("workflowContext") if message else None
    if not (message and context) or context["runId"] != run.id:
        raise build_error("was not sent with this run's workflowContext")
    if (context["stageId"], context["requirementKey"]) != (stage_id, key):
        raise build_error("was sent for another stage or requirement")
    if message["turn"] != run.finished_attempt_count:
        raise build_error("was sent for an earlier attempt; send a new request")
    if message["status"] != "replied":
        raise build_error(f"has no reply: it is {message['status']}")
    return {
        "schema": "pi-mesh.verified-peer-evidence.v1",
        "messageId": message_id,
        "producerId": message["to"],
        "producerName": message["toName"],
        "context": context,
        "status": "replied",
        "requestSha256": sha256(message["content"].encode()).hexdigest(),
        "replySha256": sha256(message["reply"]["content"].encode()).hexdigest(),
        "createdAt": message["createdAt"],
        "replyCreatedAt": message["reply"]["createdAt"],
        "repliedAt": message["repliedAt"],
        "verifiedAt": hub.now_iso,
    }
