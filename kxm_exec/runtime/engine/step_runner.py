"""Runs the executors of agent and gate steps in local threads, and reports their results."""

from __future__ import annotations

import time
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path

from kxm_compile.base.errors import KxmError
from kxm_exec.runtime.executors import baselines
from kxm_exec.runtime.executors.agent_calls import call_agent
from kxm_exec.runtime.executors.context import StepContext
from kxm_exec.runtime.executors.gates import run_gate
from kxm_exec.runtime.executors.prerequisites import find_step_errors
from kxm_exec.runtime.journal.events import NoteAdded, StatusChanged
from kxm_exec.runtime.journal.journal import Journal
from kxm_exec.runtime.policy.commands import (
    AgentCallResult,
    CallAgent,
    CheckChanges,
    GateResult,
    RunGate,
)
from kxm_exec.runtime.policy.execution_history import ExecutionHistory, Instant, RunningCall
from kxm_exec.runtime.policy.panel_results import validate_call
from kxm_exec.runtime.workspace.logs import create_log_directory
from kxm_exec.runtime.workspace.process_registry import (
    ProcessRegistry,
    terminate_abandoned_processes,
)
from kxm_exec.runtime.workspace.run_queue import RunQueue
from kxm_exec.runtime.workspace.secrets import mask_run_secrets

ExecutorResult = AgentCallResult | GateResult


class StepRunner:
    """Owns a run's locks, threads and child processes. Results go to `history.activity`."""

    def __init__(
        self, journal: Journal, history: ExecutionHistory, working_directory: Path
    ) -> None:
        self._journal = journal
        self._history = history
        self._working_directory = working_directory
        self._queue = RunQueue(journal, history.project)
        self._processes: ProcessRegistry | None = None
        self._futures: list[Future[ExecutorResult]] = []
        max_parallel = max(node.panel.max_parallel for node in history.graph.nodes)
        self._threads = ThreadPoolExecutor(max(max_parallel, 1))

    def acquire_resources(self, is_exclusive: bool) -> bool:
        """Execute `AcquireResources`. Returns False if the run is queued and must try again."""
        history, journal = self._history, self._journal
        if not self._queue.is_waiting:
            errors = find_step_errors(history, self._working_directory)
            if errors:
                status = StatusChanged("paused", "prerequisites_missing", "\n".join(errors))
                history.activity.command_error = status
                return True
        status = self._queue.try_acquire(is_exclusive)
        if status.status == "running":
            terminate_abandoned_processes(journal.process_directory.parent)
            activity = history.activity
            activity.acquired_monotonic_ms = time.monotonic() * 1000 - activity.previous_elapsed_ms
        if status != journal.history.current_status:
            journal.record_events(status)
        return status.status == "running"

    def check_changes(self, command: CheckChanges) -> None:
        """Execute `command`. It is issued again after new results, to delete their baselines."""
        try:
            checks = baselines.check_changes(command, self._build_context())
        except (KxmError, OSError) as error:
            self._report_change_check_error(error)
            return
        if checks:
            self._journal.record_events(*checks)
        else:
            self._history.activity.are_changes_checked = True

    def start_gate(self, command: RunGate) -> None:
        """Start the gate in a thread."""
        self._history.activity.is_gate_running = True
        self._submit_executor(partial(run_gate, command, self._build_context()))

    def start_agent_call(self, command: CallAgent, now: Instant) -> None:
        """Save the call's baseline, and start the call in a thread."""
        context = self._build_context()
        if assigned_call := self._history.activity.assigned_call:
            log_directory = context.log_directory / assigned_call.log_name
            log_directory.mkdir(mode=0o700, parents=True)
        else:
            log_directory = create_log_directory(
                context.log_directory, command.prompt_context.agent
            )
        try:
            baselines.save_baseline(context, log_directory)
        except (KxmError, OSError) as error:
            self._report_change_check_error(error)
            return
        running_call = RunningCall(now.monotonic_ms, command.call.remaining_budget or 0)
        self._history.activity.running_calls[command.slot_index] = running_call
        self._submit_executor(partial(call_agent, command, context, log_directory))

    def await_processes(self, timeout_seconds: float) -> None:
        """Wait up to `timeout_seconds` for an executor to finish, and collect its result."""
        wait(self._futures, timeout_seconds, FIRST_COMPLETED)
        self._collect_results()

    def stop_processes(self) -> None:
        """Terminate the child processes, and collect their results, which include their cost."""
        processes, self._processes = self._processes, None
        if processes is None:
            return
        self._history.activity.was_stopped = True
        processes.stop_event.set()
        wait(self._futures)
        processes.close()
        self._collect_results()

    def finish_attempt(self) -> None:
        """Release the checkout. The run keeps its slot for the next step."""
        self.stop_processes()
        self._queue.release_checkout()

    def release_resources(self) -> None:
        """Terminate the child processes, and release the checkout and the slot."""
        try:
            self.finish_attempt()
        finally:
            self._queue.release_checkout()
            self._queue.release_slot()
            self._threads.shutdown()

    def _submit_executor(self, executor: partial[GateResult] | partial[AgentCallResult]) -> None:
        if self._processes is None:
            self._processes = ProcessRegistry(self._journal.process_directory)
        self._history.activity.mark_process_started()
        self._futures.append(self._threads.submit(executor, self._processes))

    def _collect_results(self) -> None:
        activity = self._history.activity
        for future in [future for future in self._futures if future.done()]:
            self._futures.remove(future)
            result = future.result()
            notes = [NoteAdded(note) for note in result.notes]
            if isinstance(result, AgentCallResult):
                del activity.running_calls[result.call.slot_index]
                self._journal.record_events(validate_call(self._history, result), *notes)
                continue
            activity.is_gate_running = False
            activity.gate_result = result
            # A shutdown that signals both the gate and the driver says nothing about the code.
            activity.was_stopped |= result.status == "crashed"
            if notes:
                self._journal.record_events(*notes)

    def _report_change_check_error(self, error: Exception) -> None:
        detail = mask_run_secrets(str(error), self._history.graph)
        status = StatusChanged("blocked_uncertain", "change_check_failed", detail)
        self._history.activity.command_error = status

    def _build_context(self) -> StepContext:
        history, attempt = self._history, self._journal.history.current_attempt
        return StepContext(
            run_id=self._journal.row.id,
            graph=history.graph,
            project=history.project,
            node=history.node,
            attempt_number=attempt.number,
            parameters=history.parameters,
            workspace_variables=history.workspace_variables,
            working_directory=self._working_directory,
            log_directory=self._journal.get_log_directory(attempt),
        )
