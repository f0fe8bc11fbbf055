"""Enqueues, closes and serializes messages, whether an agent or the hub sent them."""

from __future__ import annotations

from kxm_exec.hub.model.records import OPEN_STATUSES, Json, MessageRecord
from kxm_exec.hub.model.run import HubRun
from kxm_exec.hub.services.context import HubContext

_INTERNAL_KEYS = frozenset({"closing", "turn", "ttlMs", "turnIds"})


def enqueue_message(hub: HubContext, message: MessageRecord) -> None:
    """Store `message`, and notify its recipient's streams after the commit."""
    hub.store.messages.add_message(message)
    hub.publish_event("message_queued", message["to"])


def build_prompt_message(hub: HubContext, run: HubRun, kind: str, content: str) -> MessageRecord:
    """Return an unqueued message from the hub to the coordinator of `run`."""
    webhook = run.definition.webhook
    return {
        "id": hub.generate_id("msg"),
        "project": run.project,
        "from": f"workflow:{run.id}",
        "fromName": f"{kind}:{run.graph.id}",
        "to": run.record["targetAgentId"],
        "toName": run.record["targetAgentName"],
        "content": content,
        "delivery": webhook.delivery,
        "hops": 0,
        "maxHops": 5,
        "status": "queued",
        "createdAt": hub.now_iso,
        "expiresAt": hub.get_iso_after(webhook.ttl_ms or hub.settings.message_ttl_ms),
        "correlationId": run.id,
        "workflowRunId": run.id,
    }


def enqueue_initial_prompt(hub: HubContext, run: HubRun) -> None:
    """Send the task of `run` to its coordinator, and update the record without saving it."""
    record = run.record
    content = run.definition.prompt.format_header(run.id) + record["task"]
    prompt = build_prompt_message(hub, run, "webhook", content)
    prompt["closing"] = record["definitionHash"]
    record["messageId"], record["queued"] = prompt["id"], True
    enqueue_message(hub, prompt)


def close_message(hub: HubContext, message: MessageRecord, event: str, *agent_ids: str) -> None:
    """Store `message` with its final status, and publish `event` to `agent_ids`."""
    hub.store.messages.save_message(message, hub.get_iso_after(hub.settings.message_retention_ms))
    for agent_id in agent_ids:
        hub.publish_event("message_closed", agent_id, event, serialize_message(hub, message))
    hub.log_event(f"message_{message['status']}", messageId=message["id"])


def cancel_if_open(hub: HubContext, message: MessageRecord) -> None:
    if message["status"] in OPEN_STATUSES:
        message["status"], message["cancelledAt"] = "cancelled", hub.now_iso
        close_message(hub, message, "cancelled", message["to"])


def serialize_message(hub: HubContext, message: MessageRecord) -> Json:
    """Return `message` as the HTTP API represents it."""
    view = {key: value for key, value in message.items() if key not in _INTERNAL_KEYS}
    if "closing" in message:
        view["content"] = message["content"] + hub.definitions[message["closing"]].prompt.suffix
    return view
