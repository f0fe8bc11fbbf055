"""The handlers of `kxm runs stats` and `kxm workflow stats`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import click

from kxm_compile.base.errors import KxmError, UsageError
from kxm_compile.base.formatting import format_suggestion
from kxm_compile.base.terminal import escape_line
from kxm_exec.base.hub_workspace import HubWorkspace
from kxm_exec.cli.framework.options import get_workspace_option, is_json_output
from kxm_exec.cli.framework.output import print_result
from kxm_exec.cli.statistics.csv_report import format_csv
from kxm_exec.cli.statistics.text_report import format_statistics
from kxm_exec.queries.project_statistics import list_project_statistics
from kxm_exec.queries.statistics import list_workflow_statistics
from kxm_exec.queries.statistics_models import WorkflowStatistics
from kxm_exec.queries.statistics_samples import build_period, read_hub_rows

_StatisticsQuery = Callable[[str | None], list[WorkflowStatistics]]
"""Returns the statistics of the workflow with that id, or of all."""


def print_runtime_statistics(
    workflow_id: str | None, since_ms: int | None, until_ms: int | None, is_csv: bool
) -> None:
    """Print the statistics of this project's runs. Raises `project_required` outside one."""
    from kxm_exec.runtime import Runtime

    runtime = Runtime(read_only=True)
    runtime.synchronize_runs(refreshes_open_runs=False)
    query = partial(list_project_statistics, runtime.project_root, build_period(since_ms, until_ms))
    _print_statistics(query, workflow_id, is_csv)


def print_hub_statistics(
    workflow_id: str | None, since_ms: int | None, until_ms: int | None, is_csv: bool
) -> None:
    """Print the statistics of the hub's runs. Raises `state_unavailable` without its store."""
    workspace = HubWorkspace(get_workspace_option())
    if not workspace.has_store():
        hint = "run this command in the hub's directory, or specify --workspace"
        raise KxmError(
            "state_unavailable", f"there is no hub store at {workspace.store_location}; {hint}"
        )
    period = build_period(since_ms, until_ms)

    def list_hub_statistics(name: str | None) -> list[WorkflowStatistics]:
        rows = read_hub_rows(get_workspace_option(), period, [name] if name else None)
        return list_workflow_statistics(rows)

    _print_statistics(list_hub_statistics, workflow_id, is_csv)


def _print_statistics(query: _StatisticsQuery, workflow_id: str | None, is_csv: bool) -> None:
    if is_csv and is_json_output():
        raise UsageError("usage_error", "specify either --csv or --json")
    workflows = query(workflow_id or None)
    if is_csv:
        click.echo(format_csv(workflows), nl=False)
        return
    text = "\n\n".join(map(format_statistics, workflows))
    if not workflows:
        subject = f"no run of `{workflow_id}`" if workflow_id else "no run"
        text = f"{subject} has ended in this period; simulated runs do not count"
        if workflow_id and (other_ids := [other.workflow_id for other in query(None)]):
            text += f"; {format_suggestion(workflow_id, other_ids)}"
        text = escape_line(text)
    print_result(text, workflows=[workflow.to_json() for workflow in workflows])
