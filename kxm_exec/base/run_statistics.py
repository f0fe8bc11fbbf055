"""The table `run_statistics` of both stores: one compact row for each run that has ended.

A row has a sample for the run and one for each attempt. A sample is a key, which many runs share,
and packed measures. A query groups the measures by key, and so decodes each distinct key once.
Rows contain no prompt or output, and remain when their run is pruned or purged.
"""

from __future__ import annotations

import json
import sqlite3
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from kxm_exec.base.database import Connection, Database

CREATE_TABLE = """CREATE TABLE run_statistics (
    run_id TEXT PRIMARY KEY, workflow TEXT NOT NULL, ended_at INTEGER NOT NULL,
    run_key TEXT NOT NULL, run_measures BLOB NOT NULL,
    attempt_keys TEXT NOT NULL, attempt_measures BLOB NOT NULL
)"""
UNKNOWN = -1.0
"""The value of a measure that was not reported."""


class Measures(NamedTuple):
    """The field order of this tuple and of the keys below is the stored format."""

    duration_ms: float = UNKNOWN
    cost: float = UNKNOWN
    input_tokens: float = UNKNOWN
    output_tokens: float = UNKNOWN
    agent_calls: float = 0


MEASURES_FORMAT = struct.Struct(f"<{len(Measures._fields)}d")


class LimitKey(NamedTuple):
    kind: str
    """A `LimitKind`, or `cost`, `agent_time` or `run_duration`."""
    value: float | None
    step: str = ""
    outcome: str = ""


class RunKey(NamedTuple):
    status: str
    reason: str
    step: str
    """The step at which the run ended."""
    currency: str
    exhausted_limits: tuple[LimitKey, ...]


class AttemptKey(NamedTuple):
    step: str
    number: int
    outcome: str | None
    """None if the run ended during the attempt."""
    passed: bool
    reason: str
    """The error, such as `step_timeout`, or the run's reason if `outcome` is None."""
    route: str
    run_status: str
    is_stopped_by_limit: bool = False
    """Whether a limit prevented the transition of `outcome`."""


class StatisticsRow(NamedTuple):
    run_id: str
    workflow: str
    ended_at: int
    run_key: str
    run_measures: bytes
    attempt_keys: str
    """One line for each attempt."""
    attempt_measures: bytes


RowValues = tuple[str, str, int, str, bytes, str, bytes]
"""The fields of a `StatisticsRow`. Reading many rows as plain tuples is faster."""


def build_row(
    run_id: str,
    workflow: str,
    ended_at: int,
    run: tuple[RunKey, Measures],
    attempts: Sequence[tuple[AttemptKey, Measures]],
) -> StatisticsRow:
    """Return the stored form of a run's samples."""
    run_key, run_measures = run
    return StatisticsRow(
        run_id,
        workflow,
        ended_at,
        _encode_key(run_key),
        MEASURES_FORMAT.pack(*run_measures),
        "".join(f"{_encode_key(key)}\n" for key, _ in attempts),
        b"".join(MEASURES_FORMAT.pack(*measures) for _, measures in attempts),
    )


def decode_run_key(text: str) -> RunKey:
    status, reason, step, currency, limits = json.loads(text)
    return RunKey(status, reason, step, currency, tuple(LimitKey(*limit) for limit in limits))


def decode_attempt_key(text: str) -> AttemptKey:
    return AttemptKey(*json.loads(text))


def sum_known(values: Iterable[float | None]) -> float:
    """Return the sum of the reported `values`, or `UNKNOWN` if none was reported."""
    known_values = [value for value in values if value is not None and value != UNKNOWN]
    return sum(known_values) if known_values else UNKNOWN


def save_rows(connection: Connection, rows: Iterable[StatisticsRow]) -> None:
    """Insert `rows`, in the caller's transaction."""
    updates = ", ".join(f"{name} = excluded.{name}" for name in StatisticsRow._fields[1:])
    query = "INSERT INTO run_statistics VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (run_id)"
    connection.executemany(f"{query} DO UPDATE SET {updates}", rows)


def add_run_cost(connection: Connection, run_id: str, cost: float) -> None:
    """Add a `cost` that is reported after the run has ended. Does nothing before that."""
    query = "SELECT run_measures FROM run_statistics WHERE run_id = ?"
    if row := connection.execute(query, (run_id,)).fetchone():
        measures = Measures(*MEASURES_FORMAT.unpack(row[0]))
        packed = MEASURES_FORMAT.pack(*measures._replace(cost=sum_known([measures.cost, cost])))
        query = "UPDATE run_statistics SET run_measures = ? WHERE run_id = ?"
        connection.execute(query, (packed, run_id))


def select_rows(
    connection: Connection, period: range, workflows: Sequence[str] | None
) -> Iterable[RowValues]:
    """Return the stored rows of `workflows`, or of all, whose runs ended in `period`."""
    query = "SELECT * FROM run_statistics WHERE ended_at >= ? AND ended_at < ?"
    if workflows is not None:
        query += f" AND workflow IN ({', '.join('?' for _ in workflows)})"
    return connection.execute(query, (period.start, period.stop, *(workflows or ())))


def read_rows(
    database: Database,
    summarize_runs: Callable[[sqlite3.Connection], Iterable[StatisticsRow]],
    period: range,
    workflows: Sequence[str] | None,
) -> Iterator[RowValues]:
    """Yield the rows of `workflows`, or of all, whose runs ended in `period`, in Unix ms.

    `summarize_runs` computes the rows of a store that has not been migrated yet.
    """
    with database.translate_errors():
        if database.is_migrated_copy:
            for row in summarize_runs(database.connection):
                if row.ended_at in period and (workflows is None or row.workflow in workflows):
                    yield row
        else:
            yield from select_rows(database.connection, period, workflows)


@lru_cache(maxsize=4096)
def _encode_key(key: RunKey | AttemptKey) -> str:
    return json.dumps(key, separators=(",", ":"))
