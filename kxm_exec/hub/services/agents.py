"""Agent registration, authentication and presence."""

from __future__ import annotations

import hmac
import re

from kxm_compile.base.hub_text import get_utf16_length
from kxm_exec.base.clock import format_iso
from kxm_exec.base.ids import generate_id
from kxm_exec.hub.model.errors import HttpError
from kxm_exec.hub.model.records import AgentRecord, Json, omit_none
from kxm_exec.hub.model.settings import SECOND_MS
from kxm_exec.hub.services import fields
from kxm_exec.hub.services.context import HubContext
from kxm_exec.hub.services.masking import generate_agent_key
from kxm_exec.hub.services.tokens import hash_agent_key

LEASE_MS = 30 * SECOND_MS
_MAX_OFFLINE_AGENTS = 1000
_MAX_NAME_LENGTH = 64
_AGENT_ID = re.compile(r"agt_[0-9a-f]{32}")


def require_token(expected: str, token: str | None) -> None:
    """Raise a 401 `HttpError` unless `token` equals `expected`."""
    # Compare hashes, so that timing does not reveal the token's length.
    expected_hash = hash_agent_key(expected, "")
    if token is None or not hmac.compare_digest(hash_agent_key(token, ""), expected_hash):
        raise HttpError(401, "invalid_auth", "the bearer token is missing or invalid")


def authenticate_agent(hub: HubContext, agent_id: str, key: str) -> AgentRecord:
    """Return the agent `agent_id`. Raises a 401 `HttpError` unless `key` is its key."""
    agent = hub.store.agents.get_agent(agent_id)
    if not agent:
        raise _build_identity_error()
    key_hash = _hash_key(hub, agent.project, key)
    if not hmac.compare_digest(agent.key_hash, key_hash):
        agent.worker_id = hub.store.pools.find_worker_id(agent.id, key_hash)
        if not agent.worker_id:
            raise _build_identity_error()
    return agent


def renew_lease(hub: HubContext, agent: AgentRecord, token: str | None) -> None:
    """Mark an authenticated `agent` online. Raises a 401 `HttpError` for an invalid `token`.

    `token` is optional unless the agent has deregistered.
    """
    if token is not None:
        require_token(hub.tokens.get_project_token(agent.project), token)
    elif agent.presence == "left":
        raise _build_identity_error()
    hub.store.last_seen_uptimes[agent.id] = hub.uptime_ms
    if agent.presence != "online":
        _mark_online(hub, agent, "agent_online")


def register_agent(hub: HubContext, project: str, body: Json, current_key: str) -> Json:
    """Register or resume an agent, and return the response body. Raises `HttpError`.

    An online name can be registered only with its `current_key`, which then stays valid, or by
    another worker of its pool.
    """
    name = fields.read_text(body, "name", _MAX_NAME_LENGTH)
    purpose = fields.read_optional_text(body, "purpose", 256) or "General-purpose agent"
    model, host = (
        fields.read_optional_text(body, "model", 128),
        fields.read_optional_text(body, "host", 64),
    )
    existing_agent = hub.store.agents.get_agent_by_name(project, name)
    worker_id = fields.read_optional_text(body, "workerId", 128)
    agent_id = existing_agent.id if existing_agent else generate_id("agt")
    expiry_times = hub.store.pools.get_expiry_times(agent_id)
    has_key = bool(existing_agent and _is_valid_key(hub, existing_agent, current_key))
    is_online = bool(existing_agent and _get_presence(hub, existing_agent) == "online")
    if is_online and not has_key and not (worker_id and expiry_times):
        message = f"an agent named {name} is already online in {project}"
        raise HttpError(409, "duplicate_agent_name", message)
    key = current_key if has_key and not worker_id else generate_agent_key()
    key_hash = _hash_key(hub, project, key)
    if worker_id:
        hub.store.pools.save_worker(agent_id, worker_id, key_hash, hub.uptime_ms + LEASE_MS)
        # Only its workers' keys authenticate a pool, so the agent's own key is discarded.
        key_hash = _hash_key(hub, project, generate_agent_key())
    else:
        for member_id in expiry_times:
            hub.store.pools.delete_worker(agent_id, member_id)
    agent = AgentRecord(agent_id, project, name, key_hash, "online", purpose, model, host, 0, 0)
    if key != current_key:
        hub.publish_event("streams_revoked", agent_id)
    hub.publish_event("agent_registered")  # The name's letter case may have changed.
    hub.store.last_seen_uptimes[agent_id] = hub.uptime_ms
    is_resumed = bool(existing_agent and existing_agent.has_registered)
    _mark_online(hub, agent, "agent_resumed" if is_resumed else "agent_registered")
    return {
        "agent": serialize_agent(hub, agent),
        "agentKey": key,
        "resumed": is_resumed,
        "secretEnvNames": hub.secret_env_names,
    }


def renew_membership(hub: HubContext, agent: AgentRecord) -> set[str]:
    """Renew the calling worker, evict the expired ones, and return the ids of the pool's workers.

    Eviction revokes a worker's key, so that its harness cannot act on a run that was taken over.
    """
    assert agent.worker_id
    pools = hub.store.pools
    pools.renew_worker(agent.id, agent.worker_id, hub.uptime_ms + LEASE_MS)
    worker_ids = set()
    for worker_id, expires_ms in pools.get_expiry_times(agent.id).items():
        if expires_ms > hub.uptime_ms:
            worker_ids.add(worker_id)
        else:
            _remove_worker(hub, agent.id, worker_id, "worker_evicted")
    return worker_ids


def deregister_agent(hub: HubContext, agent: AgentRecord) -> None:
    """Remove the calling worker from its pool, and disconnect `agent` unless others remain."""
    if agent.worker_id:
        _remove_worker(hub, agent.id, agent.worker_id, "worker_left")
    if not hub.store.pools.get_expiry_times(agent.id):
        disconnect_agent(hub, agent, is_voluntary=True)


def disconnect_agent(hub: HubContext, agent: AgentRecord, *, is_voluntary: bool) -> None:
    """Mark `agent` as `left` if `is_voluntary`, otherwise `offline`, and close its streams."""
    agent.presence = "left" if is_voluntary else "offline"
    agent.last_seen_ms = _get_last_seen_ms(hub, agent)
    hub.store.agents.save_agent(agent)
    hub.store.last_seen_uptimes.pop(agent.id, None)
    hub.publish_event("streams_revoked", agent.id)
    hub.publish_event("presence_changed", serialize_agent(hub, agent))
    hub.log_event("agent_left" if is_voluntary else "agent_retired", agentId=agent.id)


def expire_leases(hub: HubContext) -> None:
    """Disconnect each online agent whose lease has expired."""
    for agent_id in hub.store.agents.list_online_agent_ids():
        if hub.store.last_seen_uptimes.get(agent_id, 0) + LEASE_MS <= hub.uptime_ms:
            agent = hub.store.agents.get_agent(agent_id)
            if agent and _get_presence(hub, agent) == "stale":
                disconnect_agent(hub, agent, is_voluntary=False)


def find_agent(hub: HubContext, project: str, selector: str) -> AgentRecord | None:
    """Return the registered agent whose id or case-insensitive name is `selector`, or None."""
    agent = hub.store.agents.get_agent(selector) if selector.startswith("agt_") else None
    if not agent or agent.project != project:
        agent = hub.store.agents.get_agent_by_name(project, selector)
    return agent if agent and agent.has_registered else None


def is_registrable_name(selector: str) -> bool:
    """Return whether `selector` is a valid agent name, and not an agent id."""
    return get_utf16_length(selector) <= _MAX_NAME_LENGTH and not _AGENT_ID.fullmatch(selector)


def build_reservation(project: str, name: str) -> AgentRecord:
    """Return an unsaved record that reserves a new id for `name`. No key authenticates it."""
    return AgentRecord(generate_id("agt"), project, name, b"", "offline", "", None, None, 0, 0)


def list_agents(hub: HubContext, project: str, *, include_offline: bool) -> Json:
    """Return the response body of `GET /v1/agents`, sorted by name."""
    recent_agents = (
        hub.store.agents.list_recent_agents(project, _MAX_OFFLINE_AGENTS + 1)
        if include_offline
        else []
    )
    agents_by_id = {
        agent.id: agent
        for agent in (
            *recent_agents[:_MAX_OFFLINE_AGENTS],
            *hub.store.agents.list_online_agents(project),
        )
    }
    views = [
        serialize_agent(hub, agent)
        for agent in sorted(agents_by_id.values(), key=lambda agent: agent.name)
    ]
    return omit_none(agents=views, truncated=len(recent_agents) > _MAX_OFFLINE_AGENTS or None)


def serialize_agent(hub: HubContext, agent: AgentRecord) -> Json:
    """Return `agent` as the HTTP API represents it."""
    last_seen_ms = _get_last_seen_ms(hub, agent)
    return omit_none(
        id=agent.id,
        name=agent.name,
        purpose=agent.purpose,
        project=agent.project,
        model=agent.model,
        host=agent.host,
        connectedAt=format_iso(agent.connected_ms),
        lastSeenAt=format_iso(last_seen_ms),
        online=agent.presence == "online",
        leaseExpiresAt=format_iso(last_seen_ms + LEASE_MS),
        presence=_get_presence(hub, agent),
    )


def _remove_worker(hub: HubContext, agent_id: str, worker_id: str, event: str) -> None:
    hub.store.pools.delete_worker(agent_id, worker_id)
    # The remaining workers reconnect, and their `ready` event makes them ask for its messages.
    hub.publish_event("streams_revoked", agent_id)
    hub.log_event(event, agentId=agent_id, workerId=worker_id)


def _mark_online(hub: HubContext, agent: AgentRecord, event: str) -> None:
    agent.presence = "online"
    agent.connected_ms = agent.last_seen_ms = hub.now_ms
    hub.store.agents.save_agent(agent)
    hub.publish_event("presence_changed", serialize_agent(hub, agent))
    hub.log_event(event, agentId=agent.id, name=agent.name, project=agent.project)


def _get_presence(hub: HubContext, agent: AgentRecord) -> str:
    if agent.presence != "online":
        return "offline"
    return "online" if hub.now_ms < _get_last_seen_ms(hub, agent) + LEASE_MS else "stale"


def _get_last_seen_ms(hub: HubContext, agent: AgentRecord) -> int:
    uptime_ms = hub.store.last_seen_uptimes.get(agent.id)
    return agent.last_seen_ms if uptime_ms is None else uptime_ms + hub.uptime.offset_ms


def _is_valid_key(hub: HubContext, agent: AgentRecord, key: str) -> bool:
    return hmac.compare_digest(agent.key_hash, _hash_key(hub, agent.project, key))


def _hash_key(hub: HubContext, project: str, key: str) -> bytes:
    return hash_agent_key(hub.tokens.get_project_token(project), key)


def _build_identity_error() -> HttpError:
    return HttpError(
        401, "invalid_agent_identity", "the agent id or key is invalid; register again"
    )
