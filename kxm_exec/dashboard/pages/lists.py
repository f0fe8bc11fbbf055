"""The inbox and the list of runs."""

from __future__ import annotations

from typing import get_args

from aiohttp import web

from kxm_exec.dashboard.routing import RequestContext, RouteTable
from kxm_exec.queries.run_listing import RunQuery, list_runs, read_inbox
from kxm_exec.runtime.journal.events import RunStatus

_PAGE_SIZE = 50
_RECENT_RUN_COUNT = 8

route = RouteTable()


@route("GET", "/")
def show_inbox(context: RequestContext) -> web.Response:
    inbox = read_inbox(context.planes)
    unfinished_ids = {run.id for run in (*inbox.blocked_runs, *inbox.active_runs)}
    newest_runs = list_runs(context.planes, RunQuery(), _RECENT_RUN_COUNT * 2).runs
    recent_runs = [run for run in newest_runs if run.id not in unfinished_ids]
    return context.render_page("inbox", inbox=inbox, recent_runs=recent_runs[:_RECENT_RUN_COUNT])


@route("GET", "/runs")
def show_runs(context: RequestContext) -> web.Response:
    query = RunQuery(*map(context.get_text, ("plane", "status", "workflow", "q", "cursor")))
    listing = list_runs(context.planes, query, _PAGE_SIZE)
    return context.render_page("runs", query=query, listing=listing, statuses=get_args(RunStatus))
