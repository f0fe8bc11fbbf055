"""Checks and stores a new run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, NamedTuple

from kxm_compile.base.errors import UsageError
from kxm_compile.lowering.snapshot import create_snapshot
from kxm_compile.model.workflow import Workflow
from kxm_exec.base.clock import now_ms
from kxm_exec.base.ids import generate_id
from kxm_exec.runtime.engine.engine_selection import Engine, select_engine
from kxm_exec.runtime.engine.run import Run
from kxm_exec.runtime.engine.run_names import check_run_name
from kxm_exec.runtime.journal.events import AttemptStarted, Event, NoteAdded, StatusChanged
from kxm_exec.runtime.journal.serialization import encode_event
from kxm_exec.runtime.policy.limits import RunLimits
from kxm_exec.runtime.policy.parameters import check_parameters
from kxm_exec.runtime.workspace.retained_routes import (
    format_retained_switch,
    read_retained_switches,
)
from kxm_exec.runtime.workspace.secrets import mask_run_secrets
from kxm_exec.runtime.workspace.state_access import check_state_writable
from kxm_exec.runtime.workspace.state_directory import StateDirectory

if TYPE_CHECKING:
    from kxm_exec.runtime.workspace.planning import RetryOrigin


class RetryPoint(NamedTuple):
    """Where in its parent a retry starts."""

    parent_run_id: str
    step: str
    reused_entries: Sequence[tuple[int, Event]]
    origin: RetryOrigin | None
    """None if the parent has no checkpoints."""
    notes: Sequence[str]


class RunRequest(NamedTuple):
    """The arguments of `Runtime.start`."""

    workflow: Workflow
    prompt: str = ""
    trace: str | None = None
    name: str | None = None
    parameters: Mapping[str, str] = MappingProxyType({})
    base: str | None = None
    in_place: bool = False
    engine: Engine | None = None
    """None for the project's."""
    retry_point: RetryPoint | None = None

    def get_engine(self) -> Engine:
        """Return the engine that executes the run. Raises `usage_error`."""
        project = self.workflow.project
        if project is None:
            return "local"
        return select_engine(project, self.engine, is_simulated=self.trace is not None)


def check_request(
    home: StateDirectory, request: RunRequest, *, checks_workspace: bool = True
) -> list[str]:
    """Return the notes for a new run. Writes nothing. Raises `KxmError` if it cannot execute."""
    notes = _check_execution(home, request)
    if checks_workspace and request.trace is None and not request.retry_point:
        from kxm_exec.runtime.workspace.planning import check_workspace

        assert request.workflow.project
        notes += check_workspace(
            request.workflow.project,
            name=request.name,
            base=request.base,
            in_place=request.in_place,
        )
    return notes


def create_run(home: StateDirectory, request: RunRequest) -> Run:
    """Check, store and return a queued run. Raises the errors of `check_request`."""
    workflow, retry_point = request.workflow, request.retry_point
    graph, run_id = workflow.graph, generate_id("run")
    events: list[Event] = [NoteAdded(note) for note in _check_execution(home, request)]
    events.append(AttemptStarted(retry_point.step if retry_point else graph.nodes[0].id, 1))
    assert workflow.project and workflow.project.settings
    home.write_label(workflow.project.settings.id)
    store, snapshot = home.store, create_snapshot(workflow)
    if request.trace is None:
        from kxm_exec.runtime.workspace.planning import plan_workspace

        events += plan_workspace(
            workflow.project,
            home.path,
            run_id,
            name=request.name,
            base=request.base,
            in_place=request.in_place,
            origin=retry_point.origin if retry_point else None,
        )
    events.append(StatusChanged("queued"))
    created_at = now_ms()
    entries = list(retry_point.reused_entries) if retry_point else []
    entries += [(created_at, event) for event in events]
    stored_request = _serialize_request(request)
    switches = read_retained_switches(home.path, workflow.project)
    stored_request["routes"] = [encode_event(0, switch) for switch in switches]
    with store.transaction():
        if request.name is not None:
            check_run_name(home, request.name)  # Again, now that no other process can take it.
        row = store.create_run(run_id, graph.id, snapshot, stored_request, created_at)
        store.append_commit(row, 0, [encode_event(*entry) for entry in entries])
    return Run(home.open_journal(row), home.project_root, workflow)


def _check_execution(home: StateDirectory, request: RunRequest) -> list[str]:
    workflow = request.workflow
    if not workflow.project:
        raise UsageError("project_required", "only a project's workflow can be run")
    check_state_writable(home.store_path)
    check_parameters(request.parameters, lambda text: mask_run_secrets(text, workflow.graph))
    if request.name is not None:
        check_run_name(home, request.name)
    if request.trace is None:
        from kxm_exec.runtime.executors.prerequisites import check_definition, check_prerequisites
        from kxm_exec.runtime.workspace.planning import get_setup_command

        if request.get_engine() == "local":
            setup_argv = get_setup_command(workflow.project, request.base, request.in_place)
            notes = check_prerequisites(workflow, home.project_root, request.prompt, setup_argv)
        else:
            # A worker checks each step's programs and secrets, which this machine need not have.
            notes = check_definition(workflow)
        notes += map(format_retained_switch, read_retained_switches(home.path, workflow.project))
        return [*notes, *request.retry_point.notes] if request.retry_point else notes
    if request.base is not None:
        raise UsageError("usage_error", "a simulated run has no workspace; omit --base")
    from kxm_compile.machine.simulation import simulate

    unused_entries = simulate(workflow, request.trace).unused
    return [f"never used in the trace: {' '.join(unused_entries)}"] if unused_entries else []


def _serialize_request(request: RunRequest) -> dict[str, object]:
    graph = request.workflow.graph
    return {
        "prompt": mask_run_secrets(request.prompt, graph),
        "trace": request.trace,
        "currency": RunLimits.from_workflow(request.workflow).currency,
        "description": graph.description,
        "coordinator": graph.coordinator,
        "name": request.name,
        "engine": request.get_engine(),
        "parameters": dict(request.parameters),
        "parentRunId": request.retry_point.parent_run_id if request.retry_point else None,
    }
