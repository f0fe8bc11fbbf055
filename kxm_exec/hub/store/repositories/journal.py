"""The journal entries of runs."""

from __future__ import annotations

from typing import Any

from kxm_exec.base.checksummed_json import decode_record, encode_record
from kxm_exec.hub.model.records import JournalEntry
from kxm_exec.hub.store.session import Repository


class JournalRepository(Repository):
    def add_journal_entry(self, project: str, entry: JournalEntry) -> None:
        self._execute(
            "INSERT INTO journal (run_id, project, record) VALUES (?, ?, ?)",
            (entry["runId"], project, encode_record(entry)),
        )

    def read_journal(self, run_id: str) -> list[JournalEntry]:
        """Return the entries of `run_id`, oldest first."""
        return self._read_records(
            "SELECT record FROM journal WHERE run_id = ? ORDER BY seq", run_id
        )

    def read_journal_page(self, run_id: str, after_seq: int, limit: int) -> list[tuple[int, str]]:
        """Return the `seq` and the unparsed JSON of the entries after `after_seq`."""
        query = "SELECT seq, record FROM journal WHERE run_id = ? AND seq > ? ORDER BY seq LIMIT ?"
        return list(self._execute(query, (run_id, after_seq, limit)))

    def has_journal_entry(self, run_id: str, entry_id: str) -> bool:
        query = f"SELECT run_id FROM journal WHERE {self._dialect.get_field('id')} = ?"
        return (run_id,) in self._execute(query, (entry_id,)).fetchall()

    def list_recent_entries(self, project: str, limit: int) -> list[JournalEntry]:
        """Return the newest `limit` journal entries of `project`, newest first."""
        query = "SELECT record FROM journal WHERE project = ? ORDER BY seq DESC LIMIT ?"
        return self._read_records(query, project, limit)

    def _read_records(self, query: str, *values: object) -> list[Any]:
        return [decode_record(row[0]) for row in self._execute(query, values)]
