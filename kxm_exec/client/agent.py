"""The hub operations that are available to a registered agent."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlencode

from kxm_exec.client.events import EventStream
from kxm_exec.client.hub import Hub, HubError, Record
from kxm_exec.client.transport import build_path

HEARTBEAT_INTERVAL_SECONDS = 10
OPEN_STATUSES = ("queued", "delivered")

EvidenceRefs = Mapping[str, Mapping[str, Sequence[str]]]
"""For each evidence key with a peer policy, `{"messageIds": [...]}`."""


@dataclass(frozen=True)
class Agent:
    """A registered identity on a hub. It holds no connection, and is thread-safe.

    Every request raises `HubError` for an error response and `Unreachable` for no response.
    """

    hub: Hub
    id: str
    key: str = field(repr=False)
    parent_message_id: str | None = None
    """The message being handled. Requests increment its hop count, which bounds forwarding."""
    secret_env_names: tuple[str, ...] = ()
    """The environment variables that held the hub's secrets at registration."""

    @classmethod
    def register(
        cls,
        hub: Hub,
        name: str,
        project: str,
        *,
        purpose: str | None = None,
        model: str | None = None,
        host: str | None = None,
        key: str | None = None,
        worker_id: str | None = None,
    ) -> Agent:
        """Register `name` and return the agent. A previously registered name keeps its id.

        The hub issues a new key, unless `key` is the agent's current key. Registrations with
        a `worker_id` share the name as a pool, and each has a key of its own.
        """
        fields = {"name": name, "project": project, "purpose": purpose, "model": model}
        fields |= {"host": host, "workerId": worker_id}
        headers = {"x-kxm-agent-key": key} if key else {}
        try:
            response = hub.send_request("POST", "/v1/agents/register", fields, headers)
        except HubError as error:
            if error.code == "invalid_auth":
                error.add_note(f"check KXM_AUTH_TOKEN and KXM_PROJECT (`{project}`)")
            raise
        secret_names = tuple(response.get("secretEnvNames", ()))
        return cls(
            hub, response["agent"]["id"], response["agentKey"], secret_env_names=secret_names
        )

    def heartbeat(self) -> Record:
        """Renew the lease and return the agent's record. Call it every 10 seconds."""
        return self._request_record("agent", "POST", build_path("agents", self.id, "heartbeat"))

    def leave(self) -> None:
        """Mark this agent as offline."""
        self._send_request("DELETE", build_path("agents", self.id))

    def peers(self, include_offline: bool = False) -> list[Record]:
        """Return the project's agents, including this one."""
        path = "/agents?includeOffline=true" if include_offline else "/agents"
        return list(self._send_request("GET", path)["agents"])

    def events(self) -> EventStream:
        """Return an open event stream. It sends `ready`, then the unanswered messages."""
        url = f"{self.hub.url.rstrip('/')}/v1/events?{urlencode({'agentId': self.id})}"
        return EventStream(url, self.hub.add_authorization(self._build_identity_headers()))

    def inbox(self) -> list[Record]:
        """Return the messages that await this agent's reply, oldest first."""
        return list(self._send_request("GET", build_path("agents", self.id, "inbox"))["messages"])

    def renew_leases(
        self,
        count: int = 0,
        *,
        active_ids: Sequence[str] = (),
        deferred_ids: Sequence[str] = (),
        released_ids: Sequence[str] = (),
    ) -> Record:
        """Renew this worker's leases, and return the response, with up to `count` `leases`."""
        return self._send_request(
            "POST",
            build_path("agents", self.id, "leases"),
            count=count,
            activeMessageIds=active_ids,
            deferredMessageIds=deferred_ids,
            releasedMessageIds=released_ids,
        )

    def record_cost(self, message_id: str, turn_id: str, cost: float) -> Record:
        """Add `cost`, in US dollars, to a message and its run, and return the message."""
        path = build_path("messages", message_id, "cost")
        return self._request_record("message", "POST", path, turnId=turn_id, cost=cost)

    def fail_message(self, message_id: str, reason: str, summary: str) -> Record:
        """Close a message without a reply, and return it. A run's active prompt fails the run."""
        path = build_path("messages", message_id, "failure")
        return self._request_record("message", "POST", path, reason=reason, summary=summary)

    def get_run_status(self, run_id: str) -> str:
        """Return the status of any run of this agent's project."""
        return str(self._send_request("GET", build_path("workflows", run_id, "status"))["status"])

    def ack(self, message_id: str) -> Record:
        """Mark a message as delivered, and return it."""
        return self._request_record("message", "POST", build_path("messages", message_id, "ack"))

    def reply(self, message_id: str, content: str) -> Record:
        """Reply to a message with `content`, and return the message."""
        return self._request_record(
            "message", "POST", build_path("messages", message_id, "reply"), content=content
        )

    def send(
        self,
        target: str,
        content: str,
        *,
        delivery: str | None = None,
        correlation_id: str | None = None,
        idempotency_key: str | None = None,
        ttl_ms: int | None = None,
        allow_offline: bool | None = None,
        workflow_context: Record | None = None,
    ) -> Record:
        """Queue a request for a peer, by name or id, and return the message."""
        parent = self.message(self.parent_message_id) if self.parent_message_id else None
        if parent and not (correlation_id or workflow_context):
            # The recipient keeps one conversation per correlation id, and so one per run.
            correlation_id = parent.get("correlationId")
        return self._request_record(
            "message",
            "POST",
            "/messages",
            target=target,
            content=content,
            delivery=delivery,
            correlationId=correlation_id,
            idempotencyKey=idempotency_key,
            ttlMs=ttl_ms,
            allowOffline=allow_offline,
            workflowContext=workflow_context,
            hops=parent and parent["hops"] + 1,
            maxHops=parent and parent["maxHops"],
        )

    def message(self, message_id: str) -> Record:
        """Return a message, with its reply if it has one."""
        return self._request_record("message", "GET", build_path("messages", message_id))

    def cancel(self, message_id: str) -> Record:
        """Cancel a message that this agent sent, and return it."""
        return self._request_record("message", "DELETE", build_path("messages", message_id))

    def await_reply(self, message_id: str, timeout_ms: int = 60_000) -> Record:
        """Return the message once it is replied, cancelled or expired, or after `timeout_ms`."""
        deadline, poll_interval = time.monotonic() + timeout_ms / 1000, 0.02
        while (message := self.message(message_id))["status"] in OPEN_STATUSES:
            if (remaining_seconds := deadline - time.monotonic()) <= 0:
                break
            time.sleep(min(poll_interval, remaining_seconds))
            poll_interval = min(poll_interval * 2, 1)
        return message

    def runs(self) -> list[Record]:
        """Return the runs that this agent coordinates, newest first."""
        return list(self._send_request("GET", "/workflows")["runs"])

    def run(self, run_id: str) -> Record:
        """Return `{run, journal}` for `run_id`."""
        return self._send_request("GET", build_path("workflows", run_id))

    def checkpoint(
        self,
        run_id: str,
        stage_id: str,
        status: str,
        summary: str,
        *,
        evidence: Mapping[str, str] | None = None,
        evidence_refs: EvidenceRefs | None = None,
        outcome: str | None = None,
    ) -> Record:
        """Report the active stage's result. Return `{run, retry, completed, instruction}`."""
        return self._send_request(
            "POST",
            build_path("workflows", run_id, "checkpoints"),
            stageId=stage_id,
            status=status,
            summary=summary,
            evidence=evidence,
            evidenceRefs=evidence_refs,
            outcome=outcome,
        )

    def wait(
        self,
        run_id: str,
        stage_id: str,
        signal_key: str,
        summary: str,
        *,
        evidence: Mapping[str, str] | None = None,
        evidence_refs: EvidenceRefs | None = None,
        timeout_ms: int | None = None,
    ) -> Record:
        """Suspend the active stage until a signal. Immediately return `{run, instruction}`."""
        return self._send_request(
            "POST",
            build_path("workflows", run_id, "waits"),
            stageId=stage_id,
            signalKey=signal_key,
            summary=summary,
            evidence=evidence,
            evidenceRefs=evidence_refs,
            timeoutMs=timeout_ms,
        )

    def record(
        self,
        run_id: str,
        category: str,
        summary: str,
        *,
        stage_id: str | None = None,
        area: str | None = None,
        severity: str | None = None,
        details: str | None = None,
        evidence: Sequence[str] | None = None,
        related_entry_ids: Sequence[str] | None = None,
    ) -> Record:
        """Append an entry to the run's journal, and return it."""
        return self._request_record(
            "entry",
            "POST",
            build_path("workflows", run_id, "journal"),
            category=category,
            summary=summary,
            stageId=stage_id,
            area=area,
            severity=severity,
            details=details,
            evidence=evidence,
            relatedEntryIds=related_entry_ids,
        )

    def improvements(self) -> Record:
        """Return the improvement report of the project: `{reports, signals, entries}`."""
        return self._send_request("GET", "/improvements")

    def _build_identity_headers(self) -> dict[str, str]:
        return {"x-kxm-agent-id": self.id, "x-kxm-agent-key": self.key}

    def _send_request(self, method: str, path: str, **fields: Any) -> Record:
        return self.hub.send_request(method, f"/v1{path}", fields, self._build_identity_headers())

    def _request_record(self, response_key: str, method: str, path: str, **fields: Any) -> Record:
        return dict(self._send_request(method, path, **fields)[response_key])
