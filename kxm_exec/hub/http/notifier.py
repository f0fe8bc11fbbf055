"""Delivers the outbox: one task for each target, and a thread for each blocking delivery."""

from __future__ import annotations

import asyncio
import threading
from concurrent.futures import Future
from contextlib import suppress

import orjson

from kxm_compile.base.errors import KxmError
from kxm_exec.hub.http.committer import Committer
from kxm_exec.hub.model.records import Json
from kxm_exec.hub.model.settings import DAY_MS, SECOND_MS
from kxm_exec.hub.services.context import HubContext
from kxm_exec.hub.store.repositories.outbox import OutboxEntry
from kxm_exec.notifications.delivery import DELIVERY_TIMEOUT_SECONDS, deliver_notification
from kxm_exec.notifications.targets import NotificationTarget

POLL_SECONDS = 0.5
_CLAIM_MS = 2 * DELIVERY_TIMEOUT_SECONDS * SECOND_MS
"""An entry is due again after this time, in case its sender was killed."""
_MAX_BACKOFF_MS = 300 * SECOND_MS
_MAX_AGE_MS = 7 * DAY_MS


async def deliver_outbox(hub: HubContext, committer: Committer) -> None:
    """Deliver until cancelled. A slow or failing target delays no other."""
    tasks: dict[str, asyncio.Task[None]] = {}
    try:
        while True:
            for key, target in hub.notification_targets.items():
                if key not in tasks or tasks[key].done():
                    tasks[key] = asyncio.create_task(_deliver_due(hub, committer, key, target))
            await asyncio.sleep(POLL_SECONDS)
    finally:
        for task in tasks.values():
            task.cancel()


async def _deliver_due(
    hub: HubContext, committer: Committer, key: str, target: NotificationTarget
) -> None:
    with suppress(KxmError):  # The committer has logged it.
        while entry := await committer.submit_job(_claim_entry, hub, key):
            payload = orjson.loads(entry.payload)
            error = await asyncio.wrap_future(_start_delivery(hub, target, payload))
            await committer.submit_job(_finish_entry, hub, entry, payload["runId"], error)
            if error:
                return


def _start_delivery(
    hub: HubContext, target: NotificationTarget, payload: Json
) -> Future[str | None]:
    """Use a daemon thread, because an executor's threads would delay the hub's exit."""
    withheld_names = set(hub.secret_env_names) - {target.url_variable}
    environment = {
        name: value for name, value in hub.active_environment.items() if name not in withheld_names
    }
    future: Future[str | None] = Future()
    future.set_running_or_notify_cancel()

    def deliver_payload() -> None:
        try:
            cwd = hub.workspace.root.parent
            future.set_result(deliver_notification(target, payload, cwd, environment))
        except Exception as error:
            future.set_result(f"cannot notify {target}: {type(error).__name__}")

    threading.Thread(target=deliver_payload, name="notifier", daemon=True).start()
    return future


def _claim_entry(hub: HubContext, key: str) -> OutboxEntry | None:
    hub.store.outbox.delete_old_entries(hub.now_ms - _MAX_AGE_MS)
    return hub.store.outbox.claim_entry(key, hub.now_ms, hub.now_ms + _CLAIM_MS)


def _finish_entry(hub: HubContext, entry: OutboxEntry, run_id: str, error: str | None) -> None:
    if error is None:
        hub.store.outbox.delete_entry(entry.seq)
        hub.log_event("notification_sent", runId=run_id)
        return
    delay_ms = min(SECOND_MS << entry.failure_count, _MAX_BACKOFF_MS)
    hub.store.outbox.postpone_entry(entry.seq, hub.now_ms + delay_ms, entry.failure_count + 1)
    hub.log_event("notification_failed", runId=run_id, cause=hub.masker.mask_json(error))
