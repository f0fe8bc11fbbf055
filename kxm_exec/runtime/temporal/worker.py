"""Serves a project's task queue: its workflows, and the activities that need this machine."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from threading import Event
from typing import TypeVar

from temporalio import activity
from temporalio.client import AsyncActivityCancelledError, Client
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError
from temporalio.worker import Worker

from kxm_compile.base.errors import KxmError
from kxm_exec.base.clock import now_ms
from kxm_exec.runtime.engine.run import POLL_SECONDS, Run
from kxm_exec.runtime.journal.events import NoteAdded
from kxm_exec.runtime.temporal.activity_execution import ActivityContext, ActivityExecution
from kxm_exec.runtime.temporal.attempts import AttemptExecution
from kxm_exec.runtime.temporal.calls import CallExecution
from kxm_exec.runtime.temporal.connection import get_event_loop
from kxm_exec.runtime.temporal.messages import (
    ActivityReport,
    AttemptRequest,
    CallRequest,
    CommitRange,
    NotificationRequest,
    encode_commit,
)
from kxm_exec.runtime.temporal.replica import Cluster, Replica, ReplicaJournal
from kxm_exec.runtime.temporal.workflow import RunWorkflow
from kxm_exec.runtime.temporal.worktree_leases import WorktreeLeases
from kxm_exec.runtime.workspace.worktree import Worktree

HEARTBEAT_INTERVAL = timedelta(seconds=1)
CLEANUP_INTERVAL_SECONDS = 300
_CLAIM = "claimed"
"""The details of every heartbeat. A timeout without them proves that nothing has started."""
_CLAIM_TIMEOUT = timedelta(seconds=10)
_T = TypeVar("_T")
_logger = logging.getLogger(__name__)

NotificationSender = Callable[[Run, int, int], None]
"""Takes a run, a target's index and an event count. Raises `KxmError` if delivery fails."""


class RunWorker:
    """Executes up to `concurrency` activities at once."""

    def __init__(self, cluster: Cluster, concurrency: int, notify: NotificationSender) -> None:
        self._cluster, self._concurrency, self._notify = cluster, concurrency, notify
        self._threads = ThreadPoolExecutor(concurrency + 1)
        self._leases = WorktreeLeases()
        self._is_draining = Event()
        self._is_stopping = Event()

    def drain(self) -> None:
        """Take no more tasks. `serve` returns when the running steps have ended."""
        self._is_draining.set()

    def stop(self) -> None:
        """Also interrupt the running steps, as a stop request to a local driver does."""
        self._is_draining.set()
        self._is_stopping.set()

    def serve(self) -> None:
        """Block until `drain` or `stop` has taken effect. Raises `temporal_unavailable`."""
        serving = self._serve_queue(self._cluster.connection.client)
        with self._threads:
            asyncio.run_coroutine_threadsafe(serving, get_event_loop()).result()

    def remove_completed_worktrees(self) -> None:
        """Delete this machine's worktrees of the runs that another worker has completed."""
        replica = Replica(self._cluster)
        try:
            for directory in (replica.home.path / "worktrees").glob("run_*"):
                if replica.get_marker_path(directory.name).exists():
                    replica.import_records(directory.name)
                    _remove_worktree(ReplicaJournal(replica, replica.find_row(directory.name)))
        except (KxmError, OSError, LookupError) as error:
            _logger.warning("warning: cannot remove the worktrees of completed runs: %s", error)

    async def _serve_queue(self, client: Client) -> None:
        worker = Worker(
            client,
            task_queue=self._cluster.settings.task_queue,
            workflows=[RunWorkflow],
            activities=[
                self.execute_attempt,
                self.execute_call,
                self.archive_run,
                self.send_notification,
            ],
            max_concurrent_activities=self._concurrency,
            # A cancellation arrives with the reply to a heartbeat.
            max_heartbeat_throttle_interval=HEARTBEAT_INTERVAL,
            # A query waits this long for a worker that has died, before another one answers it.
            sticky_queue_schedule_to_start_timeout=timedelta(seconds=2),
            graceful_shutdown_timeout=timedelta(days=365),
        )
        polling = asyncio.create_task(worker.run())
        cleaned_at = time.monotonic()
        while not (self._is_draining.is_set() or polling.done()):
            await asyncio.sleep(POLL_SECONDS)
            if time.monotonic() - cleaned_at > CLEANUP_INTERVAL_SECONDS:
                cleaned_at = time.monotonic()
                self._threads.submit(self.remove_completed_worktrees)
        if not polling.done():
            await worker.shutdown()
        try:
            await polling
        except RuntimeError as error:
            message = f"the worker cannot serve {self._cluster.connection.address}: {error}"
            raise KxmError("temporal_unavailable", message) from None

    @activity.defn
    async def execute_attempt(self, request: AttemptRequest) -> ActivityReport:
        """Advance the attempt by at most one gate or agent call, and push its files and logs."""
        return await self._execute_activity(lambda context: AttemptExecution(context, request))

    @activity.defn
    async def execute_call(self, request: CallRequest) -> ActivityReport:
        """Make one of a panel's parallel calls, and push its files and logs."""
        return await self._execute_activity(lambda context: CallExecution(context, request))

    @activity.defn
    async def archive_run(self, unsent_commits: CommitRange) -> None:
        """Push an ended run's branch, and its whole record, which outlasts Temporal's retention."""
        run_id = _get_run_id()
        await self._run_with_heartbeats(lambda: self._push_archive(run_id, unsent_commits), Event())

    @activity.defn
    async def send_notification(self, request: NotificationRequest) -> None:
        """Deliver one status to one `notify` target."""
        run_id = _get_run_id()

        def send_in_thread() -> None:
            journal = self._open_journal(run_id)
            if len(journal.history.events) < request.event_count:
                journal.pull_commits()
            run = Run(journal, self._cluster.project_root)
            self._notify(run, request.target_index, request.event_count)

        await self._run_with_heartbeats(send_in_thread, Event())

    async def _execute_activity(
        self, create_execution: Callable[[ActivityContext], ActivityExecution]
    ) -> ActivityReport:
        activity_id, cancellation = activity.info().activity_id, Event()
        # The request overlaps with opening the journal.
        claim = asyncio.run_coroutine_threadsafe(_claim_activity(), asyncio.get_running_loop())
        context = ActivityContext(
            self._cluster,
            self._leases,
            _get_run_id(),
            activity_id,
            await_claim=claim.result,
            is_cancelled=cancellation.is_set,
            is_worker_stopping=self._is_stopping.is_set,
        )
        execution = create_execution(context)
        return await self._run_with_heartbeats(execution.execute_activity, cancellation)

    def _open_journal(self, run_id: str) -> ReplicaJournal:
        replica = Replica(self._cluster)
        return ReplicaJournal(replica, replica.find_row(run_id))

    def _push_archive(self, run_id: str, unsent_commits: CommitRange) -> None:
        journal, remote = self._open_journal(run_id), self._cluster.remote
        journal.catch_up(unsent_commits)
        workspace, record = journal.history.workspace, journal.build_record()
        assert workspace
        branch, commit = workspace.plan.branch, workspace.checkpoint.branch_commit
        if not remote.has_commits(commit):
            remote.fetch_work(run_id, journal.log_directory)
        try:
            remote.push_branch(branch, commit)
        except KxmError:
            # If the remote is unreachable, the next push fails too, and the activity is retried.
            note = f"`{remote.name}` rejected the branch `{branch}`; its last commit is {commit}"
            record["commits"].append(encode_commit(now_ms(), [NoteAdded(note)]))
        remote.push_record(run_id, record, replace=True)
        _remove_worktree(journal)

    async def _run_with_heartbeats(self, function: Callable[[], _T], cancellation: Event) -> _T:
        """A cancellation sets `cancellation`, and `function` still returns what it has done."""
        result = asyncio.get_running_loop().run_in_executor(self._threads, function)
        while not result.done():
            try:
                await asyncio.wait([result], timeout=HEARTBEAT_INTERVAL.total_seconds() / 2)
                if not result.done():
                    activity.heartbeat(_CLAIM)
            except asyncio.CancelledError:
                cancellation.set()
        try:
            return result.result()
        except Exception as error:
            # The message could quote a secret, so it stays in this machine's log.
            _logger.exception("%s failed for run %s", activity.info().activity_type, _get_run_id())
            cause = error.code if isinstance(error, KxmError) else type(error).__name__
            raise ApplicationError(f"{cause}; the worker's log has the details") from None


async def _claim_activity() -> bool:
    """Return whether the server confirms that the activity has not timed out or been cancelled.

    `activity.heartbeat` cannot do this, because it does not wait for the server's response.
    """
    handle = activity.client().get_async_activity_handle(task_token=activity.info().task_token)
    try:
        await handle.heartbeat(_CLAIM, rpc_timeout=_CLAIM_TIMEOUT)
    except (RPCError, AsyncActivityCancelledError):
        return False
    return True


def _get_run_id() -> str:
    run_id = activity.info().workflow_id
    assert run_id
    return run_id


def _remove_worktree(journal: ReplicaJournal) -> None:
    workspace = journal.history.workspace
    if workspace and journal.history.current_status.status == "completed":
        worktree = Worktree(workspace.plan, journal.row.id)
        if worktree.is_complete and not worktree.has_unsaved_files():
            worktree.remove()
