"""Draws the statistics of a workflow's stored runs on its diagram, for `kxm graph --stats`."""

from __future__ import annotations

from kxm_compile.base.errors import KxmError
from kxm_compile.drawing.diagram import Diagram
from kxm_compile.model.workflow import Workflow
from kxm_exec.cli.framework.options import get_workspace_option
from kxm_exec.queries.statistics import compute_statistics
from kxm_exec.queries.statistics_diagram import add_run_statistics
from kxm_exec.queries.statistics_samples import build_period, read_workflow_samples


def add_statistics(
    diagram: Diagram, workflow: Workflow, since_ms: int | None, until_ms: int | None
) -> Diagram:
    """Return `diagram` with the traffic of a period. Raises `run_not_found` if it has no runs."""
    period = build_period(since_ms, until_ms)
    samples = read_workflow_samples(workflow, get_workspace_option(), period)
    if samples is None:
        message = f"--stats needs a stored run of `{workflow.graph.id}` that ended in this period"
        raise KxmError("run_not_found", f"{message}; simulated runs do not count")
    return add_run_statistics(diagram, workflow.graph, compute_statistics(samples))
