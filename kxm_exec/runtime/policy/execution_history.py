"""The input of `get_next_command`: a run's definition, its journal and its current activity."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from kxm_compile.model.graph import Node
from kxm_compile.model.workflow import Workflow
from kxm_exec.runtime.journal.events import AttemptFinished, RouteSwitched, StatusChanged
from kxm_exec.runtime.journal.history import History
from kxm_exec.runtime.journal.serialization import decode_event
from kxm_exec.runtime.policy.commands import GateResult, StopRun
from kxm_exec.runtime.policy.evidence import EvidenceValidator
from kxm_exec.runtime.policy.execution_state import ExecutionState
from kxm_exec.runtime.policy.limits import RunLimits
from kxm_exec.runtime.policy.simulation import build_simulated_results


class Instant(NamedTuple):
    wall_ms: int
    """For deadlines that outlast the driver."""
    monotonic_ms: float
    """For the timeouts of running processes."""


class RunningCall(NamedTuple):
    started_monotonic_ms: float
    reserved_budget: float


class AssignedCall(NamedTuple):
    """The only call that a driver makes, while other machines make the rest of a panel's."""

    slot_index: int
    budget: float | None
    log_name: str


class AttemptActivity:
    """The results of the commands executed for the current attempt, which are not journaled.

    A resumed run starts with none, and so repeats only the commands that have no side effects.
    """

    def __init__(self) -> None:
        self.acquired_monotonic_ms: float | None = None
        """When `AcquireResources` succeeded, less `previous_elapsed_ms`."""
        self.previous_elapsed_ms = 0.0
        """The part of the step's timeout that other machines have used."""
        self.assigned_call: AssignedCall | None = None
        self.digests: dict[tuple[str, ...], str] = {}
        self.are_changes_checked = False
        self.has_effects = False
        """Whether a gate or an agent call has started."""
        self.running_calls: dict[int, RunningCall] = {}
        """By slot index."""
        self.is_gate_running = False
        self.gate_result: GateResult | None = None
        self.was_stopped = False
        """Whether `StopProcesses` or a signal ended a process."""
        self.command_error: StatusChanged | None = None
        """The status for a command that could not be executed."""
        self.is_checkpoint_current = False
        """Whether a checkpoint was attempted since the last process started."""
        self.pending_stop: StopRun | None = None

    @property
    def has_running_processes(self) -> bool:
        return self.is_gate_running or bool(self.running_calls)

    def mark_process_started(self) -> None:
        """Invalidate what was observed of the checkout, which the process may now change."""
        self.has_effects = True
        self.are_changes_checked = False
        self.is_checkpoint_current = False
        self.digests.clear()


class ExecutionHistory:
    """Everything that a decision about a run depends on. Only an engine mutates it."""

    def __init__(
        self, workflow: Workflow, journal: History, prompt: str = "", trace: str | None = None
    ) -> None:
        assert workflow.project
        self.graph = workflow.graph
        self.project = workflow.project
        self.journal = journal
        self.prompt = prompt
        self.parameters: dict[str, str] = {}
        """The values of `--param`, by key."""
        self.inherited_switches: list[RouteSwitched] = []
        """Those of earlier runs, for roles with `revert: never`."""
        self.limits = RunLimits.from_workflow(workflow) if trace is None else RunLimits()
        self.simulated_results: list[AttemptFinished] = []
        if trace is not None:
            self.simulated_results = build_simulated_results(self.graph, trace)
        self.execution = ExecutionState.from_history(self.graph, journal)
        self.activity = AttemptActivity()
        self.is_stop_requested = False
        self.is_checkout_missing = False
        self.is_workspace_ready = False
        self.is_workspace_removed = False
        self.workspace_variables: dict[str, str] = {}
        """The environment variables that direct a child process to the worktree."""
        self.workspace_changes: str | None = None
        """How the workspace differed from its checkpoint on resuming; None until compared."""
        if journal.current_attempt.is_in_progress and self.node.runs_agents:
            self.workspace_changes = ""  # After a crash, the call's own baseline is compared.
        self._attempt = journal.current_attempt
        self._cached_transition: tuple[AttemptFinished, ExecutionState] | None = None

    @property
    def node(self) -> Node:
        """The step of the current attempt."""
        return self.graph.nodes_by_id[self.execution.state.step]

    def inherit_switches(self, entries: Iterable[Any]) -> None:
        """Add the encoded route switches that the run's request has."""
        for _, switch in map(decode_event, entries):
            assert isinstance(switch, RouteSwitched)
            self.inherited_switches.append(switch)

    def build_evidence_validator(self) -> EvidenceValidator:
        """Return the validator for the current attempt."""
        return EvidenceValidator(self.graph, self.journal, self.execution)

    def get_state_after(self, result: AttemptFinished) -> ExecutionState:
        """Return the state after the current attempt's `result`. Each step asks for it twice."""
        if self._cached_transition is None or self._cached_transition[0] is not result:
            self._cached_transition = result, self.execution.apply_result(self.graph, result)
        return self._cached_transition[1]

    def apply_finished_attempts(self) -> None:
        """Advance `execution` past the attempts that have finished since the last call."""
        while self._attempt is not self.journal.current_attempt:
            assert self._attempt.result
            self.execution = self.get_state_after(self._attempt.result)
            self._cached_transition = None
            self._attempt = self.journal.attempts[self._attempt.sequence_number]
            self.activity = AttemptActivity()
