"""Decides which journal events a user is notified of."""

from __future__ import annotations

from kxm_exec.notifications.targets import NotificationEvent
from kxm_exec.runtime.journal.events import Event, StatusChanged

_EVENTS_BY_STATUS: dict[str, NotificationEvent] = {
    "waiting": "waiting",
    "blocked_uncertain": "blocked",
    "paused": "blocked",
    "completed": "completed",
    "failed": "failed",
}


def get_notification_event(event: Event) -> NotificationEvent | None:
    """Return the notification for `event`, or None. A user's own interruption has none."""
    if not isinstance(event, StatusChanged):
        return None
    if (event.status, event.reason) == ("paused", "interrupted"):
        return None
    if (event.status, event.reason) == ("cancelled", "budget_run_duration"):
        return "failed"  # Nobody asked for this cancellation.
    return _EVENTS_BY_STATUS.get(event.status)
