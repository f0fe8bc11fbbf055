"""The next occurrence of each definition's schedule, in system time."""

from __future__ import annotations

from kxm_exec.hub.store.session import Repository


class ScheduleRepository(Repository):
    def get_expressions(self) -> dict[str, str]:
        """Return the cron expression and time zone of each schedule, by definition id."""
        return dict(self._execute("SELECT definition_id, expression FROM schedules"))

    def add_schedule(self, definition_id: str, expression: str, next_ms: int) -> None:
        self._execute(
            "INSERT INTO schedules VALUES (?, ?, ?)", (definition_id, expression, next_ms)
        )

    def delete_schedule(self, definition_id: str) -> None:
        self._execute("DELETE FROM schedules WHERE definition_id = ?", (definition_id,))

    def list_due_ids(self, now_ms: int) -> list[str]:
        query = "SELECT definition_id FROM schedules WHERE next_ms <= ?"
        return [row[0] for row in self._execute(query, (now_ms,))]

    def set_next_occurrence(self, definition_id: str, next_ms: int) -> None:
        query = "UPDATE schedules SET next_ms = ? WHERE definition_id = ?"
        self._execute(query, (next_ms, definition_id))
