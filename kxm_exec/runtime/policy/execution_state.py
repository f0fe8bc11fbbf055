"""A run's state in its graph, computed from its finished attempts."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from kxm_compile.machine import Result, State, advance
from kxm_compile.machine.locks import get_locks
from kxm_compile.model.graph import PASSED, Graph
from kxm_exec.runtime.journal.events import AttemptFinished, Evidence
from kxm_exec.runtime.journal.history import History


class ExecutionState(NamedTuple):
    state: State
    evidence_digests: Mapping[str, Any]
    """The `values` and `hash` of each closed lock, by its name in `get_locks`."""

    @classmethod
    def from_history(cls, graph: Graph, history: History) -> ExecutionState:
        execution = cls(State.create_initial(graph), {})
        for attempt in history.attempts:
            if attempt.result:
                execution = execution.apply_result(graph, attempt.result)
            if attempt.is_reused:
                # It consumes no budget: the next step is entered with every counter at 0.
                next_step = history.attempts[attempt.sequence_number].step
                fresh_state = State.create_initial(graph)._replace(step=next_step)
                execution = execution._replace(state=fresh_state)
        return execution

    def apply_result(self, graph: Graph, result: AttemptFinished) -> ExecutionState:
        """Return the state after `result`. A back-edge reopens the locks that it goes back over."""
        update = advance(graph, self.state, to_machine_result(result))
        digests = {**self.evidence_digests, **result.evidence_digests}
        if digests and update.edge and update.edge.is_back_edge:
            target = graph.nodes_by_id[update.edge.target]
            for name, lock in get_locks(graph).items():
                if target.index <= graph.nodes_by_id[lock.step].index:
                    digests.pop(name, None)
        return ExecutionState(update.state, digests)


def to_machine_result(result: AttemptFinished) -> Result:
    """Return `result` as the input of `advance`."""
    return Result(result.outcome, result.outcome == PASSED, result.unhandled_reason)


def build_attempt_result(
    result: Result, summary: str, evidence: Evidence | None = None, output: str = ""
) -> AttemptFinished:
    """Return the event that records `result`."""
    return AttemptFinished(result.outcome, result.unhandled_reason, summary, evidence or {}, output)
