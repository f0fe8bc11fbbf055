"""Distinguishes a re-run of a job from a different job with the same name."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

Json = Mapping[str, Any]

FAILURE_STATES = (
    "failure",
    "error",
    "cancelled",
    "timed_out",
    "action_required",
    "stale",
    "startup_failure",
)


class WorkflowRun(NamedTuple):
    """A GitHub Actions run. Each has its own check suite, which its attempts share."""

    suite_id: int | None
    name: str
    workflow_key: Hashable
    """Equal for runs of one workflow, event and branch."""
    status: str
    conclusion: str | None = None
    attempt: int | None = None
    url: str | None = None
    run_id: str | None = None
    """None if the run is known only by its check suite."""


def parse_workflow_run(data: Json) -> WorkflowRun:
    """Return the run that an item of `/actions/runs` describes."""
    suite_id = data.get("check_suite_id")
    workflow_key: Hashable = suite_id
    if workflow := data.get("workflow_id") or data.get("path"):
        workflow_key = workflow, data.get("event"), data.get("head_branch")
    return WorkflowRun(
        suite_id,
        str(data.get("name") or data.get("id")),
        workflow_key,
        str(data.get("status")),
        data.get("conclusion"),
        data.get("run_attempt"),
        data.get("html_url"),
        str(data.get("id")),
    )


def parse_check_suites(suites: Iterable[Json]) -> list[WorkflowRun]:
    """Return a run for each suite of GitHub Actions. A suite does not identify its workflow.

    Other apps' suites are omitted: they can stay `queued` indefinitely with no check in them.
    """
    return [
        WorkflowRun(suite.get("id"), f"suite {suite.get('id')}", suite.get("id"), suite["status"])
        for suite in suites
        if (suite.get("app") or {}).get("slug") == "github-actions" and suite.get("status")
    ]


def get_suite_id(check_run: Json) -> int | None:
    """Return the id of the suite that contains `check_run`, or None."""
    return (check_run.get("check_suite") or {}).get("id")


def drop_superseded(check_runs: Iterable[Json], workflow_runs: Sequence[WorkflowRun]) -> list[Json]:
    """Return `check_runs` without those that are known to have been re-run."""
    runs_by_suite = {run.suite_id: run for run in workflow_runs}
    groups: dict[Hashable, list[Json]] = defaultdict(list)
    # Ids increase with time, and a queued check has no start time.
    for check_run in sorted(check_runs, key=lambda check_run: check_run.get("id") or 0):
        suite_id = get_suite_id(check_run)
        run = runs_by_suite.get(suite_id)
        app_id = (check_run.get("app") or {}).get("id")
        groups[check_run.get("name"), app_id, run.workflow_key if run else suite_id].append(
            check_run
        )
    current: list[Json] = []
    for *older_checks, newest in groups.values():
        run = runs_by_suite.get(get_suite_id(newest))
        current += [older for older in older_checks if not _is_rerun(newest, older, run)]
        current.append(newest)
    return current


def _is_rerun(newer: Json, older: Json, run: WorkflowRun | None) -> bool:
    """Both checks have the same name, and the same workflow or suite. `run` contains `newer`."""
    if get_suite_id(newer) is None or older.get("status") != "completed":
        return False
    if get_suite_id(newer) != get_suite_id(older):
        return newer.get("conclusion") != "skipped"
    # Two jobs of one workflow can have the same name, as in a matrix.
    if run and run.attempt == 1:
        return False
    # A partial re-run can repeat one of those jobs and leave the other failed.
    if run and run.conclusion in FAILURE_STATES and older.get("conclusion") in FAILURE_STATES:
        return False
    started_at, completed_at = newer.get("started_at"), older.get("completed_at")
    return not (started_at and completed_at and started_at < completed_at)


def find_outstanding_runs(
    workflow_runs: Sequence[WorkflowRun], check_runs: Sequence[Json], required: Sequence[str]
) -> list[WorkflowRun]:
    """Return the unfinished and failed runs whose result `check_runs` do not show.

    With `required`, these are only the newer runs of a workflow that has a required check.
    """
    unfinished = [run for run in workflow_runs if run.status != "completed"]
    oldest_first = sorted(workflow_runs, key=lambda run: run.suite_id or 0)
    latest_runs = {run.workflow_key: run for run in oldest_first}.values()
    if not required:
        failed_suite_ids = {
            get_suite_id(check_run)
            for check_run in check_runs
            if check_run.get("conclusion") in FAILURE_STATES
        }
        return unfinished + [
            run
            for run in latest_runs
            if run.status == "completed"
            and run.conclusion in FAILURE_STATES
            and run.suite_id not in failed_suite_ids
        ]
    suite_ids = {
        get_suite_id(check_run) for check_run in check_runs if check_run.get("name") in required
    }
    workflow_keys = {run.workflow_key for run in workflow_runs if run.suite_id in suite_ids}
    reruns = [run for run in unfinished if run.suite_id not in suite_ids or _is_queued_rerun(run)]
    reruns += [run for run in latest_runs if run.conclusion == "startup_failure"]
    return [run for run in reruns if run.workflow_key in workflow_keys]


def find_active_runs(
    workflow_runs: Sequence[WorkflowRun], check_runs: Sequence[Json], own_run_id: str | None
) -> list[WorkflowRun]:
    """Return the runs that may still create checks without a user's action.

    That excludes runs that await a deployment approval, and the run `own_run_id`, which cannot
    finish before the watcher does.
    """
    active_runs = [run for run in workflow_runs if run.status not in ("completed", "waiting")]
    if not own_run_id:
        return active_runs
    # A check suite has no run id, but the URLs of its checks do.
    own_suite_ids = {
        get_suite_id(check_run)
        for check_run in check_runs
        if f"/actions/runs/{own_run_id}/" in str(check_run.get("html_url"))
    }
    return [
        run for run in active_runs if run.run_id != own_run_id and run.suite_id not in own_suite_ids
    ]


def _is_queued_rerun(run: WorkflowRun) -> bool:
    return run.status == "queued" and (run.attempt or 1) > 1
