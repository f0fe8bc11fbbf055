"""The state that replaying a journal yields. It needs no definition, so it loads quickly."""

from __future__ import annotations

from collections.abc import Iterable

from kxm_exec.runtime.journal.events import (
    AgentCallFinished,
    AttemptFinished,
    AttemptsReused,
    AttemptStarted,
    CancelRequested,
    ChangesAccepted,
    ChangesChecked,
    CheckoutReplaced,
    CheckpointRecorded,
    Event,
    InputReceived,
    NoteAdded,
    QuorumDegraded,
    RecoveryChosen,
    RetryScheduled,
    RouteSwitched,
    StatusChanged,
    WorkspacePlanned,
    WorkspacePrepared,
    WorkspaceRestored,
)
from kxm_exec.runtime.journal.workspace_state import Checkpoint, Workspace

ACTIVE_STATUSES = ("running", "queued")
TERMINAL_STATUSES = ("completed", "failed", "cancelled")


class Attempt:
    """One execution of a step."""

    def __init__(self, sequence_number: int, event: AttemptStarted, started_at: int) -> None:
        self.sequence_number = sequence_number
        """The 1-based index among all attempts of the run."""
        self.step = event.step
        self.number = event.attempt
        """The 1-based index among the attempts of `step`."""
        self.started_at = started_at
        self.ended_at: int | None = None
        self.calls: list[AgentCallFinished] = []
        self.change_checks: list[ChangesChecked] = []
        """One for each call whose changes to the checkout are known."""
        self.received_input: InputReceived | None = None
        self.result: AttemptFinished | None = None
        self.is_in_progress = True
        """Whether a side effect may have started without a recorded result."""
        self.was_recovered = False
        self.recovered_call_count = 0
        """How many of `calls` preceded the last `--recover`. Their failures no longer count."""
        self.recovered_counts_by_slot: dict[int, int] = {}
        """Like `recovered_call_count`, for a slot's last route switch or scheduled retry."""
        self.route_switches: list[RouteSwitched] = []
        self.retry_count = 0
        """The retries scheduled since the attempt started, or since the last `--recover`."""
        self.retry_at_ms: int | None = None
        """When the scheduled retry is due; None once it has started."""
        self.is_abandoned = False
        """Whether a user chose `--recover fail`."""
        self.is_reused = False
        """Whether the run that this one retries executed it. Budgets and totals exclude it."""
        self.is_retry_pending = False
        """Whether work is to be repeated, and the workspace has not been restored yet."""
        self.discarded_call_count = 0
        """How many of `calls` preceded the last restore, which undid their work."""
        self.start_checkpoint: Checkpoint | None = None
        self.end_checkpoint: Checkpoint | None = None

    @property
    def start_commit(self) -> str | None:
        """The commit with the files that the attempt started from; None outside Git."""
        return self.start_checkpoint.commit if self.start_checkpoint else None

    @property
    def end_commit(self) -> str | None:
        """The commit with the files that the attempt left; None until there is one."""
        return self.end_checkpoint.commit if self.end_checkpoint else None

    def is_failure_recovered(self, call_index: int) -> bool:
        """Return whether a recovery, route switch or retry followed `calls[call_index]`."""
        slot_count = self.recovered_counts_by_slot.get(self.calls[call_index].slot_index, 0)
        return call_index < max(self.recovered_call_count, slot_count)

    def repeat_slots(self, slot_indexes: Iterable[int]) -> None:
        """Make the slots pending again, once the workspace is restored."""
        self.recovered_counts_by_slot |= dict.fromkeys(slot_indexes, len(self.calls))
        self.is_retry_pending = True

    @property
    def replies(self) -> list[AgentCallFinished]:
        """The last reply of each panel slot, in slot order."""
        calls = self.calls[self.discarded_call_count :]
        latest = {call.slot_index: call for call in calls if call.exit_kind == "replied"}
        return [latest[slot_index] for slot_index in sorted(latest)]


class History:
    """A run's attempts, status and totals."""

    def __init__(self, created_at: int) -> None:
        self.events: list[tuple[int, Event]] = []
        self.attempts: list[Attempt] = []
        self.current_status = StatusChanged("queued")
        self.updated_at = created_at
        self.queued_at: int | None = created_at
        """When the status last became `queued`; None for any other status."""
        self.cancelled_by: str | None = None
        self.was_cancelled_in_time = False
        """Whether a cancellation was requested before the deadline of a wait."""
        self.route_switches: list[RouteSwitched] = []
        self.degradations: list[QuorumDegraded] = []
        self.notes: list[str] = []
        self.workspace: Workspace | None = None
        """None for a simulated run, and for one from store version 1, which uses the checkout."""
        self.accepted_changes: list[ChangesAccepted] = []
        self.missing_checkout: str | None = None
        """The checkout that the run worked in, until a user accepts the one that replaced it."""
        self.cost = 0.0
        self.unpriced_call_count = 0
        self.agent_ms = 0
        self._running_ms = 0
        self._status_changed_at = created_at

    @property
    def has_ended(self) -> bool:
        return self.current_status.status in TERMINAL_STATUSES

    @property
    def is_paused_for_user(self) -> bool:
        """Whether the run is paused by a cause that another driver would meet too."""
        status = self.current_status
        return status.status == "paused" and status.reason != "interrupted"

    @property
    def current_attempt(self) -> Attempt:
        """The last attempt. A run is created with its first."""
        return self.attempts[-1]

    @property
    def own_attempts(self) -> list[Attempt]:
        """The attempts that are not reused. Their numbers start at 1."""
        return [attempt for attempt in self.attempts if not attempt.is_reused]

    def get_running_ms(self, now_ms: int) -> int:
        """Return the time that counts toward `maxRunDurationMs`."""
        if self.current_status.status == "running":
            return self._running_ms + now_ms - self._status_changed_at
        return self._running_ms

    def is_overdue(self, now_ms: int) -> bool:
        """Return whether the run waits for an input whose deadline has passed."""
        deadline = self.current_status.awaited_input.get("deadline")
        if deadline is None or self.current_attempt.received_input:
            return False
        return bool(now_ms >= deadline)

    def get_degraded_keys(self, step: str, attempt: int) -> set[str]:
        """Return the evidence keys whose quorum is degraded for `attempt` of `step`."""
        return {
            degradation.key
            for degradation in self.degradations
            if (degradation.step, degradation.attempt) == (step, attempt)
        }

    def apply_event(self, timestamp_ms: int, event: Event) -> None:
        """Append `event`, and update the state from it."""
        self.events.append((timestamp_ms, event))
        self.updated_at = timestamp_ms
        match event:
            case AttemptStarted():
                self.attempts.append(Attempt(len(self.attempts) + 1, event, timestamp_ms))
                self._restart_from_checkpoint()
            case AttemptFinished():
                attempt = self.current_attempt
                attempt.result, attempt.ended_at = event, timestamp_ms
                attempt.end_checkpoint = self._get_checkpoint()
            case AgentCallFinished():
                self._apply_call(event)
            case ChangesChecked():
                self.current_attempt.change_checks.append(event)
            case StatusChanged():
                self._apply_status(timestamp_ms, event)
            case InputReceived():
                self.current_attempt.received_input = event
            case RecoveryChosen():
                attempt = self.current_attempt
                attempt.was_recovered = True
                attempt.recovered_call_count = len(attempt.calls)
                attempt.is_abandoned = event.action == "fail"
                attempt.is_retry_pending = event.action == "retry"
                attempt.retry_count = 0
            case RouteSwitched():
                self.route_switches.append(event)
                self.current_attempt.route_switches.append(event)
                self.current_attempt.repeat_slots([event.slot_index])
            case RetryScheduled():
                self.current_attempt.retry_count += 1
                self.current_attempt.retry_at_ms = event.retry_at_ms
                self.current_attempt.repeat_slots(event.slot_indexes)
            case QuorumDegraded():
                self.degradations.append(event)
            case CancelRequested():
                self.cancelled_by = event.user
                self.was_cancelled_in_time |= not self.is_overdue(timestamp_ms)
            case AttemptsReused():
                self._apply_reuse(timestamp_ms)
            case NoteAdded():
                self.notes.append(event.text)
            case CheckoutReplaced():
                self.missing_checkout = event.old_root
            case ChangesAccepted() if self.missing_checkout:
                self.accepted_changes.append(event)
                self.missing_checkout = None
            case WorkspacePlanned():
                self.workspace = Workspace(event)
                self._restart_from_checkpoint()
            case (
                WorkspacePrepared() | CheckpointRecorded() | WorkspaceRestored() | ChangesAccepted()
            ):
                self._apply_workspace_event(event)

    def _get_checkpoint(self) -> Checkpoint | None:
        return self.workspace.checkpoint if self.workspace and self.workspace.is_in_git else None

    def _restart_from_checkpoint(self) -> None:
        if self.workspace and self.attempts:
            self.current_attempt.start_checkpoint = self._get_checkpoint()
            self.current_attempt.end_checkpoint = None

    def _apply_workspace_event(self, event: Event) -> None:
        workspace, attempt = self.workspace, self.current_attempt
        if workspace is None or attempt.start_checkpoint is None:
            raise ValueError(f"{type(event).__name__} precedes WorkspacePlanned")
        attempt.is_retry_pending &= isinstance(event, WorkspacePrepared)
        match event:
            case WorkspacePrepared():
                workspace.is_prepared = True
            case CheckpointRecorded():
                workspace.checkpoint = attempt.end_checkpoint = Checkpoint(*event)
            case WorkspaceRestored():
                workspace.checkpoint = attempt.start_checkpoint
                attempt.end_checkpoint = None
                attempt.discarded_call_count = len(attempt.calls)
            case ChangesAccepted():
                self.accepted_changes.append(event)
                workspace.checkpoint = Checkpoint(event.commit, event.branch_commit, event.branch)
                self._restart_from_checkpoint()

    def _apply_reuse(self, timestamp_ms: int) -> None:
        for attempt in self.attempts:
            attempt.is_reused = True
        self.degradations.clear()
        self.route_switches.clear()
        self.cost = 0.0
        self.unpriced_call_count = self.agent_ms = self._running_ms = 0
        self._status_changed_at = timestamp_ms

    def _apply_call(self, call: AgentCallFinished) -> None:
        self.current_attempt.calls.append(call)
        self.agent_ms += call.duration_ms
        if call.cost is None:
            self.unpriced_call_count += 1
        else:
            self.cost += call.cost
        if call.changed_paths is not None:
            check = ChangesChecked(call.agent, call.log_name, call.changed_paths)
            self.current_attempt.change_checks.append(check)

    def _apply_status(self, timestamp_ms: int, event: StatusChanged) -> None:
        self.queued_at = (self.queued_at or timestamp_ms) if event.status == "queued" else None
        self._running_ms = self.get_running_ms(timestamp_ms)
        self._status_changed_at = timestamp_ms
        self.current_status = event
        attempt = self.current_attempt
        attempt.is_in_progress = event.status == "running"
        if attempt.is_in_progress:
            attempt.retry_at_ms = None
        if self.has_ended and attempt.ended_at is None:
            attempt.ended_at = timestamp_ms
