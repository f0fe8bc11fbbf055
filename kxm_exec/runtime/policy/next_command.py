"""`get_next_command`: the pure function that decides what a run does next, on any engine."""

from __future__ import annotations

from kxm_compile.machine import Result, build_error_result
from kxm_compile.model.graph import PASSED
from kxm_exec.runtime.journal.events import AttemptFinished, NoteAdded, StatusChanged
from kxm_exec.runtime.policy.commands import (
    AcquireResources,
    AwaitInput,
    AwaitProcesses,
    AwaitTimer,
    CallAgent,
    Command,
    ExpireWait,
    HashEvidence,
    RecordEvents,
    RunGate,
    StopProcesses,
    StopRun,
)
from kxm_exec.runtime.policy.execution_history import ExecutionHistory, Instant
from kxm_exec.runtime.policy.execution_state import build_attempt_result
from kxm_exec.runtime.policy.inputs import build_waiting_status
from kxm_exec.runtime.policy.transitions import (
    build_expiry_events,
    build_finish_events,
    detect_unsafe_interruption,
)
from kxm_exec.runtime.policy.workspace_commands import (
    get_cleanup_command,
    get_preparation_command,
    insert_checkpoint,
)

MAX_START_ERROR_LENGTH = 500
_WORK_COMMANDS = (AwaitProcesses, CallAgent, RunGate)
_RUNNING = StatusChanged("running")
_INTERRUPTED = StatusChanged("paused", "interrupted", "its driver received a stop request")
_CHECKOUT_MOVED = StatusChanged(
    "paused", "checkout_moved", "its checkout is missing; resume it from the new location"
)


def get_next_command(history: ExecutionHistory, now: Instant) -> Command:
    """Return the command that the engine must execute next. Has no side effects."""
    if history.journal.has_ended:
        return get_cleanup_command(history)
    return insert_checkpoint(history, history.activity.pending_stop or _decide_run(history, now))


def _decide_run(history: ExecutionHistory, now: Instant) -> Command:
    command = _get_attempt_command(history, now)
    activity = history.activity
    has_more_work = isinstance(command, _WORK_COMMANDS)
    # Work that ran to its end is recorded before any stop, so that it is not repeated.
    is_concluding = activity.has_effects and not activity.was_stopped and not has_more_work
    is_expiring = isinstance(command, ExpireWait) and not history.journal.was_cancelled_in_time
    may_stop = not (is_concluding or is_expiring)
    if may_stop and (stop_command := _check_stop_conditions(history, now)):
        return stop_command
    if history.is_checkout_missing:
        # Without it, each gate would fail and each locked file would seem to have changed.
        return _pause_run(history, _CHECKOUT_MOVED)
    return command


def _check_stop_conditions(history: ExecutionHistory, now: Instant) -> Command | None:
    if user := history.journal.cancelled_by:
        return StopRun(StatusChanged("cancelled", "operator_cancel", f"cancelled by {user}"))
    if history.is_stop_requested:
        return _pause_run(history, _INTERRUPTED)
    if status := history.limits.check_duration(history.journal, now.wall_ms):
        return StopRun(status)
    return None


def _pause_run(history: ExecutionHistory, status: StatusChanged) -> Command:
    if history.journal.current_status.status in ("waiting", "blocked_uncertain"):
        return StopRun()
    if history.activity.has_running_processes:
        return StopProcesses()
    if history.activity.has_effects:
        return StopRun(detect_unsafe_interruption(history) or status)
    return StopRun(status)


def _get_attempt_command(history: ExecutionHistory, now: Instant) -> Command:
    journal, node, activity = history.journal, history.node, history.activity
    attempt = journal.current_attempt
    if journal.current_status.status == "blocked_uncertain":
        return StopRun()
    if activity.command_error:
        return StopRun(activity.command_error)
    if preparation := get_preparation_command(history):
        return preparation
    if history.simulated_results or attempt.is_abandoned or attempt.received_input:
        return _finish_without_process(history)
    if not node.runs_agents and (status := history.limits.check_spending(journal)):
        return StopRun(status)
    if node.kind in ("approval", "wait"):
        return _get_wait_command(history, now)
    holds_resources = activity.acquired_monotonic_ms is not None
    if attempt.retry_at_ms and (holds_resources or now.wall_ms < attempt.retry_at_ms):
        return AwaitTimer(attempt.retry_at_ms)
    if not holds_resources:
        return AcquireResources(is_exclusive=node.has_write_access)
    # Once a member has replied, the step has started on the plan as it was then.
    if not (activity.has_effects or attempt.replies) and (command := _check_plan(history)):
        return command
    if node.runs_agents:
        # Imported here, so that simulations and status commands load no harness code.
        from kxm_exec.runtime.policy.panel_commands import get_panel_command

        decision = get_panel_command(history, now)
    else:
        decision = _get_gate_command(history)
    if isinstance(decision, AttemptFinished):
        return _finish_attempt(history, decision)
    return decision


def _finish_without_process(history: ExecutionHistory) -> Command:
    if history.journal.current_status.status != "running":
        return RecordEvents([_RUNNING])
    attempt = history.journal.current_attempt
    if history.simulated_results:
        result = history.simulated_results[attempt.sequence_number - 1]
        return RecordEvents(build_finish_events(history, result))
    if attempt.is_abandoned or not attempt.received_input:
        error = build_error_result(history.node, "operator_fail")
        summary = "the attempt was abandoned with `--recover fail`"
        return _finish_attempt(history, build_attempt_result(error, summary))
    received = attempt.received_input
    outcome = Result.from_outcome(received.outcome)
    validator = history.build_evidence_validator()
    evidence = validator.collect_evidence(received.evidence, passed=outcome.passed)
    return _finish_attempt(history, build_attempt_result(outcome, received.summary, evidence))


def _get_wait_command(history: ExecutionHistory, now: Instant) -> Command:
    if history.journal.current_status.status != "waiting":
        status = build_waiting_status(history.build_evidence_validator(), now.wall_ms)
        return _check_plan(history) or RecordEvents([status])
    if history.journal.is_overdue(now.wall_ms):
        return ExpireWait(build_expiry_events(history, _RUNNING))
    return AwaitInput()


def _get_gate_command(history: ExecutionHistory) -> Command | AttemptFinished:
    node, gate_result = history.node, history.activity.gate_result
    assert node.gate
    if gate_result is None:
        return AwaitProcesses() if history.activity.is_gate_running else RunGate(node.gate)
    summary, output = gate_result.summary, gate_result.output
    if gate_result.status == "not_started":
        detail = f"{summary}\n{output[-MAX_START_ERROR_LENGTH:]}".strip()
        return StopRun(StatusChanged("blocked_uncertain", "gate_start_failed", detail))
    if gate_result.status == "timed_out":
        return build_attempt_result(build_error_result(node, "step_timeout"), summary, {}, output)
    if gate_result.status == "crashed":
        return build_attempt_result(build_error_result(node, "gate_crashed"), summary, {}, output)
    if gate_result.status == "succeeded":
        outcome = "repro-missing" if node.expects_failure else PASSED
    else:
        outcome = PASSED if node.expects_failure else node.failure_outcome
    validator = history.build_evidence_validator()
    evidence = validator.collect_evidence(gate_result.evidence or {}, passed=outcome == PASSED)
    return build_attempt_result(Result.from_outcome(outcome), summary, evidence, output)


def _check_plan(history: ExecutionHistory) -> Command | None:
    """Return None if the step may start: it requires no plan, or the plan is unchanged."""
    validator = history.build_evidence_validator()
    values = validator.get_required_plan()
    if values is None:
        return None
    if values not in history.activity.digests:
        return HashEvidence(values)
    result = validator.check_plan(history.activity.digests[values])
    return RecordEvents(build_finish_events(history, result)) if result else None


def _finish_attempt(history: ExecutionHistory, result: AttemptFinished) -> Command:
    if result.outcome != PASSED:
        return RecordEvents(build_finish_events(history, result))
    validator, digests = history.build_evidence_validator(), history.activity.digests
    for values in validator.list_locked_values(result.evidence):
        if values not in digests:
            return HashEvidence(values)
    events = build_finish_events(history, validator.validate_pass(result, digests))
    attempt = history.journal.current_attempt
    has_changes = any(check.changed_paths for check in attempt.change_checks)
    if history.node.has_write_access and attempt.change_checks and not has_changes:
        note = f"`{attempt.step}` #{attempt.number} passed without changing a file"
        events.insert(0, NoteAdded(note))
    return RecordEvents(events)
