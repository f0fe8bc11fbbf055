"""Decides where each run's turns work, and prepares and removes its worktree."""

from __future__ import annotations

import fcntl
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

from kxm_compile.base.errors import KxmError
from kxm_compile.base.files import write_atomic
from kxm_exec.base.files import try_lock_file
from kxm_exec.harness import Harness
from kxm_exec.process import ProcessResult
from kxm_exec.runtime.journal.events import WorkspacePlanned
from kxm_exec.runtime.workspace.checkout_identity import find_top_level
from kxm_exec.runtime.workspace.relocation import Relocation
from kxm_exec.worker.repository import Repository
from kxm_exec.worker.settings import WorkerSettings
from kxm_exec.worker.worktree import HubWorktree

WorkspaceMode = Literal["worktree", "in-place"]
SetupRunner = Callable[[list[str], Path, Mapping[str, str]], ProcessResult]

_MAX_SETUP_OUTPUT_LENGTH = 2000
# The stored key of each field of a plan.
_PLAN_FIELDS = {
    "mode": "mode",
    "path": "path",
    "checkout": "checkout",
    "gitDirectory": "git_directory",
    "subdirectory": "subdirectory",
    "branch": "branch",
    "commit": "commit",
    "branchCommit": "branch_commit",
    "excludedPaths": "excluded_paths",
    "environmentPaths": "environment_paths",
}


class WorkspaceError(Exception):
    """A run's workspace cannot be prepared or restored. Other runs are unaffected."""


class TurnWorkspace(NamedTuple):
    directory: Path
    harness: Harness
    environment: Mapping[str, str]
    worktree: HubWorktree | None = None
    is_new: bool = False


class RunWorkspaces:
    """Thread-safe. Raises `KxmError` if runs need worktrees and the repository cannot have them."""

    def __init__(self, settings: WorkerSettings, *, has_in_place_runs: bool = False) -> None:
        """`has_in_place_runs` means that the checkout may be on the branch of another run."""
        self._settings = settings
        directory = settings.working_directory.resolve()
        top_level = find_top_level(directory)
        self._repository = Repository(top_level, directory) if top_level else None
        self.base = settings.base or "HEAD"
        self.mode: WorkspaceMode = "in-place"
        """The mode of a new run."""
        if not self._repository:
            if settings.base:
                message = f"--base needs a Git repository, and {directory} is not in one"
                raise KxmError("base_unknown", message)
            return
        is_in_place = settings.is_in_place or self._repository.settings.get("mode") == "in-place"
        if settings.base or (settings.writes and not is_in_place):
            self.mode = "worktree"
            if has_in_place_runs and not settings.base:
                self.base = self._repository.find_default_branch()
            self._repository.check_support(self.base)

    @contextmanager
    def open_workspace(
        self,
        run_id: str | None,
        mode: WorkspaceMode | None,
        state_path: Path,
        environment: Mapping[str, str],
        run_setup: SetupRunner,
        base: str | None = None,
    ) -> Iterator[TurnWorkspace]:
        """Yield the run's workspace, which is not removed meanwhile. Raises `WorkspaceError`.

        A run that has none gets one of `mode`. With None, only this turn uses the checkout.
        A new worktree starts at `base`, or else at `self.base`.
        """
        settings = self._settings
        checkout = TurnWorkspace(settings.working_directory, settings.harness, environment)
        if not (self._repository and run_id and (mode or self._get_path(run_id).exists())):
            yield checkout
            return
        self._repository.records_directory.mkdir(parents=True, exist_ok=True)
        with self._get_path(run_id, "lock").open("ab") as usage_lock:
            fcntl.flock(usage_lock, fcntl.LOCK_SH)
            with translate_errors(), self._get_path(run_id, "mutex").open("ab") as mutex:
                fcntl.flock(mutex, fcntl.LOCK_EX)
                plan = self._read_plan(run_id) or self._create_plan(run_id, mode, state_path, base)
                workspace = checkout
                if plan.mode == "worktree":
                    workspace = self._prepare_worktree(plan, environment, run_setup)
            yield workspace

    def list_run_ids(self) -> list[str]:
        """Return the runs that have a workspace in this repository."""
        paths = self._repository.records_directory.glob("*.json") if self._repository else ()
        return [path.stem for path in paths]

    def remove_workspace(self, run_id: str) -> str | None:
        """Remove a finished run's workspace unless a turn uses it. Raises `WorkspaceError`.

        Returns the ref that has the files of a removed worktree, or None.
        """
        with translate_errors():
            if not (lock := try_lock_file(self._get_path(run_id, "lock"))):
                return None
            with lock:
                plan, final_ref = self._read_plan(run_id), None
                if plan and plan.mode == "worktree":
                    final_ref = HubWorktree(plan).archive()
                    if not final_ref:
                        raise WorkspaceError(f"{plan.path} has files that no commit can hold")
                for suffix in ("json", "mutex", "lock"):
                    self._get_path(run_id, suffix).unlink(missing_ok=True)
                return final_ref

    def archive_run(self, run_id: str) -> str | None:
        """Return the ref that has a finished run's files, or None. Raises `WorkspaceError`."""
        if run_id in self.list_run_ids():
            # A worktree that cannot be removed still has its ref updated.
            with suppress(WorkspaceError):
                self.remove_workspace(run_id)
        with translate_errors():
            return self._repository.find_final_ref(run_id) if self._repository else None

    def _get_path(self, run_id: str, suffix: str = "json") -> Path:
        assert self._repository
        return self._repository.records_directory / f"{run_id}.{suffix}"

    def _read_plan(self, run_id: str) -> WorkspacePlanned | None:
        path = self._get_path(run_id)
        try:
            record = json.loads(path.read_bytes())
            return WorkspacePlanned(**{name: record[key] for key, name in _PLAN_FIELDS.items()})
        except FileNotFoundError:
            return None
        except (ValueError, LookupError, TypeError):
            raise WorkspaceError(f"{path} is damaged; delete it for a new worktree") from None

    def _create_plan(
        self, run_id: str, mode: WorkspaceMode | None, state_path: Path, base: str | None
    ) -> WorkspacePlanned:
        assert self._repository
        plan = WorkspacePlanned("in-place", str(self._settings.working_directory))
        if mode == "worktree":
            plan = self._repository.plan_worktree(run_id, base or self.base, state_path)
        record = {key: getattr(plan, name) for key, name in _PLAN_FIELDS.items()}
        write_atomic(self._get_path(run_id), json.dumps(record).encode(), durable=True)
        return plan

    def _prepare_worktree(
        self, plan: WorkspacePlanned, environment: Mapping[str, str], run_setup: SetupRunner
    ) -> TurnWorkspace:
        assert self._repository
        worktree, relocation = HubWorktree(plan), Relocation(plan)
        directory, is_new = worktree.path / plan.subdirectory, not worktree.is_complete
        if is_new:
            worktree.create(worktree.initial_checkpoint)
            relocation.link_environments()
        environment = {**environment, **relocation.relocate_variables(environment)}
        if is_new:
            if setup_argv := self._repository.settings.get("setup"):
                result = run_setup(relocation.relocate_argv(setup_argv), directory, environment)
                if not result.succeeded:
                    output_tail = result.stdout[-_MAX_SETUP_OUTPUT_LENGTH:].strip()
                    raise WorkspaceError(f"`workspace.setup` {result}: {output_tail}")
            worktree.finish_setup(worktree.initial_checkpoint if setup_argv else None)
        first_index = int(environment.get("GIT_CONFIG_COUNT", 0))
        for index, (key, value) in enumerate(worktree.build_git_config().items(), first_index):
            environment |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
            environment["GIT_CONFIG_COUNT"] = str(index + 1)
        harness = _relocate_harness(self._settings.harness, relocation)
        return TurnWorkspace(directory, harness, environment, worktree, is_new)


def _relocate_harness(harness: Harness, relocation: Relocation) -> Harness:
    # An item that is a list is an optional group of flags.
    argv = [
        relocation.relocate_argv([item], is_harness=True)[0] if isinstance(item, str) else item
        for item in harness.data["argv"]
    ]
    return replace(harness, data={**harness.data, "argv": argv})


@contextmanager
def translate_errors() -> Iterator[None]:
    """Raise `WorkspaceError` for an error of Git or of the file system."""
    try:
        yield
    except (KxmError, OSError) as error:
        raise WorkspaceError(str(error)) from error
