"""Brings this machine's store up to date with a project's Temporal runs."""

from __future__ import annotations

import logging
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from kxm_compile.base.errors import KxmError
from kxm_compile.model.fallback import get_fallback_policy
from kxm_compile.model.project import RUNTIME_FILE
from kxm_exec.runtime.engine.creation import RunRequest
from kxm_exec.runtime.engine.run_names import check_run_name
from kxm_exec.runtime.journal.store import RunRow
from kxm_exec.runtime.temporal.replica import Cluster, Replica, ReplicaJournal
from kxm_exec.runtime.temporal.settings import TemporalSettings, load_project
from kxm_exec.runtime.workspace.planning import get_workspace_settings

MAX_PARALLEL_QUERIES = 16
OPEN_STATUSES = ("queued", "running", "waiting", "paused", "blocked_uncertain")
_NO_ROW_LIMIT = -1
_logger = logging.getLogger(__name__)


def synchronize_runs(project_root: Path, *, refreshes_open_runs: bool) -> None:
    """Import the remote's records, and query each open run if `refreshes_open_runs`.

    A failure is logged as a warning, so that the stored runs remain readable.
    """
    try:
        project = load_project(project_root)
        if not (project.get_file_data(RUNTIME_FILE) or {}).get("temporal"):
            return
        replica = Replica(Cluster(project_root, TemporalSettings.from_project(project)))
        replica.import_records()
        if refreshes_open_runs:
            with ThreadPoolExecutor(MAX_PARALLEL_QUERIES) as threads:
                list(threads.map(partial(_pull_run, replica.cluster), list_open_runs(replica)))
    except KxmError as error:
        _logger.warning("warning: the runs on Temporal may be out of date here: %s", error)


def prepare_request(project_root: Path, request: RunRequest) -> None:
    """Check that a new run can be submitted, and import the runs whose names or routes it needs.

    Raises `remote_required`, `workspace_unsupported`, `git_failed`, `temporal_unavailable`,
    `run_name_invalid`, `run_name_taken` or `branch_exists`.
    """
    project = request.workflow.project
    assert project
    cluster = Cluster(project_root, TemporalSettings.from_project(project))
    is_default_in_place = get_workspace_settings(project).get("mode") == "in-place"
    if request.in_place or (is_default_in_place and not (request.base or request.retry_point)):
        message = (
            "a Temporal run works in a worktree on each worker; omit --in-place and"
            " `workspace.mode: in-place`, or pass --engine local"
        )
        raise KxmError("workspace_unsupported", message)
    cluster.check_access()
    replica, roles = Replica(cluster), filter(None, project.roles.values())
    if request.name or any(get_fallback_policy(role).outlasts_run for role in roles):
        replica.import_records()
    if request.name:
        check_run_name(replica.home, request.name)
        # A run that was pruned here is not in the store, but its branch is still on the remote.
        cluster.remote.check_branch_unused(f"kxm/{request.name}")


def list_open_runs(replica: Replica) -> list[RunRow]:
    """Return the stored Temporal runs that have not ended."""
    if not replica.home.store_path.exists():
        return []
    return [
        row
        for status in OPEN_STATUSES
        for row in replica.home.store.list_runs(_NO_ROW_LIMIT, status)
        if replica.get_marker_path(row.id).exists()
    ]


def _pull_run(cluster: Cluster, row: RunRow) -> None:
    try:
        ReplicaJournal(Replica(cluster), row).pull_commits()
    except KxmError as error:
        # A run of another namespace, or a terminated one, must not hide the others.
        if not error.details.get("isMissing"):
            raise
