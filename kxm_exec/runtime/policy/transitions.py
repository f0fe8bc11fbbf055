"""The events that end an attempt, or block a run whose attempt was interrupted."""

from __future__ import annotations

from kxm_compile.machine import State, build_error_result
from kxm_compile.machine.limits import format_termination_cause
from kxm_compile.model.graph import Graph
from kxm_compile.model.workflow import Workflow
from kxm_exec.runtime.journal.events import AttemptFinished, AttemptStarted, Event, StatusChanged
from kxm_exec.runtime.journal.history import History
from kxm_exec.runtime.policy.execution_history import ExecutionHistory
from kxm_exec.runtime.policy.execution_state import build_attempt_result
from kxm_exec.runtime.policy.panel_slots import get_panel_slots


def build_finish_events(history: ExecutionHistory, result: AttemptFinished) -> list[Event]:
    """Return `result`, followed by the start of the next attempt or the run's terminal status."""
    next_state = history.get_state_after(result).state
    return [result, _build_next_event(history.graph, result, next_state)]


def build_expiry_events(history: ExecutionHistory, next_status: StatusChanged) -> list[Event]:
    """Return the events that time out a wait. `next_status` applies if the run continues."""
    error = build_error_result(history.node, "step_timeout")
    result = build_attempt_result(error, "no input was received before the deadline")
    events = build_finish_events(history, result)
    if isinstance(events[-1], AttemptStarted):
        events.append(next_status)
    return events


def preview_expiry(workflow: Workflow, history: History, created_at: int) -> History:
    """Return a copy of `history`, whose wait is overdue, with the timeout applied."""
    preview = History(created_at)
    for timestamp_ms, event in history.events:
        preview.apply_event(timestamp_ms, event)
    deadline = preview.current_status.awaited_input["deadline"]
    detail = "a wait timed out while the run had no driver"
    paused = StatusChanged("paused", "deadline_passed", detail)
    for event in build_expiry_events(ExecutionHistory(workflow, preview), paused):
        preview.apply_event(deadline, event)
    return preview


def detect_unsafe_interruption(history: ExecutionHistory) -> StatusChanged | None:
    """Return a `blocked_uncertain` event if retrying the attempt could repeat side effects."""
    node, attempt = history.node, history.journal.current_attempt
    if history.simulated_results or not attempt.is_in_progress or attempt.is_abandoned:
        return None
    if node.kind == "gate":
        assert history.project.gates and node.gate
        is_unsafe = history.project.gates[node.gate].kind == "command"
    else:
        slots = get_panel_slots(node, attempt)
        is_unsafe = node.has_write_access and any(slot.state != "finished" for slot in slots)
    if not is_unsafe:
        return None
    detail = f"`{node.id}` was interrupted, and may have done part of its work"
    return StatusChanged("blocked_uncertain", "interrupted", detail)


def _build_next_event(
    graph: Graph, result: AttemptFinished, state: State
) -> AttemptStarted | StatusChanged:
    if state.status == "running":
        attempt_count = state.attempt_counts[graph.nodes_by_id[state.step].index]
        return AttemptStarted(state.step, attempt_count + 1)
    cause = format_termination_cause(graph, result.outcome, state)
    # For an undeclared outcome, the step's summary explains more than the missing transition.
    summary = result.summary if not cause or state.reason == "outcome_unknown" else ""
    return StatusChanged(state.status, state.reason, "\n".join(filter(None, (summary, cause))))
