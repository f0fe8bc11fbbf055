"""Periodic maintenance: expires deadlines, fires schedules and applies retention."""

from __future__ import annotations

from kxm_exec.hub.model.records import OPEN_STATUSES, MessageRecord
from kxm_exec.hub.model.run import HubRun
from kxm_exec.hub.model.settings import DAY_MS
from kxm_exec.hub.services import agents, messages, runs, schedules
from kxm_exec.hub.services.context import HubContext

_BATCH_SIZE = 25


def run_sweep(hub: HubContext) -> bool:
    """Process one small batch of due items, and return whether more may remain."""
    # Saved on every sweep, because a hub that is killed cannot record when it stopped.
    hub.store.metadata.save_uptime(hub.uptime_ms)
    hub.add_commit_hook(hub.uptime.mark_saved, hub.uptime_ms)
    agents.expire_leases(hub)
    schedules.fire_due_schedules(hub)
    hub.store.deliveries.delete_oldest()
    hub.store.delete_old_events()
    due_runs = hub.store.runs.list_expired_waits(hub.now_iso, _BATCH_SIZE)
    for record in due_runs:
        runs.apply_wait_timeout(hub, record)
    due_messages = hub.store.messages.list_due_messages(hub.now_iso, _BATCH_SIZE)
    for message in due_messages:
        if message["status"] in OPEN_STATUSES:
            messages.apply_expiry(hub, message)
        elif _is_citable(hub, message):
            hub.store.messages.save_message(message, hub.get_iso_after(DAY_MS))
        else:
            hub.store.messages.purge_message(message)
    has_backlog = _BATCH_SIZE in (len(due_runs), len(due_messages))
    # The sweep waits for the export that it requests, so only its last batch requests one.
    hub.export_requested = not has_backlog and bool(hub.store.runs.list_due_exports(hub.now_iso, 1))
    return has_backlog


def _is_citable(hub: HubContext, message: MessageRecord) -> bool:
    if "turn" not in message:
        return False
    record = hub.store.runs.get_run(message["workflowRunId"])
    if not record:
        return False
    run = HubRun(record, hub.definitions)
    return run.state.is_running and run.finished_attempt_count == message["turn"]
