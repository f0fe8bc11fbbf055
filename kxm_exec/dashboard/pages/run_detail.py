"""A Runtime run's timeline and its code changes."""

from __future__ import annotations

from collections.abc import Hashable
from functools import lru_cache
from itertools import dropwhile
from typing import Any

from aiohttp import web

from kxm_compile.base.errors import KxmError
from kxm_compile.drawing.diagram import build_diagram
from kxm_exec.dashboard.routing import RequestContext, RouteTable
from kxm_exec.queries.budgets import list_count_budgets, list_spending_budgets
from kxm_exec.queries.planes import Planes
from kxm_exec.queries.run_logs import list_process_logs
from kxm_exec.queries.runtime_diffs import get_run_diff
from kxm_exec.queries.runtime_replay import build_path_taken, predict_state
from kxm_exec.queries.runtime_runs import build_run_detail
from kxm_exec.runtime import Run
from kxm_exec.runtime.workspace.diffs import FileChange

_ATTEMPTS_PER_PAGE = 50
_FILES_PER_PAGE = 100
_MAX_PATCH_LINES = 2000
_LINE_KINDS = {"+": "added", "-": "removed", "@": "hunk"}

route = RouteTable()


def open_run(context: RequestContext, run_id: str) -> Run:
    """Return the run, read-only. Raises a redirect for a name, or the errors of `Runtime.open`."""
    run = context.planes.open_runtime().open(run_id, adopt=False)
    if run.id != run_id:
        # A live page must keep its run, although `last` or a prefix may later match another.
        path = "/".join(("/runs", run.id, *context.url.raw_parts[3:]))
        raise web.HTTPFound(context.url.relative().with_path(path, encoded=True, keep_query=True))
    return run


@route("GET", "/runs/{run_id}")
def show_timeline(context: RequestContext, run_id: str) -> web.Response:
    run = open_run(context, run_id)
    variables = _build_header_variables(run)
    detail = variables["run"]
    workflow, entries, state = build_path_taken(run)
    last_number = context.get_integer("until", len(detail.attempts))
    attempts = detail.attempts[:last_number][-_ATTEMPTS_PER_PAGE:]
    process_logs = {
        attempt.sequence_number: list_process_logs(run, attempt)
        for attempt in run.history.attempts[:last_number][-_ATTEMPTS_PER_PAGE:]
    }
    budgets = list_spending_budgets(workflow, detail.totals)
    return context.render_page(
        "run_timeline",
        **variables,
        attempts=attempts,
        process_logs=process_logs,
        diagram=build_diagram(workflow.graph, history=(entries, state)),
        budgets=budgets + list_count_budgets(workflow.graph, state),
    )


@route("GET", "/runs/{run_id}/changes")
def show_changes(context: RequestContext, run_id: str) -> web.Response:
    run, step = open_run(context, run_id), context.get_text("step")
    end_commits = tuple(attempt.end_commit for attempt in run.history.attempts)
    version = run.workspace and run.workspace.head_commit, end_commits
    files = _list_files(context.planes, run.id, step or None, version)
    start_index = context.get_integer("start", 0)
    return context.render_page(
        "run_changes",
        **_build_header_variables(run),
        step=step,
        files=files,
        start_index=start_index,
        page_size=_FILES_PER_PAGE,
    )


@route("GET", "/runs/{run_id}/patch")
def show_patch(context: RequestContext, run_id: str) -> web.Response:
    diff = get_run_diff(open_run(context, run_id), context.get_text("step") or None)
    if not (path := context.fields.get("path")):
        raise KxmError("file_not_found", "`path` is required")
    file = FileChange(path, "modified", context.fields.get("old") or None, None, None)
    lines = diff.read_patch(file).removesuffix("\n").split("\n")
    lines = list(dropwhile(lambda line: not line.startswith("@@"), lines)) or lines
    return context.render_page(
        "patch",
        lines=[(_LINE_KINDS.get(line[:1], "context"), line) for line in lines[:_MAX_PATCH_LINES]],
        omitted_count=max(len(lines) - _MAX_PATCH_LINES, 0),
        run_id=run_id,
    )


@lru_cache(maxsize=8)
def _list_files(
    planes: Planes, run_id: str, step: str | None, version: Hashable
) -> list[FileChange]:
    """`version` is only part of the cache key, so that a refresh does not repeat a large diff."""
    return get_run_diff(planes.open_runtime().open(run_id, adopt=False), step).list_files()


def _build_header_variables(run: Run) -> dict[str, Any]:
    history, graph = run.preview_history(), run.workflow.graph
    detail = build_run_detail(run, history, with_files=False)
    outcomes = detail.awaited_input.outcomes if detail.awaited_input else ()
    next_states = {outcome: predict_state(graph, history, outcome) for outcome in outcomes}
    return {"run": detail, "nodes": graph.nodes_by_id, "next_states": next_states}
