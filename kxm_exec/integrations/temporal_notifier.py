"""Delivers a notification of a Temporal run. Its workflow schedules and retries the delivery."""

from __future__ import annotations

from kxm_compile.base.errors import KxmError
from kxm_exec.notifications.delivery import deliver_notification
from kxm_exec.queries.run_notifications import NotificationCursor
from kxm_exec.runtime import Run
from kxm_exec.runtime.workspace.notification_outbox import get_notification_targets


def send_notification(run: Run, target_index: int, event_count: int) -> None:
    """Report the status that event number `event_count` set. Raises `io_error` on a failure."""
    assert run.workflow.project
    target = get_notification_targets(run.workflow.project)[target_index]
    for notification in NotificationCursor(run).read_notifications():
        is_selected = notification.id.startswith(f"{run.id}.{event_count}.")
        if is_selected and notification.event in target.events:
            error = deliver_notification(target, notification.to_json(), run.project_root)
            if error:
                raise KxmError("io_error", f"cannot send `{notification.event}`: {error}")
