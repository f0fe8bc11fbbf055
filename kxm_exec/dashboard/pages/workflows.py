"""A workflow's analysis, its uncommitted changes and an interactive walk."""

from __future__ import annotations

from typing import NamedTuple

from aiohttp import web

from kxm_compile.base.errors import KxmError
from kxm_compile.drawing.comparison import build_comparison_diagram
from kxm_compile.drawing.diagram import build_diagram
from kxm_compile.machine import State, advance
from kxm_compile.machine.limits import format_termination_cause
from kxm_compile.machine.trace import TraceEntry, TraceReader, format_result
from kxm_compile.machine.transition import list_possible_results
from kxm_exec.dashboard.routing import RequestContext, RouteTable
from kxm_exec.integrations.head_comparison import compare_with_head
from kxm_exec.queries.budgets import list_count_budgets
from kxm_exec.queries.workflows import (
    analyze_workflow,
    get_source_path,
    list_hub_workflow_ids,
    list_runtime_workflow_ids,
    load_workflow,
)

_WORKFLOW_PATH = "/workflows/{plane:runtime|hub}/{workflow_id:[^/]+}"

route = RouteTable()


class WalkChoice(NamedTuple):
    outcome: str
    trace: str
    next_state: State


@route("GET", "/workflows")
def show_workflows(context: RequestContext) -> web.Response:
    workflow_ids, errors = {"runtime": list_runtime_workflow_ids(context.planes)}, []
    try:
        workflow_ids["hub"] = list_hub_workflow_ids(context.planes)
    except KxmError as error:
        errors.append(error)
    return context.render_page("workflows", workflow_ids=workflow_ids, errors=errors)


@route("GET", _WORKFLOW_PATH)
def show_analysis(context: RequestContext, plane: str, workflow_id: str) -> web.Response:
    workflow = load_workflow(context.planes, plane, workflow_id)
    analysis = context.cache.get_value(
        ("analysis", plane, workflow_id), lambda: analyze_workflow(context.planes, workflow)
    )
    return context.render_page("workflow_analysis", graph=workflow.graph, analysis=analysis)


@route("GET", f"{_WORKFLOW_PATH}/changes")
def show_changes(context: RequestContext, plane: str, workflow_id: str) -> web.Response:
    workflow = load_workflow(context.planes, plane, workflow_id)
    path, comparison, error = get_source_path(workflow), None, None
    try:
        if path:
            comparison = context.cache.get_value(
                ("changes", plane, workflow_id), lambda: compare_with_head(path, workflow.graph.id)
            )
    except KxmError as comparison_error:
        error = comparison_error
    return context.render_page(
        "workflow_changes",
        graph=workflow.graph,
        has_source=path is not None,
        comparison=comparison,
        diagram=build_comparison_diagram(comparison) if comparison else None,
        error=error,
    )


@route("GET", f"{_WORKFLOW_PATH}/walk")
def show_walk(context: RequestContext, plane: str, workflow_id: str) -> web.Response:
    """Show the state after the last entry of `trace`, and a link for each possible result."""
    graph = load_workflow(context.planes, plane, workflow_id).graph
    reader, state = TraceReader(graph, context.get_text("trace")), State.create_initial(graph)
    entries: list[TraceEntry] = []
    while state.is_running and reader.list_unused_entries():
        entries.append(TraceEntry(state.step, reader.pop_result(state)))
        state = advance(graph, state, entries[-1].result).state
    choices, cause = [], ""
    if state.is_running:
        for result in list_possible_results(graph, state):
            trace = _join_entries([*entries, TraceEntry(state.step, result)])
            next_state = advance(graph, state, result).state
            choices.append(WalkChoice(format_result(result), trace, next_state))
    else:
        cause = format_termination_cause(graph, entries[-1].result.outcome, state)
    return context.render_page(
        "workflow_walk",
        graph=graph,
        entries=entries,
        state=state,
        cause=cause,
        choices=choices,
        previous_trace=_join_entries(entries[:-1]),
        diagram=build_diagram(graph, history=(entries, state)),
        budgets=list_count_budgets(graph, state),
    )


def _join_entries(entries: list[TraceEntry]) -> str:
    """Unlike `format_trace`, keep the trailing passes, which determine where the walk stops."""
    return " ".join(map(str, entries))
