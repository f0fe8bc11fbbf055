"""The handlers of `kxm workflow list` and `kxm workflow get`.

Under a worker, they request the records from the hub instead of reading its store.
"""

from __future__ import annotations

from kxm_exec.base.clock import now_ms
from kxm_exec.cli.framework.hub_requests import translate_hub_errors
from kxm_exec.cli.framework.options import get_workspace_option
from kxm_exec.cli.framework.output import print_result
from kxm_exec.cli.hub.formatting import format_run_detail, format_run_list
from kxm_exec.client.session import get_inherited_agent
from kxm_exec.hub.model.listing import RunFilter
from kxm_exec.queries.hub_models import build_run_detail, build_run_list
from kxm_exec.queries.hub_runs import get_run_detail, list_run_summaries


def print_run_list(
    limit: int,
    statuses: tuple[str, ...],
    subject: str | None,
    definition_id: str | None,
    older_than_ms: int | None,
) -> None:
    selection = RunFilter(statuses, subject, definition_id, older_than_ms)
    if agent := get_inherited_agent():
        with translate_hub_errors("command_failed"):
            run_list = build_run_list(agent.runs(), journals={})
        matches = [run for run in run_list.runs if run.matches(selection, now_ms())]
        run_list = run_list._replace(runs=matches)
    else:
        run_list = list_run_summaries(get_workspace_option(), limit, selection)
    print_result(format_run_list(run_list), **run_list.to_json())


def print_run_detail(run_id: str) -> None:
    if agent := get_inherited_agent():
        with translate_hub_errors("command_failed"):
            response = agent.run(run_id)
        run = build_run_detail(response["run"], response["journal"])
    else:
        run = get_run_detail(run_id, get_workspace_option())
    print_result(format_run_detail(run), **run.to_json())
