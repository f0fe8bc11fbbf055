"""Writes finished runs' retrospectives and archives in a thread, and then purges the runs.

The store is the queue: a run stays due until its files are written, so a crash loses no export.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple

from kxm_compile.base.errors import KxmError
from kxm_exec.base.checksummed_json import decode_record
from kxm_exec.base.clock import format_iso, parse_iso
from kxm_exec.hub.model.records import Json, RunTombstone
from kxm_exec.hub.model.run import HubRun
from kxm_exec.hub.model.settings import DAY_MS, HOUR_MS, SECOND_MS
from kxm_exec.hub.reports import archive, retrospective
from kxm_exec.hub.services.context import HubContext

RETENTION_MS = 7 * DAY_MS
_BATCH_SIZE = 25
_JOURNAL_PAGE_SIZE = 500
_MIN_RETRY_MS = 5 * SECOND_MS


class _ExportFailure(NamedTuple):
    kind: str
    """`retrospective` or `archive`."""
    error: str


class Exporter:
    def __init__(self, hub: HubContext, submit_job: Callable[..., Awaitable[Any]]) -> None:
        """`submit_job` runs a function in a transaction."""
        self._hub, self._submit_job = hub, submit_job
        self._executor = ThreadPoolExecutor(1, "export")
        self._task: asyncio.Task[None] | None = None
        self._next_batch: asyncio.Future[None] | None = None
        self._closing = False

    def request_batch(self) -> asyncio.Future[None]:
        """Return a future that is done when the next batch of due runs has been attempted."""
        self._next_batch = self._next_batch or asyncio.Future()
        self._task = self._task or asyncio.create_task(self._export_batches())
        return self._next_batch

    async def close(self) -> None:
        """Finish the batches that were requested. Any backlog is left to the next start."""
        self._closing = True
        while self._task:
            await self._task

    async def _export_batches(self) -> None:
        while batch_done := self._next_batch:
            self._next_batch = None
            with suppress(KxmError):  # The committer has logged it, and the runs stay due.
                due_runs = await self._submit_job(self._load_due_runs)
                outcomes = await asyncio.gather(
                    *map(self._export_run, due_runs), return_exceptions=True
                )
                if len(due_runs) == _BATCH_SIZE and not (self._closing or any(outcomes)):
                    self.request_batch()
            batch_done.set_result(None)
        self._task = None

    def _load_due_runs(self) -> list[HubRun]:
        hub = self._hub
        return [
            HubRun(record, hub.definitions)
            for record in hub.store.claim_due_exports(hub.now_iso, _BATCH_SIZE)
        ]

    async def _export_run(self, run: HubRun) -> None:
        hub = self._hub
        rows: list[tuple[int, str]] = []
        last_seq = 0
        while page := await self._submit_job(
            hub.store.journal.read_journal_page, run.id, last_seq, _JOURNAL_PAGE_SIZE
        ):
            rows += page
            last_seq = page[-1][0]
        if hub.store.is_shared and not await self._submit_job(hub.store.runs.get_run, run.id):
            return  # Another process has purged it, so `rows` may be incomplete.
        should_purge = _get_purge_time(run) <= hub.now_iso
        loop = asyncio.get_running_loop()
        failure = await loop.run_in_executor(
            self._executor, self._write_files, run, rows, should_purge
        )
        await self._submit_job(self._record_result, run, last_seq, should_purge, failure)

    def _write_files(
        self, run: HubRun, rows: list[tuple[int, str]], should_purge: bool
    ) -> _ExportFailure | None:
        hub, kind = self._hub, "retrospective"
        try:
            # A store of version 1 may hold credentials.
            view: Json = hub.masker.mask_json(run.to_json())
            journal = [hub.masker.mask_json(decode_record(text)) for _, text in rows]
            if not run.record["exported"]:
                directory = hub.workspace.retrospectives_directory
                retrospective.export_retrospective(
                    view, journal, directory, hub.now_iso, hub.secrets
                )
            if should_purge:
                kind = "archive"
                archive.write_archive(run, view, journal)
        except Exception as error:
            # Any other exception's text could quote the run.
            return _ExportFailure(
                kind, str(error) if isinstance(error, OSError) else type(error).__name__
            )
        return None

    def _record_result(
        self, run: HubRun, last_seq: int, should_purge: bool, failure: _ExportFailure | None
    ) -> None:
        hub, record = self._hub, run.record
        # A finished run changes only by a journal entry, which also leaves it due.
        has_changed = bool(hub.store.journal.read_journal_page(run.id, last_seq, 1))
        if not (stored_record := hub.store.runs.get_run(run.id)):
            return  # Another process purged it after this one's claim had expired.
        if has_changed:
            record = stored_record
        record.pop("failedExport", None)
        if not record["exported"] and not (failure and failure.kind == "retrospective"):
            record["exported"] = not has_changed
            hub.log_event("retrospective_exported", runId=run.id)
        if failure:
            record["failedExport"] = failure.kind
            hub.log_event(f"{failure.kind}_failed", runId=run.id, error=failure.error)
            # About one retry per second in total, regardless of the number of failing runs.
            delay_ms = sum(hub.store.run_lists.count_export_failures().values()) * SECOND_MS
            hub.store.runs.save_run(
                record, hub.get_iso_after(min(max(delay_ms, _MIN_RETRY_MS), HOUR_MS))
            )
        elif has_changed:
            hub.store.runs.save_run(record, hub.now_iso)
        elif should_purge:
            hub.store.runs.purge_run(_build_tombstone(run))
            hub.log_event("workflow_purged", runId=run.id)
        else:
            hub.store.runs.save_run(record, _get_purge_time(run))


def _get_purge_time(run: HubRun) -> str:
    return format_iso(parse_iso(run.record["updatedAt"]) + RETENTION_MS)


def _build_tombstone(run: HubRun) -> RunTombstone:
    return {
        "id": run.id,
        "definitionHash": run.record["definitionHash"],
        "deliveryId": run.record["deliveryId"],
        "payloadHash": run.record["payloadHash"],
        "finalStatus": run.status,
    }
