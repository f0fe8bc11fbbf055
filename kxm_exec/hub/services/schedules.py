"""Starts the runs of the definitions that have a `schedule`."""

from __future__ import annotations

import orjson

from kxm_exec.base.clock import format_iso
from kxm_exec.hub.model.definition import HubDefinition
from kxm_exec.hub.model.errors import HttpError
from kxm_exec.hub.model.records import WebhookDelivery
from kxm_exec.hub.services.context import HubContext
from kxm_exec.hub.services.starts import DeliveryHandler


def fire_due_schedules(hub: HubContext) -> None:
    """Start one run for each due schedule, however many of its occurrences have passed."""
    for definition_id in hub.store.schedules.list_due_ids(hub.now_ms):
        definition = hub.endpoints.definitions.get(definition_id)
        if definition and definition.webhook.schedule:
            _fire_schedule(hub, definition)


def _fire_schedule(hub: HubContext, definition: HubDefinition) -> None:
    from kxm_compile.model import schedules

    definition_id, schedule = definition.graph.id, definition.webhook.schedule
    assert schedule
    occurrence_ms = schedules.get_latest_occurrence(schedule, hub.now_ms)
    payload = schedules.build_schedule_payload(schedule, occurrence_ms)
    # The id names the occurrence, so deduplication lets it start only one run.
    delivery_id = f"schedule:{format_iso(occurrence_ms)}"
    handler = DeliveryHandler(
        hub, definition, WebhookDelivery(delivery_id, orjson.dumps(payload), payload)
    )
    try:
        handler.start_run()
    except HttpError as error:
        handler.record_result("rejected", cause=error.code)
        hub.log_event("schedule_failed", definitionId=definition_id, cause=error.code)
    next_ms = schedules.get_next_occurrence(schedule, hub.now_ms)
    hub.store.schedules.set_next_occurrence(definition_id, next_ms)
