"""Opens a durable SQLite store, verifies its application id and applies migrations."""

from __future__ import annotations

import os
import re
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Protocol
from zlib import crc32

from kxm_compile.base.errors import KxmError

# SQLite reports a corrupted schema or text value as an ordinary error, with one of these messages.
_CORRUPTION_MESSAGE = (
    "no such (table|column|index)|has no column|columns but|foreign key mismatch"
    "|cannot join using|ON CONFLICT clause|unsupported file format|malformed JSON|Could not decode"
)


class StoreError(KxmError):
    """The store cannot be used. Committed transactions are not modified."""


class CorruptRecordError(sqlite3.DatabaseError):
    """A stored record does not decode or fails its checksum, which SQLite cannot detect."""


class DatabaseServerError(Exception):
    """A database server is unreachable, or has rejected a statement."""


DRIVER_ERRORS = (sqlite3.Error, DatabaseServerError)


class Cursor(Protocol):
    def __iter__(self) -> Iterator[Any]: ...

    def fetchone(self) -> Any: ...

    def fetchall(self) -> Sequence[Any]: ...


class Connection(Protocol):
    """The part of `sqlite3.Connection` that SQL for more than one engine may use."""

    def execute(self, query: str, values: Sequence[Any] = ..., /) -> Cursor: ...

    def executemany(self, query: str, rows: Iterable[Sequence[Any]], /) -> object: ...


def compute_checksum(*values: object) -> int:
    """Return the CRC-32 of `values`. Migrations call it as the SQL function `checksum`."""
    return crc32("\0".join(map(str, values)).encode())


def is_corruption(error: BaseException) -> bool:
    """Return whether `error`, raised by a query, means that the database file is corrupt."""
    if isinstance(error, CorruptRecordError | UnicodeDecodeError):
        return True
    if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
        return True
    return isinstance(error, sqlite3.Error) and bool(re.search(_CORRUPTION_MESSAGE, str(error)))


class StoreFormat(NamedTuple):
    name: str
    application_id: int
    migrations: Sequence[Sequence[str]]
    """The SQL statements of each schema version, from 1. A released entry never changes."""
    backfills: Mapping[int, Callable[[sqlite3.Connection], None]] = {}
    """By version, a function that fills derived tables after the statements of all versions."""


class ErrorTranslator:
    """Reports a store's failures as `StoreError`."""

    location: str
    """Identifies the store in messages."""

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Convert a driver's I/O and corruption errors to `StoreError`."""
        try:
            yield
        except (sqlite3.IntegrityError, sqlite3.ProgrammingError):
            raise
        except (sqlite3.DatabaseError, DatabaseServerError, UnicodeDecodeError) as error:
            if is_corruption(error):
                raise self.build_damage_error(str(error)) from error
            message = f"cannot use {self.location}: {error}; nothing committed is lost"
            if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_FULL", "SQLITE_IOERR")):
                message += "; check the free disk space, then retry"
            raise StoreError("store_unavailable", message) from error

    @contextmanager
    def decode_records(self) -> Iterator[None]:
        """Raise `store_damaged` if the enclosed read-only code decodes a malformed record."""
        try:
            with self.translate_errors():
                yield
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise self.build_damage_error("a record is malformed") from error

    def build_damage_error(self, cause: str) -> StoreError:
        """Return the `store_damaged` error for `cause`."""
        # The driver's message for invalid UTF-8 quotes the whole value, which may be a prompt.
        cause = cause.partition(" with text ")[0]
        message = f"{self.location} is damaged: {cause}; restore it from a backup, or move it aside"
        return StoreError("store_damaged", message)


class Database(ErrorTranslator):
    """One connection to a SQLite store of `store_format`."""

    def __init__(
        self, path: Path | None, store_format: StoreFormat, *, read_only: bool = False
    ) -> None:
        """Open or create the store at `path`, or in memory if `path` is None. Raises `StoreError`.

        With `read_only`, the file must exist and is never modified. If its schema is outdated,
        the connection reads a migrated temporary copy.
        """
        self.path = path
        self.location = str(path)
        self.is_migrated_copy = False
        """Whether this is a temporary copy. Its backfills are skipped, to keep reads quick."""
        with self.translate_errors():
            if path and read_only:
                self._open_read_only(path, store_format)
                return
            if path and not path.exists():
                path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                # The write-ahead log inherits this mode, and both files contain prompts.
                os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
            self.connection = _open_connection(path or ":memory:")
            self._migrate(store_format)
            self._enable_write_ahead_log()

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Yield the connection in an immediate transaction, which an exception rolls back."""
        with self.translate_errors():
            self.connection.execute("BEGIN IMMEDIATE")
            with self.connection:
                yield self.connection

    def close(self) -> None:
        self.connection.close()

    def _open_read_only(self, path: Path, store_format: StoreFormat) -> None:
        self.connection = _open_connection(f"{path.absolute().as_uri()}?mode=ro", is_uri=True)
        if self._read_version(store_format) < len(store_format.migrations):
            with closing(self.connection) as original:
                # For an empty name, SQLite creates a private file and deletes it on close.
                self.connection = _open_connection("")
                original.backup(self.connection)
            self.is_migrated_copy = True
            self._migrate(store_format)
        self.connection.execute("PRAGMA query_only = ON")

    def _migrate(self, store_format: StoreFormat) -> None:
        # The application id is verified first, so that a foreign file is never written.
        is_current = self._read_version(store_format) == len(store_format.migrations)
        self.connection.execute("PRAGMA synchronous = FULL")
        self.connection.execute("PRAGMA foreign_keys = ON")
        if not is_current:
            with self.transaction() as connection:
                old_version = self._read_version(store_format)
                for statements in store_format.migrations[old_version:]:
                    for statement in statements:
                        connection.execute(statement)
                for version, backfill in store_format.backfills.items():
                    if 0 < old_version < version and not self.is_migrated_copy:
                        backfill(connection)
                connection.execute(f"PRAGMA application_id = {store_format.application_id}")
                connection.execute(f"PRAGMA user_version = {len(store_format.migrations)}")

    def _enable_write_ahead_log(self) -> None:
        try:
            self.connection.execute("PRAGMA journal_mode = WAL")
        except sqlite3.OperationalError as error:
            # This pragma ignores the busy timeout. One of the concurrent openers succeeds.
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise

    def _read_version(self, store_format: StoreFormat) -> int:
        application_id, version, table_count = self.connection.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master)"
            " FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if application_id != store_format.application_id and (
            application_id or version or table_count
        ):
            message = f"{self.path} is not a kxm-toolkit {store_format.name} store; it is unchanged"
            raise StoreError("store_foreign", message)
        if version > len(store_format.migrations):
            message = f"{self.path} was written by a newer kxm-toolkit; upgrade to open it"
            raise StoreError("store_too_new", message)
        return int(version)


def _open_connection(location: Path | str, *, is_uri: bool = False) -> sqlite3.Connection:
    connection = sqlite3.connect(
        location, timeout=30, isolation_level=None, check_same_thread=False, uri=is_uri
    )
    connection.create_function("checksum", -1, compute_checksum, deterministic=True)
    return connection
