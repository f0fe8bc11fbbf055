"""The `execute_attempt` activity: the local engine's driver, for at most one gate or agent call."""

from __future__ import annotations

import time
from contextlib import suppress

from kxm_compile.base.errors import KxmError
from kxm_compile.machine.degradation import list_degradable_keys
from kxm_exec.runtime.journal import events
from kxm_exec.runtime.policy import commands
from kxm_exec.runtime.policy.panel_commands import get_max_parallel_calls
from kxm_exec.runtime.temporal.activity_execution import (
    REPORT_INTERVAL_SECONDS,
    ActivityContext,
    ActivityExecution,
    get_elapsed_ms,
)
from kxm_exec.runtime.temporal.file_commits import merge_file_commits
from kxm_exec.runtime.temporal.messages import ActivityResult, AttemptRequest
from kxm_exec.runtime.workspace.changes import format_paths

DEGRADATION_INTERVAL_SECONDS = 1
_WORKFLOW_COMMANDS = (commands.AwaitInput, commands.AwaitTimer, commands.ExpireWait)


class AttemptExecution(ActivityExecution):
    """Drives the attempt until it ends or waits, or until a call needs another activity."""

    def __init__(self, context: ActivityContext, request: AttemptRequest) -> None:
        super().__init__(context)
        self._request = request
        self._next_report_at = self._next_pull_at = self._started_at + REPORT_INTERVAL_SECONDS
        self._has_seen_cancellation = False
        self._can_call_agent = False
        self._has_deferred_call = False

    def _execute_request(self) -> ActivityResult | None:
        with self._hold_lease(self._context.activity_id):
            if not self._retry_preparation(self._check_request):
                return None
            self._retry_preparation(lambda: self._fetch_work(self._request.file_commits))
            if self._request.file_commits:
                self._retry_preparation(self._merge_files)
            self._retry_preparation(self._reset_worktree)
            return self._drive_attempt()

    def _check_request(self) -> bool:
        """Return False if the activity was superseded or cancelled while it waited."""
        self._journal.catch_up(self._request.unsent_commits)
        is_outdated = self._journal.commit_count > self._request.unsent_commits.end
        return not (is_outdated or self._context.is_cancelled())

    def _merge_files(self) -> None:
        base = self._workspace.checkpoint
        git, file_commits = self._remote.checkout.git, self._request.file_commits
        commit, conflicts = merge_file_commits(git, base.commit, file_commits)
        self._journal.record_events(events.CheckpointRecorded(*base._replace(commit=commit)))
        if conflicts:
            note = (
                f"calls on different workers wrote {format_paths(conflicts)}, and the last result"
                f" was kept; the commits {', '.join(file_commits)} have each version"
            )
            self._journal.record_events(events.NoteAdded(note))

    def _drive_attempt(self) -> ActivityResult:
        attempt = self._attempt = self._journal.history.current_attempt
        node = self._workflow.graph.nodes_by_id[attempt.step]
        self._can_call_agent = get_max_parallel_calls(node) == 1
        is_degradable = self._can_call_agent and bool(list_degradable_keys(node))
        driver = self._create_driver(self._request.elapsed_ms)
        if self._request.file_commits:
            # A write without access is then undone, even if the run is being cancelled.
            driver.activity.has_effects = any(
                check.changed_paths for check in attempt.change_checks
            )
        driver.drive_run(
            wait=False,
            on_progress=lambda: self._exchange_commits(is_degradable),
            should_stop=lambda: self._has_seen_cancellation or self._context.is_worker_stopping(),
            should_yield=self._should_yield,
        )
        result = ActivityResult()
        if self._has_deferred_call:
            result = ActivityResult(True, get_elapsed_ms(driver.activity))
        self._push_results(self._journal.get_log_directory(attempt))
        return result

    def _should_yield(self, command: commands.Command) -> bool:
        self._has_deferred_call = False
        if self._journal.history.current_attempt is not self._attempt:
            return True
        if isinstance(command, commands.CallAgent):
            self._has_deferred_call, self._can_call_agent = not self._can_call_agent, False
        return self._has_deferred_call or isinstance(command, _WORKFLOW_COMMANDS)

    def _exchange_commits(self, is_degradable: bool) -> None:
        now = time.monotonic()
        is_newly_cancelled = self._context.is_cancelled() and not self._has_seen_cancellation
        self._has_seen_cancellation |= is_newly_cancelled
        # An outage must not interrupt the step: both calls are repeated later.
        with suppress(KxmError):
            if is_newly_cancelled or (is_degradable and now >= self._next_pull_at):
                self._next_pull_at = now + DEGRADATION_INTERVAL_SECONDS
                self._journal.pull_requests()
            if now >= self._next_report_at and not self._has_results():
                self._next_report_at = now + REPORT_INTERVAL_SECONDS
                self._push_work(None)
                self._send_report(self._build_report(None))

    def _has_results(self) -> bool:
        """A result is reported only after the files and logs that belong to it are pushed."""
        return any(
            isinstance(event, events.AgentCallFinished | events.AttemptFinished)
            for event in self._decode_new_events(self._reported_count)
        )
