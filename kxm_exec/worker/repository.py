"""Plans worktrees of a worker's Git repository, with the Runtime's planner."""

from __future__ import annotations

import secrets
from pathlib import Path

from kxm_compile.model.aliases import AliasResolver
from kxm_compile.model.project import RUNTIME_FILE, Project, ProjectSettings
from kxm_compile.pipeline.settings_files import read_settings_file
from kxm_exec.runtime.journal.events import WorkspacePlanned
from kxm_exec.runtime.workspace import planning
from kxm_exec.runtime.workspace.checkout import Checkout
from kxm_exec.runtime.workspace.working_tree import get_ref_prefix

_DEFAULT_BRANCHES = ("origin/HEAD", "main", "master")


class Repository:
    """Raises `LoadError` for an invalid `runtime.yaml`. Methods raise `KxmError`."""

    def __init__(self, top_level: Path, working_directory: Path) -> None:
        checkout = Checkout(top_level)
        self._git = checkout.git
        self._project = _build_project(working_directory)
        self.settings = planning.get_workspace_settings(self._project)
        self.records_directory = checkout.git_directory / "kxm" / "hub-runs"
        """All workers of this repository find a run's workspace here."""

    def find_default_branch(self) -> str:
        """Return the revision of the default branch, or else `HEAD`."""
        commits = self._git.resolve_revisions(*_DEFAULT_BRANCHES)
        names = (name for name, commit in zip(_DEFAULT_BRANCHES, commits, strict=True) if commit)
        return next(names, "HEAD")

    def find_final_ref(self, run_id: str) -> str | None:
        """Return the ref that has a finished run's files, or None."""
        ref = f"{get_ref_prefix(run_id)}/final"
        return ref if self._git.resolve_revisions(ref)[0] else None

    def check_support(self, base: str) -> None:
        """Raise the error that would prevent a worktree at `base`."""
        has_commit = self._git.resolve_revisions("HEAD")[0]
        planning.check_workspace(self._project, base=base if has_commit else None)

    def plan_worktree(self, run_id: str, base: str, state_path: Path) -> WorkspacePlanned:
        """Create the run's branch at `base`, and return the plan of its worktree."""
        # A crash, or an earlier worktree of this run, may have left its refs.
        if self._git.resolve_revisions(f"{get_ref_prefix(run_id)}/snapshot")[0]:
            run_id += f"-{secrets.token_hex(3)}"
        # Hub run ids begin with their time, so the Runtime's short name would not be unique.
        name = run_id.removeprefix("run_")
        plan = planning.plan_workspace(self._project, state_path, run_id, name=name, base=base)[-1]
        assert isinstance(plan, WorkspacePlanned)
        return plan


def _build_project(directory: Path) -> Project:
    """Return a project that has only `runtime.yaml`, because a worker needs no other file."""
    path = directory / RUNTIME_FILE
    return Project(
        root=directory,
        documents={RUNTIME_FILE: read_settings_file(path, "runtime") if path.exists() else None},
        settings=ProjectSettings("", "", {}, "", "", 1, None, None, 0),
        gates={},
        agents={},
        roles={},
        models={},
        agent_aliases=AliasResolver("agent", {}),
        model_aliases=AliasResolver("model", {}),
    )
