"""Simulates a run with the outcomes of a trace. Nothing is executed or stored."""

from __future__ import annotations

from dataclasses import dataclass

from kxm_compile.machine import State, StateUpdate, advance
from kxm_compile.machine.trace import TraceEntry, TraceReader
from kxm_compile.model.graph import Graph
from kxm_compile.model.workflow import Workflow


@dataclass(frozen=True, slots=True)
class Simulation:
    """A finished simulated run."""

    walk: tuple[TraceEntry, ...]
    """Each attempt, with its result."""
    updates: tuple[StateUpdate, ...]
    """The state update after each attempt."""
    unused: tuple[str, ...]
    """The trace entries that the run did not consume."""

    @property
    def state(self) -> State:
        return self.updates[-1].state

    @property
    def status(self) -> str:
        return self.state.status

    @property
    def reason(self) -> str:
        """Empty when the run reached a declared terminal."""
        return self.state.reason

    @property
    def path(self) -> list[str]:
        return [entry.step for entry in self.walk]


def simulate(workflow: Workflow | Graph, trace: str = "") -> Simulation:
    """Return the run that follows `trace` to the end. Raises `UsageError` for an invalid trace."""
    graph = workflow.graph if isinstance(workflow, Workflow) else workflow
    reader, state = TraceReader(graph, trace), State.create_initial(graph)
    walk, updates = [], []
    while state.is_running:
        walk.append(TraceEntry(state.step, reader.pop_result(state)))
        updates.append(advance(graph, state, walk[-1].result))
        state = updates[-1].state
    return Simulation(tuple(walk), tuple(updates), tuple(reader.list_unused_entries()))
