"""The local engine's loop: executes each command that `get_next_command` returns."""

from __future__ import annotations

import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from kxm_compile.model.workflow import Workflow
from kxm_exec.base.clock import now_ms
from kxm_exec.runtime.journal.events import (
    AttemptFinished,
    ChangesAccepted,
    NoteAdded,
    RouteSwitched,
)
from kxm_exec.runtime.journal.journal import Journal
from kxm_exec.runtime.policy import commands
from kxm_exec.runtime.policy.execution_history import AttemptActivity, ExecutionHistory, Instant
from kxm_exec.runtime.policy.next_command import get_next_command
from kxm_exec.runtime.policy.transitions import detect_unsafe_interruption
from kxm_exec.runtime.policy.workspace_commands import insert_checkpoint
from kxm_exec.runtime.workspace.evidence_files import hash_evidence
from kxm_exec.runtime.workspace.retained_routes import retain_switch

if TYPE_CHECKING:
    from kxm_exec.runtime.engine.step_runner import StepRunner
    from kxm_exec.runtime.engine.workspace_runner import WorkspaceRunner

POLL_SECONDS = 0.05


class Driver:
    """Drives one run. Only the process that holds the run's owner lock may create one."""

    def __init__(self, journal: Journal, workflow: Workflow, project_root: Path) -> None:
        self._journal = journal
        self._project_root = self._working_directory = project_root
        workspace = journal.history.workspace
        self._worktree = workspace if workspace and workspace.is_worktree else None
        if self._worktree:
            self._working_directory = self._worktree.working_directory
        request = journal.request
        self._history = ExecutionHistory(
            workflow, journal.history, request["prompt"], request["trace"]
        )
        self._history.parameters = request.get("parameters", {})
        self._history.inherit_switches(request.get("routes", ()))
        self._step_runner: StepRunner | None = None
        self._workspace_runner: WorkspaceRunner | None = None

    @property
    def activity(self) -> AttemptActivity:
        """The unjournaled state of the current attempt."""
        return self._history.activity

    def skip_workspace_check(self) -> None:
        """Declare that the caller has just reset the workspace to its latest checkpoint."""
        self._history.workspace_changes = ""

    def recover_from_crash(self) -> None:
        """Terminate a dead driver's processes, and block the run if a retry would be unsafe."""
        journal = self._journal
        if self._history.limits.max_run_ms is not None:
            journal.record_downtime()
        if journal.process_directory.exists():
            from kxm_exec.runtime.workspace.process_registry import terminate_orphans

            if terminate_orphans(journal.process_directory):
                journal.record_events(NoteAdded("terminated the processes that a dead driver left"))
        if blocked_status := detect_unsafe_interruption(self._history):
            journal.record_events(blocked_status)

    def accept_changes(self, user: str) -> None:
        """Record that `user` accepts the workspace as it is now. Raises `git_failed`."""
        workspace = self._journal.history.workspace
        if self._journal.history.missing_checkout:
            self._journal.record_events(ChangesAccepted(user, [], "", "", ""))
        elif workspace and workspace.is_in_git:
            self._get_workspace_runner().accept_changes(user)

    def build_route_switches(self, route_id: str) -> list[RouteSwitched]:
        """Return the events for `--route`. Raises `route_invalid`."""
        from kxm_exec.runtime.policy.route_recovery import build_operator_switches

        return build_operator_switches(self._history, route_id)

    def drive_run(
        self,
        *,
        wait: bool,
        on_progress: Callable[[], object],
        should_stop: Callable[[], bool],
        should_yield: Callable[[commands.Command], bool] | None = None,
    ) -> None:
        """Execute commands until the run ends, stops, or awaits input while `wait` is false.

        Also returns before the first command for which `should_yield` is true, after the
        checkpoint that another machine needs in order to continue.
        """
        try:
            while True:
                if not self._journal.history.has_ended:
                    on_progress()
                self._update_history(should_stop())
                now = Instant(now_ms(), time.monotonic() * 1000)
                command = get_next_command(self._history, now)
                if should_yield and should_yield(command):
                    command = commands.StopRun()
                    if not self.activity.assigned_call:
                        command = insert_checkpoint(self._history, command)
                self._execute_command(command, now)
                if isinstance(command, commands.StopRun):
                    return
                if isinstance(command, commands.AwaitInput):
                    if not wait:
                        return
                    time.sleep(POLL_SECONDS)
                    self._journal.refresh()
        finally:
            self._release_resources()

    def _update_history(self, is_stop_requested: bool) -> None:
        history = self._history
        history.apply_finished_attempts()
        history.is_stop_requested |= is_stop_requested
        if not history.simulated_results and not history.activity.has_running_processes:
            history.is_checkout_missing = not self._has_checkout()

    def _has_checkout(self) -> bool:
        """A worktree outlives the linked checkout that its run was started from."""
        if self._project_root.is_dir():
            return True
        return bool(self._worktree and Path(self._worktree.plan.git_directory).is_dir())

    def _execute_command(self, command: commands.Command, now: Instant) -> None:
        journal, history = self._journal, self._history
        match command:
            case commands.RecordEvents(events):
                ends_attempt = any(isinstance(event, AttemptFinished) for event in events)
                if ends_attempt and self._step_runner:
                    self._step_runner.finish_attempt()
                journal.record_events(*events)
            case commands.ExpireWait(events):
                journal.record_atomically(
                    lambda: events if journal.history.is_overdue(now.wall_ms) else []
                )
            case commands.HashEvidence(values):
                history.activity.digests[values] = hash_evidence(self._working_directory, values)
            case commands.AwaitInput():
                self._release_resources()
                history.activity = AttemptActivity()
                history.workspace_changes = None
                history.is_workspace_ready = False
            case commands.AwaitTimer():
                self._release_resources()
                history.activity = AttemptActivity()
                time.sleep(POLL_SECONDS)
                journal.refresh()
            case commands.SwitchRoute(event):
                journal.record_events(event)
                if journal.request.get("engine") != "temporal":  # There, each replica retains it.
                    retain_switch(journal.state_path, history.project, event)
                history.activity.acquired_monotonic_ms = now.monotonic_ms
            case commands.StopRun(status):
                if self._step_runner:
                    self._step_runner.stop_processes()
                if status:
                    journal.record_events(status)
            case commands.AcquireResources(is_exclusive):
                if not self._get_step_runner().acquire_resources(is_exclusive):
                    time.sleep(POLL_SECONDS)
                    journal.refresh()
            case commands.CheckChanges():
                self._get_step_runner().check_changes(command)
            case commands.RunGate():
                self._get_step_runner().start_gate(command)
            case commands.CallAgent():
                self._get_step_runner().start_agent_call(command, now)
            case commands.AwaitProcesses():
                self._get_step_runner().await_processes(POLL_SECONDS)
                journal.refresh()
            case commands.StopProcesses(next_command):
                self._get_step_runner().stop_processes()
                history.activity.pending_stop = next_command
            case _:
                self._get_workspace_runner().execute_command(command)

    def _get_workspace_runner(self) -> WorkspaceRunner:
        if self._workspace_runner is None:
            from kxm_exec.runtime.engine.workspace_runner import WorkspaceRunner

            self._workspace_runner = WorkspaceRunner(
                self._journal, self._history, self._project_root
            )
        return self._workspace_runner

    def _get_step_runner(self) -> StepRunner:
        if self._step_runner is None:
            # Imported here, so that a simulated run loads no process or harness code.
            from kxm_exec.runtime.engine.step_runner import StepRunner

            self._step_runner = StepRunner(self._journal, self._history, self._working_directory)
        return self._step_runner

    def _release_resources(self) -> None:
        if self._workspace_runner:
            self._workspace_runner.stop_setup()
        if self._step_runner:
            step_runner, self._step_runner = self._step_runner, None
            step_runner.release_resources()
