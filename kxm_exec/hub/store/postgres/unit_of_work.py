"""The unit of work on PostgreSQL.

Every writing transaction takes one advisory lock, so the services run serially, as on SQLite,
and ids and events are committed in ascending order. Group commit amortizes the lock.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import orjson
import psycopg

from kxm_exec.base import run_statistics
from kxm_exec.base.clock import format_iso, parse_iso
from kxm_exec.base.database import DatabaseServerError, StoreError
from kxm_exec.base.database_url import DatabaseUrl
from kxm_exec.hub.model.records import RunRecord
from kxm_exec.hub.store.postgres.connection import PostgresConnection
from kxm_exec.hub.store.postgres.heartbeats import HeartbeatTable
from kxm_exec.hub.store.postgres.migrations import migrate_schema
from kxm_exec.hub.store.session import Dialect, Session
from kxm_exec.hub.store.unit_of_work import HubEvent, SharedState, UnitOfWork

_DIALECT = Dialect(
    use_index=lambda _: "",
    get_field="get_field(record, '{}')".format,
    raw_record="record",
    find_text="strpos",
    in_integer_list="= ANY (translate(?, '[]', '{}')::bigint[])",
)
_WRITE_LOCK = int.from_bytes(b"kxmHubW")
_PROCESS_LOCK = int.from_bytes(b"kxmHubP")
"""Each writing process holds it in shared mode."""
_EXPORT_CLAIM_MS = 60_000
_RECONNECT_DELAY_SECONDS = 1
# A prepared statement keeps its plan, so `enable_seqscan` is off: a sequential scan that was
# chosen for an empty table would remain in use while the table grows.
_READER_SETUP = "SET search_path = kxm_hub; SET enable_seqscan = off; SET jit = off;"
# The idle timeout releases the write lock of a process that is suspended or unreachable.
_WRITER_SETUP = f"""{_READER_SETUP}
    SET plan_cache_mode = force_generic_plan;
    SET idle_in_transaction_session_timeout = '10s';
    SET lock_timeout = '15s';
    SELECT set_config('synchronous_commit', 'on', false)
        WHERE current_setting('synchronous_commit') = 'off';
    SELECT pg_advisory_lock_shared({_PROCESS_LOCK})"""
_SELECT_SHARED_STATE = """SELECT uptime_ms, offset_ms,
    coalesce(greatest((SELECT max(seq) FROM runs), (SELECT max(seq) FROM messages)), 0),
    coalesce((SELECT max(seq) FROM events), 0) FROM metadata"""


class PostgresUnitOfWork(UnitOfWork):
    """Reconnects at the first transaction after a failure."""

    engine = "postgresql"
    is_shared = True

    def __init__(self, url: DatabaseUrl, *, read_only: bool = False) -> None:
        """Connect and, unless `read_only`, migrate the schema. Raises `KxmError`."""
        self._connection = PostgresConnection(url)
        super().__init__(Session(self._connection, _DIALECT))
        self._execute = self._connection.execute
        self.location = str(url)
        self._read_only = read_only
        self._event_seq: int | None = None
        """The last batch of events that this process has seen."""
        self._new_events: list[HubEvent] = []
        self.last_seen_uptimes = HeartbeatTable(self._connection)
        try:
            with self.translate_errors():
                self._start_transaction()
                migrate_schema(self._connection, self.location, read_only=read_only)
                (self.session.offset_ms,) = self._execute("SELECT offset_ms FROM metadata")[0]
                self._connection.commit()
        except StoreError:
            self._connection.close()
            raise

    def begin(self, *, writing: bool = True) -> SharedState | None:
        """Wait for the write lock, and return what other processes have changed."""
        self._new_events.clear()
        if not writing:
            self._start_transaction()
            return None
        was_open = self._connection.is_open
        try:
            self._start_transaction()
            row = self._execute(_SELECT_SHARED_STATE)[0]
        except DatabaseServerError:
            if not was_open:
                raise
            return self.begin()  # The server may have restarted since the last transaction.
        uptime_ms, offset_ms, self.session.last_seq, event_seq = row
        return SharedState(uptime_ms, offset_ms, self._read_events(event_seq))

    def _commit_transaction(self) -> None:
        if not self._new_events:
            self._connection.commit()
            return
        seq = (self._event_seq or 0) + 1
        batch = orjson.dumps(self._new_events).decode()
        self._execute("INSERT INTO events (seq, batch) VALUES (?, ?)", (seq, batch))
        self._execute("NOTIFY kxm_hub")
        self._connection.commit()
        # If only the acknowledgment is lost, the next transaction reads this batch back.
        self._event_seq = seq

    def _roll_back_transaction(self) -> None:
        self._connection.rollback()

    def close(self) -> None:
        # The server releases a closed session's locks asynchronously.
        with suppress(DatabaseServerError):
            self._execute("SELECT pg_advisory_unlock_all()")
        self._connection.close()

    def _count_executed_changes(self) -> int:
        return self._connection.total_changes

    def read_statistics(
        self, period: range, workflows: Sequence[str] | None
    ) -> Iterator[run_statistics.RowValues]:
        with self.translate_errors():
            yield from run_statistics.select_rows(self._connection, period, workflows)

    def add_event(self, event: HubEvent) -> None:
        self._new_events.append(event)

    def delete_old_events(self) -> None:
        self._execute(
            "DELETE FROM events WHERE created_at < now() - interval '10 minutes' AND seq < ?",
            (self._event_seq,),
        )

    async def watch_events(self, on_event: Callable[[], object]) -> None:
        while True:
            with suppress(psycopg.Error):
                conninfo = self._connection.conninfo
                listener = await psycopg.AsyncConnection.connect(conninfo, autocommit=True)
                try:
                    await listener.execute("LISTEN kxm_hub")
                    async for notification in listener.notifies():
                        if notification.pid != self._connection.backend_pid:
                            on_event()
                finally:
                    await listener.close()
            await asyncio.sleep(_RECONNECT_DELAY_SECONDS)

    def has_other_processes(self) -> bool:
        query = f"SELECT pg_try_advisory_xact_lock({_PROCESS_LOCK})"
        return not self._execute(query)[0][0]

    def claim_due_exports(self, now_iso: str, limit: int) -> list[RunRecord]:
        """The runs are due again after `_EXPORT_CLAIM_MS`, in case this process is killed."""
        runs = self.runs.list_due_exports(now_iso, limit)
        for run in runs:
            self.runs.save_run(run, format_iso(parse_iso(now_iso) + _EXPORT_CLAIM_MS))
        return runs

    def _start_transaction(self) -> None:
        connection = self._connection
        if not connection.is_open:
            connection.connect(_READER_SETUP if self._read_only else _WRITER_SETUP)
        if self._read_only:
            connection.queue_statement("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
        else:
            # At this level, the statements after the lock see its previous holder's writes.
            connection.queue_statement("BEGIN ISOLATION LEVEL READ COMMITTED")
            connection.queue_statement(f"SELECT pg_advisory_xact_lock({_WRITE_LOCK})")

    def _read_events(self, last_seq: int) -> list[HubEvent]:
        """Return the unseen events, or a `reset` event if some are no longer stored."""
        seen_seq, events = self._event_seq, []
        if seen_seq is not None and seen_seq != last_seq:
            query = "SELECT batch FROM events WHERE seq > ? ORDER BY seq"
            rows = self._execute(query, (seen_seq,)).fetchall()
            events = [event for (batch,) in rows for event in orjson.loads(batch)]
            if len(rows) != last_seq - seen_seq:
                events = [("reset", ())]
        self._event_seq = last_seq
        return events
