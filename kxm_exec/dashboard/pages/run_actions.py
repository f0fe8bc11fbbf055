"""The actions on Runtime runs. A background process drives the run after each of them."""

from __future__ import annotations

from aiohttp import web

from kxm_compile.base.errors import UsageError
from kxm_compile.base.formatting import format_count
from kxm_exec.dashboard.routing import RequestContext, RouteTable, report_success
from kxm_exec.queries.workflows import list_runtime_workflow_ids
from kxm_exec.runtime import Run
from kxm_exec.runtime.engine.run import Recovery
from kxm_exec.runtime.policy.parameters import parse_parameters

_EVIDENCE_PREFIX = "evidence."
_RECOVERY_ACTIONS: dict[str, Recovery] = {"retry": "retry", "fail": "fail"}

route = RouteTable()


@route("GET", "/start")
def show_start_form(context: RequestContext) -> web.Response:
    context.planes.open_runtime()
    return context.render_page("start", workflow_ids=list_runtime_workflow_ids(context.planes))


@route("POST", "/start")
def start_run(context: RequestContext) -> web.Response:
    run = context.planes.open_runtime(read_only=False).start(
        context.require_text("workflow"),
        context.get_text("prompt"),
        name=context.get_text("name") or None,
        parameters=parse_parameters(_split_lines(context.get_text("parameters"))),
    )
    run.detach()
    return report_success("Started the run.", f"/runs/{run.id}")


@route("POST", "/runs/{run_id}/decide")
def decide_approval(context: RequestContext, run_id: str) -> web.Response:
    run, outcome = _open_run(context, run_id), context.require_text("outcome")
    step, attempt = _read_target(context)
    comment, evidence = context.get_text("comment"), _read_evidence(context)
    run.decide(outcome, comment, evidence, step=step, attempt=attempt)
    run.detach()
    return report_success(f"Recorded {outcome} for {step} #{attempt}.")


@route("POST", "/runs/{run_id}/signal")
def send_signal(context: RequestContext, run_id: str) -> web.Response:
    run, outcome = _open_run(context, run_id), context.require_text("outcome")
    step, attempt = _read_target(context)
    signal, summary = context.require_text("signal"), context.get_text("comment")
    run.signal(signal, outcome, summary, _read_evidence(context), step=step, attempt=attempt)
    run.detach()
    return report_success(f"Signalled {outcome} for {step} #{attempt}.")


@route("POST", "/runs/{run_id}/recover")
def recover_run(context: RequestContext, run_id: str) -> web.Response:
    action = context.require_text("recovery")
    if action not in _RECOVERY_ACTIONS:
        raise UsageError("usage_error", f"invalid recovery `{action}`; expected `retry` or `fail`")
    step, attempt = _read_target(context)
    _open_run(context, run_id).detach(recover=_RECOVERY_ACTIONS[action], step=step, attempt=attempt)
    return report_success(f"Recorded {action} for {step} #{attempt}.")


@route("POST", "/runs/{run_id}/resume")
def resume_run(context: RequestContext, run_id: str) -> web.Response:
    run = _open_run(context, run_id)
    step, attempt = _read_target(context)
    accept_changes = "accept_changes" in context.fields
    is_resumed = run.detach(step=step, attempt=attempt, accept_changes=accept_changes)
    return report_success("Resumed the run." if is_resumed else f"The run is {run.status}.")


@route("POST", "/runs/{run_id}/retry")
def retry_run(context: RequestContext, run_id: str) -> web.Response:
    run = context.planes.open_runtime(read_only=False).retry(
        run_id,
        context.require_text("step"),
        reload="reload" in context.fields,
        keep_changes="keep_changes" in context.fields,
    )
    run.detach()
    return report_success("Started the retry.", f"/runs/{run.id}")


@route("POST", "/runs/{run_id}/apply")
def apply_changes(context: RequestContext, run_id: str) -> web.Response:
    if paths := _open_run(context, run_id).apply():
        file_count = format_count(len(paths), "file")
        return report_success(f"Applied {file_count} to the working tree, uncommitted.")
    return report_success("The working tree already has all of the run's changes.")


@route("POST", "/runs/{run_id}/cancel")
def cancel_run(context: RequestContext, run_id: str) -> web.Response:
    run = _open_run(context, run_id)
    if not run.cancel():
        return report_success("The run had already ended.")
    has_ended = run.history.has_ended
    return report_success("Cancelled the run." if has_ended else "Its driver has not stopped yet.")


def _open_run(context: RequestContext, run_id: str) -> Run:
    return context.planes.open_runtime(read_only=False).open(run_id)


def _read_target(context: RequestContext) -> tuple[str, int]:
    """Both are required, so that the Runtime rejects the request of a stale page."""
    return context.require_text("step"), context.get_integer("attempt")


def _read_evidence(context: RequestContext) -> dict[str, list[str]]:
    return {
        name.removeprefix(_EVIDENCE_PREFIX): _split_lines(context.get_text(name))
        for name in context.fields
        if name.startswith(_EVIDENCE_PREFIX) and context.get_text(name)
    }


def _split_lines(text: str) -> list[str]:
    return [line.strip() for line in text.split("\n") if line.strip()]
