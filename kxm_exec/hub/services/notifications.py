"""Adds a run's notifications to the outbox, in the transaction that changes the run."""

from __future__ import annotations

import shlex

import orjson

from kxm_exec.base.ids import generate_id
from kxm_exec.base.redaction import mask_literals
from kxm_exec.hub.model.records import JournalEntry
from kxm_exec.hub.model.run import CANCELLATION_REASONS, HubRun
from kxm_exec.hub.services.context import HubContext
from kxm_exec.notifications.payload import Notification
from kxm_exec.notifications.targets import NotificationEvent


def notify_wait(hub: HubContext, run: HubRun) -> None:
    """Report that `run` has begun to wait, for a signal or after an escalation."""
    if not hub.notification_targets:
        return
    saved_evidence = run.get_progress(run.node.id).get("evidence", {})
    evidence_arguments = [
        f"{requirement.key}=VALUE"
        for requirement in run.node.evidence
        if not requirement.quorum and requirement.key not in saved_evidence
    ]
    actions = [
        ("Pass", _format_signal_command(run, "passed", evidence_arguments)),
        ("Fail", _format_signal_command(run, "failed", [])),
        ("Cancel", f"kxm workflow cancel {run.id}"),
    ]
    event: NotificationEvent = "blocked" if run.state.escalated else "waiting"
    _enqueue_notification(hub, run, event, run.record["waiting"]["summary"], actions)


def notify_harness_error(hub: HubContext, run: HubRun, entry: JournalEntry) -> None:
    """Report that the coordinator of `run` cannot work, for the cause in `entry`."""
    actions = [
        ("Inspect", f"kxm workflow get {run.id}"),
        ("Cancel", f"kxm workflow cancel {run.id}"),
    ]
    detail = "\n".join(filter(None, (entry["summary"], entry.get("details"))))
    _enqueue_notification(hub, run, "blocked", detail, actions, reason="harness_failed")


def notify_end(hub: HubContext, run: HubRun) -> None:
    """Report that `run` has completed or failed. A cancellation is not reported."""
    if not hub.notification_targets or run.state.reason in CANCELLATION_REASONS:
        return
    actions = [("Inspect", f"kxm workflow get {run.id}")]
    detail = run.record.get("progress", {}).get(run.node.id, {}).get("summary", "")
    if run.status == "completed":
        _enqueue_notification(hub, run, "completed", detail, actions)
        return
    if entries := hub.store.journal.read_journal(run.id):
        # The hub journals the cause of a failure in the same transaction.
        detail = entries[-1]["summary"] if entries[-1]["createdAt"] == hub.now_iso else detail
    actions.append(("Retry", f"kxm workflow retry {run.id}"))
    _enqueue_notification(hub, run, "failed", detail, actions)


def _format_signal_command(run: HubRun, status: str, evidence_arguments: list[str]) -> str:
    wait = run.record["waiting"]
    signal = ["kxm", "gate", "signal", run.id, wait["signalKey"], status, "SUMMARY"]
    # The wait is named by its time, because a back-edge resets the attempt numbers.
    command = shlex.join([*signal, *evidence_arguments, f"workflow.wait={wait['createdAt']}"])
    return f"KXM_WORKFLOW_ID={shlex.quote(run.graph.id)} {command}"


def _enqueue_notification(
    hub: HubContext,
    run: HubRun,
    event: NotificationEvent,
    detail: str,
    actions: list[tuple[str, str]],
    reason: str = "",
) -> None:
    keys = [key for key, target in hub.notification_targets.items() if event in target.events]
    if not keys:
        return
    notification = Notification(
        id=f"{run.id}.{generate_id('ntf')}",
        event=event,
        run_id=run.id,
        workflow_id=run.graph.id,
        step=run.node.id,
        attempt=run.attempt if run.state.is_running else max(run.attempt - 1, 1),
        timestamp_ms=hub.now_ms,
        reason=reason or run.state.reason,
        detail=mask_literals(detail, hub.secrets),
        command=actions[0][1],
        actions=actions,
        subject=run.record.get("subject"),
    )
    payload = orjson.dumps(notification.to_json()).decode()
    for key in keys:
        hub.store.outbox.add_entry(key, payload, hub.now_ms)
