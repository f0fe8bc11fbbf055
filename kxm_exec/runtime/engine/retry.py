"""Creates a run that continues from an attempt of another run, which is not modified."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from kxm_compile.base.errors import KxmError, UsageError
from kxm_compile.base.paths import is_project_root
from kxm_compile.lowering.snapshot import restore_workflow
from kxm_compile.machine import State, advance
from kxm_compile.machine.locks import get_locks
from kxm_compile.model.workflow import Workflow
from kxm_exec.base.clock import now_ms
from kxm_exec.runtime.engine.caller import get_user_name, reject_child_process
from kxm_exec.runtime.engine.creation import RetryPoint, RunRequest, create_run
from kxm_exec.runtime.engine.run import Run
from kxm_exec.runtime.engine.run_names import generate_retry_name
from kxm_exec.runtime.journal.events import (
    AttemptsReused,
    AttemptStarted,
    CancelRequested,
    Event,
    NoteAdded,
    StatusChanged,
)
from kxm_exec.runtime.journal.history import Attempt, History
from kxm_exec.runtime.policy.execution_state import to_machine_result
from kxm_exec.runtime.policy.targets import resolve_step
from kxm_exec.runtime.workspace.changes import format_paths
from kxm_exec.runtime.workspace.planning import RetryOrigin
from kxm_exec.runtime.workspace.secrets import get_secret_values
from kxm_exec.runtime.workspace.state_directory import StateDirectory
from kxm_exec.runtime.workspace.working_tree import WorkingTree, locate_plan


def build_retry_request(
    home: StateDirectory,
    parent: Run,
    from_step: str | None,
    reloaded_workflow: Workflow | None,
    keep_changes: bool,
    name: str | None,
) -> RunRequest:
    """Return the request for a retry of `parent`. Raises the errors of `Runtime.retry`."""
    journal, history = parent.journal, parent.history
    if journal.request["trace"] is not None:
        message = "a simulated run has no results to reuse; start another with `kxm run`"
        raise UsageError("retry_unsupported", message)
    parent.check_idle()
    is_in_place = not (history.workspace and history.workspace.is_worktree)
    is_elsewhere = parent.project_root != home.project_root and is_project_root(parent.project_root)
    if is_in_place and is_elsewhere:
        message = f"the run worked in place in {parent.project_root}; retry it from that checkout"
        raise UsageError("retry_unsupported", message)
    attempt = _find_last_entry(parent, from_step)
    if workflow := reloaded_workflow:
        _check_reusable(parent.workflow, workflow, history.attempts[: attempt.sequence_number])
    else:
        workflow = restore_workflow(journal.store.read_snapshot(journal.row), home.project_root)
    notes = [f"this run retries {parent.id} from `{attempt.step}`"]
    origin = None
    if history.workspace and history.workspace.is_in_git:
        checkpoint = None if keep_changes else attempt.start_checkpoint
        origin = RetryOrigin(history.workspace, checkpoint, get_secret_values(workflow.graph))
        if keep_changes:
            reject_child_process("keep a run's changes")
            notes.append(f"{get_user_name()} kept that run's files with --keep-changes")
        elif is_in_place:
            _check_checkout_unchanged(parent, attempt, home.project_root)
    else:
        notes.append("that run has no checkpoints, so this one starts from the checkout as it is")
    if name is None and parent.name:
        name = generate_retry_name(home, parent.name)
    return RunRequest(
        workflow,
        journal.request["prompt"],
        name=name,
        parameters=journal.request.get("parameters", {}),
        in_place=is_in_place,
        engine=parent.engine,
        retry_point=RetryPoint(
            parent.id, attempt.step, _list_reused_entries(history, attempt), origin, notes
        ),
    )


def create_retry(home: StateDirectory, parent: Run, request: RunRequest) -> Run:
    """Store the retry, with copies of the reused attempts' logs, which outlive `parent`."""
    run = create_run(home, request)
    for attempt in run.history.attempts[:-1]:
        source_directory = parent.journal.get_log_directory(attempt)
        if source_directory.exists():
            run.journal.log_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            shutil.copytree(source_directory, run.journal.get_log_directory(attempt))
    return run


def _find_last_entry(parent: Run, step_name: str | None) -> Attempt:
    if step_name is None:
        return parent.history.current_attempt
    step = resolve_step(parent.workflow, step_name).id
    for attempt in reversed(parent.history.attempts):
        if attempt.step == step:
            return attempt
    steps = ", ".join(dict.fromkeys(attempt.step for attempt in parent.history.attempts))
    raise UsageError("step_not_reached", f"the run never reached `{step}`; expected one of {steps}")


def _check_checkout_unchanged(parent: Run, attempt: Attempt, project_root: Path) -> None:
    """Raise `workspace_changed` rather than reset the user's checkout to the attempt's start."""
    assert parent.workspace and attempt.start_checkpoint
    tree = WorkingTree(locate_plan(parent.workspace.plan, project_root), parent.id)
    tree.write_exclude_file()
    if paths := tree.list_changes(attempt.start_checkpoint):
        message = (
            f"the run worked in place, and the checkout has changed since `{attempt.step}` started"
            f" ({format_paths(paths)}); restore {attempt.start_commit}, or add --keep-changes"
        )
        raise KxmError("workspace_changed", message)


def _list_reused_entries(history: History, first_new: Attempt) -> list[tuple[int, Event]]:
    """Return the events of the attempts before `first_new`, without the run's own status."""
    entries: list[tuple[int, Event]] = []
    started_count = 0
    for timestamp_ms, event in history.events:
        started_count += isinstance(event, AttemptStarted)
        if started_count == first_new.sequence_number:
            break
        if not isinstance(event, StatusChanged | CancelRequested | NoteAdded):
            entries.append((timestamp_ms, event))
    return [*entries, (now_ms(), AttemptsReused(get_user_name()))]


def _check_reusable(old: Workflow, new: Workflow, attempts: Sequence[Attempt]) -> None:
    """Raise `reused_step_changed` unless `new` leads through `attempts` with the same results."""
    graph = new.graph
    state = State.create_initial(graph)
    if state.step != attempts[0].step:
        raise _build_changed_error(attempts[0].step, "is no longer the first step")
    for attempt, next_attempt in pairwise(attempts):
        if _get_step_inputs(old, attempt.step) != _get_step_inputs(new, attempt.step):
            raise _build_changed_error(attempt.step, "has changed, or its agent or gate has")
        assert attempt.result
        entry_state = state._replace(step=attempt.step)
        next_state = advance(graph, entry_state, to_machine_result(attempt.result)).state
        if not next_state.is_running or next_state.step != next_attempt.step:
            raise _build_changed_error(attempt.step, f"no longer leads to `{next_attempt.step}`")


def _get_step_inputs(workflow: Workflow, step: str) -> list[object]:
    """Return the parts of the definition that determine the step's result, without locations."""
    node, project = workflow.graph.nodes_by_id[step], workflow.project
    assert project
    locks = get_locks(workflow.graph)
    return [
        workflow.document.data["steps"][node.index],
        [agent.document.data for agent in map(project.agents.get, node.members) if agent],
        project.gates.get(node.gate) if project.gates and node.gate else None,
        {name: lock.key for name, lock in locks.items() if lock.step == step},
    ]


def _build_changed_error(step: str, cause: str) -> KxmError:
    message = (
        f"`{step}` {cause}, so its result cannot be reused; omit --reload, retry --from an earlier"
        " step, or start a new run"
    )
    return KxmError("reused_step_changed", message, step=step)
