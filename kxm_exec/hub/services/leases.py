"""Distributes an agent's messages among the workers of its pool.

A lease covers a scope: the messages of one conversation. It lasts while its worker is in the pool,
so a run's later prompts go to the worker that has its conversation and its files.
"""

from __future__ import annotations

from collections.abc import Collection
from hashlib import sha256

from kxm_exec.hub.model.errors import HttpError
from kxm_exec.hub.model.records import OPEN_STATUSES, AgentRecord, Json, MessageRecord, omit_none
from kxm_exec.hub.model.run import CANCELLATION_REASONS, HubRun
from kxm_exec.hub.model.settings import DAY_MS
from kxm_exec.hub.services import agents, fields, message_queue
from kxm_exec.hub.services.context import HubContext

MAX_CONCURRENCY = 64
_MAX_SCANNED_MESSAGES = 1000
_RETENTION_MS = 45 * DAY_MS
"""Exceeds a run's maximum wait for a signal plus the time to live of its next prompt."""


def renew_leases(hub: HubContext, agent: AgentRecord, body: Json) -> Json:
    """Renew the calling worker's leases, grant new ones, and return the response body.

    It is idempotent: a worker that misses the response is given its messages again.
    Raises `HttpError` for an invalid `body`, or if `agent` is not a worker.
    """
    if not agent.worker_id:
        raise HttpError(400, "protocol_error", "only an agent registered with workerId has leases")
    count = fields.read_integer(body, "count", 0, MAX_CONCURRENCY, 0)
    active_ids = fields.read_text_list(body, "activeMessageIds", MAX_CONCURRENCY, 80)
    deferred_ids = fields.read_text_list(body, "deferredMessageIds", _MAX_SCANNED_MESSAGES, 80)
    released_ids = fields.read_text_list(body, "releasedMessageIds", MAX_CONCURRENCY, 80)
    worker_ids = agents.renew_membership(hub, agent)
    active_messages = _load_messages(hub, agent, active_ids)
    busy_scopes = {_get_scope(message) for message in active_messages}
    for scope in set(map(_get_scope, _load_messages(hub, agent, released_ids))) - busy_scopes:
        hub.store.pools.delete_lease(agent.id, scope, agent.worker_id)
    leases, closed_ids = [], []
    if count:
        messages = hub.store.messages.list_open_messages(
            agent.id, 0, hub.now_iso, _MAX_SCANNED_MESSAGES
        )
        skipped_ids, open_ids = set(deferred_ids), {message["id"] for message in messages}
        closed_ids = sorted(skipped_ids - open_ids)
        candidates = [message for message in messages if message["id"] not in skipped_ids]
        other_worker_ids = worker_ids - {agent.worker_id}
        leases = _grant_leases(hub, agent, candidates, count, busy_scopes, other_worker_ids)
    valid_ids = {message["id"] for message in active_messages if not _is_cancelled(hub, message)}
    return {
        "leases": leases,
        "cancelledMessageIds": sorted(set(active_ids) - valid_ids),
        "closedMessageIds": closed_ids,
        "workerCount": len(worker_ids),
        "secretEnvNames": hub.secret_env_names,
    }


def require_lease(hub: HubContext, agent: AgentRecord, message: MessageRecord) -> None:
    """Raise a 409 `HttpError` if `message` is leased to another worker of the pool."""
    if not agent.worker_id:
        return
    holder = hub.store.pools.get_lease_holder(agent.id, _get_scope(message))
    if holder != agent.worker_id and holder in hub.store.pools.get_expiry_times(agent.id):
        raise HttpError(409, "message_leased", f"the message is leased to worker {holder}")


def find_message_run(hub: HubContext, message: MessageRecord) -> HubRun | None:
    """Return the run that `message` is a prompt of, or that its coordinator asks about, or None."""
    run_id = message.get("workflowRunId") or message.get("correlationId")
    record = hub.store.runs.get_run(run_id) if run_id else None
    if record and ("workflowRunId" in message or message["from"] == record["targetAgentId"]):
        return HubRun(record, hub.definitions)
    return None


def _grant_leases(
    hub: HubContext,
    agent: AgentRecord,
    candidates: list[MessageRecord],
    count: int,
    busy_scopes: set[str],
    other_worker_ids: Collection[str],
) -> list[Json]:
    assert agent.worker_id
    pools, visited_scopes = hub.store.pools, set(busy_scopes)
    leases: list[Json] = []
    # The sort is stable, so `steer` messages come first, and otherwise the oldest.
    for message in sorted(candidates, key=lambda message: message["delivery"] != "steer"):
        scope = _get_scope(message)
        if scope in visited_scopes:
            continue
        visited_scopes.add(scope)
        holder = pools.get_lease_holder(agent.id, scope)
        if holder in other_worker_ids:
            continue
        pools.save_lease(agent.id, scope, agent.worker_id, hub.uptime_ms)
        if holder != agent.worker_id:
            log_fields = omit_none(workerId=agent.worker_id, previousWorkerId=holder)
            hub.log_event("lease_granted", messageId=message["id"], **log_fields)
        leases.append(_serialize_lease(hub, message, holder not in (None, agent.worker_id)))
        if len(leases) == count:
            break
    if leases:
        pools.delete_old_leases(agent.id, hub.uptime_ms - _RETENTION_MS)
    return leases


def _serialize_lease(hub: HubContext, message: MessageRecord, is_takeover: bool) -> Json:
    lease = {"message": message_queue.serialize_message(hub, message), "takeover": is_takeover}
    if run := find_message_run(hub, message):
        coordinator_id = run.record["targetAgentId"]
        lease["runId"] = run.id
        lease["coordinatedByWorker"] = bool(
            hub.store.pools.get_lease_holder(coordinator_id, run.id)
        )
        if "task" in run.record and message["from"].startswith("workflow:"):
            prompt = run.definition.prompt
            lease["initialPrompt"] = (
                prompt.format_header(run.id) + run.record["task"] + prompt.suffix
            )
    return lease


def _get_scope(message: MessageRecord) -> str:
    if "workflowRunId" in message:
        return message["workflowRunId"]
    return sha256(f"{message['from']}\n{message.get('correlationId', '')}".encode()).hexdigest()


def _load_messages(hub: HubContext, agent: AgentRecord, ids: list[str]) -> list[MessageRecord]:
    messages = map(hub.store.messages.get_message, ids)
    return [message for message in messages if message and message["to"] == agent.id]


def _is_cancelled(hub: HubContext, message: MessageRecord) -> bool:
    if message["status"] not in (*OPEN_STATUSES, "replied"):
        return True
    # A signal can give the run a newer prompt while the turn on this one continues.
    run = find_message_run(hub, message) if message["from"].startswith("workflow:") else None
    return bool(run and run.state.reason in CANCELLATION_REASONS)
