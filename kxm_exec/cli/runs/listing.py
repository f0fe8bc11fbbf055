"""The handler of `kxm runs list`."""

from __future__ import annotations

from kxm_compile.base.terminal import escape_line
from kxm_exec.base.clock import format_iso
from kxm_exec.base.units import format_money
from kxm_exec.cli.framework.output import print_result
from kxm_exec.cli.framework.tables import format_table
from kxm_exec.cli.runs.formatting import truncate_text
from kxm_exec.queries.runtime_models import (
    ACTIVE_STATUSES,
    DamagedRun,
    RunOverview,
    RuntimeRunList,
    RuntimeRunSummary,
)
from kxm_exec.queries.runtime_runs import list_run_summaries
from kxm_exec.runtime import Runtime

_MAX_TITLE_CHARACTERS = 40
_EMPTY_OVERVIEW_CELLS = ("", "", "", "")


def print_run_list(
    limit: int, status: str | None, workflow: str | None, cursor: str | None
) -> None:
    runtime = Runtime(read_only=True)
    run_list = list_run_summaries(runtime, limit, status, workflow=workflow, cursor=cursor)
    runs = [run.to_json() for run in run_list.runs]
    print_result(_format_run_list(run_list), runs=runs, nextCursor=run_list.next_cursor)


def _format_run_list(run_list: RuntimeRunList) -> str:
    rows = [_build_row(run) for run in run_list.runs]
    columns = [column for column in zip(*rows, strict=True) if any(column)]
    lines = format_table(list(zip(*columns, strict=True)))
    for run in run_list.runs:
        if run.error:
            lines.append(escape_line(f"error[{run.error.code}]: {run.error}"))
    if run_list.next_cursor:
        lines.append(f"there are older runs: raise --limit, or add --cursor {run_list.next_cursor}")
    return "\n".join(lines) or "no runs"


def _build_row(run: RuntimeRunSummary | DamagedRun) -> tuple[str, ...]:
    if isinstance(run, DamagedRun):
        return run.id, "unreadable", "", "", *_EMPTY_OVERVIEW_CELLS, run.error.code
    header = run.header
    if run.error:
        annotation = run.error.code
    elif header.status in ACTIVE_STATUSES and not run.is_driven:
        annotation = "no driver"
    else:
        annotation = header.reason
    if run.is_orphaned:
        annotation = f"{annotation}  (from {run.project_root})".lstrip()
    created_at = format_iso(header.created_at_ms)
    cells = _build_overview_cells(run.overview) if run.overview else _EMPTY_OVERVIEW_CELLS
    return header.id, header.status, header.workflow_id, created_at, *cells, annotation


def _build_overview_cells(overview: RunOverview) -> tuple[str, str, str, str]:
    title = overview.name or truncate_text(overview.prompt, _MAX_TITLE_CHARACTERS)
    totals = overview.totals
    cost = format_money(totals.cost, totals.currency) if totals.cost else ""
    return title, f"at {overview.step}", cost, overview.branch or ""
