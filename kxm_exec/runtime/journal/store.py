"""The SQLite store of a checkout's runs: one row and an append-only journal for each."""

from __future__ import annotations

import json
import weakref
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

from kxm_exec.base import run_statistics
from kxm_exec.base.database import Database, StoreError, StoreFormat, compute_checksum
from kxm_exec.runtime.journal import statistics

STORE_FORMAT = StoreFormat(
    "Runtime",
    application_id=0x4B584D52,
    migrations=[
        [
            "CREATE TABLE definitions (hash TEXT PRIMARY KEY, snapshot TEXT NOT NULL)",
            """CREATE TABLE runs (
                number INTEGER PRIMARY KEY,
                id TEXT NOT NULL UNIQUE,
                workflow TEXT NOT NULL,
                definition TEXT NOT NULL REFERENCES definitions,
                created_at INTEGER NOT NULL,
                status TEXT NOT NULL,
                reason TEXT NOT NULL,
                request TEXT NOT NULL
            )""",
            # The key is the run's number and then the entry's, so a step writes one page.
            "CREATE TABLE journal (key INTEGER PRIMARY KEY, entries TEXT NOT NULL)",
        ],
        # The checksums have their own tables, so that a version 1 driver that is running during
        # the migration can still commit its step. Its records have no checksum.
        [
            "CREATE TABLE run_checksums (number INTEGER PRIMARY KEY, crc INTEGER NOT NULL)",
            """CREATE TABLE journal_checksums (
                key INTEGER PRIMARY KEY, size INTEGER NOT NULL, crc INTEGER NOT NULL
            )""",
            # Version 1 wrote only ASCII. Any source text is damaged, and gets no valid checksum.
            """INSERT INTO run_checksums SELECT number,
                CASE WHEN id || workflow || definition || request GLOB '*[^ -~]*' THEN -1
                ELSE checksum(id, workflow, definition, created_at, request) END FROM runs""",
            """INSERT INTO journal_checksums SELECT key, length(entries),
                CASE WHEN entries GLOB '*[^ -~]*' THEN -1 ELSE checksum(entries) END
                FROM journal""",
            """CREATE TABLE run_names (
                number INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE COLLATE NOCASE
            )""",
            "CREATE INDEX runs_by_time ON runs (created_at)",
            "CREATE INDEX runs_by_status ON runs (status, created_at)",
            "CREATE INDEX runs_by_workflow ON runs (workflow, created_at)",
            run_statistics.CREATE_TABLE,
        ],
    ],
    backfills={2: statistics.backfill_statistics},
)
_RUN_SHIFT = 24
# The casts keep each column's type in a damaged row, which `read_request` then rejects.
_COLUMNS = (
    "number, printf('%s', id), printf('%s', workflow), printf('%s', definition),"
    " coalesce(CAST(created_at AS INTEGER), 0), printf('%s', status), printf('%s', reason)"
)
# The test of the encoded request is a quick filter, so that few requests are parsed.
_TEXT_CONDITION = (
    "(id LIKE ? ESCAPE '!' OR request LIKE ? ESCAPE '!' AND json_valid(request)"
    " AND (json_extract(request, '$.prompt') LIKE ? ESCAPE '!'"
    " OR json_extract(request, '$.name') LIKE ? ESCAPE '!'))"
)
_encode_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class RunRow(NamedTuple):
    number: int
    id: str
    workflow: str
    definition: str
    """The hash of the snapshot that the run is pinned to."""
    created_at: int
    status: str
    """A denormalized copy of the journal's status, for listing."""
    reason: str

    @property
    def sort_key(self) -> tuple[int, int]:
        """Orders the runs of all stores by age."""
        return self.created_at, self.number or 0


class RunFilter(NamedTuple):
    """The conditions that a listed run must meet. None matches every run."""

    status: str | None = None
    workflow: str | None = None
    name: str | None = None
    before: tuple[int, int] | None = None
    """An exclusive upper bound on `RunRow.sort_key`."""
    text: str | None = None
    """A substring of the id, the name or the prompt. The case of ASCII letters is ignored."""


class Commit(NamedTuple):
    """The journal entries that one transaction appended."""

    entries: Any
    is_rewritten: bool
    """Whether another program changed the record's size, which corruption on disk does not do."""


class RunStore:
    def __init__(self, path: Path, *, read_only: bool = False) -> None:
        self._database = Database(path, STORE_FORMAT, read_only=read_only)
        self._connection = self._database.connection
        # Invalid UTF-8 then fails one run's checksum, and not the query for all runs.
        self._connection.text_factory = lambda raw: raw.decode(errors="replace")
        # At exit too: closing checkpoints the WAL, so that the database file is a complete backup.
        weakref.finalize(self, self._database.close)

    def transaction(self) -> AbstractContextManager[object]:
        """Return a context manager that holds the write lock, and commits on success."""
        return self._database.transaction()

    def create_run(
        self, run_id: str, workflow: str, snapshot: Any, request: Any, created_at: int
    ) -> RunRow:
        """Insert a queued run, and return its row. Requires a `transaction`."""
        text = _encode_json(snapshot)
        digest = _compute_digest(text)
        # A damaged copy of the same snapshot is repaired, so that the new run does not inherit it.
        self._connection.execute(
            "INSERT INTO definitions VALUES (?, ?) ON CONFLICT (hash)"
            " DO UPDATE SET snapshot = excluded.snapshot WHERE snapshot != excluded.snapshot",
            (digest, text),
        )
        values = run_id, workflow, digest, created_at, _encode_json(request)
        self._connection.execute(
            "INSERT INTO runs VALUES (NULL, ?, ?, ?, ?, 'queued', '', ?)", values
        )
        self._connection.execute(
            "REPLACE INTO run_checksums VALUES (last_insert_rowid(), ?)",
            (compute_checksum(*values),),
        )
        row = self.find_runs(run_id)[0]
        if name := request.get("name"):
            # An adopted run takes the name over; a new run's name is checked beforehand.
            self._connection.execute("REPLACE INTO run_names VALUES (?, ?)", (row.number, name))
        return row

    def copy_run(self, source: RunStore, run: RunRow) -> RunRow:
        """Copy `run` and its journal from `source`, and return the new row."""
        snapshot, request = source.read_snapshot(run), source.read_request(run)
        with self.transaction():
            copy = self.create_run(run.id, run.workflow, snapshot, request, run.created_at)
            for index, commit in enumerate(source.read_commits(run, 0)):
                self.append_commit(copy, index, commit.entries)
            (current_row,) = source.find_runs(run.id)
            self.set_status(copy, current_row.status, current_row.reason)
        return copy

    def delete_run(self, run: RunRow) -> None:
        """Delete `run` and its journal. Requires a `transaction`."""
        for table in ("journal", "journal_checksums"):
            self._connection.execute(
                f"DELETE FROM {table} WHERE key >= ? AND key < ?", _get_key_range(run)
            )
        for table in ("runs", "run_checksums", "run_names"):
            self._connection.execute(f"DELETE FROM {table} WHERE number = ?", (run.number,))

    def delete_runs(self, runs: Sequence[RunRow]) -> None:
        """Delete `runs`, and the snapshots that no other run is pinned to."""
        with self.transaction():
            for run in runs:
                # Another process may have deleted it, and a new run may have its number.
                for current_row in self.find_runs(run.id):
                    self.delete_run(current_row)
            query = "DELETE FROM definitions WHERE hash NOT IN (SELECT definition FROM runs)"
            self._connection.execute(query)

    def append_commit(self, run: RunRow, index: int, entries: Sequence[Any]) -> None:
        """Store `entries` as commit number `index`. Requires a `transaction`."""
        key, _ = _get_key_range(run, index)
        text = _encode_json(entries)
        self._connection.execute("INSERT INTO journal VALUES (?, ?)", (key, text))
        checksum_row = key, len(text), compute_checksum(text)
        self._connection.execute("REPLACE INTO journal_checksums VALUES (?, ?, ?)", checksum_row)

    def set_status(self, run: RunRow, status: str, reason: str) -> None:
        """Update the row's copy of the status. Requires a `transaction`."""
        query = "UPDATE runs SET status = ?, reason = ? WHERE number = ?"
        self._connection.execute(query, (status, reason, run.number))
        statistics.record_status(self._connection, run.number, status)

    def read_statistics(
        self, period: range, workflows: Sequence[str] | None
    ) -> Iterator[run_statistics.RowValues]:
        """Yield the statistics of the runs of `workflows`, or of all, that ended in `period`."""
        summarize_runs = statistics.summarize_runs
        return run_statistics.read_rows(self._database, summarize_runs, period, workflows)

    def has_commits(self, run: RunRow, start: int) -> bool:
        """Return whether `read_commits` would return any. Requires a `transaction`."""
        query = "SELECT 1 FROM journal WHERE key >= ? AND key < ?"
        return self._connection.execute(query, _get_key_range(run, start)).fetchone() is not None

    def read_commits(self, run: RunRow, start: int) -> list[Commit]:
        """Return the commits from index `start` on. Raises `store_damaged`."""
        query = (
            "SELECT key, CAST(entries AS BLOB), size, crc FROM journal"
            " LEFT JOIN journal_checksums USING (key) WHERE key >= ? AND key < ? ORDER BY key"
        )
        first_key, end_key = _get_key_range(run, start)
        commits: list[Commit] = []
        for key, raw, size, crc in self._fetch_rows(query, first_key, end_key):
            if key != first_key + len(commits) or raw is None:
                raise self.build_damage_error(run, "a journal record is missing")
            text = raw.decode(errors="replace")
            if size == len(raw) and crc != compute_checksum(text):
                raise self.build_damage_error(run, "a journal record fails its checksum")
            commits.append(Commit(self._decode_json(run, text), size not in (None, len(raw))))
        return commits

    def read_request(self, run: RunRow) -> Any:
        """Return the run's request. Raises `store_damaged` or `run_not_found`."""
        query = (
            "SELECT id, request, crc FROM runs NOT INDEXED LEFT JOIN run_checksums USING (number)"
            " WHERE number = ?"
        )
        if run.number is None:
            raise self.build_damage_error(run, "its record has no key")
        for run_id, text, crc in self._fetch_rows(query, run.number):
            if run_id == run.id:
                checksum = compute_checksum(
                    run.id, run.workflow, run.definition, run.created_at, text
                )
                if crc not in (None, checksum):
                    raise self.build_damage_error(run, "its record fails its checksum")
                return self._decode_json(run, text)
        self.check_index()
        raise StoreError("run_not_found", f"the run {run.id} has just been moved or pruned")

    def read_snapshot(self, run: RunRow) -> Any:
        """Return the snapshot that the run is pinned to. Raises `store_damaged`."""
        rows = self._fetch_rows("SELECT snapshot FROM definitions WHERE hash = ?", run.definition)
        if not rows or _compute_digest(str(rows[0][0])) != run.definition:
            raise self.build_damage_error(run, "its definition does not match its hash")
        return json.loads(rows[0][0])

    def check_index(self) -> None:
        """Raise `store_damaged` if the index of run ids disagrees with the table."""
        if self._fetch_rows("PRAGMA integrity_check(runs)") != [("ok",)]:
            raise self._database.build_damage_error("the table `runs` fails its integrity check")

    def find_runs(self, prefix: str, limit: int = 1) -> list[RunRow]:
        """Return up to `limit` runs whose id starts with `prefix`."""
        query = f"SELECT {_COLUMNS} FROM runs WHERE id >= ? AND id < ? LIMIT ?"
        return [RunRow(*row) for row in self._fetch_rows(query, prefix, prefix + "~", limit)]

    def list_runs(self, limit: int, status: str | None = None) -> list[RunRow]:
        """Return up to `limit` runs with `status`, or with any status, newest first."""
        return self.filter_runs(limit, RunFilter(status))

    def filter_runs(self, limit: int, run_filter: RunFilter) -> list[RunRow]:
        """Return up to `limit` runs that match `run_filter`, newest first."""
        conditions = ["1"]
        values: list[object] = []
        for condition, value in (
            ("status = ?", run_filter.status),
            ("workflow = ?", run_filter.workflow),
            ("number = (SELECT number FROM run_names WHERE name = ?)", run_filter.name),
        ):
            if value is not None:
                conditions.append(condition)
                values.append(value)
        if text := run_filter.text:
            conditions.append(_TEXT_CONDITION)
            values += map(_build_like_pattern, (text, _encode_json(text)[1:-1], text, text))
        if run_filter.before:
            conditions.append("(created_at, number) < (?, ?)")
            values += run_filter.before
        query = (
            f"SELECT {_COLUMNS} FROM runs WHERE {' AND '.join(conditions)}"
            " ORDER BY created_at DESC, number DESC LIMIT ?"
        )
        return [RunRow(*row) for row in self._fetch_rows(query, *values, limit)]

    def build_damage_error(self, run: RunRow, cause: str) -> StoreError:
        """Return the `store_damaged` error for damage that affects only `run`."""
        message = f"run {run.id} is damaged in {self._database.path}: {cause}"
        return StoreError("store_damaged", f"{message}; restore the file from a backup")

    def _fetch_rows(self, query: str, *values: object) -> list[Any]:
        with self._database.translate_errors():
            return self._connection.execute(query, values).fetchall()

    def _decode_json(self, run: RunRow, text: str) -> Any:
        try:
            return json.loads(text)
        except (TypeError, ValueError) as error:
            raise self.build_damage_error(run, "a record is not valid JSON") from error


def _build_like_pattern(substring: str) -> str:
    return f"%{substring.replace('!', '!!').replace('%', '!%').replace('_', '!_')}%"


def _compute_digest(text: str) -> str:
    from hashlib import sha256

    return sha256(text.encode()).hexdigest()


def _get_key_range(run: RunRow, start: int = 0) -> tuple[int, int]:
    """Return the half-open range of the run's journal keys, from commit index `start`."""
    return (run.number << _RUN_SHIFT) + start, (run.number + 1) << _RUN_SHIFT
