"""The Runtime adapter of the read model.

Pass a `Runtime` that was opened with `read_only=True`.
A wait whose deadline has passed is reported as timed out, although only a driver records that.
"""

from __future__ import annotations

import re
import sys
from contextlib import suppress

from kxm_compile.base.errors import KxmError, UsageError
from kxm_exec.queries.models import AwaitedInput, RunHeader
from kxm_exec.queries.runtime_models import (
    MAX_LISTED_PROMPT_LENGTH,
    AttemptDetail,
    DamagedRun,
    RunOverview,
    RuntimeRunDetail,
    RuntimeRunList,
    RuntimeRunSummary,
    RunTotals,
    WorkspaceDetail,
)
from kxm_exec.runtime import Run, Runtime
from kxm_exec.runtime.engine.run_lookup import StoredRun, list_stored_runs
from kxm_exec.runtime.journal.history import TERMINAL_STATUSES, History
from kxm_exec.runtime.journal.store import RunFilter, RunRow

_STATUSES_AFTER_TIMEOUT = ("paused", *TERMINAL_STATUSES)


def list_run_summaries(
    runtime: Runtime,
    limit: int,
    status: str | None = None,
    *,
    workflow: str | None = None,
    text: str | None = None,
    cursor: str | None = None,
) -> RuntimeRunList:
    """Return a page of the runs with `status`, `workflow` and `text`, newest first.

    `cursor` is the previous page's `next_cursor`. An unreadable run is listed with its error.
    Raises `KxmError` if a store is unreadable, and `UsageError` for an invalid `cursor`.
    """
    before = _parse_cursor(cursor) if cursor else None
    run_filter = RunFilter(status, workflow, before=before, text=text)
    runs: list[RuntimeRunSummary | DamagedRun] = []
    page_end = None
    for stored_run in _list_candidates(runtime, limit + 1, run_filter):
        summary = _read_summary(stored_run)
        header = stored_run.row if isinstance(summary, DamagedRun) else summary.header
        if status not in (None, header.status):
            continue
        if len(runs) == limit:
            return RuntimeRunList(runs, page_end)
        runs.append(summary)
        page_end = "-".join(map(str, stored_run.row.sort_key))
    return RuntimeRunList(runs, next_cursor=None)


def get_run_detail(runtime: Runtime, run_id: str) -> RuntimeRunDetail:
    """Return the run with the id or id prefix `run_id`. Raises the errors of `Runtime.open`."""
    run = runtime.open(run_id, adopt=False)
    return build_run_detail(run, run.preview_history())


def build_run_detail(
    run: Run, history: History | None = None, *, with_files: bool = True
) -> RuntimeRunDetail:
    """Return a snapshot of an open `run` at `history`, which defaults to `run.history`.

    Without `with_files`, `changed_files` is empty, and Git is not run.
    """
    history = history or run.history
    request = run.journal.request
    remaining_retries = {}
    if history.current_status.status == "waiting":
        from kxm_exec.queries.runtime_replay import count_remaining_retries

        remaining_retries = count_remaining_retries(run.workflow.graph, history)
    changed_files = []
    if with_files and history.current_status.reason == "approval" and history.workspace:
        from kxm_exec.queries.runtime_diffs import list_changed_files

        with suppress(KxmError):  # A damaged repository must not hide the run's status.
            changed_files = list_changed_files(run)
    return RuntimeRunDetail(
        header=_build_header(run.journal.row, history),
        project_root=run.project_root,
        name=run.name,
        parent_run_id=run.parent_run_id,
        parameters=request.get("parameters", {}),
        workspace=WorkspaceDetail.from_workspace(history.workspace) if history.workspace else None,
        accepted_changes=tuple(history.accepted_changes),
        status_detail=history.current_status.detail,
        is_simulated=request["trace"] is not None,
        is_driven=run.is_driven,
        prompt=request["prompt"],
        description=request["description"],
        coordinator=request["coordinator"],
        attempts=tuple(map(AttemptDetail.from_attempt, history.attempts)),
        awaited_input=get_awaited_input(history),
        remaining_retries=remaining_retries,
        changed_files=changed_files,
        totals=RunTotals.from_history(history, request["currency"]),
        degradations=tuple(history.degradations),
        notes=tuple(history.notes),
    )


def get_awaited_input(history: History) -> AwaitedInput | None:
    """Return the input that the run waits for, or None if it is not waiting."""
    fields = history.current_status.awaited_input
    if not fields:
        return None
    return AwaitedInput(
        kind=fields["kind"],
        signal=fields["signal"],
        outcomes=tuple(fields["outcomes"]),
        evidence_keys=tuple(fields["evidence"]),
        deadline_ms=fields["deadline"],
    )


def _parse_cursor(cursor: str) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]{1,18})-([0-9]{1,18})", cursor)
    if not match:
        message = f"invalid cursor `{cursor}`; expected the `nextCursor` of the previous page"
        raise UsageError("usage_error", message)
    return int(match[1]), int(match[2])


def _list_candidates(runtime: Runtime, limit: int, run_filter: RunFilter) -> list[StoredRun]:
    """Return the runs that may match `run_filter`. The index says `waiting` for an overdue wait."""
    runtime.synchronize_runs()
    home = runtime.state_directory
    if run_filter.status not in ("waiting", *_STATUSES_AFTER_TIMEOUT):
        return list_stored_runs(home, limit, run_filter)
    candidates = list_stored_runs(home, sys.maxsize, run_filter._replace(status="waiting"))
    if run_filter.status != "waiting":
        candidates += list_stored_runs(home, limit, run_filter)
    # A run whose status changes between the two queries is in both results.
    candidates_by_id = {candidate.row.id: candidate for candidate in candidates}
    return sorted(candidates_by_id.values(), key=lambda run: run.row.sort_key, reverse=True)


def _read_summary(stored_run: StoredRun) -> RuntimeRunSummary | DamagedRun:
    row, directory = stored_run
    run, history, overview, read_error = None, None, None, None
    try:
        run = Run(directory.open_journal(row), directory.project_root)
        history = run.preview_history()
        overview = _build_overview(run, history)
    except KxmError as error:
        if error.code == "store_damaged":
            return DamagedRun(row.id, directory.project_root, error)
        read_error = error
    return RuntimeRunSummary(
        header=_build_header(row, history),
        project_root=directory.project_root,
        is_orphaned=directory.is_orphaned,
        is_driven=run.is_driven if run else directory.is_driven(row),
        error=read_error,
        overview=overview,
    )


def _build_overview(run: Run, history: History) -> RunOverview:
    request = run.journal.request
    return RunOverview(
        name=run.name,
        parent_run_id=run.parent_run_id,
        prompt=request["prompt"][:MAX_LISTED_PROMPT_LENGTH],
        step=history.current_attempt.step,
        totals=RunTotals.from_history(history, request["currency"]),
        branch=history.workspace.branch if history.workspace else None,
        is_simulated=request["trace"] is not None,
    )


def _build_header(row: RunRow, history: History | None) -> RunHeader:
    current_status = history.current_status if history else row
    return RunHeader(
        plane="runtime",
        id=row.id,
        workflow_id=row.workflow,
        status=current_status.status,
        reason=current_status.reason,
        created_at_ms=row.created_at,
        updated_at_ms=history.updated_at if history else row.created_at,
    )
