"""Lists, searches and counts runs. Nothing here writes."""

from __future__ import annotations

import orjson

from kxm_exec.hub.model.listing import (
    FINISHED_STATUSES,
    RUN_STATUSES,
    UNFINISHED_STATUSES,
    RunFilter,
)
from kxm_exec.hub.model.records import RunRecord
from kxm_exec.hub.store.repositories.run_rows import read_runs
from kxm_exec.hub.store.session import MAX_SEQ, Repository, parse_seq

_SEQ_DIGITS = 14
_IS_UNFINISHED = f"status IN {UNFINISHED_STATUSES}"


class RunListRepository(Repository):
    def find_run_ids(self, digits: str, agent_id: str | None, limit: int) -> list[str]:
        """Return the ids whose hex digits begin with `digits`, those of purged runs included."""
        id_field = self._dialect.get_field("id")
        query = (
            f"SELECT {id_field} FROM runs WHERE seq BETWEEN ? AND ?"
            f" AND (CAST(? AS TEXT) IS NULL OR agent_id = ?) AND {id_field} LIKE ? LIMIT ?"
        )
        min_seq, max_seq = (int(digits.ljust(_SEQ_DIGITS, fill)[:_SEQ_DIGITS], 16) for fill in "0f")
        values = (min_seq, max_seq, agent_id, agent_id, f"run_{digits}%", limit)
        return [row[0] for row in self._execute(query, values)]

    def list_runs(
        self, selection: RunFilter, finished_limit: int, now_ms: int
    ) -> tuple[list[RunRecord], int]:
        """Return the selected unfinished runs and newest finished runs, and the count of the rest.

        The runs are newest first. The result is unbounded, so it must not serve a request.
        """
        self._session.skipped_record_count = 0
        runs: list[RunRecord] = []
        for group, limit in ((UNFINISHED_STATUSES, MAX_SEQ), (FINISHED_STATUSES, finished_limit)):
            statuses = tuple(status for status in selection.statuses or group if status in group)
            if statuses and limit:
                subset = selection._replace(statuses=statuses)
                runs += self.list_run_page(subset, None, limit, now_ms)[0]
        source, values = self._build_selection(selection, MAX_SEQ, now_ms)
        run_count = self._execute(f"SELECT count(*) FROM {source}", values).fetchone()[0]
        omitted_count = run_count - len(runs) - self._session.skipped_record_count
        return sorted(runs, key=lambda run: run["id"], reverse=True), omitted_count

    def list_run_page(
        self, selection: RunFilter, before_id: str | None, limit: int, now_ms: int
    ) -> tuple[list[RunRecord], str | None]:
        """Return up to `limit` runs before `before_id`, newest first, and the next `before_id`."""
        before_seq = parse_seq(before_id) if before_id else MAX_SEQ
        source, values = self._build_selection(selection, before_seq, now_ms)
        # Only an index is scanned and sorted. Records are read for the rows of the page alone.
        query = f"SELECT seq FROM {source} ORDER BY seq DESC LIMIT ?"
        seqs = [row[0] for row in self._execute(query, (*values, limit + 1))]
        condition = f"seq {self._dialect.in_integer_list} ORDER BY seq DESC"
        runs = read_runs(self._session, condition, orjson.dumps(seqs[:limit]).decode())
        return runs, f"run_{seqs[limit - 1]:014x}{0:018x}" if len(seqs) > limit else None

    def list_agent_runs(self, agent_id: str, before_id: str | None, limit: int) -> list[RunRecord]:
        """Return up to `limit` of the agent's runs older than `before_id`, newest first."""
        condition = "agent_id = ? AND seq < ? ORDER BY seq DESC LIMIT ?"
        return read_runs(
            self._session,
            condition,
            agent_id,
            parse_seq(before_id) if before_id else MAX_SEQ,
            limit,
        )

    def count_unfinished_runs(self, definition_id: str) -> int:
        query = f"SELECT count(*) FROM runs WHERE {_IS_UNFINISHED} AND definition_id = ?"
        return int(self._execute(query, (definition_id,)).fetchone()[0])

    def count_runs_by_status(self) -> dict[str, int]:
        """Return the run count of each unfinished status."""
        query = f"SELECT status, count(*) FROM runs WHERE {_IS_UNFINISHED} GROUP BY status"
        return dict.fromkeys(UNFINISHED_STATUSES, 0) | dict(self._execute(query))

    def get_oldest_unfinished_ms(self) -> int | None:
        """Return the creation time of the oldest unfinished run, or None."""
        index = self._dialect.use_index("runs_by_status")
        query = f"SELECT min(seq) FROM runs {index} WHERE {_IS_UNFINISHED}"
        seq: int | None = self._execute(query).fetchone()[0]
        return seq and seq // 1000

    def count_export_failures(self) -> dict[str, int]:
        """Return how many runs have a `retrospective` or an `archive` whose last write failed."""
        failed_export = self._dialect.get_field("failedExport")
        query = f"SELECT count(*) FROM runs WHERE due IS NOT NULL AND {failed_export} = ?"
        kinds = ("retrospective", "archive")
        return {kind: self._execute(query, (kind,)).fetchone()[0] for kind in kinds}

    def _build_selection(
        self, selection: RunFilter, before_seq: int, now_ms: int
    ) -> tuple[str, list[object]]:
        """Return the SQL that follows `FROM`, and its parameters."""
        if selection.older_than_ms:
            before_seq = min(before_seq, max(now_ms - selection.older_than_ms + 1, 0) * 1000)
        statuses = sorted(set(selection.statuses or RUN_STATUSES))
        has_subject = selection.subject or selection.subject_text
        index = "runs_by_subject" if has_subject else "runs_by_status"
        markers = ", ".join(["?"] * len(statuses))
        source = f"runs {self._dialect.use_index(index)} WHERE seq < ? AND status IN ({markers})"
        values: list[object] = [before_seq, *statuses]
        columns = {"subject": selection.subject, "definition_id": selection.definition_id}
        for column, value in columns.items():
            if value:
                source += f" AND {column} = ?"
                values.append(value)
        if selection.subject_text:
            position = f"{self._dialect.find_text}(lower(subject), lower(?))"
            source += f" AND subject IS NOT NULL AND {position} > 0"
            values.append(selection.subject_text)
        return source, values
