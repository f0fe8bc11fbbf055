"""A run's linked worktree and its branch: creation, checkpoints, restoration and removal.

Checkpoints hold every file. The branch is a parallel history without the user's untracked files.
"""

from __future__ import annotations

import fcntl
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from kxm_compile.base.errors import KxmError
from kxm_exec.runtime.journal.workspace_state import Checkpoint
from kxm_exec.runtime.workspace.agent_git_config import format_git_config
from kxm_exec.runtime.workspace.changes import UNMODIFIED_MARKER
from kxm_exec.runtime.workspace.committed_secrets import list_withheld_paths
from kxm_exec.runtime.workspace.diffs import list_tree_changes
from kxm_exec.runtime.workspace.git import Git, join_records
from kxm_exec.runtime.workspace.working_tree import WorkingTree, escape_pattern

MAX_IGNORED_FILES = 1000
MAX_IGNORED_BYTES = 10 * 1024 * 1024
# Markers are beside the worktree, so that a replaced repository cannot make it seem disposable.
_CREATED_MARKER = ".kxm-created"
_COMPLETE_MARKER = ".kxm-complete"


class IgnoredFiles(NamedTuple):
    saved: list[str]
    omitted: list[str]
    """Those above the limits, and nested repositories, which end in `/`."""


class Worktree(WorkingTree):
    """The worktree at `plan.path`. Its parent directory belongs to it too."""

    secret_values: Sequence[str] = ()
    """A file to which one of these is added stays off the branch."""

    @property
    def is_created(self) -> bool:
        """Whether the worktree exists, and `create` has finished."""
        return self.path.is_dir() and (self.path.parent / _CREATED_MARKER).exists()

    @property
    def is_complete(self) -> bool:
        """Whether the worktree exists, and `finish_setup` was called for it."""
        return self.path.is_dir() and (self.path.parent / _COMPLETE_MARKER).exists()

    def create(self, checkpoint: Checkpoint) -> str | None:
        """Create the worktree with the files of `checkpoint`, replacing an incomplete one.

        Returns the ref that keeps the changes in the replaced one, if it had any.
        """
        with self._lock_index() as git:
            self._check_branch_unused()
            # A user may have edited it after a failed setup.
            saved_ref = self._save_changes(git, checkpoint, "partial") if self.is_created else None
            self._delete_files()
            self.index_path.unlink(missing_ok=True)
            self.path.parent.mkdir(mode=0o700, parents=True)
            with self._lock_worktree_list() as repository:
                options = ("--force", "--force", "--no-checkout", "--detach")
                repository.run("worktree", "add", *options, str(self.path), checkpoint.commit)
            self.write_exclude_file()
            git.run("-c", "checkout.workers=0", "read-tree", "--reset", "-u", checkpoint.commit)
            (tip,) = git.resolve_revisions(self._branch_ref)
            if tip and tip != checkpoint.branch_commit:
                # The branch was given commits while the run had no worktree.
                git.run("read-tree", "-m", "-u", checkpoint.branch_commit, tip)
                checkpoint = checkpoint._replace(branch_commit=tip)
            self._build_branch_index(git, checkpoint, checkpoint.commit, checkpoint.branch_commit)
            self._move_branch(git, checkpoint)
        self._copy_ignored_files()
        for name in (UNMODIFIED_MARKER, _CREATED_MARKER):
            (self.path.parent / name).touch()
        return saved_ref

    def finish_setup(self, checkpoint: Checkpoint | None = None) -> None:
        """Mark the worktree complete. With its `checkpoint`, first set aside what a setup wrote."""
        if checkpoint:
            with self._lock_index() as git:
                options = ("-z", "--others", "--directory", "--no-empty-directory")
                created_paths = git.list_records("ls-files", *options, "--exclude-standard")
                ignored_paths = git.list_records("ls-files", *options)
                self._append_patterns(self.data_directory / "setup-output", ignored_paths)
                self._append_patterns(self._exclude_path, created_paths)
                # `create` may have checked out later commits of the branch too.
                commit = git.commit_tree(git.read("write-tree"), checkpoint.commit, "Before setup")
                if commit != checkpoint.commit:
                    (tip,) = git.resolve_revisions(self._branch_ref)
                    checkpoint = checkpoint._replace(commit=commit, branch_commit=tip)
                self._reset_files(git, checkpoint, "setup")
        (self.path.parent / _COMPLETE_MARKER).touch()

    def save_checkpoint(
        self, parent: Checkpoint, message: str, *, keeps_commits: bool = False
    ) -> Checkpoint:
        """Commit the files on top of `parent`, move the branch there, and return the checkpoint.

        Commits made in the worktree are squashed, unless `keeps_commits` or they were pushed.
        """
        with self._lock_index() as git:
            checkpoint = self._commit_files(git, parent, message, keeps_commits)
            self._move_branch(git, checkpoint)
        return checkpoint

    def commit_files(self, parent: Checkpoint, message: str) -> Checkpoint:
        """Return a checkpoint of the files as they are now, without changing any ref."""
        with self._lock_index() as git:
            return self._commit_files(git, parent, message, keeps_commits=True)

    def restore_checkpoint(self, checkpoint: Checkpoint) -> str | None:
        """Reset the files and the branch. Returns the ref that keeps what was undone, if any."""
        with self._lock_index() as git:
            return self._reset_files(git, checkpoint, "partial")

    def build_git_config(self) -> dict[str, str]:
        """Return the settings for an agent's Git commands in this worktree.

        Under them `git add -A` skips the user's own files, and a relative remote URL resolves.
        """
        pattern = escape_pattern(str(self._find_admin_directory()))
        if not self._exclude_path.exists():
            self.write_exclude_file()
        exclude_path, config_path = (self.data_directory / name for name in ("hidden", "config"))
        shutil.copyfile(self._exclude_path, exclude_path)
        self._append_patterns(exclude_path, self.plan.untracked_paths)
        config = format_git_config(self.path, self.plan.checkout, exclude_path)
        config_path.write_text(config, "utf-8", "surrogateescape")
        return {f"includeIf.gitdir:{pattern}.path": str(config_path)}

    def has_unsaved_files(self) -> bool:
        """Return whether `remove` would lose a commit, or a file that is not ignored."""
        with self._lock_index() as git:
            self._find_admin_directory()
            if git.run("ls-files", "--others", "--modified", "--exclude-standard"):
                return True
            if self._is_unreachable(git, "HEAD", "--branches", "--remotes"):
                return True
            # A checkpoint has only the commit id of a nested repository.
            return "\n160000 " in "\n" + git.run("ls-files", "--stage")

    def save_ignored_files(self, checkpoint: Checkpoint) -> IgnoredFiles:
        """Commit the ignored files that steps created to the `ignored` ref, within the limits."""
        with self._lock_index() as git:
            # Without `.gitignore`, only copies, environments, caches and setup output are skipped.
            options = ["-z", "--others", f"--exclude-from={self._exclude_path}"]
            if (setup_output := self.data_directory / "setup-output").exists():
                options.append(f"--exclude-from={setup_output}")
            names = git.list_records("ls-files", *options)
            # The least nested come first, because build output is usually deep.
            names.sort(key=lambda name: name.count("/"))
            paths, remaining_bytes = [], MAX_IGNORED_BYTES
            for name in names[:MAX_IGNORED_FILES]:
                size = (self.path / name).lstat().st_size
                if size <= remaining_bytes and not name.endswith("/"):
                    paths.append(name)
                    remaining_bytes -= size
            if paths:
                index_path = self.data_directory / "ignored-index"
                shutil.copy2(self.index_path, index_path)
                git = git.with_index(index_path)
                git.run("update-index", "--add", "-z", "--stdin", stdin=join_records(paths))
                commit = git.commit_tree(git.read("write-tree"), checkpoint.commit, "Ignored files")
                git.update_refs({f"{self.ref_prefix}/ignored": commit})
        return IgnoredFiles(paths, sorted(set(names).difference(paths)))

    def remove(self) -> None:
        """Delete the worktree with all of its files. The branch and the refs remain."""
        self._delete_files()
        if Path(self.plan.git_directory).is_dir():
            with self._lock_worktree_list() as repository:
                # Exit code 128 is for a worktree that is no longer registered.
                arguments = ("worktree", "remove", "--force", "--force", str(self.path))
                repository.run(*arguments, allowed_codes=(0, 128))
        super().remove()

    @property
    def _branch_ref(self) -> str:
        return f"refs/heads/{self.plan.branch}"

    @contextmanager
    def _lock_worktree_list(self) -> Iterator[Git]:
        """Serialize `git worktree`, which fails on an entry that another is still writing."""
        self.data_directory.parent.mkdir(exist_ok=True)
        with (self.data_directory.parent / "mutex").open("ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            git_directory = self.plan.git_directory
            yield Git(Path(git_directory), variables={"GIT_DIR": git_directory}, lock=lock)

    def _check_branch_unused(self) -> None:
        """Raise `git_failed` rather than move the HEAD of a user who has the branch checked out."""
        with self._lock_worktree_list() as repository:
            checkout = repository.read("for-each-ref", "--format=%(worktreepath)", self._branch_ref)
        if checkout and Path(checkout).resolve() != self.path.resolve():
            message = f"`{self.plan.branch}` is checked out in {checkout}; switch to another branch"
            raise KxmError("git_failed", message)

    def _delete_files(self) -> None:
        # The markers go first, so that what an interruption leaves is not mistaken for edits.
        for name in (_COMPLETE_MARKER, _CREATED_MARKER):
            (self.path.parent / name).unlink(missing_ok=True)
        shutil.rmtree(self.path.parent, ignore_errors=True)

    def _find_admin_directory(self) -> Path:
        """Return the worktree's Git directory, after repairing a missing or outdated `.git`."""
        link_path = self.path / ".git"
        for _ in range(2):
            if link_path.is_file():
                directory = self.path / _read_link(link_path).removeprefix("gitdir: ")
                # In a repository that was cloned again, another worktree may have that directory.
                with suppress(OSError):
                    if link_path.samefile(directory / _read_link(directory / "gitdir")):
                        return directory
            with self._lock_worktree_list() as repository:
                repository.run("worktree", "repair", allowed_codes=(0, 1))
        raise KxmError("git_failed", f"{link_path} no longer links to {self.plan.git_directory}")

    def _capture_tree(self, git: Git, checkpoint: Checkpoint) -> str:
        self._find_admin_directory()
        return super()._capture_tree(git, checkpoint)

    def _save_changes(self, git: Git, checkpoint: Checkpoint, ref_kind: str) -> str | None:
        """Return a new ref with the files and HEAD, or None if they equal `checkpoint`."""
        tree = self._capture_tree(git, checkpoint)
        head, expected_tree = git.resolve_revisions("HEAD", f"{checkpoint.commit}^{{tree}}")
        has_new_head = head not in ("", checkpoint.branch_commit)
        if tree == expected_tree and not has_new_head:
            return None
        parent = head if has_new_head else checkpoint.commit
        commit = git.commit_tree(tree, parent, "Partial work that was undone")
        saved_ref = f"{self.ref_prefix}/{ref_kind}/{commit[:12]}"
        git.update_refs({saved_ref: commit})
        return saved_ref

    def _reset_files(self, git: Git, checkpoint: Checkpoint, ref_kind: str) -> str | None:
        if saved_ref := self._save_changes(git, checkpoint, ref_kind):
            git.run("read-tree", "--reset", "-u", checkpoint.commit)
        self._build_branch_index(git, checkpoint, checkpoint.commit, checkpoint.branch_commit)
        self._move_branch(git, checkpoint)
        return saved_ref

    def _is_unreachable(self, git: Git, commit: str, *revisions: str) -> bool:
        """Return whether neither `revisions` nor the run's refs contain `commit`."""
        exclusions = ("--not", *revisions, f"--glob={self.ref_prefix}/*", "--")
        return bool(git.run("rev-list", "--max-count=1", "--ignore-missing", commit, *exclusions))

    def _commit_files(
        self, git: Git, parent: Checkpoint, message: str, keeps_commits: bool
    ) -> Checkpoint:
        tree = self._capture_tree(git, parent)
        branch_parent = parent.branch_commit
        (head,) = git.resolve_revisions("HEAD")
        if head and head != branch_parent:
            if keeps_commits or git.read("for-each-ref", "--contains", head, "refs/remotes"):
                branch_parent = head
            else:
                git.update_refs({f"{self.ref_prefix}/squashed/{head}": head})
        branch_tree = self._build_branch_index(git, parent, tree, branch_parent)
        branch_commit = commit = git.commit_tree(branch_tree, branch_parent, message)
        if (tree, parent.commit) != (branch_tree, branch_parent):
            commit = git.commit_tree(tree, parent.commit, message)
        return Checkpoint(commit, branch_commit, self.plan.branch)

    def _build_branch_index(self, git: Git, checkpoint: Checkpoint, tree: str, tip: str) -> str:
        """Write the index for the branch at `tip` from the private one, which has `tree`.

        Returns the tree of the new index.
        """
        index_path = self.data_directory / "branch-index"
        shutil.copy2(self.index_path, index_path)  # Git needs the mtime to detect racy entries.
        hidden_paths = {*self.plan.untracked_paths, *self.plan.excluded_paths}
        if self._has_assets():
            pathspec = ("--", f":(literal){self._assets_path}")
            options = ("-z", "--cached", "--ignored", "--exclude-standard")
            hidden_paths.update(git.list_records("ls-files", *options, *pathspec))
            options = ("-z", "-r", "--name-only", checkpoint.branch_commit)
            hidden_paths.difference_update(git.list_records("ls-tree", *options, *pathspec))
        entries = [f"0 {'0' * len(tip)}\t{path}" for path in hidden_paths]  # Mode 0 removes it.
        withheld_paths = list_withheld_paths(git, checkpoint, tree, self.secret_values)
        if withheld_paths := withheld_paths - hidden_paths:
            entries += [
                f"{change.mode} {change.object_id}\t{change.path}"
                for change in list_tree_changes(git, tree, tip)
                if change.path in withheld_paths
            ]
        if not entries:
            return tree
        git = git.with_index(index_path)
        git.run("update-index", "-z", "--index-info", stdin=join_records(entries))
        return git.read("write-tree")

    def _move_branch(self, git: Git, checkpoint: Checkpoint) -> None:
        """Point the refs and HEAD at `checkpoint`, and install the branch's index."""
        admin_directory = self._find_admin_directory()
        # No process of the run is alive, so these were left by one that was killed.
        branch_lock = Path(self.plan.git_directory, f"{self._branch_ref}.lock")
        for stale_lock in (branch_lock, *admin_directory.glob("*.lock")):
            stale_lock.unlink(missing_ok=True)
        (self.path.parent / UNMODIFIED_MARKER).unlink(missing_ok=True)
        checkpoint_ref = f"{self.ref_prefix}/checkpoint"
        refs = {self._branch_ref: checkpoint.branch_commit, checkpoint_ref: checkpoint.commit}
        tip, latest_commit = git.resolve_revisions(*refs)
        # The branch may have been given commits that the worktree's HEAD does not have.
        is_moving = tip not in ("", checkpoint.branch_commit)
        if is_moving and self._is_unreachable(git, tip, checkpoint.branch_commit):
            refs[f"{self.ref_prefix}/partial/{tip[:12]}"] = tip
        if (tip, latest_commit) != (checkpoint.branch_commit, checkpoint.commit):
            git.update_refs(refs)
        if _read_link(admin_directory / "HEAD") != f"ref: {self._branch_ref}":
            git.run("symbolic-ref", "HEAD", self._branch_ref)
        (self.data_directory / "branch-index").replace(admin_directory / "index")

    def _copy_ignored_files(self) -> None:
        for name in self.plan.excluded_paths:
            source, destination = Path(self.plan.checkout, name), self.path / name
            if source.is_file() and not destination.exists():
                destination.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(source, destination)
            elif source.is_symlink() and source.is_dir() and not destination.exists():
                destination.parent.mkdir(parents=True, exist_ok=True)
                destination.symlink_to(source.resolve())


def _read_link(path: Path) -> str:
    return os.fsdecode(path.read_bytes()).removesuffix("\n")
