"""Draws the statistics of a workflow's runs on its diagram."""

from __future__ import annotations

from kxm_compile.base.formatting import format_count
from kxm_compile.drawing.diagram import Diagram
from kxm_compile.drawing.traffic import StepTraffic, add_traffic
from kxm_compile.model.graph import Graph
from kxm_exec.base.units import format_duration, format_money, format_percentage
from kxm_exec.queries.statistics_models import StepStatistics, WorkflowStatistics


def add_run_statistics(diagram: Diagram, graph: Graph, statistics: WorkflowStatistics) -> Diagram:
    """Return `diagram` with the traffic and the medians of `statistics`."""
    steps = {}
    for step in statistics.steps:
        details = _format_step_summary(step, statistics.currency)
        stop_count = sum(
            ending.run_count
            for ending in statistics.endings
            if ending.step == step.step and ending.reason
        )
        if stop_count:
            details.append(f"{format_count(stop_count, 'run')} stopped here")
        steps[step.step] = StepTraffic(details, step.transition_counts)
    runs = format_count(statistics.run_count, "run")
    summary = f"{runs}, {format_percentage(statistics.completion_rate)} completed"
    return add_traffic(diagram, graph, summary, steps)


def _format_step_summary(step: StepStatistics, currency: str) -> list[str]:
    """Return the lines that describe `step` on a diagram."""
    attempts = format_count(step.attempt_count, "attempt")
    lines = [f"{attempts}, {format_percentage(step.pass_count / step.attempt_count)} passed"]
    medians = []
    if duration := step.usage.duration_ms:
        medians.append(format_duration(duration.median))
    if cost := step.usage.cost:
        medians.append(format_money(cost.median, currency))
    return [*lines, f"median {', '.join(medians)}"] if medians else lines
