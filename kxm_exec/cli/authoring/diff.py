"""The handler of `kxm diff`."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import click

from kxm_compile.base.errors import UsageError
from kxm_compile.base.formatting import format_list
from kxm_compile.base.terminal import escape_line
from kxm_compile.diff.comparison import compare_versions
from kxm_compile.diff.results import Comparison, RunBounds, WorkflowComparison
from kxm_compile.reporting.comparison import (
    ComparisonReport,
    Figure,
    render_comparison_markdown,
    render_comparison_text,
)
from kxm_exec.base.redaction import find_secret_values, is_credential_like, redact_text
from kxm_exec.base.units import format_duration, format_money
from kxm_exec.cli.authoring.diff_forecasts import (
    check_rates_file,
    compute_forecasts,
    list_forecast_figures,
)
from kxm_exec.cli.authoring.diff_versions import load_source, resolve_versions
from kxm_exec.cli.framework.options import enable_json_output, is_dry_run, is_json_output
from kxm_exec.cli.framework.output import ExitCode, is_color_enabled, print_result

_UNBOUNDED = "unbounded"


def compare_definitions(
    old: str | None,
    new: str | None,
    check: bool,
    output_format: str,
    output_file: str | None,
    workflow_id: str | None,
    paths: tuple[str, ...],
    rates_file: str | None,
) -> None:
    """Print the changes from `old` to `new`. With `check`, exit 1 if any of them weakens."""
    if output_format == "json":
        enable_json_output()
    old_source, new_source = resolve_versions(old, new, paths)
    secrets = list(filter(is_credential_like, find_secret_values(os.environ)))
    redact = partial(redact_text, secrets=secrets)
    comparison = compare_versions(
        load_source(old_source), load_source(new_source), workflow_id, redact
    )
    if rates_file is not None:
        check_rates_file(comparison, rates_file)
    fields, figures = comparison.to_json(), {}
    for index, workflow in enumerate(comparison.workflows):
        if workflow.changes:
            figures[index] = list(_list_bound_figures(workflow))
            if forecasts := compute_forecasts(workflow, rates_file):
                before, after = forecasts
                figures[index] += list_forecast_figures(before, after)
                forecast_fields = {"before": before.to_json(), "after": after.to_json()}
                fields["workflows"][index]["forecast"] = forecast_fields
    if output_file:
        _draw_comparison(comparison, Path(output_file))
        fields["file"] = output_file
    report = ComparisonReport(comparison, old_source.name, new_source.name, figures)
    if output_format == "markdown":
        text = render_comparison_markdown(report)
    else:
        text = render_comparison_text(report, color=is_color_enabled(sys.stdout))
    is_failure = check and comparison.weakens
    print_result(text, ok=not is_failure, old=old_source.name, new=new_source.name, **fields)
    sys.exit(ExitCode.FAILED if is_failure else ExitCode.OK)


def _list_bound_figures(workflow: WorkflowComparison) -> Iterator[Figure]:
    before, after = _format_bounds(workflow.old_bounds), _format_bounds(workflow.new_bounds)
    for name in before | after:
        values = before.get(name, "none"), after.get(name, "none")
        if set(values) - {_UNBOUNDED, "none"}:
            yield Figure(name, *values)


def _format_bounds(bounds: RunBounds | None) -> dict[str, str]:
    if bounds is None:
        return {}
    calls, work_ms, cost = bounds.agent_calls, bounds.work_ms, bounds.cost
    count = {"max attempts": bounds.attempts} if calls is None else {"max agent calls": calls}
    return {
        **{name: f"{value:,}" for name, value in count.items()},
        "max time in agents and gates": _UNBOUNDED if work_ms is None else format_duration(work_ms),
        "cost limit": _UNBOUNDED if cost is None else format_money(cost, bounds.currency),
    }


def _draw_comparison(comparison: Comparison, path: Path) -> None:
    """Draw the only changed workflow. Raises `UsageError` for several, or an unknown format."""
    from kxm_compile.drawing import render_diagram
    from kxm_compile.drawing.comparison import build_comparison_diagram
    from kxm_exec.cli.authoring.graph import infer_diagram_format, write_diagram

    changed = [workflow for workflow in comparison.workflows if workflow.changes]
    if len(changed) > 1:
        names = format_list(workflow.id for workflow in changed)
        message = f"--output draws one workflow, but {names} changed; select one with --id"
        raise UsageError("workflow_required", message)
    try:
        diagram_format = infer_diagram_format(path)
    except UsageError as error:  # Its hint names `--format`, which has another meaning here.
        message = f"--output {path.name} must end in .svg, .png, .dot or .mmd"
        raise UsageError(error.code, message) from None
    diagram = build_comparison_diagram((changed or comparison.workflows)[0])
    write_diagram(path, render_diagram(diagram, diagram_format))
    if not is_json_output():
        verb = "would write" if is_dry_run() else "wrote"
        click.echo(escape_line(f"{verb} {path}"), err=True)
