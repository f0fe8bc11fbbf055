"""Decides what a verified delivery does: start a run, cancel its subject's runs, or nothing."""

from __future__ import annotations

from collections.abc import Callable
from hashlib import sha256
from typing import Any

from kxm_compile.machine.deduplication import classify_request
from kxm_compile.model.template import get_event_name
from kxm_compile.model.triggers import find_trigger_mismatch, render_subject
from kxm_exec.hub.model.definition import HubDefinition
from kxm_exec.hub.model.errors import HttpError
from kxm_exec.hub.model.records import DeliveryKey, Json, RunTombstone, WebhookDelivery
from kxm_exec.hub.model.run import HubRun
from kxm_exec.hub.services import deliveries, run_creation, runs
from kxm_exec.hub.services.context import HubContext

_MAX_EVENT_LENGTH = 128


class DeliveryHandler:
    """Handles one delivery. Its methods return the response body, or None if there is none."""

    def __init__(
        self, hub: HubContext, definition: HubDefinition, delivery: WebhookDelivery
    ) -> None:
        self._hub, self._definition, self._delivery = hub, definition, delivery
        self._definition_id, self._webhook = definition.graph.id, definition.webhook
        event = get_event_name(delivery.payload, delivery.event)
        self._event = event and event[: _MAX_EVENT_LENGTH + 1]
        template = self._webhook.subject
        self._subject = render_subject(template, delivery.payload) if template else ""
        self._has_active_run = False
        """Whether the subject has an unfinished run. `_deduplicate` sets it."""

    def handle_webhook(self, charge_limit: Callable[[], None]) -> Json | None:
        """Calls `charge_limit` only for a delivery that will start a run. Raises `HttpError`."""
        webhook, payload, event = self._webhook, self._delivery.payload, self._event
        if event == "ping" and webhook.source == "github":
            self._record_ignored(cause="ping")
            return None
        matcher = self._definition.matcher
        if matcher.matches_cancel and matcher.matches_cancel(payload, event):
            key, duplicate = self._deduplicate()
            return duplicate or self._cancel_runs(key)
        if matcher.matches_start(payload, event):
            return self.start_run(charge_limit)
        mismatch = find_trigger_mismatch(webhook.start_on, payload, event)
        assert mismatch
        self._record_ignored(**deliveries.describe_mismatch(mismatch))
        return None

    def start_run(self, charge_limit: Callable[[], None] | None = None) -> Json:
        """Start a run, subject to deduplication and `onConflict`. Raises `HttpError`."""
        hub, policy = self._hub, self._webhook.on_conflict
        key, duplicate = self._deduplicate()
        if duplicate:
            return duplicate
        unfinished_runs = self._load_subject_runs(None if policy == "replace" else 1)
        if unfinished_runs and policy == "ignore":
            return self._ignore_conflict(key, unfinished_runs[0])
        task = self._definition.prompt.render_task(self._delivery.payload)
        run = run_creation.build_run(hub, self._definition, key, task, charge_limit)
        if self._event:
            run.record["event"] = self._event[:_MAX_EVENT_LENGTH]
        if self._subject:
            run.record["subject"] = self._subject
        result = "started"
        if unfinished_runs and policy == "queue":
            result, run.record["blocked"] = "queued", True
        elif unfinished_runs:
            result = "replaced"
            self._abort_runs(unfinished_runs, "replaced", f"the run {run.id} replaced this run")
        run_creation.add_run(hub, run, key)
        self.record_result(result, runId=run.id)
        return {"run": {"id": run.id, "status": run.status}, "runId": run.id, "duplicate": False}

    def record_result(self, result: str, **fields: Any) -> None:
        """Add the delivery to the delivery log."""
        fields = {"event": self._event, "subject": self._subject or None} | fields
        deliveries.record_delivery(
            self._hub, self._definition_id, self._delivery.id, result, fields
        )

    def _load_subject_runs(self, limit: int | None) -> list[HubRun]:
        if not self._has_active_run:
            return []
        return runs.load_subject_runs(self._hub, self._definition_id, self._subject, limit)

    def _ignore_conflict(self, key: DeliveryKey, run: HubRun) -> Json:
        self._add_tombstone(key, run.id)
        self._log_event("webhook_ignored", cause="conflict", runId=run.id, subject=self._subject)
        self.record_result("conflict", runId=run.id)
        return {"duplicate": False, "conflict": True, "runId": run.id, "status": run.status}

    def _cancel_runs(self, key: DeliveryKey) -> Json | None:
        unfinished_runs = self._load_subject_runs(None)
        run_ids = [run.id for run in unfinished_runs]
        self._add_tombstone(key, run_ids[0] if run_ids else None)
        if not run_ids:
            self._record_ignored(cause="no_run_to_cancel")
            return None
        summary = f"the delivery {self._delivery.id} matched cancelOn"
        self._abort_runs(unfinished_runs, "trigger_cancel", summary)
        self.record_result("cancelled", runId=run_ids[0])
        return {"duplicate": False, "cancelled": run_ids, "runId": run_ids[0], "status": "failed"}

    def _abort_runs(self, unfinished_runs: list[HubRun], reason: str, summary: str) -> None:
        # The active run is aborted last, because its end would unblock the next one.
        for run in reversed(unfinished_runs):
            runs.abort_run(self._hub, run, reason, summary)

    def _add_tombstone(self, key: DeliveryKey, run_id: str | None) -> None:
        """Otherwise a later redelivery would start another run, or cancel a newer one."""
        tombstone: RunTombstone = {
            "definitionHash": self._definition.hash,
            "deliveryId": key.delivery_id,
            "payloadHash": key.payload_hash,
        }
        if run_id:
            tombstone["runId"] = run_id
        self._hub.store.runs.add_tombstone(tombstone, key, self._hub.now_ms)

    def _deduplicate(self) -> tuple[DeliveryKey, Json | None]:
        """Return the delivery's key, and the response if it is a duplicate. Raises `HttpError`."""
        hub, delivery = self._hub, self._delivery
        payload_hash = sha256(delivery.body).hexdigest()
        key, candidates, self._has_active_run = hub.store.runs.look_up_delivery(
            self._definition_id,
            delivery.id,
            payload_hash,
            self._subject,
            is_body_indexed=self._webhook.source != "generic",
            is_body_unique=delivery.is_provider_signed,
        )
        is_replayed = False
        for candidate in candidates:
            if hub.definitions[candidate["definitionHash"]].graph.id != self._definition_id:
                continue
            if candidate["deliveryId"] == delivery.id:
                return key, self._answer_duplicate(candidate, payload_hash)
            is_replayed |= candidate["payloadHash"] == payload_hash
        if is_replayed and delivery.is_provider_signed:
            message = "this body already started a run, under another delivery id"
            raise HttpError(409, "webhook_payload_replayed", message)
        return key, None

    def _answer_duplicate(self, original: RunTombstone, payload_hash: str) -> Json:
        if classify_request(payload_hash, [original["payloadHash"]]) == "conflict":
            message = "this delivery id was already used with a different body"
            raise HttpError(409, "webhook_delivery_conflict", message)
        hub, run_id = self._hub, original.get("id") or original.get("runId")
        record = hub.store.runs.get_run(run_id) if run_id else None
        status = HubRun(record, hub.definitions).status if record else original.get("finalStatus")
        self._log_event("webhook_duplicate", runId=run_id, cause="duplicate")
        self.record_result("duplicate", runId=run_id)
        return {"duplicate": True, "runId": run_id, "status": status}

    def _record_ignored(self, cause: str, **fields: Any) -> None:
        self._log_event("webhook_ignored", cause=cause)
        self.record_result("ignored", cause=cause, **fields)

    def _log_event(self, event: str, **fields: Any) -> None:
        self._hub.log_event(
            event, definitionId=self._definition_id, deliveryId=self._delivery.id, **fields
        )
