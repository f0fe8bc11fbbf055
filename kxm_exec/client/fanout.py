"""Sends one request to several peers and collects their replies."""

from __future__ import annotations

import hashlib
import json
import time
from collections.abc import Sequence

from kxm_compile.base.errors import KxmError
from kxm_exec.client.agent import OPEN_STATUSES, Agent
from kxm_exec.client.hub import Record

MAX_FANOUT_TIMEOUT_MS = 30 * 60_000


def fan_out_request(
    agent: Agent,
    targets: Sequence[str],
    content: str,
    *,
    correlation_id: str | None = None,
    idempotency_key_prefix: str | None = None,
    workflow_context: Record | None = None,
    ttl_ms: int | None = None,
    timeout_ms: int = MAX_FANOUT_TIMEOUT_MS,
) -> list[Record]:
    """Return `{target, messageId, status, reply or error}` for each of `targets`.

    A failure for one peer does not affect the others. With `idempotency_key_prefix`, a repeated
    call sends no new messages and waits for the original ones.
    """
    deadline = time.monotonic() + timeout_ms / 1000

    def send_to_target(target: str) -> Record:
        scope = [idempotency_key_prefix, target.lower(), correlation_id, workflow_context]
        key = hashlib.sha256(json.dumps(scope, sort_keys=True).encode()).hexdigest()[:32]
        try:
            message = agent.send(
                target,
                content,
                correlation_id=correlation_id,
                idempotency_key=f"fanout:{key}" if idempotency_key_prefix else None,
                ttl_ms=ttl_ms,
                workflow_context=workflow_context,
            )
        except KxmError as error:
            return {"target": target, "status": "error", "error": str(error)}
        return {"target": target, "messageId": message["id"], "status": "pending"}

    responses = [send_to_target(target) for target in targets]
    for response in responses:
        if "messageId" in response:
            remaining_ms = int((deadline - time.monotonic()) * 1000)
            response |= _await_response(agent, response["messageId"], remaining_ms)
    return responses


def _await_response(agent: Agent, message_id: str, timeout_ms: int) -> Record:
    try:
        message = agent.await_reply(message_id, timeout_ms)
    except KxmError as error:
        # The peer may still reply, so the caller keeps the message's id.
        return {"error": str(error)}
    status = message["status"]
    if status == "replied":
        return {"status": status, "reply": message["reply"]["content"]}
    if status in OPEN_STATUSES:
        return {}
    return {"status": status, "error": message.get("error", f"the message is {status}")}
