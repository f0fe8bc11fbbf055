"""Group commit: concurrent requests share one transaction and one fsync.

A batch's operations run without yielding, and the next batch starts only after the commit, so no
operation observes a partial batch. A thread waits for the disk while the event loop sends the
previous batch's responses and reads new requests.
"""

from __future__ import annotations

import asyncio
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

from kxm_compile.base.errors import KxmError
from kxm_exec.base.database import DRIVER_ERRORS, is_corruption
from kxm_exec.hub.model.errors import HttpError
from kxm_exec.hub.services.context import HubContext
from kxm_exec.hub.services.exporter import Exporter

T = TypeVar("T")

_STORAGE_ERROR_MESSAGE = "the hub's store is unavailable; its log names the cause"
_EXPORT_TIMEOUT_SECONDS = 1


@dataclass(slots=True)
class _Job:
    operation: Callable[..., Any]
    arguments: tuple[object, ...]
    future: asyncio.Future[Any]
    result: Any = None
    error: KxmError | None = None
    has_crashed: bool = False
    awaits_export: bool = False

    def resolve_future(self, *, is_committed: bool) -> None:
        if self.future.done():
            return
        if self.has_crashed:
            self.future.set_exception(build_internal_error())
        elif not is_committed:
            self.future.set_exception(HttpError(503, "storage_unavailable", _STORAGE_ERROR_MESSAGE))
        elif self.error:
            self.future.set_exception(self.error)
        else:
            self.future.set_result(self.result)


_Call = tuple[Callable[[], Any], asyncio.Future[Any]]


class _CommitThread:
    """Commits off the event loop. A `ThreadPoolExecutor` lowers the start rate by 10 to 25%."""

    def __init__(self) -> None:
        self._requests: SimpleQueue[_Call | None] = SimpleQueue()
        self._acknowledgments: SimpleQueue[None] = SimpleQueue()
        threading.Thread(target=self._process_requests, name="commit", daemon=True).start()

    def start_call(self, function: Callable[[], T]) -> asyncio.Future[T]:
        """Start `function` in the thread, and return a future of its result."""
        future: asyncio.Future[T] = asyncio.Future()
        self._requests.put((function, future))
        # Block briefly, or the thread would acquire the GIL only when the event loop is idle.
        self._acknowledgments.get()
        return future

    def close(self) -> None:
        """Stop the thread after its pending commits."""
        self._requests.put(None)

    def _process_requests(self) -> None:
        while call := self._requests.get():
            function, future = call
            self._acknowledgments.put(None)
            try:
                result = function()
            except Exception as error:
                future.get_loop().call_soon_threadsafe(future.set_exception, error)
            else:
                future.get_loop().call_soon_threadsafe(future.set_result, result)


class Committer:
    """Withholds every result, including errors and duplicates, until its batch is durable."""

    def __init__(self, hub: HubContext) -> None:
        self._hub = hub
        self._pending_jobs: list[_Job] = []
        self._isolated_jobs: list[_Job] = []
        self._task: asyncio.Task[None] | None = None
        self._commit_thread = _CommitThread()
        self._exporter = Exporter(hub, self.submit_job)
        self.is_healthy = True
        """False after a failed write, until a write succeeds."""

    def submit_job(
        self, operation: Callable[..., T], *arguments: object, is_isolated: bool = False
    ) -> asyncio.Future[T]:
        """Queue `operation`, and return a future that resolves after its batch commits.

        With `is_isolated` it has a transaction of its own, so that its failure fails no other job.
        """
        job = _Job(operation, arguments, asyncio.Future())
        (self._isolated_jobs if is_isolated else self._pending_jobs).append(job)
        self._task = self._task or asyncio.create_task(self._process_batches())
        return job.future

    async def close(self) -> None:
        """Finish all submitted jobs and exports, so that the store can be closed."""
        while self._task:
            await self._task
        await self._exporter.close()
        self._commit_thread.close()

    async def _process_batches(self) -> None:
        while self._pending_jobs or self._isolated_jobs:
            if self._isolated_jobs:
                await self._process_batch([self._isolated_jobs.pop(0)])
            if self._pending_jobs:
                batch, self._pending_jobs = self._pending_jobs, []
                await self._process_batch(batch)
        self._task = None

    async def _process_batch(self, batch: list[_Job]) -> None:
        is_committed = await self._run_transaction(batch)
        for job in batch:
            if is_committed and job.awaits_export:
                self._resolve_after_export(job)
            else:
                job.resolve_future(is_committed=is_committed)

    def _resolve_after_export(self, job: _Job) -> None:
        """Delay the response until the retrospective is written, or the timeout expires."""

        def resolve_job(_: object = None) -> None:
            timer.cancel()
            job.resolve_future(is_committed=True)

        timer = asyncio.get_running_loop().call_later(_EXPORT_TIMEOUT_SECONDS, resolve_job)
        self._exporter.request_batch().add_done_callback(resolve_job)

    async def _run_transaction(self, batch: list[_Job]) -> bool:
        hub, store = self._hub, self._hub.store
        hub.update_time()
        hub.commit_hooks.clear()
        initial_change_count = store.change_count
        try:
            if store.is_shared:
                await self._begin_shared_transaction()
            else:
                store.begin()
            for job in batch:
                self._run_job(job)
            # On the commit thread, each row would have to wait for the GIL.
            store.session.flush_inserts()
            if store.change_count == initial_change_count:
                store.commit()
            else:
                await self._commit_thread.start_call(store.commit)
                self.is_healthy = True
        except Exception as error:
            self.log_failure(error)
            if isinstance(error, DRIVER_ERRORS):
                self.is_healthy = False
                # Signals cannot be stored, so this interval must not count toward deadlines.
                hub.uptime.restore_saved_uptime()
            with suppress(*DRIVER_ERRORS):
                store.rollback()
            return False
        self._run_hooks(hub.commit_hooks)
        return True

    async def _begin_shared_transaction(self) -> None:
        """Wait for the write lock, then apply what other processes have committed."""
        hub = self._hub
        state = await self._commit_thread.start_call(hub.store.begin)
        assert state
        if state.uptime_ms is not None:
            hub.uptime.synchronize(state.uptime_ms, state.offset_ms)
        hub.update_time()
        self._run_hooks(
            [partial(hub.event_handlers[name], *arguments) for name, arguments in state.events]
        )

    def _run_hooks(self, hooks: list[Callable[[], object]]) -> None:
        for hook in hooks:
            try:
                hook()
            except Exception as error:
                self.log_failure(error)

    def _run_job(self, job: _Job) -> None:
        """An unexpected exception aborts the whole batch only if the job has already written."""
        initial_change_count = self._hub.store.change_count
        try:
            job.result = job.operation(*job.arguments)
        except KxmError as error:
            job.error = error
        except DRIVER_ERRORS as error:
            # A corrupt record fails only the request that read it.
            if not is_corruption(error) or self._hub.store.change_count != initial_change_count:
                raise
            self.log_failure(error)
            message = "the hub's store is damaged; restore it from a backup"
            job.error = HttpError(500, "store_damaged", message)
        except Exception as error:
            job.has_crashed = True
            if self._hub.store.change_count != initial_change_count:
                raise
            self.log_failure(error)
        finally:
            job.awaits_export, self._hub.export_requested = self._hub.export_requested, False

    def log_failure(self, error: Exception) -> None:
        """Log `error`. Its message may quote a request, so it is omitted unless from a store."""
        frame = traceback.extract_tb(error.__traceback__)[-1]
        line = {
            "time": self._hub.now_iso,
            "event": "internal_error",
            "type": type(error).__name__,
        }
        line["at"] = f"{frame.filename}:{frame.lineno}"
        if isinstance(error, DRIVER_ERRORS):
            line |= {"event": "store_failed", "error": str(error)}
        self._hub.write_log(line)


def build_internal_error() -> HttpError:
    """Return a 500 error that discloses nothing about its cause."""
    return HttpError(500, "internal_error", "internal server error")
