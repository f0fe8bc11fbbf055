"""Derives a Runtime run's notifications from its journal."""

from __future__ import annotations

from collections.abc import Iterator

from kxm_exec.notifications.payload import Notification
from kxm_exec.notifications.targets import NotificationEvent
from kxm_exec.queries.notification_events import get_notification_event
from kxm_exec.queries.runtime_actions import list_next_actions
from kxm_exec.queries.runtime_runs import build_run_detail
from kxm_exec.runtime import Run
from kxm_exec.runtime.journal.history import ACTIVE_STATUSES, History

_INSPECTION_COMMANDS = ("kxm runs logs ", "kxm runs diff ")


class NotificationCursor:
    """Replays a run's journal, so that each notification describes the run as it was then."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._history = History(run.journal.row.created_at)

    def read_notifications(self) -> Iterator[Notification]:
        """Yield the notifications of the events that `run` has read since the last call."""
        history = self._history
        for timestamp_ms, event in self._run.history.events[len(history.events) :]:
            is_repeat = bool(history.events) and event == history.events[-1][1]
            history.apply_event(timestamp_ms, event)
            notification_event = get_notification_event(event)
            if notification_event and not is_repeat:
                yield self._build_notification(notification_event)

    def build_interruption(self) -> Notification | None:
        """Return the notification that the run has lost its driver, or None if it needs none.

        Call it after `read_notifications`, and only if no process is driving the run.
        """
        history = self._history
        # The sender of an input starts the next driver only after it has recorded the input.
        is_starting = history.current_attempt.received_input is not None
        if history.current_status.status not in ACTIVE_STATUSES or is_starting:
            return None
        detail = "its driver has exited, and no process is driving it"
        return self._build_notification("blocked")._replace(reason="interrupted", detail=detail)

    def _build_notification(self, event: NotificationEvent) -> Notification:
        run = build_run_detail(self._run, self._history)._replace(is_driven=False)
        attempt, actions = run.current_attempt, list_next_actions(run)
        commands = [command for _, command in actions]
        if not run.has_ended:
            commands = [line for line in commands if not line.startswith(_INSPECTION_COMMANDS)]
        return Notification(
            # A run that was restored from a backup repeats event numbers, but not their times.
            id=f"{run.header.id}.{len(self._history.events)}.{run.header.updated_at_ms}",
            event=event,
            run_id=run.header.id,
            workflow_id=run.header.workflow_id,
            step=attempt.step,
            attempt=attempt.number,
            timestamp_ms=run.header.updated_at_ms,
            reason=run.header.reason,
            detail=run.status_detail or (attempt.result.summary if attempt.result else ""),
            command=commands[0],
            actions=actions,
            subject=run.name,
        )
