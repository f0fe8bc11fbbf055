"""Loads and saves runs, and fails them on a timeout, a closed prompt or a cancellation."""

from __future__ import annotations

from collections.abc import Iterator

from kxm_exec.hub.model.errors import HttpError
from kxm_exec.hub.model.records import AgentRecord, Json, MessageRecord, RunRecord, omit_none
from kxm_exec.hub.model.run import HubRun
from kxm_exec.hub.services import fields, journal, message_queue, notifications, prompts
from kxm_exec.hub.services.context import HubContext
from kxm_exec.hub.services.run_ids import expand_run_id
from kxm_exec.hub.store.statistics import summarize_run

_PAGE_SIZE = 50


def load_run(hub: HubContext, run_id: str, definition_id: str | None = None) -> HubRun:
    """Return the run whose id is, or begins with, `run_id`. Raises `HttpError`."""
    record = hub.store.runs.get_run(expand_run_id(hub.store, run_id))
    if not record or definition_id not in (
        None,
        hub.definitions[record["definitionHash"]].graph.id,
    ):
        raise HttpError(404, "workflow_not_found", "workflow run not found")
    return apply_wait_timeout(hub, record)


def apply_wait_timeout(hub: HubContext, record: RunRecord) -> HubRun:
    """Return the run, failed first if its wait expired before a sweep processed it."""
    run, wait = HubRun(record, hub.definitions), record.get("waiting")
    if wait and wait["expiresAt"] <= hub.now_iso:
        summary = f"{run.node.label}: timed out waiting for the signal {wait['signalKey']}"
        evidence = f"wait-created:{wait['createdAt']}", f"wait-expired:{wait['expiresAt']}"
        journal.record_hub_entry(
            hub, run, "error", "error", run.node.area or "harness", summary, evidence
        )
        prompt = message_queue.build_prompt_message(
            hub, run, "timeout", prompts.format_timeout_prompt(run, wait)
        )
        message_queue.enqueue_message(hub, prompt)
        record["messageId"] = prompt["id"]
        _fail_stage(hub, run, "wait_timeout")
    return run


def load_assigned_run(hub: HubContext, agent: AgentRecord, run_id: str, operation: str) -> HubRun:
    """Return the run `run_id`. Raises `HttpError` unless `agent` is its coordinator."""
    run = load_run(hub, expand_run_id(hub.store, run_id, agent.id))
    if run.record["targetAgentId"] != agent.id:
        name = run.record["targetAgentName"] if run.project == agent.project else None
        hint = omit_none(assignedCoordinatorName=name, nextAction="use_assigned_coordinator")
        message = f"only the run's coordinator may {operation} it"
        raise HttpError(403, "workflow_forbidden", message, operation=operation, **hint)
    return run


def iterate_assigned_runs(hub: HubContext, agent: AgentRecord) -> Iterator[Json]:
    """Yield the runs of `agent`, newest first.

    Iteration may span transactions, so each page is serialized before its first item is yielded.
    """
    before_id = None
    while page := hub.store.run_lists.list_agent_runs(agent.id, before_id, _PAGE_SIZE):
        before_id = page[-1]["id"]
        yield from [apply_wait_timeout(hub, record).to_json() for record in page]


def load_subject_runs(
    hub: HubContext, definition_id: str, subject: str, limit: int | None
) -> list[HubRun]:
    """Return the subject's active run, then its blocked runs in order of arrival."""
    records = hub.store.runs.list_subject_runs(definition_id, subject, limit)
    if records and not apply_wait_timeout(hub, records[0]).state.is_running:
        records = hub.store.runs.list_subject_runs(definition_id, subject, limit)
    return [HubRun(record, hub.definitions) for record in records]


def save_run(hub: HubContext, run: HubRun, *, is_queued: bool = False) -> None:
    """Store `run`, and schedule its wait timeout or its export.

    `is_queued` means that it has a new prompt, which the coordinator has yet to take up.
    """
    record = run.record
    record["updatedAt"], record["state"] = hub.now_iso, run.state.to_json(run.graph)
    record.pop("queued", None)
    if is_queued:
        record["queued"] = True
    due = record["waiting"]["expiresAt"] if "waiting" in record else None
    has_just_ended = not run.state.is_running and "exported" not in record
    if not run.state.is_running:
        if "exported" not in record:
            hub.store.runs.save_statistics(summarize_run(run.graph, record))
        # Only the first export is immediate. The sweep batches later journal entries.
        hub.export_requested |= has_just_ended
        due, record["exported"] = hub.now_iso, False
    hub.store.runs.save_run(record, due)
    if has_just_ended:
        notifications.notify_end(hub, run)
    if has_just_ended and "subject" in record:
        _unblock_next_run(hub, run.graph.id, record["subject"])


def _unblock_next_run(hub: HubContext, definition_id: str, subject: str) -> None:
    for record in hub.store.runs.list_subject_runs(definition_id, subject, 1):
        if record.pop("blocked", None):
            run = HubRun(record, hub.definitions)
            message_queue.enqueue_initial_prompt(hub, run)
            save_run(hub, run, is_queued=True)


def log_run_end(hub: HubContext, run: HubRun) -> None:
    details = omit_none(reason=run.state.reason or None, subject=run.record.get("subject"))
    hub.log_event(f"workflow_{run.status}", runId=run.id, stageId=run.node.id, **details)


def handle_closed_prompt(hub: HubContext, message: MessageRecord) -> None:
    """Fail a running run if `message`, now replied or expired, is its latest prompt."""
    if not message["from"].startswith("workflow:"):
        return
    record = hub.store.runs.get_run(message["workflowRunId"])
    if not record or record["messageId"] != message["id"]:
        return
    run = HubRun(record, hub.definitions)
    if run.status != "running":
        return
    if message["status"] == "expired":
        reason, area = "prompt_expired", "harness"
        summary = "the coordinator's prompt expired"
    else:
        reason, area = "early_reply", "workflow"
        summary = "the coordinator replied before the run ended"
    journal.record_hub_entry(
        hub, run, "error", "error", area, summary, [f"message:{message['id']}"]
    )
    _fail_run(hub, run, reason)


def cancel_run(hub: HubContext, run: HubRun, body: Json) -> Json:
    """Fail `run`, cancel its open messages, and return the response body. Raises `HttpError`."""
    reason = fields.read_optional_text(body, "reason", 1000)
    if run.state.reason == "operator_cancel":
        return {"run": run.to_json(), "duplicate": True}
    if not run.state.is_running:
        run.require_running("workflow_terminal")
    summary = "an operator cancelled the run" + (f": {reason}" if reason else "")
    abort_run(hub, run, "operator_cancel", summary)
    return {"run": run.to_json(), "duplicate": False}


def abort_run(hub: HubContext, run: HubRun, reason: str, summary: str) -> None:
    """Fail the unfinished `run` with `reason`, journal `summary` and cancel its open messages."""
    journal.record_hub_entry(
        hub, run, "decision", "warning", "workflow", summary, [f"class:{reason}"]
    )
    if prompt := hub.store.messages.get_message(run.record["messageId"]):
        message_queue.cancel_if_open(hub, prompt)
    for request in hub.store.messages.list_open_requests(run.record):
        message_queue.cancel_if_open(hub, request)
    _fail_stage(hub, run, reason)


def _fail_stage(hub: HubContext, run: HubRun, reason: str) -> None:
    progress = run.get_progress(run.node.id)
    progress.update({"status": "failed", "updatedAt": hub.now_iso, "completedAt": hub.now_iso})
    _fail_run(hub, run, reason)


def _fail_run(hub: HubContext, run: HubRun, reason: str) -> None:
    run.record.pop("waiting", None)
    run.record.pop("blocked", None)
    run.state = run.state.terminate("failed", reason)
    log_run_end(hub, run)
    save_run(hub, run)
