"""Merges a run's changes into a working tree, without touching its index or HEAD.

The merge is computed in Git's object database, so a conflict changes no file. A ref then holds the
user's files and the result while each file is replaced atomically, so that an interrupted merge
loses nothing and can be repeated.
"""

from __future__ import annotations

import errno
import os
import shutil
import stat
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from kxm_compile.base.errors import KxmError
from kxm_compile.base.formatting import format_count
from kxm_exec.runtime.workspace.diffs import (
    CommitRange,
    list_tree_changes,
)
from kxm_exec.runtime.workspace.git import Git

_SUBMODULE_MODE = "160000"
_COMMIT_IDENTITY = {
    f"GIT_{role}_{field}": "kxm" for role in ("AUTHOR", "COMMITTER") for field in ("NAME", "EMAIL")
}


class WorkingTreeMerge:
    """One merge into `top_level`. The caller provides an empty `scratch_directory`.

    Git's processes inherit `lock`, because they outlive a caller that is killed.
    """

    def __init__(self, top_level: Path, scratch_directory: Path, lock: BinaryIO) -> None:
        self._top_level = top_level
        self._staging_directory = scratch_directory / "files"
        index_variable = {"GIT_INDEX_FILE": str(scratch_directory / "index")}
        self._git = Git(top_level, variables=_COMMIT_IDENTITY | index_variable, lock=lock)
        self._list_names = cache(_list_names)

    def merge_changes(
        self,
        commits: CommitRange,
        pending_ref: str,
        kept_paths: Collection[str],
        *,
        is_dry_run: bool,
    ) -> list[str]:
        """Merge `commits`, and return the paths that change. Raises `apply_conflict`.

        None of `kept_paths` is deleted.
        """
        git = self._git
        pending_commit = git.read("for-each-ref", "--format=%(objectname)", pending_ref)
        if pending_commit:
            commits = CommitRange(f"{pending_commit}^", pending_commit)
        run_changes = list_tree_changes(git, *commits)
        _check_conflicts(change.path for change in run_changes if change.mode == _SUBMODULE_MODE)
        signatures = {change.path: self._get_signature(change.path) for change in run_changes}
        current_tree = self._write_current_tree(commits.old_commit, signatures)
        merged_tree = self._merge_trees(commits, current_tree)
        changes = [
            change
            for change in list_tree_changes(git, current_tree, merged_tree)
            if not (change.is_deletion and change.path in kept_paths)
        ]
        written_paths = [change.path for change in changes if not change.is_deletion]
        deleted_paths = {change.path for change in changes if change.is_deletion}
        _check_conflicts(path for path in written_paths if self._is_blocked(path, deleted_paths))
        if not is_dry_run:
            self._stage_files(merged_tree, written_paths)
            self._list_names.cache_clear()
            # An editor may have saved a file since it was read.
            _check_conflicts(
                change.path
                for change in changes
                if self._get_signature(change.path) != signatures.get(change.path)
            )
            if not pending_commit:
                result = self._commit_tree(merged_tree, self._commit_tree(current_tree))
                git.run("update-ref", pending_ref, result)
            self._replace_files(written_paths, deleted_paths)
            git.run("update-ref", "-d", pending_ref)
        return [change.path for change in changes]

    def _get_signature(self, path: str) -> tuple[int, ...] | None:
        """Return None unless `path` is a file or symlink with this exact name, via no symlink."""
        location = self._top_level
        for name in PurePosixPath(path).parts:
            if name not in self._list_names(location):
                return None
            location /= name
            if location.is_symlink() and location != self._top_level / path:
                return None
        status = location.lstat()
        if stat.S_ISDIR(status.st_mode):
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_mode

    def _write_current_tree(
        self, base_commit: str, signatures: dict[str, tuple[int, ...] | None]
    ) -> str:
        """Return the tree of `base_commit`, with the paths in `signatures` as they are on disk."""
        missing_paths = [path for path, signature in signatures.items() if not signature]
        present_paths = [path for path, signature in signatures.items() if signature]
        self._git.run("read-tree", base_commit)
        self._run_on_paths(missing_paths, "update-index", "--force-remove")
        self._run_on_paths(present_paths, "update-index", "--add", "--replace")
        return self._git.read("write-tree")

    def _merge_trees(self, commits: CommitRange, current_tree: str) -> str:
        # New commits set the merge base, for which `merge-tree` has no option before Git 2.40.
        base = self._commit_tree(f"{commits.old_commit}^{{tree}}")
        ours = self._commit_tree(current_tree, base)
        theirs = self._commit_tree(f"{commits.new_commit}^{{tree}}", base)
        output = self._git.run(
            *("-c", "merge.directoryRenames=false"),
            *("merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", ours, theirs),
            allowed_codes=(0, 1),
        )
        tree, *conflicts = filter(None, output.split("\0"))
        # Git names a file that collides with a directory `PATH~COMMIT`.
        _check_conflicts(
            path.removesuffix(f"~{ours}").removesuffix(f"~{theirs}") for path in conflicts
        )
        return tree

    def _is_blocked(self, path: str, deleted_paths: Collection[str]) -> bool:
        """Return whether writing `path` would destroy a file that the merge has not read."""
        for parent in reversed(PurePosixPath(path).parents[:-1]):
            location = self._top_level / parent
            if location.is_symlink() or (location.exists() and not location.is_dir()):
                return str(parent) not in deleted_paths
        location = self._top_level / path
        if not _is_real_directory(location):
            return False
        return any(
            str(child.relative_to(self._top_level)) not in deleted_paths
            for child in location.rglob("*")
            if not _is_real_directory(child)
        )

    def _stage_files(self, tree: str, paths: Sequence[str]) -> None:
        """Check `paths` out to the staging directory, with the repository's filters."""
        self._git.run("read-tree", tree)
        self._run_on_paths(paths, "checkout-index", f"--prefix={self._staging_directory}/")

    def _replace_files(self, written_paths: Sequence[str], deleted_paths: set[str]) -> None:
        # Deletions come last, so that a renamed file always exists, unless they block a write.
        written = {PurePosixPath(path.casefold()) for path in written_paths}
        occupied = written.union(*(path.parents for path in written))
        late_paths = []
        for path in deleted_paths:
            folded_path = PurePosixPath(path.casefold())
            if folded_path in occupied or not written.isdisjoint(folded_path.parents):
                self._delete_file(path)
            else:
                late_paths.append(path)
        for path in written_paths:
            _move_file(self._staging_directory / path, self._top_level / path)
        for path in late_paths:
            self._delete_file(path)

    def _delete_file(self, path: str) -> None:
        (self._top_level / path).unlink()
        with suppress(OSError):
            for parent in PurePosixPath(path).parents[:-1]:
                (self._top_level / parent).rmdir()

    def _commit_tree(self, tree: str, parent: str | None = None) -> str:
        parents = ("-p", parent) if parent else ()
        return self._git.read("commit-tree", "--no-gpg-sign", "-m", "kxm apply", *parents, tree)

    def _run_on_paths(self, paths: Sequence[str], *arguments: str) -> None:
        if paths:
            self._git.run(*arguments, "-z", "--stdin", stdin="\0".join(paths) + "\0")


def _check_conflicts(paths: Iterable[str]) -> None:
    if conflicts := sorted(set(paths)):
        lines = [
            f"the run's changes conflict with {format_count(len(conflicts), 'file')}"
            " of the working tree, which is unchanged:",
            *(f"  {path}" for path in conflicts),
            "commit or stash any changes to them, then apply again or merge the branch with Git",
        ]
        raise KxmError("apply_conflict", "\n".join(lines), conflicts=conflicts)


def _list_names(directory: Path) -> set[str]:
    return {path.name for path in directory.iterdir()} if directory.is_dir() else set()


def _is_real_directory(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _move_file(source: Path, target: Path) -> None:
    if _is_real_directory(target):
        shutil.rmtree(target)  # `_is_blocked` has found only empty directories in it.
    target.parent.mkdir(parents=True, exist_ok=True)
    if not source.is_symlink():
        if target.is_file() and not target.is_symlink():
            _copy_permissions(target, source)
        with source.open("rb") as file:
            os.fsync(file.fileno())
    try:
        source.replace(target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        sibling = target.with_name(".kxm-apply.tmp")
        sibling.unlink(missing_ok=True)
        shutil.copy2(source, sibling, follow_symlinks=False)
        sibling.replace(target)


def _copy_permissions(old_file: Path, new_file: Path) -> None:
    """Keep a private file private. Git records only whether a file is executable."""
    mode = stat.S_IMODE(old_file.stat().st_mode) & ~0o111
    if new_file.stat().st_mode & stat.S_IXUSR:
        mode |= (mode & 0o444) >> 2
    new_file.chmod(mode)
