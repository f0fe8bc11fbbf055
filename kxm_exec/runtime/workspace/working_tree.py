"""Checkpoints of a working tree. They use an index of their own, so the user's is not modified."""

from __future__ import annotations

import fcntl
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from kxm_exec.base.directories import get_state_home
from kxm_exec.runtime.journal.events import WorkspacePlanned
from kxm_exec.runtime.journal.workspace_state import Checkpoint
from kxm_exec.runtime.workspace.checkout import ASSETS_DIRECTORY, Checkout
from kxm_exec.runtime.workspace.checkout_identity import find_top_level
from kxm_exec.runtime.workspace.git import Git, GitRepository

# What tools create while code is tested, in case the project does not ignore it.
_ARTIFACT_PATTERNS = (
    *("__pycache__/", "node_modules/", "*.egg-info/", ".pytest_cache/", ".mypy_cache/"),
    *(".ruff_cache/", ".hypothesis/", ".tox/", ".nox/", ".coverage", ".eslintcache", ".DS_Store"),
)


def get_ref_prefix(run_id: str) -> str:
    """Return the prefix of all of a run's refs except its branch."""
    return f"refs/kxm/{run_id}"


def locate_plan(plan: WorkspacePlanned, project_root: Path) -> WorkspacePlanned:
    """Return `plan` with the paths of the repository at `project_root`, if it has moved there."""
    is_in_place = plan.mode == "in-place"
    has_moved = not Path(plan.git_directory).is_dir() or (
        is_in_place and not Path(plan.checkout).is_dir()
    )
    if has_moved and (top_level := find_top_level(project_root)):
        git_directory = str(Checkout(top_level).git_directory)
        plan = plan._replace(checkout=str(top_level), git_directory=git_directory)
    return plan._replace(path=plan.checkout) if is_in_place else plan


def escape_pattern(path: str) -> str:
    """Return the Git wildcard pattern that matches only `path`."""
    return re.sub(r"([\\*?\[ ])", r"\\\1", path).replace("\n", "?")


class WorkingTree:
    """The tree at `plan.path`. Methods can be repeated after a crash, and raise `git_failed`."""

    def __init__(self, plan: WorkspacePlanned, run_id: str) -> None:
        self.plan = plan
        self.path = Path(plan.path)
        self.ref_prefix = get_ref_prefix(run_id)
        self.data_directory = Path(plan.git_directory, "kxm", run_id)
        """Holds the checkpoints' index and ignore patterns."""
        self.index_path = self.data_directory / "index"
        self._exclude_path = self.data_directory / "exclude"
        self._assets_path = str(Path(plan.subdirectory, ASSETS_DIRECTORY))

    def write_exclude_file(self) -> None:
        """Store the ignore patterns that checkpoints apply besides those of `.gitignore` files."""
        paths = [*self.plan.excluded_paths, *self.plan.environment_paths]
        if (state_home := get_state_home().resolve()).is_relative_to(self.path):
            paths.append(str(state_home.relative_to(self.path)))
        user_patterns = GitRepository(self.path, self.path).read_exclude_patterns()
        self.data_directory.mkdir(parents=True, exist_ok=True)
        patterns = "\n".join([user_patterns, *_ARTIFACT_PATTERNS, ""])
        self._exclude_path.write_text(patterns, "utf-8", "surrogateescape")
        self._append_patterns(self._exclude_path, paths)

    def list_changes(self, checkpoint: Checkpoint) -> list[str]:
        """Return the paths that differ from `checkpoint`, and `HEAD` if the branch does."""
        with self._lock_index() as git:
            tree = self._capture_tree(git, checkpoint)
            options = ("-r", "-z", "--name-only", "--no-renames")
            paths = git.list_records("diff-tree", *options, checkpoint.commit, tree)
            head = git.resolve_revisions("HEAD")[0], git.read_branch()
        return paths if head == (checkpoint.branch_commit, checkpoint.branch) else ["HEAD", *paths]

    def save_checkpoint(
        self, parent: Checkpoint, message: str, *, keeps_commits: bool = False
    ) -> Checkpoint:
        """Commit the files on top of `parent`, and return the checkpoint. No branch is moved."""
        with self._lock_index() as git:
            commit = git.commit_tree(self._capture_tree(git, parent), parent.commit, message)
            git.update_refs({f"{self.ref_prefix}/checkpoint": commit})
            return Checkpoint(commit, git.resolve_revisions("HEAD")[0], git.read_branch())

    def remove(self) -> None:
        """Delete the checkpoints' index. Their refs remain."""
        shutil.rmtree(self.data_directory, ignore_errors=True)

    @contextmanager
    def _lock_index(self) -> Iterator[Git]:
        """Yield a runner whose processes inherit the lock, because they outlive a killed caller."""
        self.data_directory.mkdir(parents=True, exist_ok=True)
        with (self.data_directory / "mutex").open("ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            ref_directory = Path(self.plan.git_directory, self.ref_prefix)
            for stale_lock in [*self.data_directory.glob("*.lock"), *ref_directory.rglob("*.lock")]:
                stale_lock.unlink()
            config = [f"core.excludesFile={self._exclude_path}"]
            yield Git(self.path, config=config, lock=lock).with_index(self.index_path)

    def _capture_tree(self, git: Git, checkpoint: Checkpoint) -> str:
        if not self.index_path.exists():
            git.run("read-tree", checkpoint.commit)
        # Exit code 1 is for a path that cannot be added, such as a repository without a commit.
        git.run("add", "--all", "--ignore-errors", allowed_codes=(0, 1))
        if self._has_assets():
            git.run("add", "--force", "--", f":(literal){self._assets_path}")
        return git.read("write-tree")

    def _has_assets(self) -> bool:
        return self.plan.mode == "worktree" and any((self.path / self._assets_path).glob("*"))

    @staticmethod
    def _append_patterns(exclude_path: Path, paths: Iterable[str]) -> None:
        with exclude_path.open("a", encoding="utf-8", errors="surrogateescape") as file:
            file.writelines(f"/{escape_pattern(path)}\n" for path in paths)
