"""The forecasts that `kxm diff` shows for both versions of a workflow."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from kxm_compile.base.formatting import format_list
from kxm_compile.base.paths import find_project_root
from kxm_compile.diagnostics.errors import LoadError
from kxm_compile.diff.matching import match_sides
from kxm_compile.diff.results import Comparison, WorkflowComparison
from kxm_compile.model.workflow import Workflow
from kxm_compile.reporting.comparison import Figure
from kxm_exec.base.units import format_duration, format_money, format_probability
from kxm_exec.cli.framework.options import get_workspace_option

if TYPE_CHECKING:
    from kxm_compile.forecast import Forecast, Rates


def check_rates_file(comparison: Comparison, rates_file: str) -> None:
    """Raise `LoadError` for each part of the file that no compared workflow accepts."""
    from kxm_compile.forecast import load_rates

    versions = [version for item in comparison.workflows for version in (item.new, item.old)]
    errors = []
    for workflow in filter(None, versions):
        try:
            load_rates(rates_file, workflow)
            return
        except LoadError as error:
            errors.append({item.source_range: item for item in error.diagnostics})
    common = [item for key, item in errors[0].items() if all(key in other for other in errors)]
    if common:
        raise LoadError(common)


def compute_forecasts(
    comparison: WorkflowComparison, rates_file: str | None
) -> tuple[Forecast, Forecast] | None:
    """Return the forecasts before and after, or None without rates.

    Raises `LoadError` if `rates_file` is invalid.
    """
    old, new = comparison.old, comparison.new
    if not (old and new):
        return None
    # The root of a revision's project is a temporary directory, which has no runs.
    roots = (workflow.project.root for workflow in (new, old) if workflow.project)
    project_root = next(filter(Path.exists, roots), None) or find_project_root(Path())
    old_rates, new_rates = (_read_rates(item, rates_file, project_root) for item in (old, new))
    rates = new_rates or old_rates
    if rates is None:
        return None
    from kxm_compile.forecast import compute_forecast

    old_steps = dict(old_rates.steps) if old_rates else {}
    new_steps = dict(new_rates.steps) if new_rates else {}
    # The rates name a renamed step by only one of its ids.
    for old_id, new_id in match_sides(old, new)[0].new_ids["step"].items():
        if step_rates := old_steps.get(old_id) or new_steps.get(new_id):
            old_steps.setdefault(old_id, step_rates)
            new_steps.setdefault(new_id, step_rates)
    if not (old_steps and new_steps):
        return None
    return (
        compute_forecast(old, replace(rates, steps=old_steps)),
        compute_forecast(new, replace(rates, steps=new_steps)),
    )


def list_forecast_figures(before: Forecast, after: Forecast) -> list[Figure]:
    """Return the completion probability, the means, and the steps that have no rates.

    A forecast that did not change is a single figure.
    """
    old_values, new_values = _format_forecast(before), _format_forecast(after)
    figures = [Figure(name, old_values[name], new_values[name]) for name in new_values]
    if old_values == new_values:
        summary = f"{format_probability(after.completion_probability)} completion"
        figures = [Figure("forecast", summary, summary)]
    if before.unrated_steps or after.unrated_steps:
        steps = format_list(before.unrated_steps), format_list(after.unrated_steps)
        figures.append(Figure("steps without rates", *steps))
    return figures


def _read_rates(workflow: Workflow, rates_file: str | None, root: Path | None) -> Rates | None:
    if rates_file is None:
        from kxm_exec.queries.rates import read_stored_rates

        return read_stored_rates(workflow, get_workspace_option(), project_root=root)
    from kxm_compile.forecast import load_rates

    rates = load_rates(rates_file, workflow, ignore_unknown=True)
    return rates if rates.steps else None


def _format_forecast(forecast: Forecast) -> dict[str, str]:
    completion = format_probability(forecast.completion_probability)
    if interval := forecast.completion_interval:
        completion += f" (95% interval {' to '.join(map(format_probability, interval))})"
    return {
        "completion probability": completion,
        "expected cost": format_money(forecast.cost.mean, forecast.currency),
        "expected time": format_duration(forecast.duration_ms.mean),
        "expected agent calls": f"{forecast.agent_calls.mean:.1f}",
    }
