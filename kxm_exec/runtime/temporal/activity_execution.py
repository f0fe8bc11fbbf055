"""What the activities that execute a step have in common: the journal, the code and reports."""

from __future__ import annotations

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

import tenacity

from kxm_compile.base.errors import KxmError
from kxm_exec.base.clock import now_ms
from kxm_exec.runtime.engine.driver import Driver
from kxm_exec.runtime.engine.run import Run
from kxm_exec.runtime.journal import events
from kxm_exec.runtime.journal.events import Event, NoteAdded, StatusChanged
from kxm_exec.runtime.journal.serialization import decode_event, encode_event
from kxm_exec.runtime.journal.workspace_state import Workspace
from kxm_exec.runtime.policy.execution_history import AttemptActivity
from kxm_exec.runtime.temporal.messages import (
    ActivityReport,
    ActivityResult,
    CommitRange,
    EncodedCommit,
)
from kxm_exec.runtime.temporal.replica import Cluster, Replica, ReplicaJournal
from kxm_exec.runtime.temporal.worktree_leases import WorktreeLease, WorktreeLeases
from kxm_exec.runtime.workspace import locks
from kxm_exec.runtime.workspace.process_registry import terminate_orphans
from kxm_exec.runtime.workspace.secrets import mask_run_secrets
from kxm_exec.runtime.workspace.worktree import Worktree

REPORT_INTERVAL_SECONDS = 1
"""An activity that ends sooner reports only through its result."""
FETCH_TIMEOUT_SECONDS = 120
_T = TypeVar("_T")
_logger = logging.getLogger(__name__)


class ActivityContext(NamedTuple):
    cluster: Cluster
    leases: WorktreeLeases
    run_id: str
    activity_id: str
    await_claim: Callable[[], bool]
    """Blocks until the server has answered. Nothing may start unless it returns True."""
    is_cancelled: Callable[[], bool]
    is_worker_stopping: Callable[[], bool]


class PreparationError(Exception):
    """The worker could not get the run's record, journal or code. Nothing has started."""


class ActivityJournal(ReplicaJournal):
    """Keeps new commits in memory: only those that the workflow accepts may enter a replica."""

    def __init__(self, replica: Replica, run_id: str) -> None:
        self.new_commits: list[EncodedCommit] = []
        super().__init__(replica, replica.find_row(run_id))

    def refresh(self) -> None:
        if not self._is_loaded:
            super().refresh()

    def pull_requests(self) -> None:
        """Apply the cancellations and degradations that the workflow has accepted since."""
        page = self.cluster.connection.read_commits(self.row.id, self._commit_count)
        self._commit_count += len(page.commits)
        for commit in page.commits:
            for timestamp_ms, event in map(decode_event, commit):
                if isinstance(event, events.CancelRequested | events.QuorumDegraded):
                    self.history.apply_event(timestamp_ms, event)
        if self._commit_count < page.total_count:
            self.pull_requests()

    def _commit_entries(self, build_entries: Callable[[], Sequence[tuple[int, Event]]]) -> bool:
        if not (entries := build_entries()):
            return False
        self.new_commits.append([encode_event(*entry) for entry in entries])
        for entry in entries:
            self.history.apply_event(*entry)
        return True


class ActivityExecution(ABC):
    """One activity. It blocks, so it runs in a thread of its own."""

    def __init__(self, context: ActivityContext) -> None:
        self._context, self._remote = context, context.cluster.remote
        self._reported_count = self._pushed_count = 0
        self._started_at = time.monotonic()

    @property
    def _workspace(self) -> Workspace:
        assert self._journal.history.workspace
        return self._journal.history.workspace

    def execute_activity(self) -> ActivityReport:
        """Execute the request, and return the result with the unreported commits."""
        context, replica = self._context, Replica(self._context.cluster)
        try:
            self._journal = self._retry_call(
                lambda: ActivityJournal(replica, context.run_id), FETCH_TIMEOUT_SECONDS
            )
        except KxmError as error:
            # Without the definition, the secrets that the message may quote are unknown.
            _logger.warning("warning: cannot open run %s: %s", context.run_id, error)
            result = _build_failure(f"{error.code}; the worker's log has the details")
            return ActivityReport(context.activity_id, CommitRange(0, []), result)
        self._workflow = Run(self._journal, context.cluster.project_root).workflow
        if not context.await_claim():
            return self._build_report(None)
        try:
            report = self._build_report(self._execute_request())
        except PreparationError as error:
            detail = mask_run_secrets(str(error), self._workflow.graph)
            # Its commits may name a checkpoint that is not on the remote.
            return ActivityReport(context.activity_id, CommitRange(0, []), _build_failure(detail))
        if time.monotonic() - self._started_at >= REPORT_INTERVAL_SECONDS:
            # Unlike the activity's result, this is retried through an outage of any length.
            with suppress(KxmError):
                self._retry_call(lambda: self._send_report(report))
                return self._build_report(None)
        return report

    @abstractmethod
    def _execute_request(self) -> ActivityResult | None:
        """Return the result, or None if the request is outdated. Raises `PreparationError`."""

    def _hold_lease(self, key: Hashable) -> AbstractContextManager[WorktreeLease]:
        lock_path = locks.get_owner_lock_path(self._journal.state_path, self._context.run_id)
        return self._context.leases.hold_lease(lock_path, key)

    def _retry_preparation(self, call: Callable[[], _T]) -> _T:
        try:
            return self._retry_call(call, FETCH_TIMEOUT_SECONDS)
        except KxmError as error:
            raise PreparationError(str(error)) from error

    def _fetch_work(self, file_commits: Sequence[str] = ()) -> None:
        journal, checkpoint = self._journal, self._workspace.checkpoint
        commits = [checkpoint.commit, checkpoint.branch_commit, *file_commits]
        # A reminder reads the earlier reply from its log.
        if journal.history.current_attempt.calls or not self._remote.has_commits(*commits):
            self._remote.fetch_work(journal.row.id, journal.log_directory)

    def _reset_worktree(self) -> None:
        """Reset this machine's worktree to the latest checkpoint, which may be another's."""
        process_directory = self._journal.process_directory
        for directory in list(process_directory.parent.glob(f"{self._context.run_id}*")):
            terminate_orphans(directory)
        workspace, git = self._workspace, self._remote.checkout.git
        worktree, checkpoint = Worktree(workspace.plan, self._journal.row.id), workspace.checkpoint
        if not worktree.is_complete:
            if not self._journal.is_branch_unmodified():
                message = (
                    f"the branch `{workspace.plan.branch}` in {git.directory} has commits that are"
                    " not this run's; rename it there"
                )
                raise KxmError("branch_exists", message)
            branch_ref = f"refs/heads/{workspace.plan.branch}"
            checkout = git.read("for-each-ref", "--format=%(worktreepath)", branch_ref)
            # `Worktree.create` refuses a branch that a user has checked out.
            if checkout in ("", str(worktree.path.resolve())):
                git.update_refs({branch_ref: checkpoint.branch_commit})
            return
        (previous_tree,) = git.resolve_revisions(f"{worktree.ref_prefix}/checkpoint^{{tree}}")
        if saved_ref := worktree.restore_checkpoint(checkpoint):
            if git.resolve_revisions(f"{saved_ref}^{{tree}}") == [previous_tree]:
                git.run("update-ref", "-d", saved_ref)
            else:
                note = f"changes that no checkpoint has were undone; {saved_ref} has them"
                self._journal.record_events(NoteAdded(note))

    def _create_driver(self, elapsed_ms: float) -> Driver:
        driver = Driver(self._journal, self._workflow, self._context.cluster.project_root)
        driver.skip_workspace_check()
        driver.activity.previous_elapsed_ms = elapsed_ms
        return driver

    def _decode_new_events(self, start: int = 0) -> list[Event]:
        commits = self._journal.new_commits[start:]
        return [decode_event(entry)[1] for commit in commits for entry in commit]

    def _push_results(self, log_directory: Path, git_commits: Iterable[str] = ()) -> None:
        root = self._journal.log_directory
        log_commit = self._remote.commit_logs(root, [log_directory, root / "setup"])
        self._retry_call(lambda: self._push_work(log_commit, git_commits))

    def _push_work(self, log_commit: str | None, git_commits: Iterable[str] = ()) -> None:
        """Push the checkpoints that new commits name, which must precede their report."""
        git_commits = list(git_commits)
        for event in self._decode_new_events(self._pushed_count):
            if isinstance(event, events.CheckpointRecorded):
                git_commits += [event.commit, event.branch_commit]
        if git_commits or log_commit:
            self._remote.push_work(self._context.run_id, git_commits, log_commit)
        self._pushed_count = len(self._journal.new_commits)

    def _send_report(self, report: ActivityReport) -> None:
        if report.commit_range.commits or report.result:
            self._context.cluster.connection.report_progress(self._context.run_id, report)
            self._reported_count = report.commit_range.end

    def _build_report(self, result: ActivityResult | None) -> ActivityReport:
        commits = self._journal.new_commits[self._reported_count :]
        commit_range = CommitRange(self._reported_count, commits)
        return ActivityReport(self._context.activity_id, commit_range, result)

    def _retry_call(self, call: Callable[[], _T], timeout_seconds: float | None = None) -> _T:
        """Repeat `call` while Git or Temporal fails, until the activity or the worker stops."""

        def should_give_up(state: tenacity.RetryCallState) -> bool:
            is_overdue = timeout_seconds and (state.seconds_since_start or 0) > timeout_seconds
            return (
                bool(is_overdue)
                or self._context.is_cancelled()
                or self._context.is_worker_stopping()
            )

        return tenacity.Retrying(
            retry=tenacity.retry_if_exception(_is_transient),
            before_sleep=tenacity.before_sleep_log(_logger, logging.WARNING),
            wait=tenacity.wait_exponential(0.25, max=10),
            stop=should_give_up,
            reraise=True,
        )(call)


def get_elapsed_ms(activity: AttemptActivity) -> float:
    """Return how much of the step's timeout has been used. Time in a queue does not count."""
    if activity.acquired_monotonic_ms is None:
        return activity.previous_elapsed_ms
    return time.monotonic() * 1000 - activity.acquired_monotonic_ms


def _build_failure(detail: str) -> ActivityResult:
    status = StatusChanged("paused", "worker_failed", detail)
    return ActivityResult(stop_status=encode_event(now_ms(), status))


def _is_transient(error: BaseException) -> bool:
    return isinstance(error, KxmError) and error.code in ("git_failed", "temporal_unavailable")
