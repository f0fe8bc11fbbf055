"""A run's append-only event log. Several processes may append, and all read the same order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

from kxm_exec.base.clock import now_ms
from kxm_exec.base.database import StoreError
from kxm_exec.runtime.journal.events import Event, StatusChanged
from kxm_exec.runtime.journal.history import Attempt, History
from kxm_exec.runtime.journal.serialization import (
    decode_event,
    describe_unknown_format,
    encode_event,
)
from kxm_exec.runtime.journal.store import Commit, RunRow, RunStore

_AWAITED_KEYS = {"kind", "signal", "outcomes", "evidence", "deadline"}
_REQUEST_KEYS = {"prompt", "trace", "currency", "description", "coordinator"}


class Journal:
    """Reads and appends one run's events, and keeps `history` up to date."""

    def __init__(self, store: RunStore, row: RunRow, state_path: Path) -> None:
        self.store = store
        self.row = row
        self.state_path = state_path
        """The project's state directory."""
        self.process_directory = state_path / "children" / row.id
        """Exists only while child processes may be running."""
        self.log_directory = state_path / "logs" / row.id
        self.history = History(row.created_at)
        self.request = store.read_request(row)
        """The `prompt`, a simulated run's `trace`, and the definition's display fields."""
        self._commit_count = 0
        self.refresh()
        self._check_row()

    def get_log_directory(self, attempt: Attempt) -> Path:
        """Return the directory of the logs of `attempt`."""
        return self.log_directory / f"{attempt.sequence_number:04}-{attempt.step}"

    def refresh(self) -> None:
        """Apply new commits to `history`. Raises `store_damaged` or `store_too_new`."""
        for commit in self.store.read_commits(self.row, self._commit_count):
            try:
                self._apply_commit(commit)
            except (LookupError, TypeError, ValueError, AttributeError) as error:
                cause = "a journal record is malformed"
                raise self.store.build_damage_error(self.row, cause) from error
            self._commit_count += 1
        if not self.history.attempts:
            raise self.store.build_damage_error(self.row, "its journal is empty")

    def _apply_commit(self, commit: Commit) -> None:
        for entry in commit.entries:
            if unknown_format := describe_unknown_format(entry):
                message = f"run {self.row.id} is stored in a newer format ({unknown_format})"
                raise StoreError("store_too_new", f"{message}; upgrade kxm-toolkit to open it")
        if commit.is_rewritten:
            raise self.store.build_damage_error(self.row, "a journal record fails its checksum")
        for entry in commit.entries:
            self.history.apply_event(*decode_event(entry))

    def _check_row(self) -> None:
        """The row's status is mutable and has no checksum, so it is compared with the journal."""
        # The row was read first, so the journal may have a later status too.
        changes = (
            event for _, event in reversed(self.history.events) if isinstance(event, StatusChanged)
        )
        row_status = self.row.status, self.row.reason
        if not any((change.status, change.reason) == row_status for change in changes):
            raise self.store.build_damage_error(self.row, "its status is not in its journal")
        if not _REQUEST_KEYS.issubset(self.request):
            raise self.store.build_damage_error(self.row, "its request is malformed")
        awaited_input = self.history.current_status.awaited_input
        if awaited_input and not _AWAITED_KEYS.issubset(awaited_input):
            raise self.store.build_damage_error(self.row, "its wait is malformed")

    def record_events(self, *events: Event) -> None:
        """Commit `events` together. They are on disk when this returns."""
        self.record_atomically(lambda: events)

    def record_downtime(self) -> None:
        """Record that a `running` run has had no driver since its last event."""

        def build_entries() -> Sequence[tuple[int, Event]]:
            if self.history.current_status.status != "running":
                return []
            paused = StatusChanged("paused", "interrupted", "it had no driver")
            return [(self.history.updated_at, paused), (now_ms(), StatusChanged("running"))]

        self._commit_entries(build_entries)

    def record_atomically(self, build_events: Callable[[], Sequence[Event]]) -> bool:
        """Commit what `build_events` returns under the write lock. Returns False for no events."""

        def build_entries() -> Sequence[tuple[int, Event]]:
            events, timestamp_ms = build_events(), now_ms()
            return [(timestamp_ms, event) for event in events]

        return self._commit_entries(build_entries)

    def _commit_entries(self, build_entries: Callable[[], Sequence[tuple[int, Event]]]) -> bool:
        with self.store.transaction():
            if self.store.has_commits(self.row, self._commit_count):
                self.refresh()
            if not (entries := build_entries()):
                return False
            self.store.append_commit(
                self.row, self._commit_count, [encode_event(*entry) for entry in entries]
            )
            for _, event in entries:
                if isinstance(event, StatusChanged):
                    self.store.set_status(self.row, event.status, event.reason)
        self._commit_count += 1
        for entry in entries:
            self.history.apply_event(*entry)
        return True
