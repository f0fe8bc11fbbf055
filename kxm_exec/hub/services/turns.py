"""Records what a worker reports about a turn: its cost, or a limit that it exceeded."""

from __future__ import annotations

from kxm_exec.hub.model.errors import HttpError
from kxm_exec.hub.model.records import OPEN_STATUSES, Json, MessageRecord
from kxm_exec.hub.services import fields, leases, message_queue, runs
from kxm_exec.hub.services.context import HubContext

_FAILURE_REASONS = ("turn_timeout", "cost_limit")
_MAX_COST = 1e12
_MAX_STORED_TURN_IDS = 16


def record_cost(hub: HubContext, message: MessageRecord, body: Json) -> None:
    """Add the cost in `body` to `message` and its run, once per `turnId`. Raises `HttpError`."""
    turn_id, cost = fields.read_text(body, "turnId", 64), body.get("cost")
    if isinstance(cost, bool) or not isinstance(cost, int | float) or not 0 <= cost < _MAX_COST:
        raise HttpError(400, "protocol_error", f"cost must be a number from 0 to {_MAX_COST:g}")
    turn_ids = message.get("turnIds", [])
    if turn_id in turn_ids:
        return
    run = leases.find_message_run(hub, message)
    message["turnIds"] = [*turn_ids, turn_id][-_MAX_STORED_TURN_IDS:]
    message["cost"] = message.get("cost", 0) + cost
    purge_time = hub.get_iso_after(hub.settings.message_retention_ms)
    is_open = message["status"] in OPEN_STATUSES
    hub.store.messages.save_message(message, message["expiresAt"] if is_open else purge_time)
    if run:
        hub.store.runs.add_cost(run.id, cost)
        if not run.state.is_running:
            runs.save_run(hub, run)  # Its retrospective was written before its last turn ended.


def fail_message(hub: HubContext, message: MessageRecord, body: Json) -> None:
    """Cancel `message`, and fail a run whose active prompt it is. It is idempotent.

    Raises `HttpError` for an invalid `body`.
    """
    reason = fields.read_choice(body, "reason", _FAILURE_REASONS, None)
    summary = fields.read_text(body, "summary", 1000)
    if message["status"] not in OPEN_STATUSES:
        return
    run = leases.find_message_run(hub, message)
    message["status"], message["cancelledAt"], message["error"] = "cancelled", hub.now_iso, summary
    message_queue.close_message(hub, message, "cancelled", message["from"], message["to"])
    if run and run.status == "running" and run.record["messageId"] == message["id"]:
        runs.abort_run(hub, run, reason, summary)
