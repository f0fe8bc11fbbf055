"""The hub adapter of the read model. It reads the store directly, so the hub need not be running.

`workspace` is the value of `--workspace`. Every query raises `state_unavailable` if the workspace
has no store, unless its docstring says otherwise.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from kxm_compile.base.errors import KxmError
from kxm_compile.machine import Result
from kxm_compile.machine.trace import TraceEntry
from kxm_exec.base.clock import now_ms
from kxm_exec.base.database import CorruptRecordError
from kxm_exec.base.hub_workspace import HubWorkspace, get_archive_path
from kxm_exec.hub.model.listing import RunFilter
from kxm_exec.hub.model.run import HubRun
from kxm_exec.hub.reports import archive
from kxm_exec.hub.services.run_ids import expand_run_id, is_run_id
from kxm_exec.hub.store.definition_cache import DefinitionCache
from kxm_exec.hub.store.opening import open_hub_store
from kxm_exec.hub.store.unit_of_work import UnitOfWork
from kxm_exec.queries.hub_models import (
    HubRunDetail,
    HubRunList,
    Json,
    build_run_detail,
    build_run_list,
)
from kxm_exec.queries.models import PathTaken

_ALL_RUNS = RunFilter()


def list_run_summaries(
    workspace: str | Path | None, finished_limit: int, selection: RunFilter = _ALL_RUNS
) -> HubRunList:
    """Return the selected runs: every unfinished one, and the newest `finished_limit` others."""
    with open_store(workspace) as store:
        records, omitted_count = _read_run_records(store, selection, finished_limit)
        journals: dict[str, list[Any]] = {}
        for record in records:
            if record["status"] == "running":
                with suppress(CorruptRecordError):  # `get_run` reports it.
                    journals[record["id"]] = store.journal.read_journal(record["id"])
        return build_run_list(records, journals, omitted_count, store.session.skipped_record_count)


def get_run_detail(run_id: str, workspace: str | Path | None = None) -> HubRunDetail:
    """Return the detail of the run that `get_run` finds."""
    return build_run_detail(*get_run(run_id, workspace))


def list_runs(workspace: str | Path | None = None, finished_limit: int = 200) -> list[Json]:
    """Return the runs of `list_run_summaries` as unredacted HTTP API records."""
    with open_store(workspace) as store:
        records, _ = _read_run_records(store, _ALL_RUNS, finished_limit)
        return records


def get_run(run_id: str, workspace: str | Path | None = None) -> tuple[Json, list[Any]]:
    """Return a run and its journal as unredacted HTTP API records, from the archive if purged.

    `run_id` may be a prefix. Raises `KxmError` unless it identifies one readable run.
    """
    with open_store(workspace) as store:
        run_id = expand_run_id(store, run_id)
        if record := store.runs.get_run(run_id):
            return HubRun(record, DefinitionCache(store)).to_json(), store.journal.read_journal(
                run_id
            )
        if not _is_archived(store, run_id):
            raise KxmError("workflow_not_found", f"{store.location} holds no run {run_id}")
    content = archive.read_archive(run_id)
    return content["run"], content["journal"]


def get_path_taken(run_id: str, workspace: str | Path | None = None) -> PathTaken | None:
    """Return the path that a run took, or None if the run or the store does not exist."""
    if not HubWorkspace(workspace).has_store():
        return None
    with open_store(workspace) as store:
        run_id = expand_run_id(store, run_id)
        definitions = DefinitionCache(store)
        if record := store.runs.get_run(run_id):
            run = HubRun(record, definitions)
            workflow, attempts, state = run.definition.workflow, record.get("walk", []), run.state
        elif _is_purged(store, run_id):
            content = archive.read_archive(run_id)
            with archive.translate_archive_errors(run_id):
                workflow = definitions[content["run"]["definitionHash"]].workflow
                attempts, state = archive.replay_archive(workflow.graph, content)
        else:
            return None
    entries = [TraceEntry(step, Result(outcome, passed)) for step, outcome, passed in attempts]
    return PathTaken(workflow, entries, state)


def _read_run_records(
    store: UnitOfWork, selection: RunFilter, finished_limit: int
) -> tuple[list[Json], int]:
    """Return the runs as HTTP API records, and the count of omitted finished runs."""
    definitions = DefinitionCache(store)
    records, omitted_count = store.run_lists.list_runs(selection, finished_limit, now_ms())
    return [HubRun(record, definitions).to_json() for record in records], omitted_count


def _is_purged(store: UnitOfWork, run_id: str) -> bool:
    return is_run_id(run_id) and bool(
        store.run_lists.find_run_ids(run_id.removeprefix("run_"), None, 1)
    )


def _is_archived(store: UnitOfWork, run_id: str) -> bool:
    """Stores share the archive, so it may contain a run of a store that has been replaced."""
    return _is_purged(store, run_id) or (is_run_id(run_id) and get_archive_path(run_id).is_file())


@contextmanager
def open_store(workspace: str | Path | None) -> Iterator[UnitOfWork]:
    """Yield the read-only store, in one transaction."""
    hub_workspace = HubWorkspace(workspace)
    if not hub_workspace.has_store():
        message = (
            f"there is no hub store at {hub_workspace.store_location}; run this command in the"
            " directory where the hub was started, or specify --workspace"
        )
        raise KxmError("state_unavailable", message)
    with closing(open_hub_store(hub_workspace, read_only=True)) as store, store.decode_records():
        store.begin(writing=False)
        yield store
