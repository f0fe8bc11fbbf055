"""Finishes an attempt for a checkpoint or a signal. `advance` selects the transition."""

from __future__ import annotations

from typing import NamedTuple

from kxm_compile.machine import Result, StateUpdate, advance, find_result_error
from kxm_compile.machine.evidence import merge_evidence
from kxm_compile.model.graph import CHECKPOINT_STATUSES, FAILED, PASSED
from kxm_exec.base.ids import generate_id
from kxm_exec.hub.model.errors import HttpError
from kxm_exec.hub.model.records import Evidence, Json
from kxm_exec.hub.model.run import HubRun
from kxm_exec.hub.model.settings import DAY_MS
from kxm_exec.hub.services import (
    evidence_checks,
    fields,
    journal,
    notifications,
    prompts,
    quorums,
    runs,
)
from kxm_exec.hub.services.context import HubContext

ESCALATION_KEY = "audit_escalation"


class AttemptReport(NamedTuple):
    """The result of an attempt as reported by a coordinator or a signal."""

    status: str
    summary: str
    evidence: Evidence

    @classmethod
    def from_json(cls, body: Json) -> AttemptReport:
        code = "invalid_checkpoint_status"
        status = fields.read_choice(body, "status", CHECKPOINT_STATUSES, None, code)
        return cls(status, fields.read_text(body, "summary", 4000), fields.read_evidence(body))


class AttemptVerdict(NamedTuple):
    should_retry: bool
    degraded_keys: list[str]
    """The requirements that were met only through a degradation approval."""


def apply_checkpoint(hub: HubContext, run: HubRun, body: Json) -> Json:
    """Apply the checkpoint in `body`, and return the response body. Raises `HttpError`."""
    stage_id, report = fields.read_text(body, "stageId", 64), AttemptReport.from_json(body)
    evidence_refs = fields.read_evidence_refs(body)
    if evidence_refs and report.status != PASSED:
        message = "evidenceRefs is valid only with the status passed"
        raise HttpError(400, "invalid_workflow_evidence_refs", message)
    outcome = fields.read_optional_text(body, "outcome", 64) or report.status
    replies = quorums.verify_replies(hub, run, stage_id, evidence_refs)
    run.require_running("workflow_terminal")
    run.require_active_stage(stage_id)
    if report.status == PASSED:
        evidence_checks.reject_signal_only_keys(run, report.evidence)
    verdict = finish_attempt(hub, run, report, outcome, replies)
    runs.save_run(hub, run)
    return {
        "run": run.to_json(),
        "retry": verdict.should_retry,
        "completed": run.status == "completed",
        "instruction": prompts.format_next_instruction(run, should_retry=verdict.should_retry),
    }


def finish_attempt(
    hub: HubContext,
    run: HubRun,
    report: AttemptReport,
    outcome: str,
    replies: quorums.VerifiedReplies,
) -> AttemptVerdict:
    """Validate `report`, advance `run` without saving it, and return the verdict.

    Raises `HttpError`, before any write, if the outcome or the evidence is invalid.
    """
    node, result = run.node, Result(outcome, report.status == PASSED)
    if error_message := find_result_error(run.graph, run.state, result):
        raise HttpError(400, "invalid_checkpoint_outcome", error_message, outcomes=node.outcomes)
    progress = run.get_progress(node.id)
    evidence = merge_evidence(progress.get("evidence", {}), report.evidence)
    replies = quorums.merge_replies(progress.get("verifiedEvidence", {}), replies)
    evidence_checks.require_same_reproduction(run, evidence)
    evidence_checks.require_plan(run)
    approvals = (
        evidence_checks.require_complete_evidence(run, evidence, replies) if result.passed else []
    )

    update = advance(run.graph, run.state, result)
    progress["summary"], progress["updatedAt"] = report.summary, hub.now_iso
    if run.state.escalated:
        progress["auditEscalation"]["ruling"] = report.summary
    if result.passed:
        _save_evidence(hub, run, evidence, replies, approvals)
    else:
        # Evidence saved by a wait belongs to this attempt, and must not count for the next.
        progress.pop("evidence", None)
        progress.pop("verifiedEvidence", None)
    _record_attempt(hub, run, report, outcome, update, sorted(evidence.keys() | replies.keys()))
    run.record.setdefault("walk", []).append((node.id, outcome, result.passed))
    run.record.setdefault("walkTimes", []).append(hub.now_ms)
    _apply_transition(hub, run, report, update)
    should_retry = not (result.passed or update.edge) and run.status == "running"
    return AttemptVerdict(should_retry, [approval["requirementKey"] for approval in approvals])


def _save_evidence(
    hub: HubContext,
    run: HubRun,
    evidence: Evidence,
    replies: quorums.VerifiedReplies,
    approvals: list[Json],
) -> None:
    progress = run.get_progress(run.node.id)
    progress["evidence"], progress["completedAt"] = evidence, hub.now_iso
    evidence_checks.capture_locks(hub, run, evidence)
    if replies:
        progress["verifiedEvidence"] = replies
    for approval in approvals:
        progress["degraded"] = True
        progress.setdefault("degradedRequirements", []).append(approval["requirementKey"])
        quorums.record_degradation(hub, run, approval, "used")


def _record_attempt(
    hub: HubContext,
    run: HubRun,
    report: AttemptReport,
    outcome: str,
    update: StateUpdate,
    evidence_keys: list[str],
) -> None:
    """Journal and log the attempt. Call this before `run.state` changes."""
    node, is_signal = run.node, "waiting" in run.record
    area = node.area or "workflow"
    event = "workflow_signal_received" if is_signal else "workflow_checkpoint"
    hub.log_event(event, runId=run.id, stageId=node.id, attempt=run.attempt, status=report.status)
    if report.status != PASSED:
        severity = "error" if report.status == FAILED else "warning"
        summary, evidence = (
            f"{node.label}: {report.summary}",
            prompts.format_evidence_items(report.evidence),
        )
        error_area = node.area or ("gates" if is_signal else area)
        journal.record_hub_entry(hub, run, "error", severity, error_area, summary, evidence)
    if edge := update.edge:
        run.record.setdefault("transitions", []).append(
            {
                "id": generate_id("trans"),
                "fromStage": node.id,
                "toStage": edge.target,
                "outcome": outcome,
                "attempt": run.attempt,
                "evidenceKeys": evidence_keys,
                "at": hub.now_iso,
            }
        )
        summary = f"typed transition {node.id} -> {edge.target} ({outcome})"
        evidence = [f"requirement:{key}" for key in evidence_keys]
        journal.record_hub_entry(hub, run, "state-change", "info", area, summary, evidence)
    elif update.state.reason not in ("", "budget_step_attempts"):
        summary = f"{node.label}: transition budget exhausted for {outcome} ({update.state.reason})"
        evidence = ["class:transition_budget_exhausted", f"stage:{node.id}"]
        journal.record_hub_entry(hub, run, "error", "error", area, summary, evidence)


def _apply_transition(
    hub: HubContext, run: HubRun, report: AttemptReport, update: StateUpdate
) -> None:
    progress = run.get_progress(run.node.id)
    run.state = update.state
    run.record.pop("waiting", None)
    for stage_id in update.reset_steps:
        run.record["progress"].pop(stage_id, None)
    if not run.state.is_running:
        progress["status"], progress["completedAt"] = report.status, hub.now_iso
        if run.status == "completed":
            run.record["completedAt"] = hub.now_iso
        runs.log_run_end(hub, run)
    elif run.state.escalated:
        _escalate_stage(hub, run, report.summary)
    elif run.node.index or update.reset_steps:
        run.get_progress(run.node.id).setdefault("startedAt", hub.now_iso)


def _escalate_stage(hub: HubContext, run: HubRun, reason: str) -> None:
    stage_id = run.node.id
    progress = run.get_progress(stage_id)
    progress["receipt"] = receipt = {
        "schema": "kxm.terminal-receipt.v1",
        "status": ESCALATION_KEY,
        "seat": stage_id,
        "runId": run.id,
        "stageId": stage_id,
        "timestamp": hub.now_iso,
        "host": "pi",
        "model": "default",
        "escalationReason": reason,
    }
    progress["auditEscalation"] = {"reason": reason, "timestamp": hub.now_iso, "receipt": receipt}
    set_waiting(hub, run, ESCALATION_KEY, reason, DAY_MS)
    hub.log_event("workflow_escalated", runId=run.id, stageId=stage_id)


def set_waiting(
    hub: HubContext, run: HubRun, signal_key: str, summary: str, timeout_ms: int
) -> None:
    """Make `run` wait at most `timeout_ms` for the signal `signal_key`."""
    run.record["waiting"] = {
        "stageId": run.node.id,
        "signalKey": signal_key,
        "summary": summary,
        "createdAt": hub.now_iso,
        "expiresAt": hub.get_iso_after(timeout_ms),
    }
    notifications.notify_wait(hub, run)
