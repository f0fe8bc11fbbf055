"""The operator's routes, which require the admin token."""

from __future__ import annotations

from collections.abc import Sequence

from kxm_exec.hub.http.request import RequestContext
from kxm_exec.hub.http.router import HttpResult, Router
from kxm_exec.hub.model.errors import HttpError
from kxm_exec.hub.model.listing import (
    DELIVERY_RESULTS,
    MAX_PAGE_SIZE,
    RUN_STATUSES,
    DeliveryFilter,
    RunFilter,
)
from kxm_exec.hub.model.records import Json
from kxm_exec.hub.model.run import HubRun
from kxm_exec.hub.services import fields, listings, quorums, reloading, retries, runs
from kxm_exec.hub.services.run_ids import is_run_id

_DEFAULT_PAGE_SIZE = 100
_MAX_PARAMETER = 2**53

route = Router()


def list_runs(context: RequestContext) -> HttpResult:
    """Serve `GET /v1/workflows` to an operator."""
    hub = context.hub
    context.require_token(hub.tokens.admin)
    selection = RunFilter(
        _read_choices(context, "status", RUN_STATUSES),
        context.get_query_parameter("subject"),
        context.get_query_parameter("definition"),
        _read_integer(context, "olderThanMs", 0, _MAX_PARAMETER),
        context.get_query_parameter("search"),
    )
    before = context.get_query_parameter("before")
    if before and not is_run_id(before):
        raise HttpError(400, "protocol_error", "before must be the `next` of the previous page")
    return 200, listings.read_run_page(
        hub.store, hub.definitions, selection, before, _read_page_size(context), hub.now_ms
    )


@route("POST", "/v1/workflows/{run}/degradations")
def approve_degradation(context: RequestContext, run_id: str) -> HttpResult:
    response = quorums.approve_degradation(context.hub, *_authorize_admin(context, run_id))
    return 200 if response["duplicate"] else 201, response


@route("POST", "/v1/workflows/{run}/cancel")
def cancel_run(context: RequestContext, run_id: str) -> HttpResult:
    return 200, runs.cancel_run(context.hub, *_authorize_admin(context, run_id))


@route("POST", "/v1/workflows/{run}/retry")
def retry_run(context: RequestContext, run_id: str) -> HttpResult:
    return 202, retries.retry_run(context.hub, *_authorize_admin(context, run_id))


@route("GET", "/v1/workflows/{run}/activity")
def get_run_activity(context: RequestContext, run_id: str) -> HttpResult:
    hub = context.hub
    context.require_token(hub.tokens.admin)
    return 200, listings.read_run_activity(hub.store, runs.load_run(hub, run_id), hub.now_ms)


@route("GET", "/v1/deliveries")
def list_deliveries(context: RequestContext) -> HttpResult:
    context.require_token(context.hub.tokens.admin)
    result = context.get_query_parameter("result") or None
    if result:
        fields.read_choice({"result": result}, "result", DELIVERY_RESULTS, None)
    selection = DeliveryFilter(context.get_query_parameter("definition") or None, result)
    before = _read_integer(context, "before", 1, _MAX_PARAMETER)
    return 200, listings.read_delivery_page(
        context.hub.store, selection, before, _read_page_size(context)
    )


@route("GET", "/v1/queues")
def get_queues(context: RequestContext) -> HttpResult:
    context.require_token(context.hub.tokens.admin)
    return 200, listings.read_queues(context.hub.store)


@route("POST", "/v1/reload")
def reload_definitions(context: RequestContext) -> HttpResult:
    context.require_token(context.hub.tokens.admin)
    is_dry_run = bool(context.parse_json().get("dryRun"))
    return 200, reloading.reload_definitions(context.hub, is_dry_run=is_dry_run)


def _authorize_admin(context: RequestContext, run_id: str) -> tuple[HubRun, Json]:
    context.require_token(context.hub.tokens.admin)
    body = context.parse_json()
    return runs.load_run(context.hub, run_id), body


def _read_page_size(context: RequestContext) -> int:
    return _read_integer(context, "limit", 1, MAX_PAGE_SIZE) or _DEFAULT_PAGE_SIZE


def _read_integer(context: RequestContext, name: str, minimum: int, maximum: int) -> int | None:
    text = context.get_query_parameter(name)
    if not text:
        return None
    value = int(text) if text.isdecimal() and len(text) < 20 else text
    return fields.read_integer({name: value}, name, minimum, maximum, None)


def _read_choices(context: RequestContext, name: str, allowed: Sequence[str]) -> tuple[str, ...]:
    """The parameter may be repeated, or contain several values separated by commas."""
    values = filter(None, ",".join(context.request.query.getall(name, ())).split(","))
    return tuple(fields.read_choice({name: value}, name, allowed, None) for value in values)
