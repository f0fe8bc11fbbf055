"""Formats a workflow's statistics as tables."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from kxm_compile.base.formatting import format_count
from kxm_compile.base.terminal import escape_line
from kxm_exec.base.units import format_duration, format_money, format_percentage
from kxm_exec.cli.framework.tables import format_table
from kxm_exec.queries.statistics_models import (
    Summary,
    UsageSummary,
    WorkflowStatistics,
)

_USAGE_HEADER = ("TIME", "TOKENS IN", "TOKENS OUT", "COST", "TOTAL COST")

_Table = Sequence[Sequence[str]]


def format_statistics(workflow: WorkflowStatistics) -> str:
    """Return the report of `workflow`. A table without rows is omitted."""
    runs = format_count(workflow.run_count, "run")
    completion_rate = format_percentage(workflow.completion_rate)
    completed = f"{workflow.completion_count:,} completed ({completion_rate})"
    lines = [escape_line(f"{workflow.workflow_id}: {runs}, {completed}")]
    for build_table in (
        _build_ending_table,
        _build_limit_table,
        _build_step_table,
        _build_outcome_table,
        _build_route_table,
    ):
        table = build_table(workflow)
        if len(table) > 1:
            lines += ["", *format_table(_drop_empty_columns(table), "  ")]
    return "\n".join([*lines, "", "  Each pair is the median / the 90th percentile."])


def _build_ending_table(workflow: WorkflowStatistics) -> _Table:
    rows = [
        (status, reason, step, *_format_share(run_count, workflow))
        for status, reason, step, run_count in workflow.endings
    ]
    return [("ENDING", "REASON", "AT STEP", "RUNS", "SHARE"), *rows]


def _build_limit_table(workflow: WorkflowStatistics) -> _Table:
    rows = [
        (limit.format_setting(), limit.format_owner(), *_format_share(limit.run_count, workflow))
        for limit in workflow.limits
    ]
    return [("EXHAUSTED LIMIT", "OF", "RUNS", "SHARE"), *rows]


def _build_step_table(workflow: WorkflowStatistics) -> _Table:
    rows = [
        (
            step.step,
            f"{step.attempt_count:,}",
            format_percentage(step.pass_count / step.attempt_count),
            *_format_usage(step.usage, workflow.currency),
        )
        for step in workflow.steps
    ]
    run_row = ("(whole run)", "", "", *_format_usage(workflow.usage, workflow.currency))
    return [("STEP", "ATTEMPTS", "PASSED", *_USAGE_HEADER), *rows, run_row]


def _build_outcome_table(workflow: WorkflowStatistics) -> _Table:
    rows = [("STEP", "ATTEMPT", "OUTCOMES")]
    for step in workflow.steps:
        for number, outcomes in step.outcomes_by_attempt.items():
            counts = ", ".join(f"{outcome} {count:,}" for outcome, count in outcomes.items())
            rows.append((step.step, f"#{number}", counts))
    return rows


def _build_route_table(workflow: WorkflowStatistics) -> _Table:
    rows = [
        (
            step.step,
            route.route,
            f"{route.attempt_count:,}",
            format_percentage(route.pass_count / route.attempt_count),
            "" if route.completion_rate is None else format_percentage(route.completion_rate),
            *_format_usage(route.usage, workflow.currency),
        )
        for step in workflow.steps
        if len(step.routes) > 1
        for route in step.routes
    ]
    return [("STEP", "ROUTE", "ATTEMPTS", "PASSED", "RUN COMPLETED", *_USAGE_HEADER), *rows]


def _drop_empty_columns(table: _Table) -> _Table:
    columns = [column for column in zip(*table, strict=True) if any(column[1:])]
    return list(zip(*columns, strict=True))


def _format_share(run_count: int, workflow: WorkflowStatistics) -> tuple[str, str]:
    return f"{run_count:,}", format_percentage(run_count / workflow.run_count)


def _format_usage(usage: UsageSummary, currency: str) -> tuple[str, ...]:
    return (
        _format_percentiles(usage.duration_ms, format_duration),
        _format_percentiles(usage.input_tokens, "{:,.0f}".format),
        _format_percentiles(usage.output_tokens, "{:,.0f}".format),
        _format_percentiles(usage.cost, lambda cost: format_money(cost, "").rstrip()),
        format_money(usage.cost.total, currency) if usage.cost else "",
    )


def _format_percentiles(summary: Summary | None, format_value: Callable[[float], str]) -> str:
    return f"{format_value(summary.median)} / {format_value(summary.p90)}" if summary else ""
