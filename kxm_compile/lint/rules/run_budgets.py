"""Reports limits that prevent completion or that make a loop's declared limit unreachable."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from kxm_compile.analysis.budgets import (
    BudgetAnalyzer,
    EdgeUsage,
    get_declared_limit,
    list_back_edges,
)
from kxm_compile.analysis.limit_increases import LimitIncrease, LimitIncreaseSolver
from kxm_compile.base.formatting import format_count, format_list
from kxm_compile.diagnostics.document import Location
from kxm_compile.diagnostics.findings import Edit, Finding, Fix, build_warning
from kxm_compile.lint.rules.undecided import build_undecided_note
from kxm_compile.machine import limits
from kxm_compile.machine.limits import Limit
from kxm_compile.model.graph import Edge
from kxm_compile.model.workflow import Workflow


def build_cannot_complete_warning(workflow: Workflow, analyzer: BudgetAnalyzer) -> Finding:
    """Return the warning for a workflow that no run can complete, with a trace and any fix."""
    graph, document = workflow.graph, workflow.document
    increases = LimitIncreaseSolver(graph).solve_for_completion()
    run = analyzer.find_incomplete_run()
    if limit := run.find_exceeded_limit():
        reason, location = _describe_limit(workflow, limit), _locate_limit(workflow, limit)
    else:
        reason = "no producible outcome leads to a `completed` terminal"
        location = document.locate_key(*graph.nodes[0].key_path[:-1])
    return build_warning(
        "run_cannot_complete",
        f"no run of `{graph.id}` can complete: {reason}",
        location,
        help=_format_increase_hint(increases)
        or "route the last step's `passed` to a `completed` terminal",
        trace=run.trace,
        fix=_build_increase_fix(workflow, increases),
    )


def check_loops(workflow: Workflow, analyzer: BudgetAnalyzer) -> Iterator[Finding]:
    """Yield a finding for each back-edge that no completed run can take up to its limit."""
    solver = None
    for edge in list_back_edges(workflow.graph):
        usage = analyzer.compute_edge_usage(edge)
        if usage.min_count < usage.max_count:
            question = (
                f"how often a completed run can take `{edge.outcome}` in `{edge.source}`: "
                f"it is between {usage.min_count} and {usage.max_count} times"
            )
            yield build_undecided_note(
                question, workflow.document.locate_key(*edge.key_path), edge.source, edge.outcome
            )
        elif usage.min_count < get_declared_limit(edge):
            solver = solver or LimitIncreaseSolver(workflow.graph)
            yield _build_unusable_loop_warning(
                workflow, analyzer, edge, usage, solver.solve_for_edge(edge)
            )


def _build_unusable_loop_warning(
    workflow: Workflow,
    analyzer: BudgetAnalyzer,
    edge: Edge,
    usage: EdgeUsage,
    increases: Sequence[LimitIncrease],
) -> Finding:
    document, usable_count = workflow.document, usage.min_count
    run = analyzer.find_exhausting_run(edge, usage)
    limit = run and run.find_exceeded_limit()
    if limit:
        reason = _describe_limit(workflow, limit)
    elif usable_count:
        reason = f"no run returns to `{edge.source}` again and then completes"
    else:
        reason = "no run that takes it can complete"
    summary = "leads to a retry that cannot finish"
    if edge.limit:
        if usable_count:
            usable_text = f"only {usable_count}"
        else:
            usable_text = "it never" if edge.limit == 1 else "none"
        summary = (
            f"allows {format_count(edge.limit, 'retry', 'retries')}, but {usable_text} can finish"
        )
    alternative = (
        f"lower this limit to {usable_count}" if usable_count else "remove this transition"
    )
    if increases:
        hint = f"{_format_increase_hint(increases)}; or {alternative}"
    else:
        hint = (
            f"{alternative}: found no sufficient increase within the format's limits"
            if limit
            else alternative
        )
    return build_warning(
        "loop_limit_unusable",
        f"`{edge.outcome}` in `{edge.source}` {summary}: {reason}",
        document.locate_value(*limits.get_edge_limit(edge).key_path)
        if edge.limit
        else document.locate_key(*edge.key_path),
        help=hint,
        related=(_locate_limit(workflow, limit, reason),) if limit else (),
        step=edge.source,
        outcome=edge.outcome,
        trace=run.trace if run else None,
        data={"declared": edge.limit, "usable": usable_count},
        fix=_build_increase_fix(workflow, increases),
    )


def _describe_limit(workflow: Workflow, limit: Limit) -> str:
    return limit.format_description() + (
        "" if workflow.document.get(*limit.key_path) else ", by default"
    )


def _locate_limit(workflow: Workflow, limit: Limit, label: str = "") -> Location:
    document = workflow.document
    if document.get(*limit.key_path):
        return document.locate_value(*limit.key_path, label=label)
    if limit.step:
        return document.locate_value(*limit.key_path[:-1], "id", label=label)
    return document.locate_key(*workflow.graph.nodes[0].key_path[:-1], label=label)


def _format_increase_hint(increases: Sequence[LimitIncrease]) -> str:
    """Return a hint that lists `increases`, grouping the steps that need the same increase."""
    steps_by_increase: dict[tuple[str, int], list[str]] = {}
    for limit, new_value in increases:
        setting = f"`{limit.key_path[-1]}`"
        if limit.kind == "run":
            setting = f"the run's {setting}"
        elif limit.kind == "edge":
            setting = f"{setting} of `{limit.outcome}`"
        steps_by_increase.setdefault((setting, new_value), []).extend(filter(None, [limit.step]))
    parts = [
        f"{setting} to {new_value}" + (f" in {format_list(steps)}" if steps else "")
        for (setting, new_value), steps in steps_by_increase.items()
    ]
    return f"raise {', and '.join(parts)}" if parts else ""


def _build_increase_fix(workflow: Workflow, increases: Sequence[LimitIncrease]) -> Fix | None:
    edits = tuple(
        Edit(workflow.document.locate_value(*limit.key_path), new_value)
        for limit, new_value in increases
    )
    return Fix(edits, safe=False) if edits else None
