"""Suspends a stage until an external signal reports its result."""

from __future__ import annotations

import re
from hashlib import sha256

from kxm_compile.machine.deduplication import classify_request
from kxm_exec.hub.model.errors import HttpError
from kxm_exec.hub.model.records import Evidence, Json, WebhookDelivery
from kxm_exec.hub.model.run import HubRun
from kxm_exec.hub.model.settings import DAY_MS, SECOND_MS
from kxm_exec.hub.services import (
    attempts,
    evidence_checks,
    fields,
    message_queue,
    prompts,
    quorums,
    runs,
)
from kxm_exec.hub.services.context import HubContext

_SIGNAL_KEY = re.compile(r"[A-Za-z0-9][A-Za-z0-9._:-]*")


def parse_signal_key(value: object) -> str:
    """Return `value` as a signal key. Raises a 400 `HttpError` if it is invalid."""
    key = fields.validate_text(value, "signalKey", 128)
    if not _SIGNAL_KEY.fullmatch(key):
        message = "signalKey must start with a letter or digit, and contain only those and . _ : -"
        raise HttpError(400, "invalid_signal_key", message)
    return key


def start_wait(hub: HubContext, run: HubRun, body: Json) -> Json:
    """Start the wait in `body`, and return the response body. Raises `HttpError`."""
    stage_id, key = fields.read_text(body, "stageId", 64), parse_signal_key(body.get("signalKey"))
    summary, evidence = fields.read_text(body, "summary", 4000), fields.read_evidence(body)
    timeout_ms = fields.read_integer(body, "timeoutMs", SECOND_MS, 30 * DAY_MS, DAY_MS)
    replies = quorums.verify_replies(hub, run, stage_id, fields.read_evidence_refs(body))
    run.require_running("workflow_not_running")
    run.require_active_stage(stage_id)
    evidence_checks.reject_signal_only_keys(run, evidence)
    evidence_checks.require_same_reproduction(run, evidence)
    progress = run.get_progress(stage_id)
    progress["evidence"], progress["updatedAt"] = evidence, hub.now_iso
    if replies:
        progress["verifiedEvidence"] = replies
    attempts.set_waiting(hub, run, key, summary, timeout_ms)
    runs.save_run(hub, run)
    hub.log_event("workflow_wait_started", runId=run.id, stageId=stage_id, signalKey=key)
    return {"run": run.to_json(), "instruction": prompts.WAITING_INSTRUCTION}


def apply_signal(hub: HubContext, run: HubRun, key: str, delivery: WebhookDelivery) -> Json:
    """Finish the waiting attempt, and return the response body. Raises `HttpError`."""
    payload_hash = sha256(delivery.body).hexdigest()
    receipts = run.record.get("signalReceipts", ())
    previous_receipts = [receipt for receipt in receipts if receipt["deliveryId"] == delivery.id]
    contents = ((receipt["signalKey"], receipt["payloadHash"]) for receipt in previous_receipts)
    match classify_request((key, payload_hash), contents):
        case "conflict":
            message = "this delivery id was already used for a different signal or body"
            raise HttpError(409, "workflow_signal_delivery_conflict", message)
        case "duplicate":
            receipt = previous_receipts[0]
            return {
                "duplicate": True,
                "receivedAt": receipt["receivedAt"],
                **_serialize_receipt(receipt),
            }
    report = attempts.AttemptReport.from_json(delivery.payload)
    _require_matching_wait(run, key, report.evidence)
    receipt = {
        "deliveryId": delivery.id,
        "payloadHash": payload_hash,
        "signalKey": key,
        "stageId": run.node.id,
        "status": report.status,
        "receivedAt": hub.now_iso,
    }
    verdict = attempts.finish_attempt(hub, run, report, report.status, {})
    if verdict.degraded_keys:
        receipt |= {"degraded": True, "degradedRequirements": verdict.degraded_keys}
    if run.status == "running":
        instruction = prompts.format_next_instruction(run, should_retry=verdict.should_retry)
        prompt = message_queue.build_prompt_message(
            hub, run, "signal", prompts.format_resume_prompt(run, key, *report, instruction)
        )
        message_queue.enqueue_message(hub, prompt)
        receipt["messageId"] = run.record["messageId"] = prompt["id"]
    run.record.setdefault("signalReceipts", []).append(receipt)
    runs.save_run(hub, run, is_queued=run.status == "running")
    completed = run.status == "completed"
    return {
        "duplicate": False,
        "retry": verdict.should_retry,
        "completed": completed,
        **_serialize_receipt(receipt),
    }


def _require_matching_wait(run: HubRun, key: str, evidence: Evidence) -> None:
    wait = run.record.get("waiting")
    expected_values = {"workflow.run": run.id, "workflow.signal": key}
    # The route accepts a prefix of the run id, so the evidence that repeats it does too.
    prefixes = [f"run_{value.removeprefix('run_')}" for value in evidence.get("workflow.run", ())]
    if all(map(run.id.startswith, prefixes)):
        del expected_values["workflow.run"]
    if wait:
        expected_values["workflow.stage"] = wait["stageId"]
        expected_values["workflow.wait"] = wait["createdAt"]
    for name, expected in expected_values.items():
        if evidence.get(name, [expected]) != [expected]:
            message = f"the evidence {name} does not match this signal's route and wait"
            raise HttpError(409, "workflow_signal_context_mismatch", message, contextKey=name)
    if not wait:
        message = f"workflow is {run.status}, and not waiting for a signal"
        raise HttpError(409, "workflow_not_waiting", message, runStatus=run.status)
    if wait["signalKey"] != key:
        message = "the signal key does not match the run's waiting.signalKey"
        raise HttpError(409, "workflow_signal_mismatch", message)


def _serialize_receipt(receipt: Json) -> Json:
    return {
        "status": receipt["status"],
        "stageId": receipt["stageId"],
        "signalKey": receipt["signalKey"],
        "degraded": receipt.get("degraded", False),
        "degradedRequirements": receipt.get("degradedRequirements", []),
        "resumed": "messageId" in receipt,
    }
