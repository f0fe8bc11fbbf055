"""Builds the operator's lists from the store alone, for the admin routes and for local queries."""

from __future__ import annotations

from collections.abc import Mapping

from kxm_compile.lowering.snapshot import create_snapshot
from kxm_exec.base.clock import format_iso, parse_iso
from kxm_exec.hub.model.definition import HubDefinition
from kxm_exec.hub.model.listing import DeliveryFilter, RunFilter
from kxm_exec.hub.model.records import Json, omit_none
from kxm_exec.hub.model.run import HubRun
from kxm_exec.hub.store.unit_of_work import UnitOfWork

_MAX_RUN_MESSAGES = 200
_MESSAGE_KEYS = ("id", "createdAt", "fromName", "toName", "status", "content", "reply", "error")
# Ids run ahead of the clock in a burst, so a message's id may be later than its run's end.
_ID_SKEW_MS = 60_000


def read_run_activity(store: UnitOfWork, run: HubRun, now_ms: int) -> Json:
    """Return the `definition` snapshot, `attempts`, `state` and `messages` of `run`."""
    end_ms = now_ms if run.state.is_running else parse_iso(run.record["updatedAt"])
    messages = store.messages.list_run_messages(run.id, end_ms + _ID_SKEW_MS, _MAX_RUN_MESSAGES)
    return {
        "definition": create_snapshot(run.definition.workflow),
        "attempts": run.record.get("walk", []),
        "state": run.state.to_json(run.graph),
        "messages": [{key: message.get(key) for key in _MESSAGE_KEYS} for message in messages],
    }


def read_run_page(
    store: UnitOfWork,
    definitions: Mapping[str, HubDefinition],
    selection: RunFilter,
    before: str | None,
    limit: int,
    now_ms: int,
) -> Json:
    """Return `{runs, next}`, newest first. `next` is the `before` of the next page, or None."""
    records, next_cursor = store.run_lists.list_run_page(selection, before, limit, now_ms)
    runs = [HubRun(record, definitions).to_json() for record in records]
    return {"runs": runs, "next": next_cursor}


def read_delivery_page(
    store: UnitOfWork, selection: DeliveryFilter, before: int | None, limit: int
) -> Json:
    """Return `{deliveries, next}`, newest first."""
    records = store.deliveries.list_records(selection, before, limit + 1)
    next_cursor = records[limit - 1]["seq"] if len(records) > limit else None
    return {"deliveries": records[:limit], "next": next_cursor}


def read_queues(store: UnitOfWork) -> Json:
    """Return the unfinished run counts, and the agents with their open message counts."""
    message_counts = store.messages.count_open_messages()
    agents = [
        omit_none(
            id=agent.id,
            name=agent.name,
            project=agent.project,
            model=agent.model,
            host=agent.host,
            online=agent.presence == "online",
            lastSeenAt=format_iso(agent.last_seen_ms) if agent.has_registered else None,
            workerCount=len(store.pools.get_expiry_times(agent.id)) or None,
            openMessages=message_counts.get(agent.id, 0),
        )
        for agent in store.agents.list_operator_agents()
    ]
    oldest_ms = store.run_lists.get_oldest_unfinished_ms()
    return {
        "runs": store.run_lists.count_runs_by_status(),
        "oldestUnfinishedAt": format_iso(oldest_ms) if oldest_ms else None,
        "cost": store.metadata.get_total_cost(),
        "agents": agents,
    }
