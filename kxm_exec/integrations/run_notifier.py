"""The entry point of the process that delivers notifications: `PROJECT_ROOT RUN_ID`.

It follows the run while it has a driver, and retries what other runs left undelivered.
"""

from __future__ import annotations

import sys
import time
from contextlib import suppress
from pathlib import Path
from threading import Thread

from kxm_compile.base.errors import KxmError
from kxm_exec.base.clock import format_iso, now_ms
from kxm_exec.notifications.delivery import deliver_notification, find_target_error
from kxm_exec.notifications.payload import Notification
from kxm_exec.queries.run_notifications import NotificationCursor
from kxm_exec.runtime import Runtime
from kxm_exec.runtime.workspace.notification_outbox import (
    Outbox,
    get_notification_targets,
    list_outboxes,
)

POLL_SECONDS = 0.2
MAX_BACKOFF_SECONDS = 300
MAX_FAILURE_COUNT = 10
"""Without a driver, delivery stops after this many failures, until the next notifier starts."""
MAX_AGE_MS = 7 * 24 * 60 * 60 * 1000


class OutboxSender:
    """Delivers one run's notifications to one target. Each thread needs its own."""

    def __init__(self, project_root: str, outbox: Outbox) -> None:
        self._outbox = outbox
        self._run = Runtime(project_root, read_only=True).open(outbox.run_id, adopt=False)
        assert self._run.workflow.project
        self._target = get_notification_targets(self._run.workflow.project)[outbox.target_index]
        self._cursor = NotificationCursor(self._run)
        self._pending: list[Notification] = []
        self._failure_count = 0

    def follow_run(self) -> None:
        """Deliver until the run has no driver, and nothing is pending or delivery keeps failing."""
        while True:
            is_driven = self.deliver_pending()
            if not self._pending and not is_driven:
                return
            if self._failure_count:
                # The environment of this process cannot change, so a retry would fail too.
                is_misconfigured = find_target_error(self._target, self._run.project_root)
                if is_misconfigured or (self._failure_count >= MAX_FAILURE_COUNT and not is_driven):
                    return
                time.sleep(min(2 ** (self._failure_count - 1), MAX_BACKOFF_SECONDS))
            else:
                time.sleep(POLL_SECONDS)

    def deliver_pending(self) -> bool:
        """Try each undelivered notification once. Return whether more may follow."""
        run = self._run
        # In this order, the pass that finds no driver has seen all of its events.
        is_driven = run.is_driven
        run.refresh()
        notifications = list(self._cursor.read_notifications())
        # Checked again, because a new driver may have committed the events that were just read.
        has_no_driver = run.engine == "local" and not is_driven and not run.is_driven
        if has_no_driver and (interruption := self._cursor.build_interruption()):
            notifications.append(interruption)
        self._pending += [
            notification
            for notification in notifications
            if notification.event in self._target.events
            and notification not in self._pending
            and now_ms() - notification.timestamp_ms < MAX_AGE_MS
        ]
        if self._pending:
            self._send_notifications()
        if is_driven or self._pending:
            return is_driven
        self._outbox.marker_path.unlink(missing_ok=True)
        # A driver that started during this pass relies on the marker that it found.
        event_count, is_driven = len(run.history.events), run.is_driven
        run.refresh()
        if is_driven or len(run.history.events) > event_count:
            self._outbox.create_marker()
            return True
        return False

    def _send_notifications(self) -> None:
        log_directory = self._run.journal.log_directory
        receipts = self._outbox.try_lock_receipts(log_directory)
        if receipts is None:
            return
        with receipts:
            delivered_ids = set(Path(receipts.name).read_text(encoding="ascii").split())
            for notification in self._pending:
                if notification.id not in delivered_ids and self._send_notification(notification):
                    receipts.write(f"{notification.id}\n".encode())
                    delivered_ids.add(notification.id)
        self._pending = [item for item in self._pending if item.id not in delivered_ids]
        self._failure_count = self._failure_count + 1 if self._pending else 0

    def _send_notification(self, notification: Notification) -> bool:
        error = deliver_notification(self._target, notification.to_json(), self._run.project_root)
        if error:
            log_path = self._run.journal.log_directory / "notifier.txt"
            with suppress(OSError), log_path.open("a", encoding="utf-8") as log_file:
                print(format_iso(now_ms()), f"`{notification.event}`: {error}", file=log_file)
        return error is None


def _process_outbox(project_root: str, outbox: Outbox, follow: bool) -> None:
    try:
        sender = OutboxSender(project_root, outbox)
        if follow:
            sender.follow_run()
        else:
            sender.deliver_pending()
    except (KxmError, OSError) as error:
        if isinstance(error, KxmError) and error.code == "run_not_found":
            outbox.marker_path.unlink(missing_ok=True)
        else:
            print(f"cannot send the notifications of {outbox.run_id}: {error}", file=sys.stderr)


def main() -> None:
    project_root, run_id = sys.argv[1:]
    runtime = Runtime(project_root, read_only=True)
    outboxes = list_outboxes(runtime.state_directory.path)
    for outbox in outboxes:
        if outbox.run_id == run_id:
            Thread(target=_process_outbox, args=(project_root, outbox, True)).start()
    for outbox in outboxes:
        if outbox.run_id != run_id:
            _process_outbox(project_root, outbox, follow=False)


if __name__ == "__main__":
    main()
