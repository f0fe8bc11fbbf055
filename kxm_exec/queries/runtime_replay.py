"""Runtime queries that replay a history through its workflow, and so import the state machine."""

from __future__ import annotations

from kxm_compile.machine import Result, State, advance
from kxm_compile.machine.retries import count_retries
from kxm_compile.machine.trace import TraceEntry
from kxm_compile.model.graph import Graph
from kxm_exec.queries.models import PathTaken
from kxm_exec.runtime import Run
from kxm_exec.runtime.journal.history import History
from kxm_exec.runtime.policy.execution_state import ExecutionState, to_machine_result


def build_path_taken(run: Run) -> PathTaken:
    """Return the definition, finished attempts and current state of `run`."""
    history = run.preview_history()
    entries = [
        TraceEntry(attempt.step, to_machine_result(attempt.result))
        for attempt in history.attempts
        if attempt.result
    ]
    state = ExecutionState.from_history(run.workflow.graph, history).state
    status, reason = history.current_status.status, history.current_status.reason
    if status in ("completed", "failed", "cancelled"):
        state = state.terminate(status, reason)
    return PathTaken(run.workflow, entries, state)


def count_remaining_retries(graph: Graph, history: History) -> dict[str, int]:
    """Return the retries that remain for each outcome of the current step with a back edge."""
    state = ExecutionState.from_history(graph, history).state
    retry_counts = {}
    for outcome, edge in graph.nodes_by_id[state.step].edges.items():
        retry_count = count_retries(graph, state, outcome) if edge.is_back_edge else None
        if retry_count is not None:
            retry_counts[outcome] = retry_count
    return retry_counts


def predict_state(graph: Graph, history: History, outcome: str) -> State:
    """Return the state after the current attempt ends with `outcome`."""
    state = ExecutionState.from_history(graph, history).state
    return advance(graph, state, Result.from_outcome(outcome)).state
