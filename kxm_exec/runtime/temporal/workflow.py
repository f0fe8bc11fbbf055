"""The Temporal workflow of a run: a loop over `get_next_command` that owns the journal."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from itertools import count

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

from kxm_compile.lowering.snapshot import restore_workflow
from kxm_exec.runtime.journal.events import (
    AttemptFinished,
    CancelRequested,
    CheckpointRecorded,
    Event,
    NoteAdded,
    StatusChanged,
)
from kxm_exec.runtime.journal.history import ACTIVE_STATUSES, History
from kxm_exec.runtime.journal.serialization import decode_event, encode_event
from kxm_exec.runtime.policy import commands
from kxm_exec.runtime.policy.execution_history import (
    AttemptActivity,
    ExecutionHistory,
    Instant,
    RunningCall,
)
from kxm_exec.runtime.policy.next_command import get_next_command
from kxm_exec.runtime.policy.panel_commands import get_max_parallel_calls
from kxm_exec.runtime.policy.transitions import detect_unsafe_interruption
from kxm_exec.runtime.temporal.messages import (
    STALE_JOURNAL,
    WORKFLOW_TYPE,
    ActivityReport,
    ActivityResult,
    AttemptRequest,
    CallRequest,
    CommitRange,
    EncodedCommit,
    JournalPage,
    NotificationRequest,
    RunInput,
    encode_commit,
)
from kxm_exec.runtime.temporal.settings import TemporalSettings
from kxm_exec.runtime.temporal.step_activity import StepActivity
from kxm_exec.runtime.workspace.notification_outbox import get_notification_targets

MAX_PAGE_BYTES = 100_000
MAX_HISTORY_LENGTH = 2000
"""Bounds the replay with which another worker takes over the workflow."""
_TRANSFER_TIMEOUT = timedelta(minutes=30)
_BACKOFF = RetryPolicy(maximum_interval=timedelta(minutes=5))


@workflow.defn(name=WORKFLOW_TYPE, sandboxed=False)
class RunWorkflow:
    """Its workflow id is the run's id."""

    @workflow.init
    def __init__(self, run_input: RunInput) -> None:
        self._commits: list[EncodedCommit] = []
        self._journal = History(run_input.created_at)
        self._notifications: list[asyncio.Task[None]] = []
        self._file_commits: list[str] = []
        # There are no targets yet, because the statuses in `run_input` have been reported.
        self._target_locks: list[asyncio.Lock] = []
        for commit in run_input.commits:
            self._apply_commit(commit)
        self._history = ExecutionHistory(restore_workflow(run_input.snapshot), self._journal)
        self._history.inherit_switches(run_input.inherited_switches)
        self._target_locks = [
            asyncio.Lock() for _ in get_notification_targets(self._history.project)
        ]
        self._settings = TemporalSettings.from_project(self._history.project)
        self._sent_count = len(self._commits)
        self._activities: dict[str, StepActivity] = {}
        self._elapsed_ms = 0.0

    @workflow.run
    async def drive_run(self, run_input: RunInput) -> str:
        """Execute commands until the run ends, archive it, and return its status."""
        execution = asyncio.create_task(self._execute_run())
        try:
            await asyncio.shield(execution)
        except asyncio.CancelledError:
            # A cancellation from Temporal's own UI or CLI ends the run as `kxm runs cancel` does.
            if not self._journal.has_ended:
                self._record_events(CancelRequested("a Temporal client"))
            await execution
        if not self._journal.has_ended:
            workflow.continue_as_new(replace(run_input, commits=self._commits))
        return self._journal.current_status.status

    async def _execute_run(self) -> None:
        """Return when the run has been archived, or must continue as new."""
        while not self._journal.has_ended:
            self._notifications = [task for task in self._notifications if not task.done()]
            has_unjournaled_state = self._notifications or self._elapsed_ms or self._file_commits
            if _is_history_long() and not has_unjournaled_state:
                return
            await self._execute_command(self._get_command())
        await workflow.execute_activity(
            "archive_run",
            self._take_unsent_commits(),
            start_to_close_timeout=_TRANSFER_TIMEOUT,
            heartbeat_timeout=timedelta(milliseconds=self._settings.heartbeat_timeout_ms),
            retry_policy=_BACKOFF,
        )
        await asyncio.gather(*self._notifications)

    @workflow.query
    def read_commits(self, start: int) -> JournalPage:
        """Return a page of the commits from index `start` on."""
        end, byte_count = start, 0
        while end < len(self._commits) and byte_count < MAX_PAGE_BYTES:
            byte_count += len(json.dumps(self._commits[end]))
            end += 1
        return JournalPage(self._commits[start:end], len(self._commits))

    @workflow.update
    def append_commits(self, commit_range: CommitRange) -> None:
        """Record a user's decision, signal, degradation, recovery or cancellation."""
        for commit in commit_range.commits:
            self._apply_commit(commit)

    @append_commits.validator
    def check_commits(self, commit_range: CommitRange) -> None:
        """Refuse commits that their sender validated against an older journal."""
        if commit_range.start != len(self._commits) or self._journal.has_ended:
            raise ApplicationError("the run has advanced", type=STALE_JOURNAL)

    @workflow.signal
    def report_progress(self, report: ActivityReport) -> None:
        """Record an activity's new commits. Those of a superseded activity are dropped."""
        if activity := self._activities.get(report.activity_id):
            for commit in activity.accept_report(report):
                self._apply_commit(commit)

    def _get_command(self) -> commands.Command:
        history, workspace = self._history, self._journal.workspace
        history.apply_finished_attempts()
        # Each activity resets its own worktree to the latest checkpoint.
        history.is_workspace_ready = bool(workspace and workspace.is_prepared)
        history.workspace_changes = ""
        if self._journal.is_paused_for_user and not self._journal.cancelled_by:
            return commands.StopRun()
        return get_next_command(history, Instant(_get_time_ms(), 0))

    async def _execute_command(self, command: commands.Command) -> None:
        match command:
            case commands.RecordEvents(events) | commands.ExpireWait(events):
                self._record_events(*events)
            case commands.AwaitInput():
                await self._await_commit(self._journal.current_status.awaited_input["deadline"])
            case commands.AwaitTimer(until_ms):
                await self._await_commit(until_ms)
            case commands.StopRun(StatusChanged() as status):
                self._record_events(status)
            case commands.StopRun():
                await self._await_commit(None)
            case _:
                await self._execute_attempt()

    async def _await_commit(self, deadline_ms: int | None) -> None:
        commit_count = len(self._commits)
        timeout = None if deadline_ms is None else max(deadline_ms - _get_time_ms(), 1) / 1000
        with suppress(TimeoutError):
            await workflow.wait_condition(
                lambda: len(self._commits) > commit_count, timeout=timeout
            )

    async def _execute_attempt(self) -> None:
        """Schedule the activities for the current attempt's next call, gate or parallel calls."""
        while await self._drive_on_worker() and get_max_parallel_calls(self._history.node) > 1:
            if stop_status := await self._execute_parallel_calls():
                self._elapsed_ms = 0
                self._record_events(stop_status)
                return
            if self._journal.cancelled_by and not self._file_commits:
                return

    async def _drive_on_worker(self) -> bool:
        """Run `execute_attempt`, and return whether it stopped before an agent call."""
        attempt, was_cancelled = self._journal.current_attempt, self._journal.cancelled_by
        request = AttemptRequest(
            self._take_unsent_commits(), self._elapsed_ms, list(self._file_commits)
        )
        activity = self._start_activity(request, f"{attempt.step} #{attempt.number}")
        await workflow.wait_condition(
            lambda: activity.handle.done() or self._journal.cancelled_by != was_cancelled
        )
        await _cancel_activities([activity])
        result, interruption = self._finish_activity(activity), activity.get_interruption()
        if interruption:
            self._elapsed_ms = 0
            self._record_interruption(interruption)
        if result is None:
            return False
        self._elapsed_ms = result.elapsed_ms
        if stop_status := _decode_stop_status(result):
            self._record_events(stop_status)
        return result.allows_more_calls

    async def _execute_parallel_calls(self) -> StatusChanged | None:
        """Run each call as an activity, until `get_next_command` needs the workspace.

        Returns the status with which the run must stop, if a worker could not make its call.
        """
        self._history.activity = state = _build_panel_state()
        activities: dict[int, StepActivity] = {}
        log_numbers = count(len(self._journal.current_attempt.calls) + 1)
        can_start, stop_status = True, None
        while True:
            command = self._get_command()
            if can_start and isinstance(command, commands.CallAgent):
                activities[command.slot_index] = self._start_call(command, next(log_numbers))
                budget = command.call.remaining_budget or 0
                state.running_calls[command.slot_index] = RunningCall(0, budget)
                continue
            if not activities:
                self._history.activity = AttemptActivity()
                return stop_status
            if isinstance(command, commands.CallAgent | commands.AwaitProcesses):
                await self._await_progress(activities.values())
            else:
                can_start = False
                await _cancel_activities(activities.values())
            for slot_index, activity in list(activities.items()):
                if activity.handle.done():
                    del activities[slot_index], state.running_calls[slot_index]
                    result = self._finish_call(activity, slot_index)
                    stop_status = stop_status or _decode_stop_status(result)
                    can_start = can_start and result.allows_more_calls and not stop_status

    def _start_call(self, command: commands.CallAgent, log_number: int) -> StepActivity:
        attempt, workspace = self._journal.current_attempt, self._journal.workspace
        assert workspace
        request = CallRequest(
            self._take_unsent_commits(),
            self._elapsed_ms,
            attempt.sequence_number,
            workspace.checkpoint.commit,
            command.slot_index,
            command.call.remaining_budget,
            log_number,
        )
        summary = f"{attempt.step} #{attempt.number}: {command.prompt_context.agent}"
        return self._start_activity(request, summary)

    def _finish_call(self, activity: StepActivity, slot_index: int) -> ActivityResult:
        if result := self._finish_activity(activity):
            self._elapsed_ms = max(self._elapsed_ms, result.elapsed_ms)
            if result.file_commit:
                self._file_commits.append(result.file_commit)
            return result
        # Parallel calls are read-only, so a lost one is simply made again.
        if interruption := activity.get_interruption():
            node = self._history.node
            subject = f"`{node.members[slot_index]}` in `{node.id}`"
            self._record_events(NoteAdded(f"{subject} was interrupted: {interruption.detail}"))
            if interruption.reason == "worker_failed":
                return ActivityResult(stop_status=encode_event(_get_time_ms(), interruption))
        return ActivityResult(allows_more_calls=True)

    async def _await_progress(self, activities: Collection[StepActivity]) -> None:
        commit_count = len(self._commits)
        await workflow.wait_condition(
            lambda: (
                len(self._commits) > commit_count
                or any(activity.handle.done() for activity in activities)
            )
        )

    def _start_activity(self, request: AttemptRequest | CallRequest, summary: str) -> StepActivity:
        activity = StepActivity(request, summary, self._settings.heartbeat_timeout_ms)
        self._activities[activity.id] = activity
        return activity

    def _finish_activity(self, activity: StepActivity) -> ActivityResult | None:
        if not activity.handle.exception():
            self.report_progress(activity.handle.result())
        del self._activities[activity.id]
        return activity.result

    def _record_interruption(self, status: StatusChanged) -> None:
        is_active = self._journal.current_status.status in ("running", "queued", "paused")
        if self._journal.cancelled_by or not is_active:
            return
        # The worker may have started a process before it could report that status.
        self._record_events(StatusChanged("running"))
        note = NoteAdded(f"`{self._history.node.id}` was interrupted: {status.detail}")
        self._record_events(note, detect_unsafe_interruption(self._history) or status)

    def _take_unsent_commits(self) -> CommitRange:
        """A worker that executed the previous activity needs no others."""
        start, self._sent_count = self._sent_count, len(self._commits)
        return CommitRange(start, self._commits[start:])

    def _record_events(self, *events: Event) -> None:
        self._apply_commit(encode_commit(_get_time_ms(), events))

    def _apply_commit(self, commit: EncodedCommit) -> None:
        self._commits.append(commit)
        for timestamp_ms, event in map(decode_event, commit):
            self._journal.apply_event(timestamp_ms, event)
            if isinstance(event, CheckpointRecorded | AttemptFinished):
                self._file_commits.clear()
            if isinstance(event, StatusChanged) and event.status not in ACTIVE_STATUSES:
                for target_index in range(len(self._target_locks)):
                    request = NotificationRequest(target_index, len(self._journal.events))
                    self._notifications.append(
                        asyncio.create_task(self._send_notification(request))
                    )

    async def _send_notification(self, request: NotificationRequest) -> None:
        """A target gets its notifications in order. One that keeps failing never fails the run."""
        async with self._target_locks[request.target_index]:
            with suppress(ActivityError):
                await workflow.execute_activity(
                    "send_notification",
                    request,
                    start_to_close_timeout=timedelta(minutes=5),
                    heartbeat_timeout=timedelta(milliseconds=self._settings.heartbeat_timeout_ms),
                    retry_policy=RetryPolicy(maximum_attempts=10),
                )


def _build_panel_state() -> AttemptActivity:
    """Return a state in which `get_next_command` only starts, awaits and stops agent calls.

    Its clock stays at 0: workers apply the timeout, because only they know when a call starts.
    """
    state = AttemptActivity()
    state.acquired_monotonic_ms = 0
    state.has_effects = state.are_changes_checked = state.is_checkpoint_current = True
    return state


def _decode_stop_status(result: ActivityResult) -> StatusChanged | None:
    if result.stop_status is None:
        return None
    _, status = decode_event(result.stop_status)
    assert isinstance(status, StatusChanged)
    return status


async def _cancel_activities(activities: Collection[StepActivity]) -> None:
    """Cancel those that are running, and wait for their results, which include their cost."""
    for activity in activities:
        activity.handle.cancel()
    await workflow.wait_condition(lambda: all(activity.handle.done() for activity in activities))


def _is_history_long() -> bool:
    info = workflow.info()
    is_over_limit = info.get_current_history_length() > MAX_HISTORY_LENGTH
    return is_over_limit or info.is_continue_as_new_suggested()


def _get_time_ms() -> int:
    return workflow.time_ns() // 1_000_000
