"""The `execute_call` activity: the local engine's driver, for one of a panel's parallel calls."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from kxm_compile.base.errors import KxmError
from kxm_exec.base.clock import now_ms
from kxm_exec.runtime.engine.driver import Driver
from kxm_exec.runtime.journal.events import AgentCallFinished, StatusChanged
from kxm_exec.runtime.journal.serialization import decode_event, encode_event
from kxm_exec.runtime.policy import commands
from kxm_exec.runtime.policy.execution_history import AssignedCall, AttemptActivity
from kxm_exec.runtime.temporal.activity_execution import (
    ActivityContext,
    ActivityExecution,
    get_elapsed_ms,
)
from kxm_exec.runtime.temporal.file_commits import commit_call_files
from kxm_exec.runtime.temporal.messages import ActivityResult, CallRequest
from kxm_exec.runtime.workspace import locks
from kxm_exec.runtime.workspace.secrets import mask_run_secrets
from kxm_exec.runtime.workspace.worktree import Worktree

_CALL_COMMANDS = (
    commands.AcquireResources,
    commands.HashEvidence,
    commands.CheckChanges,
    commands.StopProcesses,
)


class CallExecution(ActivityExecution):
    """Records only the call and its notes. A later `execute_attempt` decides the step."""

    def __init__(self, context: ActivityContext, request: CallRequest) -> None:
        super().__init__(context)
        self._request = request

    def _execute_request(self) -> ActivityResult | None:
        request = self._request
        lease_key = request.attempt_sequence_number, request.checkpoint_commit
        with self._hold_lease(lease_key) as lease, self._own_processes():
            with lease.mutex:
                self._retry_preparation(lambda: self._journal.catch_up(request.unsent_commits))
                if self._is_outdated():
                    return None
                self._retry_preparation(self._fetch_work)
                if not lease.is_reset:
                    self._retry_preparation(self._reset_worktree)
                    lease.is_reset = True
                log_directory = self._select_log_directory()
                driver = self._create_driver(request.elapsed_ms)
                driver.activity.assigned_call = AssignedCall(
                    request.slot_index, request.budget, log_directory.name
                )
                self._drive_while(driver, lambda command: command == commands.PrepareWorkspace())
            self._drive_while(driver, lambda command: _is_part_of_call(driver, command))
            result = ActivityResult(self._allows_more_calls(), get_elapsed_ms(driver.activity))
            with lease.mutex:
                result.file_commit = self._commit_files(driver.activity)
        if driver.activity.command_error:
            result.stop_status = encode_event(now_ms(), driver.activity.command_error)
        self._drop_statuses()
        self._push_results(log_directory, [result.file_commit] if result.file_commit else [])
        return result

    @contextmanager
    def _own_processes(self) -> Iterator[None]:
        """Give the call its own registry, because a driver deletes its registry when it ends."""
        name = f"{self._context.run_id}.{self._context.activity_id}"
        self._journal.process_directory = self._journal.process_directory.with_name(name)
        lock_path = locks.get_owner_lock_path(self._journal.state_path, name)
        lock = locks.acquire_ownership(lock_path)
        assert lock
        with lock:
            try:
                yield
            finally:
                lock_path.unlink()

    def _is_outdated(self) -> bool:
        request, history = self._request, self._journal.history
        return (
            history.current_attempt.sequence_number != request.attempt_sequence_number
            or self._workspace.checkpoint.commit != request.checkpoint_commit
            or history.has_ended
            or self._context.is_cancelled()
        )

    def _select_log_directory(self) -> Path:
        """Return a new path. A lost call may have used the request's number on this machine."""
        attempt = self._journal.history.current_attempt
        agent_id = self._workflow.graph.nodes_by_id[attempt.step].members[self._request.slot_index]
        paths = (
            self._journal.get_log_directory(attempt) / f"{number:03}-{agent_id}"
            for number in count(self._request.log_number)
        )
        return next(path for path in paths if not path.exists())

    def _drive_while(self, driver: Driver, predicate: Callable[[commands.Command], bool]) -> None:
        driver.drive_run(
            wait=False,
            on_progress=lambda: None,
            should_stop=lambda: self._context.is_cancelled() or self._context.is_worker_stopping(),
            should_yield=lambda command: not predicate(command),
        )

    def _commit_files(self, activity: AttemptActivity) -> str | None:
        if not activity.has_effects:
            return None
        worktree = Worktree(self._workspace.plan, self._context.run_id)
        try:
            return commit_call_files(
                self._remote.checkout.git, worktree, self._workspace.checkpoint
            )
        except (KxmError, OSError) as error:
            # The reply is billed, so it is reported whatever else fails.
            detail = mask_run_secrets(str(error), self._workflow.graph)
            activity.command_error = StatusChanged("blocked_uncertain", "workspace_failed", detail)
            return None

    def _allows_more_calls(self) -> bool:
        """A call that a timeout or a limit has prevented or stopped leaves the step to decide."""
        return self._context.is_worker_stopping() or any(
            isinstance(event, AgentCallFinished) and event.exit_kind != "stopped"
            for event in self._decode_new_events()
        )

    def _drop_statuses(self) -> None:
        """A wait for this machine's run slot is not the status of the whole run."""
        self._journal.new_commits = [
            commit
            for commit in self._journal.new_commits
            if not isinstance(decode_event(commit[0])[1], StatusChanged)
        ]


def _is_part_of_call(driver: Driver, command: commands.Command) -> bool:
    if isinstance(command, commands.CallAgent):
        return not driver.activity.has_effects
    if isinstance(command, commands.AwaitProcesses):
        return driver.activity.has_running_processes
    return isinstance(command, _CALL_COMMANDS)
