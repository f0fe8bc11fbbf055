"""The lifecycle of messages between agents: sending, reply, cancellation and expiry."""

from __future__ import annotations

from collections.abc import Iterator
from typing import cast

from kxm_compile.model.coordinator_prompt import MAX_PROMPT_LENGTH
from kxm_exec.hub.model.errors import HttpError
from kxm_exec.hub.model.records import OPEN_STATUSES, AgentRecord, Json, MessageRecord, omit_none
from kxm_exec.hub.model.settings import DAY_MS, SECOND_MS
from kxm_exec.hub.services import agents, fields, message_queue, quorums, runs
from kxm_exec.hub.services.context import HubContext

PAGE_SIZE = 50

_DELIVERY_MODES = ("followUp", "steer", "nextTurn")
_IDEMPOTENT_FIELDS = (
    *("to", "content", "delivery", "hops", "maxHops", "ttlMs", "correlationId", "replyTo"),
    "workflowContext",
)


def send_message(hub: HubContext, sender: AgentRecord, body: Json) -> Json:
    """Queue the message in `body`, and return the response body. Raises `HttpError`."""
    target = fields.read_text(body, "target", 80)
    request = _parse_request(hub, body)
    peer = agents.find_agent(hub, sender.project, target)
    if not peer:
        raise HttpError(404, "target_not_found", f"agent {target} not found in {sender.project}")
    if peer.id == sender.id:
        raise HttpError(400, "self_target", "an agent cannot send a message to itself")
    request["to"] = peer.id
    if original := _find_original(hub, sender, request):
        return {
            "message": message_queue.serialize_message(hub, apply_expiry(hub, original)),
            "idempotent": True,
        }
    if peer.presence != "online" and body.get("allowOffline") is not True:
        message = f"{peer.name} is offline; set allowOffline to queue the message"
        raise HttpError(404, "target_not_found", message)
    if context := request.get("workflowContext"):
        request["turn"] = quorums.authorize_request(
            hub, context, sender, peer, request["correlationId"]
        )
        request["workflowRunId"] = context["runId"]
    envelope = {
        "id": hub.generate_id("msg"),
        "project": sender.project,
        "from": sender.id,
        "fromName": sender.name,
        "toName": peer.name,
        "status": "queued",
        "createdAt": hub.now_iso,
        "expiresAt": hub.get_iso_after(request["ttlMs"]),
    }
    new_message = cast("MessageRecord", envelope | request)
    message_queue.enqueue_message(hub, new_message)
    hub.log_event(
        "message_sent", messageId=new_message["id"], senderId=sender.id, recipientId=peer.id
    )
    return {"message": message_queue.serialize_message(hub, new_message), "idempotent": False}


def iterate_inbox(hub: HubContext, agent: AgentRecord) -> Iterator[Json]:
    """Yield the open messages of `agent`, oldest first. Iteration may span transactions."""
    after_seq = 0
    while page := read_inbox_page(hub, agent, after_seq):
        after_seq = page[-1]["seq"]
        yield from page


def read_inbox_page(hub: HubContext, agent: AgentRecord, after_seq: int) -> list[Json]:
    """Return the unexpired open messages after `after_seq`. The sweep expires the others."""
    open_messages = hub.store.messages.list_open_messages(
        agent.id, after_seq, hub.now_iso, PAGE_SIZE
    )
    return [message_queue.serialize_message(hub, message) for message in open_messages]


def load_message(
    hub: HubContext, agent: AgentRecord, message_id: str, *roles: str
) -> MessageRecord:
    """Return a message in which `agent` has one of `roles` (`from`, `to`). Raises `HttpError`."""
    message = hub.store.messages.get_message(message_id)
    if not message:
        raise HttpError(404, "message_not_found", "message not found")
    if agent.id not in map(message.get, roles):
        role_names = " or ".join({"from": "sender", "to": "recipient"}[role] for role in roles)
        raise HttpError(403, "message_forbidden", f"only the message's {role_names} may do this")
    return apply_expiry(hub, message)


def apply_expiry(hub: HubContext, message: MessageRecord) -> MessageRecord:
    """Return `message`, expired first if its deadline passed before a sweep processed it."""
    if message["status"] in OPEN_STATUSES and message["expiresAt"] <= hub.now_iso:
        message["status"], message["error"] = "expired", "the message expired without a reply"
        message_queue.close_message(hub, message, "expired", message["from"], message["to"])
        runs.handle_closed_prompt(hub, message)
    return message


def acknowledge_message(hub: HubContext, message: MessageRecord) -> None:
    """Mark `message` as delivered. Raises `HttpError` unless it is open."""
    _require_open_status(message)
    if message["status"] == "queued":
        message["status"], message["deliveredAt"] = "delivered", hub.now_iso
        hub.store.messages.save_message(message, message["expiresAt"])
        if message["from"].startswith("workflow:"):
            hub.store.runs.mark_run_active(message["workflowRunId"])
        hub.log_event("message_delivered", messageId=message["id"])


def reply_to_message(hub: HubContext, message: MessageRecord, body: Json) -> None:
    """Store the reply in `body`. Raises `HttpError` unless `message` is open."""
    if message["status"] == "replied":
        raise HttpError(409, "duplicate_reply", "the message already has a reply")
    _require_open_status(message)
    content = fields.read_text(body, "content", MAX_PROMPT_LENGTH)
    # A reply must not predate its request, even if the system clock moved backward.
    replied_at = max(hub.now_iso, message.get("deliveredAt", ""), message["createdAt"])
    message["status"], message["repliedAt"] = "replied", replied_at
    message["reply"] = {"content": content, "createdAt": replied_at}
    message_queue.close_message(hub, message, "reply", message["from"])
    runs.handle_closed_prompt(hub, message)


def cancel_message(hub: HubContext, message: MessageRecord) -> None:
    """Cancel `message`, idempotently. Raises `HttpError` if it is replied or expired."""
    if message["status"] != "cancelled":
        _require_open_status(message)
        message_queue.cancel_if_open(hub, message)


def _parse_request(hub: HubContext, body: Json) -> Json:
    raw_context = body.get("workflowContext")
    context = None if raw_context is None else quorums.parse_context(raw_context)
    correlation_id = fields.read_optional_text(body, "correlationId", 128)
    request = omit_none(
        content=fields.read_text(body, "content", MAX_PROMPT_LENGTH),
        delivery=fields.read_choice(body, "delivery", _DELIVERY_MODES, "followUp"),
        hops=fields.read_integer(body, "hops", 0, 100, 0),
        maxHops=fields.read_integer(body, "maxHops", 1, 20, 5),
        ttlMs=fields.read_integer(
            body, "ttlMs", SECOND_MS, 7 * DAY_MS, hub.settings.message_ttl_ms
        ),
        correlationId=correlation_id or (context["runId"] if context else None),
        replyTo=fields.read_optional_text(body, "replyTo", 80),
        idempotencyKey=fields.read_optional_text(body, "idempotencyKey", 128),
        workflowContext=context,
    )
    if request["hops"] >= request["maxHops"]:
        message = f"hops must be less than maxHops ({request['maxHops']})"
        raise HttpError(400, "hop_limit_reached", message)
    return request


def _find_original(hub: HubContext, sender: AgentRecord, request: Json) -> MessageRecord | None:
    """Return the message that `request` duplicates, or None. Raises on a key conflict."""
    key = request.get("idempotencyKey")
    original = hub.store.messages.get_message_by_idempotency_key(sender.id, key) if key else None
    if not original or _is_for_reopened_stage(hub, original, request):
        return None
    if any(original.get(name) != request.get(name) for name in _IDEMPOTENT_FIELDS):
        message = "this idempotency key was already used for a different message"
        raise HttpError(409, "idempotency_conflict", message)
    return original


def _is_for_reopened_stage(hub: HubContext, original: MessageRecord, request: Json) -> bool:
    """A reopened stage restarts at attempt 1, so a key derived from the attempt recurs."""
    context = original.get("workflowContext")
    if not context or context != request.get("workflowContext"):
        return False
    run = runs.load_run(hub, context["runId"])
    is_active = (run.node.id, run.attempt) == (context["stageId"], context["attempt"])
    return is_active and run.finished_attempt_count != original["turn"]


def _require_open_status(message: MessageRecord) -> None:
    if message["status"] not in OPEN_STATUSES:
        raise HttpError(409, "invalid_message_state", f"the message is {message['status']}")
