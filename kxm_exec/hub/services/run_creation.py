"""Builds and stores a new run, whether a delivery, a schedule or a retry starts it."""

from __future__ import annotations

from collections.abc import Callable

from kxm_compile.model.coordinator_prompt import MAX_PROMPT_LENGTH
from kxm_exec.hub.model.definition import HubDefinition
from kxm_exec.hub.model.errors import HttpError
from kxm_exec.hub.model.records import DeliveryKey, RunRecord
from kxm_exec.hub.model.run import HubRun
from kxm_exec.hub.services import message_queue
from kxm_exec.hub.services.context import HubContext
from kxm_exec.hub.services.participants import ParticipantResolver


def build_run(
    hub: HubContext,
    definition: HubDefinition,
    key: DeliveryKey,
    task: str,
    charge_limit: Callable[[], None] | None = None,
) -> HubRun:
    """Return a run that is not yet stored. Raises `HttpError` before any write."""
    resolver = ParticipantResolver(hub, definition)
    coordinator = resolver.resolve_coordinator()
    if definition.prompt.fixed_length > MAX_PROMPT_LENGTH:
        message = (
            f"the template and stages alone exceed {MAX_PROMPT_LENGTH} characters; shorten them"
        )
        raise HttpError(400, "protocol_error", message)
    producers = resolver.resolve_producers(coordinator.id)
    if charge_limit:
        charge_limit()
    resolver.save_reservations()
    record: RunRecord = {
        "id": hub.generate_id("run"),
        "definitionHash": definition.hash,
        "deliveryId": key.delivery_id,
        "payloadHash": key.payload_hash,
        "targetAgentId": coordinator.id,
        "targetAgentName": coordinator.name,
        "messageId": "",
        "createdAt": hub.now_iso,
        "updatedAt": hub.now_iso,
        "task": task,
    }
    if producers:
        record["producers"] = producers
    return HubRun(record, hub.definitions)


def add_run(hub: HubContext, run: HubRun, key: DeliveryKey) -> None:
    """Store `run`, and enqueue its initial prompt unless it is blocked."""
    record = run.record
    if "blocked" not in record:
        message_queue.enqueue_initial_prompt(hub, run)
    hub.store.runs.add_run(record, key)
    log_fields = {"runId": run.id, "definitionId": key.definition_id, "deliveryId": key.delivery_id}
    if "subject" in record:
        log_fields["subject"] = record["subject"]
    hub.log_event("workflow_started", **log_fields)
