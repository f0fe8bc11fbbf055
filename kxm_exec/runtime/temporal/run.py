"""`TemporalRun`: the operations of `Run`, on a run that workers execute."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import BinaryIO

from kxm_compile.base.errors import KxmError, UsageError
from kxm_exec.base.clock import now_ms
from kxm_exec.runtime.engine.driver import Driver
from kxm_exec.runtime.engine.run import POLL_SECONDS, Recovery, Run
from kxm_exec.runtime.journal.events import Event, RunStatus, StatusChanged
from kxm_exec.runtime.journal.serialization import encode_event
from kxm_exec.runtime.temporal.messages import CommitRange, RunInput
from kxm_exec.runtime.temporal.replica import Cluster, Replica, ReplicaJournal
from kxm_exec.runtime.temporal.settings import TemporalSettings

MAX_QUERY_INTERVAL_SECONDS = 2
ARCHIVE_TIMEOUT_SECONDS = 30
ARCHIVE_POLL_SECONDS = 2
_logger = logging.getLogger(__name__)


class WorkflowJournal(ReplicaJournal):
    """Reads through queries and appends through updates. Until submitted, it is a local journal."""

    @property
    def is_submitted(self) -> bool:
        return self.replica.get_marker_path(self.row.id).exists()

    def refresh(self) -> None:
        """Apply the workflow's new commits. Raises `temporal_unavailable`."""
        workspace = self.history.workspace
        if not (self._is_loaded and workspace and self.is_submitted):
            super().refresh()
            return
        previous_checkpoint = workspace.checkpoint
        super().refresh()
        if not self.history.has_ended:
            self.pull_commits()
        if workspace.checkpoint != previous_checkpoint:
            # An approval shows the diff. `TemporalRun.synchronize` reports a failed fetch.
            with suppress(KxmError):
                self.fetch_work()

    def submit_run(self) -> None:
        """Push the run's code and record, and start its workflow. It can be repeated."""
        remote, workspace, record = self.cluster.remote, self.history.workspace, self.build_record()
        assert workspace
        if not self.is_submitted:
            plan = workspace.plan
            log_commit = remote.commit_logs(self.log_directory, [self.log_directory])
            commits = [plan.snapshot_commit, plan.commit, plan.branch_commit]
            remote.push_work(self.row.id, commits, log_commit)
            record_commit = remote.push_record(self.row.id, record, replace=False)
            self.replica.write_marker(self.row.id, record_commit)
        run_input = RunInput(
            record["snapshot"], self.row.created_at, record["commits"], self.request["routes"]
        )
        self.cluster.connection.start_workflow(self.row.id, run_input)

    def fetch_work(self) -> None:
        """Fetch the run's checkpoints and logs, and update its local branch."""
        remote, workspace = self.cluster.remote, self.history.workspace
        assert workspace
        remote.fetch_work(self.row.id, self.log_directory)
        branch, commit = workspace.plan.branch, workspace.checkpoint.branch_commit
        # A recovery may have undone the commit that an earlier fetch left on the branch.
        force = self.history.has_ended and self.is_branch_unmodified()
        remote.update_local_branch(branch, commit, force=force)

    def _commit_entries(self, build_entries: Callable[[], Sequence[tuple[int, Event]]]) -> bool:
        if not self.is_submitted:
            return super()._commit_entries(build_entries)
        while True:
            self.refresh()
            if not (entries := build_entries()):
                return False
            commit = [encode_event(*entry) for entry in entries]
            commit_range = CommitRange(self._commit_count, [commit])
            if self.cluster.connection.append_commits(self.row.id, commit_range):
                # As on the local engine, `history` ends with the caller's own events.
                ReplicaJournal(self.replica, self.row).store_commits(commit_range)
                self._commit_count += 1
                for entry in entries:
                    self.history.apply_event(*entry)
                return True
            self.refresh()
            if self._commit_count == commit_range.start:
                raise KxmError("run_ended", f"the workflow of run {self.row.id} has closed")


class TemporalRun(Run):
    """Workers drive the run, so `drive` only follows it, and stopping `drive` stops nothing."""

    journal: WorkflowJournal

    def __init__(self, stored_run: Run) -> None:
        settings = TemporalSettings.from_project(stored_run.workflow.project)
        replica = Replica(Cluster(stored_run.project_root, settings))
        journal = WorkflowJournal(replica, stored_run.journal.row)
        super().__init__(journal, stored_run.project_root, stored_run.workflow)
        self.caller_root = stored_run.caller_root

    def synchronize(self) -> None:
        """Fetch the run's journal, code and logs. A failure is logged as a warning."""
        if not self.journal.is_submitted:
            return
        for fetch_part in (self.refresh, self.journal.fetch_work):
            try:
                fetch_part()
            except KxmError as error:
                _logger.warning("warning: run %s may be out of date here: %s", self.id, error)

    def drive(
        self,
        *,
        wait: bool = False,
        recover: Recovery | None = None,
        step: str | None = None,
        attempt: int | None = None,
        accept_changes: bool = False,
        route: str | None = None,
        on_progress: Callable[[], object] = lambda: None,
        should_stop: Callable[[], bool] = lambda: False,
        lock: BinaryIO | None = None,
    ) -> RunStatus:
        """Resume the run, follow it until it ends, blocks or waits, and return its status."""
        if self.history.has_ended:
            self.check_recovery(recover, step, attempt, route)
            return self.status
        self.detach(
            recover=recover, step=step, attempt=attempt, accept_changes=accept_changes, route=route
        )
        self._follow_run(wait, on_progress, should_stop)
        if self.history.has_ended:
            with suppress(KxmError):
                self._await_archive(should_stop)
                self.journal.replica.import_records(self.id)
        if not should_stop():
            self.synchronize()
        return self.status

    def detach(
        self,
        *,
        wait: bool = False,
        recover: Recovery | None = None,
        step: str | None = None,
        attempt: int | None = None,
        accept_changes: bool = False,
        route: str | None = None,
    ) -> bool:
        """Submit or resume the run. Returns False if it has ended or is blocked."""
        if accept_changes:
            message = "--accept-changes needs the local engine: each worker has its own worktree"
            raise UsageError("usage_error", message)
        self.check_recovery(recover, step, attempt, route)
        if self.history.has_ended:
            return False
        if self.workspace and not self.workspace.is_prepared and self.status == "queued":
            self.journal.submit_run()
        if recover:
            self.refresh()
            self.check_recovery(recover, step, attempt, route)
            driver = Driver(self.journal, self.workflow, self.project_root)
            self._record_recovery(driver, recover, route)
        if self.history.is_paused_for_user:
            self.journal.record_atomically(
                lambda: [StatusChanged("queued")] if self.history.is_paused_for_user else []
            )
        return self.status != "blocked_uncertain"

    def _follow_run(
        self, wait: bool, on_progress: Callable[[], object], should_stop: Callable[[], bool]
    ) -> None:
        changed_at = next_query_at = time.monotonic()
        is_reachable = True
        while not should_stop():
            if time.monotonic() >= next_query_at:
                commit_count = self.journal.commit_count
                is_reachable = self._try_refresh(should_warn=is_reachable)
                if is_reachable and self._has_stopped(wait):
                    return
                now = time.monotonic()
                if self.journal.commit_count > commit_count:
                    changed_at = now
                next_query_at = now + min((now - changed_at) / 4, MAX_QUERY_INTERVAL_SECONDS)
            on_progress()
            time.sleep(POLL_SECONDS)

    def _await_archive(self, should_stop: Callable[[], bool]) -> None:
        """Wait for the branch and the record to be on the remote, but not for notifications."""
        cluster, deadline = self.journal.cluster, time.monotonic() + ARCHIVE_TIMEOUT_SECONDS
        while time.monotonic() < deadline and not should_stop():
            if cluster.connection.await_result(self.id, ARCHIVE_POLL_SECONDS):
                return
            record = cluster.remote.read_record(cluster.remote.fetch_records(self.id)[self.id])
            if len(record["commits"]) >= self.journal.commit_count:
                return

    def _try_refresh(self, *, should_warn: bool) -> bool:
        try:
            self.refresh()
        except KxmError as error:
            if error.code != "temporal_unavailable" or error.details.get("isMissing"):
                raise
            if should_warn:
                _logger.warning("warning: still waiting for run %s: %s", self.id, error)
            return False
        return True

    def _has_stopped(self, wait: bool) -> bool:
        history = self.history
        if history.has_ended or history.cancelled_by:
            return history.has_ended
        if self.status == "waiting":
            return not (wait or history.is_overdue(now_ms()))
        return self.status == "blocked_uncertain" or history.is_paused_for_user
