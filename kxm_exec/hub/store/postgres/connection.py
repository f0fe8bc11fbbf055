"""The `Connection` through which the repositories reach PostgreSQL.

Statements are prepared and pipelined: only a `SELECT` or a commit waits for the server, so a
failed write is reported by the next of those. This uses psycopg's libpq interface, because its
cursors cost more CPU time than the rest of a webhook start.
"""

from __future__ import annotations

import re
import select
from collections.abc import Iterable, Sequence
from itertools import count
from typing import Any

import psycopg
from psycopg.adapt import Transformer
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.pq import DiagnosticField, ExecStatus
from psycopg.pq.abc import PGresult

from kxm_exec.base.database import DatabaseServerError
from kxm_exec.base.database_url import DatabaseUrl, build_url_error

# The URL may override these. They bound the time that an unreachable server blocks a hub.
_DEFAULT_PARAMETERS = {
    "application_name": "kxm-hub",
    "connect_timeout": "3",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "tcp_user_timeout": "10000",
}
_MAX_PENDING_STATEMENTS = 1000


class Rows(list[tuple[Any, ...]]):
    def fetchone(self) -> tuple[Any, ...] | None:
        return self[0] if self else None

    def fetchall(self) -> Rows:
        return self


class PostgresConnection:
    """Any failure closes the connection, which rolls back. Methods raise `DatabaseServerError`."""

    def __init__(self, url: DatabaseUrl) -> None:
        try:
            parameters: dict[str, Any] = _DEFAULT_PARAMETERS | conninfo_to_dict(url.text)
        except (psycopg.Error, UnicodeError):
            raise build_url_error() from None  # The driver's message quotes the URL.
        self.conninfo = make_conninfo(**parameters | {"client_encoding": "UTF8"})
        self.is_open = False
        self.backend_pid = 0
        self.total_changes = 0
        """The number of writing statements so far."""
        self._statement_names: dict[str, bytes] = {}
        self._pending_count = 0

    def connect(self, setup_script: str) -> None:
        try:
            self._connection = psycopg.connect(self.conninfo, autocommit=True)
            self.is_open = True
            self._connection.execute(setup_script.encode())
            self._libpq = self._connection.pgconn
            self._libpq.enter_pipeline_mode()
        except psycopg.Error as error:
            raise self._close_with_error(str(error)) from None
        self.backend_pid = self._libpq.backend_pid
        self._transformer = Transformer(self._connection)
        self._statement_names.clear()
        self._pending_count = 0

    def execute(self, query: str, values: Sequence[object] = ()) -> Rows:
        """Return the rows of a `SELECT`. Any other statement is only queued."""
        self.queue_statement(query, values)
        if query.startswith("SELECT"):
            return self._read_results()
        self.total_changes += 1
        if self._pending_count >= _MAX_PENDING_STATEMENTS:
            self._read_results()
        return Rows()

    def executemany(self, query: str, rows: Iterable[Sequence[object]]) -> None:
        for values in rows:
            self.execute(query, values)

    def queue_statement(self, query: str, values: Sequence[object] = ()) -> None:
        """Queue a statement whose rows are not needed."""
        if not self.is_open:
            raise DatabaseServerError("the connection is closed")
        parameters = list(map(_encode_value, values))
        try:
            if not (name := self._statement_names.get(query)):
                name = self._statement_names[query] = b"kxm_%d" % len(self._statement_names)
                self._libpq.send_prepare(name, _number_parameters(query).encode())
            self._libpq.send_query_prepared(name, parameters)
        except psycopg.Error as error:
            raise self._close_with_error(str(error)) from None
        self._pending_count += 1

    def commit(self) -> None:
        self.queue_statement("COMMIT")
        self._read_results()

    def rollback(self) -> None:
        if self.is_open:
            self.queue_statement("ROLLBACK")
            self._read_results()

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self._connection.close()

    def _read_results(self) -> Rows:
        """Wait for all queued statements, and return the rows of the last one."""
        last_result = None
        self._pending_count = 0
        try:
            self._libpq.pipeline_sync()
            while True:
                result = self._wait_for_result()
                if result is None:  # It separates the results of two statements.
                    if self._connection.closed:
                        raise self._close_with_error("the connection was lost")
                elif result.status == ExecStatus.PIPELINE_SYNC:
                    break
                elif result.status == ExecStatus.FATAL_ERROR:
                    # The other fields of the error may quote a row.
                    message = result.error_field(DiagnosticField.MESSAGE_PRIMARY)
                    text = (message or result.error_message).decode(errors="replace")
                    raise self._close_with_error(text)
                else:
                    last_result = result
        except psycopg.Error as error:
            raise self._close_with_error(str(error)) from None
        if not (last_result and last_result.ntuples):
            return Rows()
        self._transformer.set_pgresult(last_result)
        return Rows(self._transformer.load_rows(0, last_result.ntuples, _decode_row))

    def _wait_for_result(self) -> PGresult | None:
        """`get_result` alone would hold the GIL while it waits."""
        libpq = self._libpq
        while libpq.is_busy():
            poller = select.poll()
            poller.register(libpq.socket, select.POLLIN | (select.POLLOUT if libpq.flush() else 0))
            if libpq.is_busy():  # `flush` may also have read input.
                poller.poll()
                libpq.consume_input()
        return libpq.get_result()

    def _close_with_error(self, message: str) -> DatabaseServerError:
        self.close()
        return DatabaseServerError(message.partition("\n")[0])


def _number_parameters(query: str) -> str:
    """Return `query` with `$1`, `$2` and so on for its question marks."""
    parameter_numbers = count(1)
    return re.sub(r"\?", lambda _: f"${next(parameter_numbers)}", query)


def _encode_value(value: object) -> bytes | None:
    if isinstance(value, str):
        # PostgreSQL's text cannot contain U+0000, so U+0001 is an escape character.
        return value.replace("\1", "\1\3").replace("\0", "\1\2").encode()
    if isinstance(value, bytes):
        return b"\\x" + value.hex().encode()
    return None if value is None else str(value).encode()


def _decode_row(values: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(
        value.replace("\1\2", "\0").replace("\1\3", "\1") if isinstance(value, str) else value
        for value in values
    )
