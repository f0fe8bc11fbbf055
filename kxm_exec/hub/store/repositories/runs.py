"""Runs, and the tombstones that deduplicate the deliveries which have no run."""

from __future__ import annotations

from typing import NamedTuple
from zlib import crc32

from kxm_exec.base import run_statistics
from kxm_exec.base.checksummed_json import decode_record, encode_record
from kxm_exec.hub.model.records import DeliveryKey, RunRecord, RunTombstone
from kxm_exec.hub.store.repositories.run_rows import encode_run, read_runs
from kxm_exec.hub.store.session import MAX_SEQ, Repository, parse_seq

_KEY_COLUMNS = "delivery_key, delivery_rank, body_key, body_rank"
_INSERT_RUN = f"""INSERT INTO runs (
    seq, {_KEY_COLUMNS}, definition_id, agent_id, subject, status, subject_slot, record
) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"""
_SELECT_INDEX_MATCHES = """SELECT 'delivery', record FROM runs WHERE delivery_key = ?
    UNION ALL SELECT 'body', record FROM runs WHERE body_key = ?
    UNION ALL SELECT 'subject', NULL FROM runs
        WHERE subject = ? AND definition_id = ? AND subject_slot = 0"""


class DeliveryLookup(NamedTuple):
    key: DeliveryKey
    """The key with which to store the delivery."""
    candidates: list[RunTombstone]
    """The records with its id or, if `is_body_unique`, its payload hash, and CRC-32 collisions."""
    has_active_run: bool
    """Whether its subject has an unfinished run."""


class RunRepository(Repository):
    def look_up_delivery(
        self,
        definition_id: str,
        delivery_id: str,
        payload_hash: str,
        subject: str = "",
        *,
        is_body_indexed: bool = False,
        is_body_unique: bool = False,
    ) -> DeliveryLookup:
        """Return what the unique indexes hold for a delivery, from one query."""
        salt = crc32(definition_id.encode())
        delivery_key = crc32(delivery_id.encode(), salt)
        body_key = crc32(payload_hash.encode(), salt) if is_body_indexed else None
        values = (delivery_key, body_key if is_body_unique else None, subject, definition_id)
        if not self._session.buffered_keys.isdisjoint((delivery_key, body_key, subject)):
            self._session.flush_inserts()
        row_counts = {"delivery": 0, "body": 0, "subject": 0}
        candidates = []
        for index_name, text in self._session.connection.execute(_SELECT_INDEX_MATCHES, values):
            row_counts[index_name] += 1
            if text is not None:
                candidates.append(decode_record(text))
        body_rank = row_counts["body"] if is_body_unique else None
        index_values = (delivery_key, row_counts["delivery"], body_key, body_rank)
        key = DeliveryKey(definition_id, delivery_id, payload_hash, index_values)
        return DeliveryLookup(key, candidates, row_counts["subject"] > 0)

    def add_run(self, run: RunRecord, key: DeliveryKey) -> None:
        """A stale `key`, or a second active run for a subject, violates a unique constraint."""
        subject = run.get("subject")
        identity = (key.definition_id, run["targetAgentId"], subject)
        row = (parse_seq(run["id"]), *key.index_values, *identity, *encode_run(run))
        self._session.buffer_insert(_INSERT_RUN, row)
        delivery_key, _, body_key, _ = key.index_values
        self._session.buffered_keys.update((delivery_key, body_key, subject))
        self._session.buffered_keys.discard(None)

    def add_tombstone(self, tombstone: RunTombstone, key: DeliveryKey, now_ms: int) -> None:
        """Store a delivery that has no run of its own."""
        seq = parse_seq(self._session.generate_id("run", now_ms))
        self._insert_tombstone(seq, key.index_values, tombstone)

    def save_run(self, run: RunRecord, due: str | None) -> None:
        if due and "waiting" in run:
            due = self._session.to_uptime(due)
        query = "UPDATE runs SET status = ?, subject_slot = ?, record = ?, due = ? WHERE seq = ?"
        self._execute(query, (*encode_run(run), due, parse_seq(run["id"])))

    def mark_run_active(self, run_id: str) -> None:
        """Change a queued run to running, without decoding its record."""
        query = "UPDATE runs SET status = 'running' WHERE seq = ? AND status = 'queued'"
        self._execute(query, (parse_seq(run_id),))

    def add_cost(self, run_id: str, cost: float) -> None:
        """Add `cost`, in US dollars, to the total of the run and to that of the store."""
        self._execute("UPDATE runs SET cost = cost + ? WHERE seq = ?", (cost, parse_seq(run_id)))
        self._execute("UPDATE metadata SET total_cost = total_cost + ? WHERE id = 1", (cost,))
        run_statistics.add_run_cost(self._session.connection, run_id, cost)

    def save_statistics(self, row: run_statistics.StatisticsRow) -> None:
        run_statistics.save_rows(self._session.connection, [row])

    def get_run(self, run_id: str) -> RunRecord | None:
        """Return the run, or None if it is unknown or purged. Raises `CorruptRecordError`."""
        runs = read_runs(self._session, "seq = ?", parse_seq(run_id), strict=True)
        return next((run for run in runs if run["id"] == run_id), None)

    def list_subject_runs(
        self, definition_id: str, subject: str, limit: int | None
    ) -> list[RunRecord]:
        """Return the subject's active run, then its blocked runs in order of arrival."""
        condition = (
            "subject = ? AND definition_id = ? AND subject_slot >= 0 ORDER BY subject_slot LIMIT ?"
        )
        return read_runs(
            self._session, condition, subject, definition_id, limit or MAX_SEQ, strict=True
        )

    def list_expired_waits(self, now_iso: str, limit: int) -> list[RunRecord]:
        """Return up to `limit` waiting runs whose deadline has passed, earliest first."""
        waiting = self._dialect.get_field("waiting")
        condition = f"due <= ? AND {waiting} IS NOT NULL ORDER BY due LIMIT ?"
        return read_runs(self._session, condition, self._session.to_uptime(now_iso), limit)

    def list_due_exports(self, now_iso: str, limit: int) -> list[RunRecord]:
        """Return finished runs whose retrospective or purge is due. This `due` is system time."""
        waiting = self._dialect.get_field("waiting")
        condition = f"due <= ? AND {waiting} IS NULL ORDER BY due LIMIT ?"
        return read_runs(self._session, condition, now_iso, limit)

    def purge_run(self, tombstone: RunTombstone) -> None:
        """Replace a run with `tombstone`, and delete its journal."""
        seq = parse_seq(tombstone["id"])
        keys = self._execute(f"SELECT {_KEY_COLUMNS} FROM runs WHERE seq = ?", (seq,)).fetchone()
        # Delete and insert, because an update would not release the row's space.
        self._execute("DELETE FROM runs WHERE seq = ?", (seq,))
        self._insert_tombstone(seq, keys, tombstone)
        self._execute("DELETE FROM journal WHERE run_id = ?", (tombstone["id"],))

    def _insert_tombstone(
        self, seq: int, index_values: tuple[int | None, ...], tombstone: RunTombstone
    ) -> None:
        query = f"INSERT INTO runs (seq, {_KEY_COLUMNS}, record) VALUES (?, ?, ?, ?, ?, ?)"
        self._execute(query, (seq, *index_values, encode_record(tombstone)))
