"""`Run`: the public operations on one stored run."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, Literal, TypedDict, get_args

from kxm_compile.base.errors import KxmError, UsageError
from kxm_exec.base.clock import now_ms
from kxm_exec.runtime.engine.caller import get_user_name, reject_child_process
from kxm_exec.runtime.engine.engine_selection import Engine, get_replica_marker_path
from kxm_exec.runtime.engine.notifier_process import start_notifier
from kxm_exec.runtime.journal.events import (
    CancelRequested,
    Event,
    Evidence,
    InputReceived,
    RecoveryChosen,
    RunStatus,
    StatusChanged,
)
from kxm_exec.runtime.journal.history import ACTIVE_STATUSES, History
from kxm_exec.runtime.journal.journal import Journal
from kxm_exec.runtime.workspace import locks

if TYPE_CHECKING:
    from kxm_compile.model.workflow import Workflow
    from kxm_exec.runtime.engine.driver import Driver
    from kxm_exec.runtime.journal.workspace_state import Workspace

Recovery = Literal["retry", "fail"]

POLL_SECONDS = 0.05
# A driver that is killed between fork and exec keeps its lock alive in the child for a moment.
LOCK_TIMEOUT_SECONDS = 0.5
CANCEL_TIMEOUT_SECONDS = 30


class ResumeOptions(TypedDict, total=False):
    """The arguments of `Run.drive` and `Run.detach` that say how a stopped run continues."""

    recover: Recovery | None
    step: str | None
    attempt: int | None
    accept_changes: bool
    route: str | None


class Run:
    """A handle on a run. It is not thread-safe: each thread or process opens its own.

    Methods import the compiler only when they need the definition, so that a status loads quickly.
    """

    def __init__(
        self, journal: Journal, project_root: Path, workflow: Workflow | None = None
    ) -> None:
        self.id = journal.row.id
        self.name: str | None = journal.request.get("name")
        self.parent_run_id: str | None = journal.request.get("parentRunId")
        """The id of the run that this one retries."""
        self.engine: Engine = journal.request.get("engine", "local")
        self.journal = journal
        self.history = journal.history
        self.project_root = project_root
        """The directory that holds the project's `.kxm` configuration."""
        self.caller_root = project_root
        """The project's root in the checkout that opened the run, which may be another worktree."""
        self.is_dry_run = False
        """If set, an input, degradation, cancellation or `apply` is only validated."""
        self._workflow = workflow
        self._lock_path = locks.get_owner_lock_path(journal.state_path, self.id)

    @property
    def status(self) -> RunStatus:
        """The status as of the last method call, `refresh` included."""
        return self.history.current_status.status

    @property
    def reason(self) -> str:
        return self.history.current_status.reason

    @property
    def workspace(self) -> Workspace | None:
        """The `mode`, `path`, `branch`, `base_commit` and `head_commit`, or None."""
        return self.history.workspace

    @property
    def working_directory(self) -> Path:
        """The directory in which agents and gates run."""
        workspace = self.workspace
        return (
            workspace.working_directory
            if workspace and workspace.is_worktree
            else self.project_root
        )

    @property
    def is_driven(self) -> bool:
        """Whether a live process owns the run, or Temporal's workers are executing it."""
        if self.engine == "temporal":
            marker_path = get_replica_marker_path(self.journal.state_path, self.id)
            return self.status in ACTIVE_STATUSES and marker_path.exists()
        return locks.is_owned(self._lock_path)

    @property
    def workflow(self) -> Workflow:
        """The definition that the run started with. Raises `store_damaged`."""
        if self._workflow is None:
            from kxm_compile.lowering.snapshot import restore_workflow

            store, row = self.journal.store, self.journal.row
            workflow = restore_workflow(store.read_snapshot(row), self.project_root)
            steps = {attempt.step for attempt in self.history.attempts}
            if not steps.issubset(workflow.graph.nodes_by_id):
                raise store.build_damage_error(row, "its journal names an unknown step")
            self._workflow = workflow
        return self._workflow

    def refresh(self) -> None:
        """Read the events that other processes have committed."""
        self.journal.refresh()

    def preview_history(self) -> History:
        """Return `history`, or a copy with an overdue wait's timeout applied. Writes nothing."""
        if not self.history.is_overdue(now_ms()):
            return self.history
        from kxm_exec.runtime.policy.transitions import preview_expiry

        return preview_expiry(self.workflow, self.history, self.journal.row.created_at)

    def drive(
        self,
        *,
        wait: bool = False,
        recover: Recovery | None = None,
        step: str | None = None,
        attempt: int | None = None,
        accept_changes: bool = False,
        route: str | None = None,
        on_progress: Callable[[], object] = lambda: None,
        should_stop: Callable[[], bool] = lambda: False,
        lock: BinaryIO | None = None,
    ) -> RunStatus:
        """Execute the run until it ends, blocks or waits, and return its status.

        With `wait`, block through approvals and waits, and follow another driver if there is one.
        `on_progress` is called many times a second. Once `should_stop` returns true, child
        processes are terminated and the run is left resumable. `recover` answers a blocked run,
        `route` is the model to retry on, and `accept_changes` records the edits that were made to
        the workspace from outside the run. `step` and `attempt` name the attempt that the caller
        saw. Raises `run_busy`, or the errors of `check_recovery`.
        """
        self.check_recovery(recover, step, attempt, route)
        if self.history.has_ended:
            start_notifier(self.journal, self.project_root)  # A crash may have left some unsent.
            return self.status
        lock = lock or self._acquire_ownership()
        timeout_seconds = (
            math.inf if wait and not (recover or accept_changes) else LOCK_TIMEOUT_SECONDS
        )
        deadline = time.monotonic() + timeout_seconds
        while lock is None:
            if time.monotonic() >= deadline:
                raise self._build_busy_error()
            on_progress()
            if self.history.has_ended or should_stop():
                return self.status
            time.sleep(POLL_SECONDS)
            lock = self._acquire_ownership()
        with lock:
            driver = self._prepare_driver(recover, step, attempt, accept_changes, route)
            driver.drive_run(wait=wait, on_progress=on_progress, should_stop=should_stop)
            if self.history.has_ended:
                self._lock_path.unlink(missing_ok=True)
        # The sender of an input that arrived just now saw a live driver, and so started none.
        self.refresh()
        has_new_input = self.status == "running" and self.history.current_attempt.received_input
        if has_new_input and not should_stop() and (lock := self._acquire_ownership()):
            return self.drive(
                wait=wait, on_progress=on_progress, should_stop=should_stop, lock=lock
            )
        return self.status

    def detach(
        self,
        *,
        wait: bool = False,
        recover: Recovery | None = None,
        step: str | None = None,
        attempt: int | None = None,
        accept_changes: bool = False,
        route: str | None = None,
    ) -> bool:
        """`drive` in a background process. Returns False if the run is driven, ended or blocked."""
        self.check_recovery(recover, step, attempt, route)
        if self.history.has_ended:
            return False
        lock = self._acquire_ownership()
        if lock is None:
            if recover or accept_changes:
                raise self._build_busy_error()
            return False
        from kxm_exec.runtime.engine.background import spawn_driver

        with lock:
            self._prepare_driver(recover, step, attempt, accept_changes, route)
            if self.status == "blocked_uncertain":
                return False
            spawn_driver(self.journal, self.project_root, lock, wait=wait)
        return True

    def check_recovery(
        self,
        action: Recovery | None,
        step: str | None,
        attempt: int | None,
        route: str | None = None,
    ) -> None:
        """Check that the run is at `step` and `attempt`, and that `action` applies there.

        Raises `run_ended`, `run_not_blocked`, `attempt_mismatch`, `step_required` or
        `route_invalid`.
        """
        if action not in (None, *get_args(Recovery)):
            raise UsageError(
                "usage_error", f"invalid recovery `{action}`; expected `retry` or `fail`"
            )
        if route is not None and action != "retry":
            raise UsageError("usage_error", "--route requires --recover retry")
        if (action, step, attempt) == (None, None, None):
            return
        from kxm_exec.runtime.policy.targets import AttemptTarget, check_target

        recovered_attempts = []
        if action:
            self._check_recoverable()
            earlier_attempts = self.history.attempts[:-1]
            recovered_attempts = [earlier for earlier in earlier_attempts if earlier.was_recovered]
        target = AttemptTarget(step, attempt).resolve_alias(self.workflow)
        check_target(target, self.history.current_attempt, recovered_attempts)
        if route is not None and self.status == "blocked_uncertain":
            from kxm_exec.runtime.engine.driver import Driver

            Driver(self.journal, self.workflow, self.project_root).build_route_switches(route)

    def decide(
        self,
        outcome: str = "passed",
        reason: str = "",
        evidence: Evidence | None = None,
        *,
        step: str | None = None,
        attempt: int | None = None,
    ) -> None:
        """Record a decision on the approval. The run continues when it is next driven.

        Raises `attempt_mismatch` if the run is not at `step` and `attempt`, and `step_required` if
        they are omitted and the decision could refer to an earlier attempt.
        """
        reject_child_process("decide")
        received = InputReceived(outcome, reason, evidence or {}, get_user_name())
        self._record_input(None, received, step, attempt)

    def signal(
        self,
        signal: str,
        outcome: str,
        summary: str = "",
        evidence: Evidence | None = None,
        *,
        delivery: str | None = None,
        step: str | None = None,
        attempt: int | None = None,
    ) -> bool:
        """Record a signal, as `decide` does. Returns False for a duplicate `delivery` id.

        Raises `workflow_signal_delivery_conflict` if that delivery had different content.
        """
        received = InputReceived(outcome, summary, evidence or {}, get_user_name(), delivery)
        return self._record_input(signal, received, step, attempt)

    def degrade(self, step: str, key: str, reason: str, *, attempt: int | None = None) -> bool:
        """Degrade a quorum for the step's current or next attempt. Returns False for a repeat.

        Raises `attempt_mismatch` if `attempt` is another one, and `step_required` if it is omitted
        and the quorum was degraded for an earlier attempt.
        """
        from kxm_exec.runtime.policy.inputs import accept_degradation
        from kxm_exec.runtime.policy.targets import AttemptTarget
        from kxm_exec.runtime.workspace.secrets import mask_run_secrets

        reject_child_process("degrade a quorum")
        workflow, target, user = self.workflow, AttemptTarget(step, attempt), get_user_name()
        reason = mask_run_secrets(reason, workflow.graph)
        return self._commit_events(
            lambda: accept_degradation(workflow, self.history, target, key, reason, user)
        )

    def cancel(self) -> bool:
        """Cancel the run, and wait for its processes to exit. Returns False if it had ended."""
        request = CancelRequested(get_user_name())
        was_requested = self._commit_events(lambda: [] if self.history.has_ended else [request])
        if was_requested and not self.is_dry_run:
            # A suspended driver cannot respond. It applies the stored request when it resumes.
            deadline = time.monotonic() + CANCEL_TIMEOUT_SECONDS
            self.drive(wait=True, should_stop=lambda: time.monotonic() > deadline)
        return was_requested

    def diff(self, step: str | None = None) -> str:
        """Return the run's own changes, or those of `step`, as a patch for `git apply`.

        Raises `checkpoints_missing`, `step_unknown` or `git_failed`.
        """
        from kxm_exec.runtime.engine.run_diff import RunDiff

        self.refresh()
        return RunDiff(self.history, self.workflow, self.project_root, step).read_patch(binary=True)

    def apply(self) -> list[str]:
        """Merge the run's changes into the working tree of `caller_root`; return the changed paths.

        Raises `apply_conflict` with the paths in `details["conflicts"]`, `checkpoints_missing`,
        `run_busy` or `checkout_busy`. In each case no file has changed.
        """
        from kxm_exec.runtime.engine.applying import apply_run

        self.check_idle()
        return apply_run(self.journal, self.caller_root, is_dry_run=self.is_dry_run)

    def check_idle(self) -> None:
        """Raise `run_busy` if a driver is executing the run's steps."""
        self.refresh()
        if self.status in ACTIVE_STATUSES and self.is_driven:
            raise self._build_busy_error()

    def _check_recoverable(self) -> None:
        if self.history.has_ended:
            message = (
                f"run {self.id} has ended with the status `{self.status}`, so it cannot be"
                f" recovered; continue from its last step with `kxm runs retry {self.id}`"
            )
            raise KxmError("run_ended", message, status=self.status)
        if self.status == "waiting":
            message = f"the run is waiting, not blocked; see `kxm runs status {self.id}`"
            raise KxmError("run_not_blocked", message, status=self.status)

    def _record_input(
        self, signal: str | None, received: InputReceived, step: str | None, attempt: int | None
    ) -> bool:
        from kxm_exec.runtime.policy.inputs import accept_input
        from kxm_exec.runtime.policy.targets import AttemptTarget, check_target
        from kxm_exec.runtime.workspace.secrets import mask_run_secrets

        graph = self.workflow.graph
        evidence = {}
        for key, values in received.evidence.items():
            # A string is a sequence too, and each character would count as a value.
            texts = [values] if isinstance(values, str) else values
            evidence[key] = [mask_run_secrets(text, graph) for text in texts]
        summary = mask_run_secrets(received.summary, graph)
        masked_input = received._replace(summary=summary, evidence=evidence)
        target = AttemptTarget(step, attempt).resolve_alias(self.workflow)
        observed_attempt = self.history.current_attempt
        awaited_input = self.history.current_status.awaited_input
        was_awaited = bool(awaited_input) and awaited_input["signal"] == signal

        def build_events() -> Sequence[Event]:
            events = accept_input(graph, self.history, signal, masked_input, target, now_ms())
            current_attempt = self.history.current_attempt
            # Another sender may have answered since this object last read the run.
            if was_awaited and not received.delivery_id and current_attempt is not observed_attempt:
                check_target(target, current_attempt, [observed_attempt])
            return events

        return self._commit_events(build_events)

    def _commit_events(self, build_events: Callable[[], Sequence[Event]]) -> bool:
        if self.is_dry_run:
            return bool(build_events())
        return self.journal.record_atomically(build_events)

    def _prepare_driver(
        self,
        action: Recovery | None,
        step: str | None,
        attempt: int | None,
        accept_changes: bool,
        route: str | None,
    ) -> Driver:
        """Return a driver, after crash recovery and `action`. The caller holds the owner lock."""
        from kxm_exec.runtime.engine.driver import Driver

        # Repeated under the lock, since another driver may have advanced the run.
        self.check_recovery(action, step, attempt)
        start_notifier(self.journal, self.project_root, self.workflow)
        driver = Driver(self.journal, self.workflow, self.project_root)
        driver.recover_from_crash()
        if accept_changes:
            reject_child_process("accept changes")
            driver.accept_changes(get_user_name())
        self._record_recovery(driver, action, route)
        return driver

    def _record_recovery(self, driver: Driver, action: Recovery | None, route: str | None) -> None:
        if action and self.status == "blocked_uncertain":
            reject_child_process("recover a run")
            recovery = RecoveryChosen(action, get_user_name())
            switches = [] if route is None else driver.build_route_switches(route)
            events: list[Event] = [recovery, *switches]
            blocked_status = self.history.current_status
            # On Temporal no lock is held, so another user's recovery may be committed first.
            is_recorded = self.journal.record_atomically(
                lambda: (
                    [*events, StatusChanged("queued")]
                    if self.history.current_status is blocked_status
                    else []
                )
            )
            # A Temporal run's switches are retained by each replica that stores them.
            if is_recorded and switches and self.engine == "local":
                from kxm_exec.runtime.workspace.retained_routes import retain_switch

                assert self.workflow.project
                for switch in switches:
                    retain_switch(self.journal.state_path, self.workflow.project, switch)
        elif action == "fail" or route is not None:
            message = f"the run is not blocked; to end it, use `kxm runs cancel {self.id}`"
            raise KxmError("run_not_blocked", message)

    def _acquire_ownership(self) -> BinaryIO | None:
        lock = locks.acquire_ownership(self._lock_path)
        self.refresh()
        return lock

    def _build_busy_error(self) -> KxmError:
        hint = f"follow it with `kxm runs drive {self.id} --wait`"
        return KxmError("run_busy", f"another process is driving this run; {hint}")
