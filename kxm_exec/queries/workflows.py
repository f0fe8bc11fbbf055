"""Finds the workflows of both planes, and combines each with its runs and its last commit."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from kxm_compile.base.errors import KxmError
from kxm_compile.diagnostics.diagnostic import Diagnostic
from kxm_compile.drawing.annotation import collect_lint_warnings
from kxm_compile.drawing.diagram import Diagram, build_diagram
from kxm_compile.forecast import Forecast, compute_forecast
from kxm_compile.model.workflow import Workflow
from kxm_compile.pipeline.compiler import compile_file
from kxm_compile.pipeline.loading import load_project_workflow
from kxm_compile.pipeline.project_compiler import compile_project
from kxm_compile.pipeline.sources import get_hub_source
from kxm_exec.hub.model.listing import RunFilter
from kxm_exec.queries.planes import Planes
from kxm_exec.queries.rates import estimate_rates
from kxm_exec.queries.statistics import compute_statistics
from kxm_exec.queries.statistics_diagram import add_run_statistics
from kxm_exec.queries.statistics_models import WorkflowStatistics
from kxm_exec.queries.statistics_samples import read_workflow_samples

_RECENT_RUN_COUNT = 200


class WorkflowAnalysis(NamedTuple):
    diagram: Diagram
    is_linted: bool
    """False for a stored snapshot, which has no source file."""
    findings: list[Diagnostic]
    statistics: WorkflowStatistics | None
    """None if no run has ended, as is `forecast`."""
    forecast: Forecast | None


def list_runtime_workflow_ids(planes: Planes) -> list[str]:
    """Return the ids of the project's workflows, valid or not, with the default one first."""
    if not planes.project_root:
        return []
    unit = compile_project(planes.project_root)
    settings = unit.project.settings if unit.project else None
    default_id = settings.default_workflow if settings else ""
    return sorted(unit.workflow_files, key=lambda name: (name != default_id, name))


def list_hub_workflow_ids(planes: Planes) -> list[str]:
    """Return the ids that the environment configures, and those of the hub's recent runs."""
    workflow_ids = set(_load_configured_hub_workflows())
    if planes.has_hub:
        page = planes.open_hub().list_runs(RunFilter(), None, _RECENT_RUN_COUNT)
        workflow_ids.update(run.header.workflow_id for run in page.runs)
    return sorted(workflow_ids)


def load_workflow(planes: Planes, plane: str, workflow_id: str) -> Workflow:
    """Return a workflow. A hub's is the configured one, or else that of its newest run.

    Raises `LoadError`, `run_workflow_unknown` or `workflow_not_found`.
    """
    if plane == "runtime":
        root = planes.open_runtime().project_root
        return load_project_workflow(root, workflow_id, check_all_workflows=False)
    if workflow := _load_configured_hub_workflows().get(workflow_id):
        return workflow
    hub = planes.open_hub()
    for run in hub.list_runs(RunFilter(definition_id=workflow_id), None, 1).runs:
        if activity := hub.get_activity(run.header.id):
            return activity.path_taken.workflow
    raise KxmError("workflow_not_found", f"the hub has no run of a workflow `{workflow_id}`")


def get_source_path(workflow: Workflow) -> Path | None:
    """Return the project directory or the file of `workflow`; None for a stored snapshot."""
    if workflow.project:
        return workflow.project.root
    path = Path(workflow.document.name)
    return path.absolute() if workflow.document.text and path.is_file() else None


def analyze_workflow(planes: Planes, workflow: Workflow) -> WorkflowAnalysis:
    """Return the findings, the statistics and the forecast. Raises `store_damaged`."""
    is_linted = get_source_path(workflow) is not None
    findings = collect_lint_warnings(workflow) if is_linted else []
    diagram = build_diagram(workflow.graph, findings)
    statistics, forecast = None, None
    if workflow.project:
        planes.open_runtime().synchronize_runs(refreshes_open_runs=False)
    if samples := read_workflow_samples(workflow, planes.hub_workspace):
        statistics = compute_statistics(samples)
        diagram = add_run_statistics(diagram, workflow.graph, statistics)
        rates = estimate_rates(workflow, samples)
        forecast = compute_forecast(workflow, rates) if rates.steps else None
    return WorkflowAnalysis(diagram, is_linted, findings, statistics, forecast)


def _load_configured_hub_workflows() -> dict[str, Workflow]:
    source = get_hub_source(os.environ)
    unit = compile_file(source) if source else None
    return {workflow.graph.id: workflow for workflow in unit.workflows} if unit else {}
