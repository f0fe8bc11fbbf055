"""What the repositories of one unit of work share: a connection, a dialect, ids and a clock."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from random import getrandbits
from typing import Any, NamedTuple

from kxm_exec.base.checksummed_json import decode_record
from kxm_exec.base.clock import format_iso, parse_iso
from kxm_exec.base.database import Connection, CorruptRecordError, Cursor

MAX_SEQ = 2**62


class Dialect(NamedTuple):
    """The SQL fragments that differ between the engines."""

    use_index: Callable[[str], str]
    """Returns the clause, after a table's name, that selects an index."""
    get_field: Callable[[str], str]
    """Returns the expression for a key of `record`, exactly as the schema indexes it."""
    raw_record: str
    """The column `record`, in a form that the driver returns even if it is damaged."""
    find_text: str
    """The function that returns the 1-based position of a substring, or 0."""
    in_integer_list: str
    """A test for membership in one parameter, a JSON array of integers."""


class Session:
    """Callers use system time, but deadlines are stored in uptime.

    A restart or a clock change therefore moves all deadlines without a write, through `offset_ms`.
    """

    def __init__(self, connection: Connection, dialect: Dialect) -> None:
        self.connection, self.dialect = connection, dialect
        self.offset_ms = 0
        """The system time minus the uptime."""
        self.last_seq = 0
        """The highest `seq` of any run or message."""
        self.skipped_record_count = 0
        """The number of damaged records that list queries have skipped."""
        self.buffered_keys: set[object] = set()
        """The unique keys of the buffered runs. A lookup of other keys needs no flush."""
        self.buffered_row_count = 0
        self._buffered_rows: defaultdict[str, list[Sequence[object]]] = defaultdict(list)

    def execute(self, query: str, values: Sequence[object] = ()) -> Cursor:
        """Run `query` after the buffered inserts, so that it sees them."""
        self.flush_inserts()
        return self.connection.execute(query, values)

    def buffer_insert(self, query: str, row: Sequence[object]) -> None:
        """Postpone an insert. Rows that are inserted together take half the CPU time."""
        self._buffered_rows[query].append(row)
        self.buffered_row_count += 1

    def flush_inserts(self) -> None:
        if self._buffered_rows:
            for query, rows in self._buffered_rows.items():
                self.connection.executemany(query, rows)
            self.discard_inserts()

    def discard_inserts(self) -> None:
        self._buffered_rows.clear()
        self.buffered_keys.clear()
        self.buffered_row_count = 0

    def generate_id(self, prefix: str, now_ms: int) -> str:
        """Return a run or message id: a time-ordered `seq` and a non-secret random suffix."""
        self.last_seq = seq = max(self.last_seq + 1, now_ms * 1000)
        return f"{prefix}_{(seq << 72 | getrandbits(72)).to_bytes(16).hex()}"

    def to_uptime(self, timestamp: str) -> str:
        return _shift_timestamp(timestamp, -self.offset_ms)

    def to_system_time(self, timestamp: str) -> str:
        return _shift_timestamp(timestamp, self.offset_ms)

    def decode_rows(
        self, query: str, values: Sequence[object], strict: bool
    ) -> Iterator[tuple[Any, ...]]:
        """Yield each record and its other columns. Unless `strict`, skip and count damaged ones."""
        for text, *columns in self.execute(query, values).fetchall():
            try:
                yield decode_record(text), *columns
            except CorruptRecordError:
                if strict:
                    raise
                self.skipped_record_count += 1


class Repository:
    def __init__(self, session: Session) -> None:
        self._session, self._dialect = session, session.dialect
        self._execute = session.execute


def parse_seq(record_id: str) -> int:
    """Return the `seq` in `record_id`, or 0, which matches no row, if the id is invalid."""
    try:
        return int(record_id[4:18], 16)
    except ValueError:
        return 0


@lru_cache(maxsize=16)
def _shift_timestamp(timestamp: str, delta_ms: int) -> str:
    return format_iso(parse_iso(timestamp) + delta_ms)
