"""The notifications that have yet to be delivered. All times are in system time."""

from __future__ import annotations

from typing import NamedTuple

from kxm_exec.hub.store.session import Repository


class OutboxEntry(NamedTuple):
    seq: int
    payload: str
    failure_count: int


class OutboxRepository(Repository):
    def add_entry(self, target_key: str, payload: str, now_ms: int) -> None:
        query = (
            "INSERT INTO notifications (target, payload, created_ms, due_ms, failure_count)"
            " VALUES (?, ?, ?, ?, 0)"
        )
        self._execute(query, (target_key, payload, now_ms, now_ms))

    def claim_entry(self, target_key: str, now_ms: int, due_ms: int) -> OutboxEntry | None:
        """Return the target's earliest due entry, postponed until `due_ms`, or None."""
        query = (
            "SELECT seq, payload, failure_count FROM notifications"
            " WHERE target = ? AND due_ms <= ? ORDER BY due_ms, seq LIMIT 1"
        )
        if not (row := self._execute(query, (target_key, now_ms)).fetchone()):
            return None
        entry = OutboxEntry(*row)
        self.postpone_entry(entry.seq, due_ms, entry.failure_count)
        return entry

    def postpone_entry(self, seq: int, due_ms: int, failure_count: int) -> None:
        query = "UPDATE notifications SET due_ms = ?, failure_count = ? WHERE seq = ?"
        self._execute(query, (due_ms, failure_count, seq))

    def delete_entry(self, seq: int) -> None:
        self._execute("DELETE FROM notifications WHERE seq = ?", (seq,))

    def delete_old_entries(self, before_ms: int) -> None:
        self._execute("DELETE FROM notifications WHERE created_ms < ?", (before_ms,))
