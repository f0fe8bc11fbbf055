"""The hub's agents, queues, deliveries and runs."""

from __future__ import annotations

import os
from dataclasses import replace

from aiohttp import web

from kxm_compile.drawing.diagram import build_diagram
from kxm_exec.base.redaction import find_secret_values, redact_data
from kxm_exec.client import Hub
from kxm_exec.dashboard.routing import RequestContext, RouteTable, report_success
from kxm_exec.hub.model.listing import DELIVERY_RESULTS, DeliveryFilter
from kxm_exec.hub.services.attempts import ESCALATION_KEY
from kxm_exec.queries.budgets import list_count_budgets
from kxm_exec.queries.hub_sources import create_admin_client

_PAGE_SIZE = 50

route = RouteTable()


@route("GET", "/hub")
def show_hub(context: RequestContext) -> web.Response:
    if not context.planes.has_hub:
        return context.render_page("hub", queues=None)
    hub = context.planes.open_hub()
    selection = DeliveryFilter(result=context.get_text("result") or None)
    page = hub.list_deliveries(selection, context.get_integer("before", 0) or None, _PAGE_SIZE)
    return context.render_page(
        "hub",
        queues=hub.get_queues(),
        deliveries=redact_data(page.deliveries, find_secret_values(os.environ)),
        next_cursor=page.next_cursor,
        selection=selection,
        results=DELIVERY_RESULTS,
    )


@route("GET", "/hub/runs/{run_id}")
def show_run(context: RequestContext, run_id: str) -> web.Response:
    hub = context.planes.open_hub()
    run = hub.get_run(run_id)
    diagram, budgets = None, []
    if activity := hub.get_activity(run.header.id):
        workflow, entries, state = activity.path_taken
        diagram = build_diagram(workflow.graph, history=(entries, state))
        budgets = list_count_budgets(workflow.graph, state)
    messages = activity.messages if activity else []
    return context.render_page(
        "hub_run",
        run=run,
        diagram=diagram,
        budgets=budgets,
        messages=messages,
        escalation_key=ESCALATION_KEY,
    )


@route("POST", "/hub/runs/{run_id}/cancel")
def cancel_run(context: RequestContext, run_id: str) -> web.Response:
    _create_client(context).cancel(run_id)
    return report_success("Cancelled the run.")


@route("POST", "/hub/runs/{run_id}/retry")
def retry_run(context: RequestContext, run_id: str) -> web.Response:
    run = _create_client(context).retry_run(run_id, context.get_text("stage") or None)["run"]
    return report_success("Started the retry.", f"/hub/runs/{run['id']}")


def _create_client(context: RequestContext) -> Hub:
    return replace(create_admin_client(context.planes.hub_workspace), retry_seconds=0)
