"""The unit of work on SQLite."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from kxm_exec.base import run_statistics
from kxm_exec.base.database import Database
from kxm_exec.hub.model.records import RunRecord
from kxm_exec.hub.store.session import Dialect, Session
from kxm_exec.hub.store.sqlite.migrations import FORMAT, get_field
from kxm_exec.hub.store.statistics import summarize_runs
from kxm_exec.hub.store.unit_of_work import HubEvent, UnitOfWork

_DIALECT = Dialect(
    use_index="INDEXED BY {}".format,
    get_field=get_field,
    # As bytes, so that invalid UTF-8 fails one record and not the whole query.
    raw_record="CAST(record AS BLOB)",
    find_text="instr",
    in_integer_list="IN (SELECT value FROM json_each(?))",
)
_SELECT_STATE = """SELECT offset_ms, max(
    coalesce((SELECT max(seq) FROM runs), 0), coalesce((SELECT max(seq) FROM messages), 0)
) FROM metadata"""


class SqliteUnitOfWork(UnitOfWork):
    """A file lock excludes other hubs, so heartbeats stay in memory and events are not stored."""

    is_shared = False

    def __init__(self, path: Path | None, *, read_only: bool = False) -> None:
        """Open the store at `path`, or in memory if `path` is None. Raises `StoreError`."""
        self.database = Database(path, FORMAT, read_only=read_only)
        self._connection = connection = self.database.connection
        super().__init__(Session(connection, _DIALECT))
        self.engine = "sqlite" if path else "memory"
        self.location = self.database.location
        self.last_seen_uptimes = {}
        with self.translate_errors():
            # A short timeout, because waiting for a lock blocks every client of the hub.
            connection.execute("PRAGMA busy_timeout = 2000")
            connection.execute("PRAGMA cache_size = -16000")
            # A checkpoint copies each changed page once, so infrequent checkpoints write less.
            connection.execute("PRAGMA wal_autocheckpoint = 20000")
            state = connection.execute(_SELECT_STATE).fetchone()
        self.session.offset_ms, self.session.last_seq = state

    def begin(self, *, writing: bool = True) -> None:
        self._connection.execute("BEGIN IMMEDIATE" if writing else "BEGIN")

    def _commit_transaction(self) -> None:
        self._connection.commit()

    def _roll_back_transaction(self) -> None:
        self._connection.rollback()

    def close(self) -> None:
        self.database.close()

    def _count_executed_changes(self) -> int:
        return self._connection.total_changes

    def read_statistics(
        self, period: range, workflows: Sequence[str] | None
    ) -> Iterable[run_statistics.RowValues]:
        return run_statistics.read_rows(self.database, summarize_runs, period, workflows)

    def has_other_processes(self) -> bool:
        return False

    def claim_due_exports(self, now_iso: str, limit: int) -> list[RunRecord]:
        return self.runs.list_due_exports(now_iso, limit)

    def add_event(self, event: HubEvent) -> None:
        pass

    def delete_old_events(self) -> None:
        pass

    async def watch_events(self, on_event: Callable[[], object]) -> None:
        pass
