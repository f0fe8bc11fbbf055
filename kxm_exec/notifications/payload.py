"""The JSON event that a notification's command or URL receives."""

from __future__ import annotations

import html
from collections.abc import Sequence
from typing import Any, NamedTuple

from kxm_compile.base.quoting import join_lines
from kxm_exec.base.clock import format_iso
from kxm_exec.notifications.targets import NotificationEvent

MAX_DETAIL_LENGTH = 1000
_PHRASES_BY_EVENT = {
    "waiting": "is waiting",
    "blocked": "is blocked",
    "completed": "completed",
    "failed": "failed",
}


class Notification(NamedTuple):
    """One change of a run's status. The caller masks the secrets in its text."""

    id: str
    """The same in every delivery of this notification, so that a receiver can deduplicate."""
    event: NotificationEvent
    run_id: str
    workflow_id: str
    step: str
    attempt: int
    timestamp_ms: int
    reason: str = ""
    detail: str = ""
    command: str | None = None
    """The command line that answers the notification."""
    actions: Sequence[tuple[str, str]] = ()
    """The label and command line of every possible answer."""
    subject: str | None = None
    """A hub run's subject, or a Runtime run's name."""

    def to_json(self) -> dict[str, Any]:
        return {
            "schema": "kxm.notification.v1",
            "id": self.id,
            "event": self.event,
            "runId": self.run_id,
            "workflow": self.workflow_id,
            "subject": self.subject,
            "step": self.step,
            "attempt": self.attempt,
            "createdAt": format_iso(self.timestamp_ms),
            "reason": self.reason,
            "detail": self.detail[:MAX_DETAIL_LENGTH],
            "command": self.command,
            "actions": [{"label": label, "command": command} for label, command in self.actions],
            "text": self._format_slack_text(),
        }

    def _format_slack_text(self) -> str:
        headline = self.workflow_id
        if self.subject:
            headline += f" {_format_code(join_lines(self.subject), '`')}"
        headline += f": run {self.run_id} {_PHRASES_BY_EVENT[self.event]}"
        if self.event != "completed":
            headline += f" at {self.step}"
        if self.reason:
            headline += f" ({self.reason})"
        lines = [headline]
        if self.detail:
            lines.append(_format_code(self.detail[:MAX_DETAIL_LENGTH], "```"))
        if self.command:
            lines.append(f"`{self.command}`")
        # These three entities are Slack's only escapes. They disable mentions and labelled links.
        return html.escape("\n".join(lines), quote=False)


def _format_code(text: str, delimiter: str) -> str:
    """Slack applies no markup in code, and has no escape for a backtick."""
    return delimiter + text.replace("`", "'") + delimiter
