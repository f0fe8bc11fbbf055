"""Lists the runs of both planes together, as pages and as an inbox."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from kxm_compile.base.errors import KxmError
from kxm_exec.hub.model import listing as hub_listing
from kxm_exec.hub.services.attempts import ESCALATION_KEY
from kxm_exec.queries.hub_models import HubRunSummary
from kxm_exec.queries.planes import Planes
from kxm_exec.queries.runtime_models import ACTIVE_STATUSES, DamagedRun, RuntimeRunSummary
from kxm_exec.queries.runtime_runs import list_run_summaries

_EXHAUSTED_CURSOR = "end"
_MAX_ACTIVE_HUB_RUNS = 25
_INTERRUPTED = "Interrupted: no process is driving it"


class ListedRun(NamedTuple):
    plane: str
    id: str
    status: str
    workflow_id: str = ""
    reason: str = ""
    name: str = ""
    """A Runtime run's name, or a hub run's subject."""
    prompt: str = ""
    step: str = ""
    cost: float = 0
    currency: str = "USD"
    created_at_ms: int = 0
    updated_at_ms: int = 0
    required_action: str = ""
    """Why the run needs a person; empty if it does not."""


class RunQuery(NamedTuple):
    """An empty field matches every run."""

    plane: str = ""
    status: str = ""
    workflow: str = ""
    text: str = ""
    cursor: str = ""


class RunListing(NamedTuple):
    runs: list[ListedRun]
    """Newest first."""
    next_cursor: str | None
    errors: list[KxmError]
    """One for each plane that could not be read."""


class Inbox(NamedTuple):
    blocked_runs: list[ListedRun]
    """The runs that need a person, longest wait first."""
    active_runs: list[ListedRun]
    errors: list[KxmError]


def list_runs(planes: Planes, query: RunQuery, limit: int) -> RunListing:
    """Return a page of runs. A cursor contains the position in each plane."""
    runtime_cursor, _, hub_cursor = query.cursor.partition("~")
    cursors = {"runtime": runtime_cursor, "hub": hub_cursor}
    readers = {"runtime": _read_runtime_page, "hub": _read_hub_page}
    errors: list[KxmError] = []
    pages = {}
    for plane, read_page in readers.items():
        if query.plane in ("", plane) and cursors[plane] != _EXHAUSTED_CURSOR:
            with _collect_errors(errors):
                pages[plane] = read_page(planes, query._replace(cursor=cursors[plane]), limit)
    candidates = [run for runs, _ in pages.values() for run in runs]
    runs = sorted(candidates, key=lambda run: run.created_at_ms, reverse=True)[:limit]
    next_cursors = dict.fromkeys(cursors, _EXHAUSTED_CURSOR)
    for plane, (plane_runs, next_cursor) in pages.items():
        listed_count = sum(run.plane == plane for run in runs)
        if listed_count == 0 and plane_runs:
            next_cursor = cursors[plane]
        elif listed_count < len(plane_runs):
            plane_query = query._replace(cursor=cursors[plane])
            _, next_cursor = readers[plane](planes, plane_query, listed_count)
        next_cursors[plane] = _EXHAUSTED_CURSOR if next_cursor is None else next_cursor
    is_last_page = set(next_cursors.values()) == {_EXHAUSTED_CURSOR}
    return RunListing(runs, None if is_last_page else "~".join(next_cursors.values()), errors)


def read_inbox(planes: Planes) -> Inbox:
    """Return the unfinished runs. Only the newest of the hub's running and queued runs are read."""
    errors: list[KxmError] = []
    runs: list[ListedRun] = []
    with _collect_errors(errors):
        for status in (*ACTIVE_STATUSES, "waiting", "paused", "blocked_uncertain"):
            runs += _read_runtime_page(planes, RunQuery(status=status), sys.maxsize - 1)[0]
    if planes.has_hub:
        with _collect_errors(errors):
            runs += _list_unfinished_hub_runs(planes)
    # A run whose status changes between two queries is in both results.
    runs = sorted({run.id: run for run in runs}.values(), key=lambda run: run.updated_at_ms)
    active_runs = [run for run in runs if not run.required_action]
    active_runs.sort(key=lambda run: run.created_at_ms)
    return Inbox([run for run in runs if run.required_action], active_runs, errors)


@contextmanager
def _collect_errors(errors: list[KxmError]) -> Iterator[None]:
    try:
        yield
    except KxmError as error:
        errors.append(error)


def _read_runtime_page(
    planes: Planes, query: RunQuery, limit: int
) -> tuple[list[ListedRun], str | None]:
    if not planes.project_root:
        return [], None
    page = list_run_summaries(
        planes.open_runtime(),
        limit,
        query.status or None,
        workflow=query.workflow or None,
        text=query.text,
        cursor=query.cursor,
    )
    return list(map(_convert_runtime_run, page.runs)), page.next_cursor


def _read_hub_page(
    planes: Planes, query: RunQuery, limit: int
) -> tuple[list[ListedRun], str | None]:
    if not planes.has_hub or query.status not in ("", *hub_listing.RUN_STATUSES):
        return [], None
    selection = hub_listing.RunFilter(
        statuses=(query.status,) if query.status else (),
        definition_id=query.workflow or None,
        subject_text=query.text or None,
    )
    page = planes.open_hub().list_runs(selection, query.cursor or None, limit)
    return list(map(_convert_hub_run, page.runs)), page.next_cursor


def _list_unfinished_hub_runs(planes: Planes) -> Iterator[ListedRun]:
    hub = planes.open_hub()
    yield from _read_hub_page(planes, RunQuery(status="waiting"), hub_listing.MAX_PAGE_SIZE)[0]
    offline_ids = {agent["id"] for agent in hub.get_queues()["agents"] if not agent["online"]}
    for status in ACTIVE_STATUSES:
        selection = hub_listing.RunFilter((status,))
        for summary in hub.list_runs(selection, None, _MAX_ACTIVE_HUB_RUNS).runs:
            run, record = _convert_hub_run(summary), summary.record
            if record["targetAgentId"] in offline_ids:
                run = run._replace(required_action=f"`{record['targetAgentName']}` is offline")
            # A list omits the journal, which has the harness errors.
            elif status == "running" and (error := hub.get_run(run.id).summary.harness_error):
                run = run._replace(required_action=f"Harness error: {error.summary}")
            yield run


def _convert_runtime_run(run: RuntimeRunSummary | DamagedRun) -> ListedRun:
    if isinstance(run, DamagedRun):
        return ListedRun("runtime", run.id, "unreadable", required_action=str(run.error))
    header, overview = run.header, run.overview
    listed_run = ListedRun(
        "runtime",
        header.id,
        header.status,
        header.workflow_id,
        header.reason,
        created_at_ms=header.created_at_ms,
        updated_at_ms=header.updated_at_ms,
        required_action=_describe_required_action(run),
    )
    if overview is None:
        return listed_run
    return listed_run._replace(
        name=overview.name or "",
        prompt=overview.prompt,
        step=overview.step,
        cost=overview.totals.cost,
        currency=overview.totals.currency,
    )


def _describe_required_action(run: RuntimeRunSummary) -> str:
    status, reason = run.header.status, run.header.reason
    if run.error:
        return str(run.error)
    if status == "waiting" and reason == "approval":
        return "Approval required"
    if status == "blocked_uncertain":
        return f"Recovery required (`{reason}`)"
    if status == "paused" and not run.is_driven:
        return f"Paused (`{reason}`)"
    return _INTERRUPTED if status in ACTIVE_STATUSES and not run.is_driven else ""


def _convert_hub_run(run: HubRunSummary) -> ListedRun:
    header = run.header
    is_escalated = run.awaited_input and run.awaited_input.signal == ESCALATION_KEY
    return ListedRun(
        "hub",
        header.id,
        run.activity,
        header.workflow_id,
        header.reason,
        name=run.subject or "",
        step=run.current_stage.id if run.current_stage else "",
        cost=run.record.get("cost", 0),
        created_at_ms=header.created_at_ms,
        updated_at_ms=header.updated_at_ms,
        required_action="Escalated: a ruling is required" if is_escalated else "",
    )
