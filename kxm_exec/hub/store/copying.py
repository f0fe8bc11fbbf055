"""Copies a SQLite store into an empty PostgreSQL store."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from kxm_compile.base.errors import KxmError
from kxm_exec.base.database import Database
from kxm_exec.hub.store.statistics import summarize_runs
from kxm_exec.hub.store.unit_of_work import UnitOfWork

_SERIAL_TABLES = ("journal", "deliveries", "notifications")
_SELECT_TABLES = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'"


def count_rows(source: Database) -> dict[str, int]:
    """Return the row count of each table of `source`. Raises `StoreError`."""
    execute = source.connection.execute
    with source.translate_errors():
        tables = [name for (name,) in execute(_SELECT_TABLES)]
        return {table: execute(f"SELECT count(*) FROM {table}").fetchone()[0] for table in tables}


def copy_store(source: Database, target: UnitOfWork) -> None:
    """Copy every row in one transaction. Raises `KxmError` if `target` is in use or has data."""
    tables = count_rows(source)
    connection = target.session.connection
    with target.transaction():
        if target.has_other_processes():
            message = f"a hub is using {target.location}; stop it first with `kxm hub stop`"
            raise KxmError("hub_already_running", message)
        for table in ("runs", "messages", "agents"):
            if connection.execute(f"SELECT 1 FROM {table} LIMIT 1").fetchone():
                message = f"{target.location} already has {table}; migrate into an empty database"
                raise KxmError("database_not_empty", message)
        for table in tables:
            cursor = source.connection.execute(f"SELECT * FROM {table}")
            columns = [column[0] for column in cursor.description]
            rows: Iterable[Sequence[object]] = cursor
            if table == "run_statistics" and source.is_migrated_copy:
                rows = summarize_runs(source.connection)
            markers = ", ".join(["?"] * len(columns))
            connection.execute(f"DELETE FROM {table}")
            query = f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({markers})"
            connection.executemany(query, rows)
        for table in _SERIAL_TABLES:
            connection.execute(f"SELECT setval('{table}_seq_seq', max(seq)) FROM {table}")
        connection.execute(f"ANALYZE {', '.join(tables)}")
