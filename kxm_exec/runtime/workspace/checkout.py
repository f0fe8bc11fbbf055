"""Reads the user's checkout, and commits its uncommitted changes without modifying it."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from kxm_exec.base.directories import get_state_home
from kxm_exec.runtime.workspace.changes import TOOL_ARTIFACT
from kxm_exec.runtime.workspace.git import Git, join_records

ASSETS_DIRECTORY = ".kxm/assets"
DEFAULT_MAX_FILE_BYTES = 5 * 1024 * 1024
DEFAULT_MAX_TOTAL_BYTES = 50 * 1024 * 1024
_SUBMODULE_ENTRY = re.compile(r"\x00160000 \w+ \d\t([^\0]+)")
_MANIFEST_NAME = re.compile(r"/(?:pyproject\.toml|setup\.py|requirements\.txt|package\.json)\0")


class UntrackedFiles(NamedTuple):
    included: list[str]
    omitted: list[str]
    """Those above the limits, and nested repositories, which end in `/`."""


class Snapshot(NamedTuple):
    tracked_commit: str
    """HEAD plus the changes to tracked files."""
    commit: str
    """`tracked_commit` plus the untracked files."""


class Checkout:
    """The working tree at `top_level`. Paths are relative to it. Methods raise `git_failed`."""

    def __init__(self, top_level: Path, subdirectory: str = ".") -> None:
        self.top_level = top_level
        self.subdirectory = subdirectory
        self.git = Git(top_level)

    @cached_property
    def git_directory(self) -> Path:
        """The directory that all of the repository's worktrees share."""
        return (self.top_level / self.git.read("rev-parse", "--git-common-dir")).resolve()

    @cached_property
    def head(self) -> str:
        """HEAD's commit, or an empty string before the first commit."""
        return self.git.resolve_revisions("HEAD")[0]

    @cached_property
    def branch(self) -> str:
        return self.git.read_branch()

    @cached_property
    def submodules(self) -> list[str]:
        return _SUBMODULE_ENTRY.findall(self._index_listing)

    @cached_property
    def environment_paths(self) -> list[str]:
        """The untracked virtual environments and `node_modules` beside a package's manifest."""
        listing = self._index_listing
        directories = {".", self.subdirectory}
        for match in _MANIFEST_NAME.finditer(listing):
            directories.add(listing[listing.rfind("\t", 0, match.start()) + 1 : match.start()])
        paths: set[Path] = set()
        for directory in directories:
            root = self.top_level / directory
            paths.update(path.parent for path in root.glob("*/pyvenv.cfg"))
            paths.update(root.glob("node_modules/"))
        names = (str(path.relative_to(self.top_level)) for path in paths)
        return sorted(name for name in names if f"\t{name}/" not in listing)

    def list_ignored_files(self, pathspecs: Iterable[str]) -> list[str]:
        """Return the ignored files that match `pathspecs`, which start at the project's root."""
        return self.list_untracked_files(pathspecs, "--ignored", "--exclude-standard")

    def list_untracked_files(self, pathspecs: Iterable[str], *options: str) -> list[str]:
        """As `list_ignored_files`, for all files that Git does not track."""
        prefixed = [f":(glob){Path(self.subdirectory, pathspec)}" for pathspec in pathspecs]
        if not prefixed:
            return []
        return self.git.list_records("ls-files", "-z", "--others", *options, "--", *prefixed)

    def find_file(self, argument: str) -> str | None:
        """Return the path of the checkout's file that a command's `argument` names, if any."""
        path = os.path.normpath(Path(self.subdirectory, argument))
        is_inside = not path.startswith(("/", "../"))
        return path if is_inside and os.path.isfile(self.top_level / path) else None  # noqa: PTH113

    def is_ignored(self, path: str) -> bool:
        """Return whether `path` is ignored, and not tracked."""
        return bool(self.git.run("check-ignore", "--", path, allowed_codes=(0, 1, 128)))

    def select_untracked_files(self, limits: Mapping[str, Any]) -> UntrackedFiles:
        """Divide the untracked files by `limits`, a `dirtySnapshot`. The smallest fit first."""
        paths = [record[3:] for record in self._status if record.startswith("??")]
        if (self.top_level / self.subdirectory / ASSETS_DIRECTORY).is_dir():
            paths += self.list_ignored_files([ASSETS_DIRECTORY])
        directories = [self.top_level / path for path in self.environment_paths]
        if (state_home := get_state_home().resolve()).is_relative_to(self.top_level):
            directories.append(state_home)
        prefixes = tuple(f"{directory}/" for directory in directories)
        max_file_bytes = limits.get("maxUntrackedFileBytes", DEFAULT_MAX_FILE_BYTES)
        remaining_bytes = limits.get("maxUntrackedTotalBytes", DEFAULT_MAX_TOTAL_BYTES)
        is_tracked_only = limits.get("untracked") == "tracked-only"
        files = UntrackedFiles([], [])
        for size, path in sorted((self._get_size(path), path) for path in paths):
            if TOOL_ARTIFACT.search(path) or f"{self.top_level}/{path}/".startswith(prefixes):
                continue
            if is_tracked_only or path.endswith("/") or size > min(max_file_bytes, remaining_bytes):
                files.omitted.append(path)
            else:
                files.included.append(path)
                remaining_bytes -= size
        return files

    def is_sparse(self) -> bool:
        return self.git.read("config", "--bool", "--default=false", "core.sparseCheckout") == "true"

    def has_conflicts(self) -> bool:
        """Return whether a merge or rebase has left unmerged files."""
        return any("U" in record[:2] or record[:2] in ("AA", "DD") for record in self._status)

    def commit_staged_changes(self, index_path: Path) -> str | None:
        """Return a commit of the index, if it has a version that neither HEAD nor a file has."""
        has_staged_version = any(
            record[0] in "MATRC" and record[1] != " " for record in self._status
        )
        if not has_staged_version or self.has_conflicts():
            return None
        git = self._copy_index(index_path)
        message = "Staged changes from before the run"
        return git.commit_tree(git.read("write-tree"), self.head, message)

    def create_snapshot(
        self, untracked_paths: Sequence[str], index_path: Path, *, includes_hidden: bool = False
    ) -> Snapshot:
        """Commit the files as they are now, through a copy of the index at `index_path`.

        With `includes_hidden`, that covers `assume-unchanged` and `skip-worktree` files.
        """
        git = self._copy_index(index_path)
        has_hidden_files = includes_hidden and self._clear_index_flags(git)
        is_modified = any(not record.startswith("??") for record in self._status)
        tracked_commit = self.head
        if not self.head or is_modified or has_hidden_files:
            git.run("add", "--update")
            message = "Uncommitted changes from before the run"
            tracked_commit = git.commit_tree(git.read("write-tree"), self.head, message)
        if not untracked_paths:
            return Snapshot(tracked_commit, tracked_commit)
        options = ("--add", "--remove", "--replace", "-z", "--stdin")
        git.run("update-index", *options, stdin=join_records(untracked_paths))
        message = "Untracked files from before the run"
        return Snapshot(
            tracked_commit, git.commit_tree(git.read("write-tree"), tracked_commit, message)
        )

    def _copy_index(self, index_path: Path) -> Git:
        user_index = self.top_level / self.git.read("rev-parse", "--git-path", "index")
        index_path.unlink(missing_ok=True)
        index_path.with_suffix(".lock").unlink(missing_ok=True)
        if user_index.exists():
            shutil.copy2(user_index, index_path)  # Git needs the mtime to detect racy entries.
        return self.git.with_index(index_path)

    def _clear_index_flags(self, git: Git) -> bool:
        """Make `git` see edits to the existing files that it skips. Returns whether it had any."""
        records = git.list_records("ls-files", "-z", "-v")
        flagged_paths = [record[2:] for record in records if record[0] in "hsS"]
        paths = [path for path in flagged_paths if os.path.lexists(self.top_level / path)]
        if paths:
            for option in ("--no-assume-unchanged", "--no-skip-worktree"):
                git.run("update-index", option, "-z", "--stdin", stdin=join_records(paths))
        return bool(paths)

    @cached_property
    def _status(self) -> list[str]:
        options = ("--porcelain", "-z", "-uall", "--no-renames", "--ignore-submodules=dirty")
        return self.git.list_records("status", *options)

    @cached_property
    def _index_listing(self) -> str:
        return "\0" + self.git.run("ls-files", "-z", "--stage")

    def _get_size(self, path: str) -> int:
        try:
            return (self.top_level / path).lstat().st_size
        except FileNotFoundError:
            return 0
