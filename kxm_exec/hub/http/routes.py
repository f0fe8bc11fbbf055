"""The agent routes. Each authenticates, validates, then calls a service."""

from __future__ import annotations

from kxm_exec.hub.http import admin_routes
from kxm_exec.hub.http.paged_list import PagedList
from kxm_exec.hub.http.request import RequestContext
from kxm_exec.hub.http.router import HttpResult, Router
from kxm_exec.hub.model.errors import HttpError
from kxm_exec.hub.model.records import Json, MessageRecord
from kxm_exec.hub.model.run import HubRun
from kxm_exec.hub.services import (
    agents,
    attempts,
    fields,
    journal,
    leases,
    message_queue,
    messages,
    runs,
    turns,
    waits,
)
from kxm_exec.hub.services.listeners import EventListener, encode_frame

route = Router()


@route("POST", "/v1/agents/register")
def register_agent(context: RequestContext) -> HttpResult:
    body = context.parse_json()
    project = fields.read_text(body, "project", 128)
    context.require_token(context.hub.tokens.get_project_token(project))
    response = agents.register_agent(
        context.hub, project, body, context.get_header("x-kxm-agent-key")
    )
    return 200 if response["resumed"] else 201, response


@route("GET", "/v1/agents")
def list_agents(context: RequestContext) -> HttpResult:
    project, include_offline = (
        context.authenticate_agent().project,
        context.get_query_parameter("includeOffline") == "true",
    )
    return 200, agents.list_agents(context.hub, project, include_offline=include_offline)


@route("POST", "/v1/agents/{agent}/heartbeat")
def record_heartbeat(context: RequestContext, agent_id: str) -> HttpResult:
    agent = context.authenticate_agent(agent_id)
    context.parse_json()
    return 200, {"agent": agents.serialize_agent(context.hub, agent)}


@route("DELETE", "/v1/agents/{agent}")
def deregister_agent(context: RequestContext, agent_id: str) -> HttpResult:
    agents.deregister_agent(context.hub, context.authenticate_agent(agent_id))
    return 204, None


@route("POST", "/v1/agents/{agent}/leases")
def renew_leases(context: RequestContext, agent_id: str) -> HttpResult:
    agent = context.authenticate_agent(agent_id, is_lease_renewal=True)
    return 200, leases.renew_leases(context.hub, agent, context.parse_json())


@route("GET", "/v1/agents/{agent}/inbox")
def list_inbox(context: RequestContext, agent_id: str) -> HttpResult:
    return 200, PagedList(
        "messages",
        messages.iterate_inbox(context.hub, context.authenticate_agent(agent_id)),
        _parse_limit(context),
    )


@route("GET", "/v1/events")
def open_event_stream(context: RequestContext) -> HttpResult:
    agent = context.authenticate_agent(context.get_query_parameter("agentId"))
    listener = EventListener(agent)
    listener.push_frame(
        encode_frame("ready", {"agent": agents.serialize_agent(context.hub, agent)})
    )
    # Added in commit order, so that a key revoked by a later request closes this stream too.
    if context.request.method == "GET":
        context.hub.add_commit_hook(context.hub.listeners.add_listener, listener)
    return 200, listener


@route("POST", "/v1/messages")
def send_message(context: RequestContext) -> HttpResult:
    response = messages.send_message(
        context.hub, context.authenticate_agent(), context.parse_json()
    )
    return 200 if response["idempotent"] else 202, response


@route("GET", "/v1/messages/{message}")
def get_message(context: RequestContext, message_id: str) -> HttpResult:
    return _build_message_result(
        context,
        messages.load_message(context.hub, context.authenticate_agent(), message_id, "from", "to"),
    )


@route("DELETE", "/v1/messages/{message}")
def cancel_message(context: RequestContext, message_id: str) -> HttpResult:
    message = messages.load_message(context.hub, context.authenticate_agent(), message_id, "from")
    messages.cancel_message(context.hub, message)
    return _build_message_result(context, message)


@route("POST", "/v1/messages/{message}/ack")
def acknowledge_message(context: RequestContext, message_id: str) -> HttpResult:
    message, _ = _authorize_recipient(context, message_id)
    messages.acknowledge_message(context.hub, message)
    return _build_message_result(context, message)


@route("POST", "/v1/messages/{message}/reply")
def reply_to_message(context: RequestContext, message_id: str) -> HttpResult:
    message, body = _authorize_recipient(context, message_id)
    messages.reply_to_message(context.hub, message, body)
    return _build_message_result(context, message)


@route("POST", "/v1/messages/{message}/cost")
def record_cost(context: RequestContext, message_id: str) -> HttpResult:
    # No lease is required: a turn has its cost even if the message was taken over.
    message = messages.load_message(context.hub, context.authenticate_agent(), message_id, "to")
    turns.record_cost(context.hub, message, context.parse_json())
    return _build_message_result(context, message)


@route("POST", "/v1/messages/{message}/failure")
def fail_message(context: RequestContext, message_id: str) -> HttpResult:
    message, body = _authorize_recipient(context, message_id)
    turns.fail_message(context.hub, message, body)
    return _build_message_result(context, message)


@route("GET", "/v1/workflows")
def list_runs(context: RequestContext) -> HttpResult:
    if context.is_operator_request:
        return admin_routes.list_runs(context)
    return 200, PagedList(
        "runs",
        runs.iterate_assigned_runs(context.hub, context.authenticate_agent()),
        _parse_limit(context),
    )


@route("GET", "/v1/workflows/{run}")
def get_run(context: RequestContext, run_id: str) -> HttpResult:
    if context.is_operator_request:
        context.require_token(context.hub.tokens.admin)
        run = runs.load_run(context.hub, run_id)
    else:
        run = runs.load_assigned_run(context.hub, context.authenticate_agent(), run_id, "get")
    return 200, {"run": run.to_json(), "journal": context.hub.store.journal.read_journal(run.id)}


@route("GET", "/v1/workflows/{run}/status")
def get_run_status(context: RequestContext, run_id: str) -> HttpResult:
    agent = context.authenticate_agent()
    run = runs.load_run(context.hub, run_id)
    if run.project != agent.project:
        raise HttpError(404, "workflow_not_found", "workflow run not found")
    return 200, {"status": run.status}


@route("POST", "/v1/workflows/{run}/checkpoints")
def post_checkpoint(context: RequestContext, run_id: str) -> HttpResult:
    return 200, attempts.apply_checkpoint(
        context.hub, *_authorize_coordinator(context, run_id, "checkpoint")
    )


@route("POST", "/v1/workflows/{run}/waits")
def start_wait(context: RequestContext, run_id: str) -> HttpResult:
    return 202, waits.start_wait(context.hub, *_authorize_coordinator(context, run_id, "wait"))


@route("POST", "/v1/workflows/{run}/journal")
def post_journal_entry(context: RequestContext, run_id: str) -> HttpResult:
    run, body = _authorize_coordinator(context, run_id, "journal")
    entry = journal.record_entry(context.hub, run, body)
    runs.save_run(context.hub, run)
    return 201, {"entry": entry}


@route("GET", "/v1/improvements")
def get_improvements(context: RequestContext) -> HttpResult:
    return 200, journal.build_improvement_report(context.hub, context.authenticate_agent().project)


def _parse_limit(context: RequestContext) -> int | None:
    text = context.get_query_parameter("limit")
    if text and not (text.isdecimal() and len(text) < 10):
        raise HttpError(400, "protocol_error", "limit must be an integer")
    return int(text) if text else None


def _build_message_result(context: RequestContext, message: MessageRecord) -> HttpResult:
    return 200, {"message": message_queue.serialize_message(context.hub, message)}


def _authorize_recipient(context: RequestContext, message_id: str) -> tuple[MessageRecord, Json]:
    agent, body = context.authenticate_agent(), context.parse_json()
    message = messages.load_message(context.hub, agent, message_id, "to")
    leases.require_lease(context.hub, agent, message)
    return message, body


def _authorize_coordinator(
    context: RequestContext, run_id: str, operation: str
) -> tuple[HubRun, Json]:
    agent, body = context.authenticate_agent(), context.parse_json()
    return runs.load_assigned_run(context.hub, agent, run_id, operation), body
