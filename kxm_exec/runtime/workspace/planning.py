"""Chooses a new run's workspace, refuses one that cannot work, and records its starting point."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from kxm_compile.base.errors import KxmError, UsageError
from kxm_compile.model.project import RUNTIME_FILE, Project
from kxm_exec.runtime.journal.events import Event, NoteAdded, WorkspacePlanned
from kxm_exec.runtime.journal.workspace_state import Checkpoint, Workspace
from kxm_exec.runtime.workspace.changes import format_paths
from kxm_exec.runtime.workspace.checkout import ASSETS_DIRECTORY, Checkout, UntrackedFiles
from kxm_exec.runtime.workspace.checkout_identity import find_top_level
from kxm_exec.runtime.workspace.snapshot_limits import get_snapshot_limits
from kxm_exec.runtime.workspace.support_checks import (
    find_missing_gate_files,
    find_shadowing_packages,
    find_unsupported_features,
)
from kxm_exec.runtime.workspace.working_tree import WorkingTree, get_ref_prefix, locate_plan
from kxm_exec.runtime.workspace.worktree import Worktree

SHORT_ID_LENGTH = 8
# The hub's data, and the assets, which are in checkpoints instead.
_UNCOPIED_DIRECTORIES = (".kxm/state/", ".kxm/logs/", f"{ASSETS_DIRECTORY}/")


class RetryOrigin(NamedTuple):
    workspace: Workspace
    checkpoint: Checkpoint | None
    """None for the files as they are now."""
    secret_values: Sequence[str]


def get_workspace_settings(project: Project) -> Mapping[str, Any]:
    """Return the `workspace` section of `runtime.yaml`, which may be empty."""
    return (project.get_file_data(RUNTIME_FILE) or {}).get("workspace") or {}


def get_setup_command(project: Project, base: str | None, in_place: bool) -> Sequence[str]:
    """Return the `workspace.setup` that a new run executes, which is empty without a worktree."""
    if _is_in_place(project, base, in_place) or not find_top_level(project.root.resolve()):
        return ()
    return get_workspace_settings(project).get("setup") or ()


def check_workspace(
    project: Project, *, name: str | None = None, base: str | None = None, in_place: bool = False
) -> list[str]:
    """Return the notes of `plan_workspace`, or raise its errors. Writes nothing."""
    return _Planner(project, name, base, in_place).check_request()


def plan_workspace(
    project: Project,
    state_path: Path,
    run_id: str,
    *,
    name: str | None = None,
    base: str | None = None,
    in_place: bool = False,
    origin: RetryOrigin | None = None,
) -> list[Event]:
    """Snapshot the checkout and create the run's branch. Returns notes, then `WorkspacePlanned`.

    Raises `workspace_unsupported`, `base_unknown`, `branch_name_invalid`, `branch_exists` or
    `git_failed`.
    """
    if origin:
        in_place = not origin.workspace.is_worktree
    planner = _Planner(
        project, name or run_id.removeprefix("run_")[:SHORT_ID_LENGTH], base, in_place
    )
    checkout = planner.checkout
    if origin and checkout and not in_place:
        planner.check_branch(checkout)
        return [planner.plan_retry(checkout, state_path, run_id, origin)]
    notes = [NoteAdded(note) for note in planner.check_request()]
    if checkout is None:
        return [*notes, WorkspacePlanned("in-place", str(project.root.resolve()))]
    if planner.is_in_place:
        return [*notes, plan_in_place(project, run_id, checkout)]
    return [*notes, planner.plan_worktree(checkout, state_path, run_id)]


def plan_in_place(project: Project, run_id: str, checkout: Checkout) -> WorkspacePlanned:
    """Save the user's uncommitted work under the run's `snapshot` ref, and return the plan."""
    files = checkout.select_untracked_files(get_snapshot_limits(project))
    plan = _build_plan(checkout)._replace(excluded_paths=files.omitted, branch=checkout.branch)
    tree = WorkingTree(plan, run_id)
    tree.write_exclude_file()
    commit = checkout.create_snapshot(files.included, tree.index_path, includes_hidden=True).commit
    refs = {f"{tree.ref_prefix}/snapshot": commit}
    if staged_commit := checkout.commit_staged_changes(tree.data_directory / "staged-index"):
        refs[f"{tree.ref_prefix}/index"] = staged_commit
    checkout.git.update_refs(refs)
    return plan._replace(snapshot_commit=commit, commit=commit, branch_commit=checkout.head)


def _build_plan(checkout: Checkout) -> WorkspacePlanned:
    return WorkspacePlanned(
        "in-place",
        path=str(checkout.top_level),
        checkout=str(checkout.top_level),
        git_directory=str(checkout.git_directory),
        subdirectory=checkout.subdirectory,
        base_commit=checkout.head,
        environment_paths=checkout.environment_paths,
    )


def _is_in_place(project: Project, base: str | None, in_place: bool) -> bool:
    return in_place or (get_workspace_settings(project).get("mode") == "in-place" and not base)


class _Planner:
    def __init__(
        self, project: Project, name: str | None, base: str | None, in_place: bool
    ) -> None:
        self._project, self._root = project, project.root.resolve()
        self._branch = f"kxm/{name}" if name else None
        self._base = base
        self._settings = get_workspace_settings(project)
        self.is_in_place = _is_in_place(project, base, in_place)
        self.checkout: Checkout | None = None
        if top_level := find_top_level(self._root):
            self.checkout = Checkout(top_level, str(self._root.relative_to(top_level)))

    def check_request(self) -> list[str]:
        checkout = self.checkout
        if self._base is not None and (self.is_in_place or checkout is None):
            message = "--base needs a worktree: use it in a Git repository, without --in-place"
            raise UsageError("usage_error", message)
        if checkout is None:
            return []
        files = self._select_untracked_files(checkout)
        if not self.is_in_place:
            if problem := next(self._find_problems(checkout, files), None):
                message = (
                    f"this run cannot have a worktree: {problem}\nTo work in the checkout instead,"
                    f" pass --in-place, or set `workspace.mode: in-place` in {RUNTIME_FILE}"
                )
                raise KxmError("workspace_unsupported", message)
            self.check_branch(checkout)
        if not files.omitted:
            return []
        effect = "are not saved" if self.is_in_place else "are not in the run's worktree"
        paths = format_paths(files.omitted)
        return [f"untracked files outside `workspace.dirtySnapshot` {effect}: {paths}"]

    def check_branch(self, checkout: Checkout) -> None:
        refs = checkout.git.read("for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads/kxm")
        branch = self._branch or "kxm/"
        for existing in refs.splitlines():
            if f"{existing}/".startswith(f"{branch}/") or branch.startswith(f"{existing}/"):
                hint = "rename it" if existing == "kxm" else "choose another --name, or delete it"
                message = f"the branch `{existing}` prevents creating `{branch}`; {hint}"
                raise KxmError("branch_exists", message)
        arguments = ("check-ref-format", "--normalize", f"refs/heads/{branch}")
        if self._branch and checkout.git.read(*arguments, allowed_codes=(0, 1)) != arguments[-1]:
            message = f"`{branch}` is not a valid branch name; choose another --name"
            raise UsageError("branch_name_invalid", message)

    def plan_worktree(self, checkout: Checkout, state_path: Path, run_id: str) -> WorkspacePlanned:
        untracked_paths = self._select_untracked_files(checkout).included
        base_commit = tracked_commit = commit = self._resolve_base(checkout)
        if self._base is None:
            with TemporaryDirectory() as directory:
                index_path = Path(directory, "index")
                tracked_commit, commit = checkout.create_snapshot(untracked_paths, index_path)
        plan = _build_plan(checkout)._replace(
            base_commit=base_commit,
            snapshot_commit=commit,
            commit=commit,
            branch_commit=tracked_commit,
            untracked_paths=untracked_paths,
        )
        return self._create_refs(checkout, plan, state_path, run_id)

    def plan_retry(
        self, checkout: Checkout, state_path: Path, run_id: str, origin: RetryOrigin
    ) -> WorkspacePlanned:
        parent_plan = origin.workspace.plan
        checkpoint = origin.checkpoint or origin.workspace.checkpoint
        parent_id = Path(parent_plan.path).parent.name
        parent_worktree = Worktree(locate_plan(parent_plan, self._root), parent_id)
        parent_worktree.secret_values = origin.secret_values
        if origin.checkpoint is None and parent_worktree.is_complete:
            checkpoint = parent_worktree.commit_files(checkpoint, "Changes kept for a retry")
        plan = _build_plan(checkout)._replace(
            base_commit=parent_plan.base_commit,
            snapshot_commit=parent_plan.snapshot_commit,
            commit=checkpoint.commit,
            branch_commit=checkpoint.branch_commit,
            untracked_paths=parent_plan.untracked_paths,
        )
        return self._create_refs(checkout, plan, state_path, run_id)

    def _create_refs(
        self, checkout: Checkout, plan: WorkspacePlanned, state_path: Path, run_id: str
    ) -> WorkspacePlanned:
        assert self._branch
        prefix = get_ref_prefix(run_id)
        refs = {
            f"refs/heads/{self._branch}": plan.branch_commit,
            f"{prefix}/snapshot": plan.snapshot_commit,
            f"{prefix}/checkpoint": plan.commit,
        }
        copied_paths = self._copied_paths
        if copied_paths and plan.branch_commit != checkout.head:
            # Another commit may track a file that the checkout does not. The branch must keep it.
            options = ("-r", "-z", "--name-only", plan.branch_commit)
            tracked_paths = set(checkout.git.list_records("ls-tree", *options))
            copied_paths = [path for path in copied_paths if path not in tracked_paths]
        checkout.git.update_refs(refs, action="create")
        path = state_path.resolve() / "worktrees" / run_id / checkout.top_level.name
        return plan._replace(
            mode="worktree", path=str(path), branch=self._branch, excluded_paths=copied_paths
        )

    def _resolve_base(self, checkout: Checkout) -> str:
        if self._base is None:
            return checkout.head
        options = ("--verify", "--quiet", "--end-of-options", f"{self._base}^{{commit}}")
        if commit := checkout.git.read("rev-parse", *options, allowed_codes=(0, 1, 128)):
            return commit
        message = f"--base `{self._base}` is not a commit, branch or tag of this repository"
        raise UsageError("base_unknown", message)

    def _select_untracked_files(self, checkout: Checkout) -> UntrackedFiles:
        if self._base is not None:
            return UntrackedFiles([], [])
        return checkout.select_untracked_files(get_snapshot_limits(self._project))

    @cached_property
    def _copied_paths(self) -> list[str]:
        """The files of `workspace.copy`, and those of `.kxm` that no commit will have."""
        checkout = self.checkout
        assert checkout
        patterns = self._settings.get("copy") or ()
        paths = checkout.list_untracked_files([*patterns, *(f"{item}/**" for item in patterns)])
        list_files = checkout.list_untracked_files if self._base else checkout.list_ignored_files
        prefixes = tuple(f"{Path(checkout.subdirectory, name)}/" for name in _UNCOPIED_DIRECTORIES)
        paths += [path for path in list_files([".kxm"]) if not path.startswith(prefixes)]
        return sorted(set(paths))

    def _find_problems(self, checkout: Checkout, files: UntrackedFiles) -> Iterator[str]:
        project = self._project
        base_commit = None if self._base is None else self._resolve_base(checkout)
        yield from find_unsupported_features(project, checkout, base_commit)
        if files.included and get_snapshot_limits(project).get("untracked") == "ask":
            yield (
                f"`dirtySnapshot.untracked` is `ask`, and Git does not track"
                f" {format_paths(files.included)}; `git add` them, or pass --base HEAD"
            )
        for pattern in self._settings.get("copy") or ():
            if not (self._root / pattern).parent.resolve().is_relative_to(checkout.top_level):
                yield f"`{pattern}` in `workspace.copy` is outside the repository"
        has_setup = bool(self._settings.get("setup"))
        yield from find_shadowing_packages(project, checkout, has_setup)
        if not has_setup:
            yield from find_missing_gate_files(project, checkout, files, self._copied_paths)
