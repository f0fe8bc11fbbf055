"""`Runtime`: starts, lists and opens the runs of one project."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from kxm_compile.base.errors import KxmError, UsageError
from kxm_compile.base.paths import is_project_root
from kxm_exec.base.clock import now_ms
from kxm_exec.runtime.engine.engine_selection import (
    Engine,
    may_have_temporal_runs,
    require_temporal_extra,
)
from kxm_exec.runtime.engine.run import Run
from kxm_exec.runtime.engine.run_lookup import (
    StoredRun,
    find_matching_runs,
    list_stored_runs,
    resolve_run,
)
from kxm_exec.runtime.journal.store import RunFilter
from kxm_exec.runtime.workspace.state_directory import StateDirectory

if TYPE_CHECKING:
    from datetime import timedelta

    from kxm_compile.model.workflow import Workflow
    from kxm_exec.runtime.engine.creation import RunRequest
    from kxm_exec.runtime.engine.pruning import PruneResult

IS_SUPPORTED = os.name == "posix"
_NO_PROJECT = "this directory is in no KXM project; change to one, or create one with `kxm init`"


class Runtime:
    """The runs of the project that contains `path`. Raises `project_required` if there is none.

    With `read_only`, no store is created, migrated or written.
    """

    def __init__(self, path: str | os.PathLike[str] = ".", *, read_only: bool = False) -> None:
        if not IS_SUPPORTED:
            message = "the Runtime needs a POSIX system: Linux, macOS or WSL"
            raise KxmError("platform_unsupported", message)
        state_directory = StateDirectory.find_enclosing(Path(path), read_only)
        if state_directory is None:
            raise UsageError("project_required", _NO_PROJECT)
        self.state_directory = state_directory
        self.project_root = state_directory.project_root

    def load_workflow(self, name: str | None = None) -> Workflow:
        """Return a workflow by id or alias, or the default one. Raises `LoadError`."""
        from kxm_compile.pipeline.loading import load_project_workflow

        if not is_project_root(self.project_root):
            raise UsageError("project_required", _NO_PROJECT)
        return load_project_workflow(self.project_root, name)

    def check_run(
        self,
        workflow: Workflow,
        *,
        prompt: str = "",
        trace: str | None = None,
        name: str | None = None,
        parameters: Mapping[str, str] | None = None,
        base: str | None = None,
        in_place: bool = False,
        engine: Engine | None = None,
        checks_workspace: bool = True,
    ) -> list[str]:
        """Return the notes for a new run, and write nothing. Raises what `start` would.

        Unset `checks_workspace` to skip the checks of the checkout, which all workflows share.
        """
        from kxm_exec.runtime.engine.creation import RunRequest, check_request

        request = RunRequest(
            workflow, prompt, trace, name, parameters or {}, base, in_place, engine
        )
        self._check_engine(request)
        return check_request(self.state_directory, request, checks_workspace=checks_workspace)

    def start(
        self,
        workflow: Workflow | str | None = None,
        prompt: str = "",
        *,
        trace: str | None = None,
        name: str | None = None,
        parameters: Mapping[str, str] | None = None,
        base: str | None = None,
        in_place: bool = False,
        engine: Engine | None = None,
    ) -> Run:
        """Check, store and return a run, ready to `drive`. Any `trace`, even "", simulates it.

        The other arguments are the options of `kxm run`. Raises `KxmError` if it cannot execute.
        """
        from kxm_exec.runtime.engine.creation import RunRequest, create_run

        if workflow is None or isinstance(workflow, str):
            workflow = self.load_workflow(workflow)
        request = RunRequest(
            workflow, prompt, trace, name, parameters or {}, base, in_place, engine
        )
        self._check_engine(request)
        return _attach_engine(create_run(self.state_directory, request))

    def check_retry(
        self,
        run_id: str,
        from_step: str | None = None,
        *,
        reload: bool = False,
        keep_changes: bool = False,
        name: str | None = None,
    ) -> list[str]:
        """Return the notes for a retry, and write nothing. Raises what `retry` would."""
        from kxm_exec.runtime.engine.creation import check_request

        parent = self.open(run_id, adopt=False)
        request = self._build_retry_request(parent, from_step, reload, keep_changes, name)
        return check_request(self.state_directory, request)

    def retry(
        self,
        run_id: str,
        from_step: str | None = None,
        *,
        reload: bool = False,
        keep_changes: bool = False,
        name: str | None = None,
    ) -> Run:
        """Return a new run that reuses the results before the last entry to `from_step`.

        The arguments are those of `kxm runs retry`. Raises `step_not_reached`, `run_busy`,
        `reused_step_changed`, `retry_unsupported`, or the errors of `start`.
        """
        from kxm_exec.runtime.engine.retry import create_retry

        parent = self.open(run_id, adopt=False)
        request = self._build_retry_request(parent, from_step, reload, keep_changes, name)
        return _attach_engine(create_retry(self.state_directory, parent, request))

    def prune(self, older_than: timedelta, *, dry_run: bool = False) -> PruneResult:
        """Remove the runs that ended `older_than` ago, and return what was removed and kept."""
        from kxm_exec.runtime.engine.pruning import prune_runs

        cutoff_ms = now_ms() - round(older_than.total_seconds() * 1000)
        return prune_runs(self.state_directory, cutoff_ms, is_dry_run=dry_run)

    def has_run(self, run_id: str) -> bool:
        """Return whether `open` would find at least one run for `run_id`."""
        self.synchronize_runs(refreshes_open_runs=False)
        return bool(find_matching_runs(self.state_directory, run_id))

    def open(self, run_id: str, *, adopt: bool = True) -> Run:
        """Return a run by its name, its id, a unique prefix of its id, or `last` for the newest.

        If `adopt`, a run whose checkout has moved here is moved too. Raises `run_not_found` or
        `run_ambiguous`.
        """
        self.synchronize_runs(refreshes_open_runs=False)
        row, directory = resolve_run(self.state_directory, run_id)
        if adopt and directory.is_orphaned and self.state_directory.is_successor_of(directory):
            row = self.state_directory.adopt_run(directory, row)
            directory = self.state_directory
        run = Run(directory.open_journal(row), directory.project_root)
        run.caller_root = self.project_root
        return _attach_engine(run)

    def list_runs(
        self,
        limit: int = 50,
        status: str | None = None,
        *,
        workflow: str | None = None,
        before: tuple[int, int] | None = None,
    ) -> list[StoredRun]:
        """Return the project's newest runs. `before` is the `row.sort_key` that ended a page."""
        self.synchronize_runs()
        run_filter = RunFilter(status, workflow, before=before)
        return list_stored_runs(self.state_directory, limit, run_filter)

    def synchronize_runs(self, *, refreshes_open_runs: bool = True) -> None:
        """Update this machine's replicas of the project's Temporal runs, if it has any.

        Replicas are a cache, so a read-only `Runtime` updates them too.
        """
        if may_have_temporal_runs(self.project_root):
            from kxm_exec.runtime.temporal.synchronization import synchronize_runs

            synchronize_runs(self.project_root, refreshes_open_runs=refreshes_open_runs)

    def _build_retry_request(
        self, parent: Run, from_step: str | None, reload: bool, keep_changes: bool, name: str | None
    ) -> RunRequest:
        from kxm_exec.runtime.engine.retry import build_retry_request

        workflow = self.load_workflow(parent.journal.row.workflow) if reload else None
        request = build_retry_request(
            self.state_directory, parent, from_step, workflow, keep_changes, name
        )
        self._check_engine(request)
        return request

    def _check_engine(self, request: RunRequest) -> None:
        if request.get_engine() == "temporal":
            require_temporal_extra()
            from kxm_exec.runtime.temporal.synchronization import prepare_request

            prepare_request(self.project_root, request)


def _attach_engine(run: Run) -> Run:
    """Return `run` as the class of its engine, with its current state."""
    if run.engine == "local":
        return run
    require_temporal_extra()
    from kxm_exec.runtime.temporal.run import TemporalRun

    temporal_run = TemporalRun(run)
    temporal_run.synchronize()
    return temporal_run
