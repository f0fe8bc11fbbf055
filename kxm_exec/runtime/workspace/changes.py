"""Detects which paths of a project's repositories changed during an agent call."""

from __future__ import annotations

import json
import os
import re
import stat
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from hashlib import file_digest
from itertools import filterfalse
from pathlib import Path
from typing import Any, NamedTuple

from kxm_compile.base.errors import KxmError
from kxm_compile.base.files import write_atomic
from kxm_compile.base.formatting import format_list
from kxm_compile.model.project import Project
from kxm_exec.base.directories import get_state_home
from kxm_exec.runtime.workspace.checkout_identity import find_top_level
from kxm_exec.runtime.workspace.git import GitRepository, GitStatus

MAX_REPORTED_PATHS = 5
MAX_HASHED_FILE_BYTES = 16 * 1024 * 1024
MAX_HASHED_TOTAL_BYTES = 32 * 1024 * 1024
MAX_HASHED_FILES = 2000
UNMODIFIED_MARKER = ".kxm-unmodified"
"""Beside a new worktree until its first baseline, which then need not compare any file."""
# Files that tools create while code is read or tested, in case they are not ignored.
TOOL_ARTIFACT = re.compile(
    r"(?:\A|/)(?:(?:__pycache__|node_modules|[^/]+\.egg-info|\.(?:pytest|mypy|ruff)_cache"
    r"|\.(?:hypothesis|tox|nox|gradle|nyc_output))/|\.(?:coverage|eslintcache|DS_Store)\Z"
    r"|(?:\.[^/]*cache|[^/]*env[^/]*|_?build[^/]*|dist|htmlcov|\.idea|\.husky/_)"
    r"/\.gitignore\Z)"
)


# The keys of a baseline file, in the order of `RepositorySnapshot`'s fields.
_SNAPSHOT_KEYS = (
    *("directory", "top", "head", "fingerprints", "is_hashed"),
    *("exclude_patterns", "metadata", "has_linked_worktrees", "unmodified_at_ns"),
)


class RepositorySnapshot(NamedTuple):
    """The state of one Git repository before a call."""

    directory: str
    """Relative to the working directory, like the other paths, so the checkout may be moved."""
    top_level: str
    head: str
    fingerprints: dict[str, str]
    """By path, for each file that may differ from `head`."""
    is_hashed: bool
    """False if size and mtime substitute for content, because the files are too many or large."""
    exclude_patterns: str
    metadata: dict[str, list[str]]
    """The current branch, branches, stash and index, by their paths under `.git`."""
    has_linked_worktrees: bool
    unmodified_at_ns: int
    """A time at which every file was as Git had checked it out, or 0."""

    def to_json(self) -> dict[str, Any]:
        return dict(zip(_SNAPSHOT_KEYS, self, strict=True))

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> RepositorySnapshot:
        fields = {"unmodified_at_ns": 0, **fields}  # Store version 1 has no such key.
        return cls(*(fields[key] for key in _SNAPSHOT_KEYS))


class ChangeDetector:
    """Compares the checkout with a baseline. Outside Git it has no baseline and detects nothing."""

    def __init__(self, project: Project, working_directory: Path) -> None:
        assert project.settings
        repositories = project.settings.repositories.values()
        self._working_directory = working_directory
        self._owners = {
            working_directory / repository.path: repository.id
            for repository in repositories
            if repository.path
        }

    def capture_baseline(self) -> list[RepositorySnapshot]:
        """Return a snapshot of each Git repository. Raises `KxmError` if Git cannot read one."""
        snapshots: list[RepositorySnapshot] = []
        for directory in self._owners:
            top_level = find_top_level(directory)
            if top_level and directory in (self._working_directory, top_level):
                snapshots += self._capture_snapshots(GitRepository(top_level, directory))
        return snapshots

    def save_baseline(self, baseline_path: Path) -> None:
        """Write the baseline durably, if there is one. Raises `KxmError` or `OSError`."""
        if snapshots := [snapshot.to_json() for snapshot in self.capture_baseline()]:
            write_atomic(baseline_path, json.dumps(snapshots).encode(), durable=True)

    def detect_changes(
        self, baseline_path: Path, writable_ids: Collection[str]
    ) -> dict[str, list[str]]:
        """Return the first few changed paths by repository id. The deepest `pathHint` owns a path.

        Branch, stash and index changes are omitted for a Git repository that holds one of
        `writable_ids`. Raises `KxmError` or `OSError` if the comparison cannot be made.
        """
        try:
            snapshots = [
                RepositorySnapshot.from_json(fields)
                for fields in json.loads(baseline_path.read_bytes())
            ]
        except (ValueError, TypeError, LookupError) as error:
            raise KxmError("store_damaged", f"the baseline {baseline_path} is damaged") from error
        paths: set[str] = set()
        for snapshot in snapshots:
            paths.update(self._compare_snapshot(snapshot, writable_ids))
        changed: dict[str, list[str]] = {}
        for path in sorted(paths):
            if len(files := changed.setdefault(self._get_owner(path), [])) < MAX_REPORTED_PATHS:
                files.append(path)
        return changed

    def _capture_snapshots(self, repository: GitRepository) -> list[RepositorySnapshot]:
        """Return the snapshot of `repository`, then those of the repositories nested in it."""
        top_level, exclude_patterns = repository.top_level, repository.read_exclude_patterns()
        unmodified_at_ns = _consume_unmodified_marker(top_level)
        status = repository.get_status(exclude_patterns, is_unmodified=bool(unmodified_at_ns))
        paths = self._get_dirty_paths(top_level, status)
        is_hashed = len(paths) <= MAX_HASHED_FILES and self._fits_hash_limit(paths)
        has_linked_worktrees = repository.has_linked_worktrees()
        snapshots = [
            RepositorySnapshot(
                os.path.relpath(repository.directory, self._working_directory),
                os.path.relpath(top_level, self._working_directory),
                status.head,
                {
                    path: _compute_fingerprint(self._working_directory / path, is_hashed)
                    for path in paths
                },
                is_hashed,
                exclude_patterns,
                _read_metadata(repository, status, status.branch, has_linked_worktrees),
                has_linked_worktrees,
                unmodified_at_ns,
            )
        ]
        # A directory whose `.git` is a file is another worktree, which others may be using.
        directories = [name for name in status.untracked if name.endswith("/")]
        clones = [name for name in directories if (top_level / name / ".git").is_dir()]
        for name in (*status.submodules, *filterfalse(TOOL_ARTIFACT.search, clones)):
            if top_level / name not in self._owners and (top_level / name / ".git").exists():
                with suppress(KxmError):
                    snapshots += self._capture_snapshots(
                        GitRepository(top_level / name, top_level / name)
                    )
        return snapshots

    def _compare_snapshot(
        self, before: RepositorySnapshot, writable_ids: Collection[str]
    ) -> set[str]:
        top_level = (self._working_directory / before.top_level).resolve()
        repository = GitRepository(top_level, self._working_directory / before.directory)
        is_nested = repository.directory not in self._owners
        is_writable = self._get_owner(before.directory) in writable_ids or any(
            repository_id in writable_ids and find_top_level(directory) == top_level
            for directory, repository_id in self._owners.items()
        )
        # Read from the files, because Git stops listing one that has become ignored.
        paths = {
            path
            for path, fingerprint in before.fingerprints.items()
            if _compute_fingerprint(self._working_directory / path, before.is_hashed) != fingerprint
        }
        # Removing `.git` is itself the violation, or else leaves a writer's changes unknown.
        if (
            not (top_level / ".git").exists()
            and self._working_directory.is_dir()
            and (is_nested or not is_writable)
        ):
            return paths | {os.path.normpath(f"{before.directory}/.git")}
        status = repository.get_status(before.exclude_patterns)
        if timestamp_ns := before.unmodified_at_ns:
            # Git reports some files as soon as it has written them, such as text stored with CRLF.
            modified = [
                name for name in status.modified if not _is_older(top_level / name, timestamp_ns)
            ]
            status = status._replace(modified=modified)
        paths |= self._get_dirty_paths(top_level, status) - before.fingerprints.keys()
        if status.head != before.head:
            names = [] if is_nested else repository.list_committed_paths(before.head, status.head)
            paths |= {self._get_relative_path(top_level, name) for name in names} or {
                before.directory
            }
        untracked = paths.intersection(
            self._get_relative_path(top_level, name) for name in status.untracked
        )
        if untracked:
            # The agent has exited, so another process writes these, as in `kxm run | tee run.log`.
            open_paths = {
                os.path.relpath(path, self._working_directory)
                for path in _list_files_open_for_writing()
            }
            paths -= untracked & open_paths
        if paths or is_writable:
            return paths
        names = list(_compare_metadata(repository, status, before))
        return {os.path.normpath(f"{before.directory}/.git/{name}") for name in names}

    def _fits_hash_limit(self, paths: Collection[str]) -> bool:
        total_bytes = 0
        for path in paths:
            with suppress(OSError):
                total_bytes += (self._working_directory / path).lstat().st_size
        return total_bytes <= MAX_HASHED_TOTAL_BYTES

    def _get_dirty_paths(self, top_level: Path, status: GitStatus) -> set[str]:
        state_prefix = f"{get_state_home().resolve()}/"
        holds_state = not f"{top_level}/".startswith(state_prefix)
        names = [*status.modified, *filterfalse(TOOL_ARTIFACT.search, status.untracked)]
        return {
            self._get_relative_path(top_level, name)
            for name in names
            if not (holds_state and f"{top_level}/{name}".startswith(state_prefix))
        }

    def _get_relative_path(self, top_level: Path, name: str) -> str:
        return f"{top_level}/{name}".removeprefix(f"{self._working_directory}/").removesuffix("/")

    def _get_owner(self, relative_path: str) -> str:
        path = self._working_directory / relative_path
        return next(
            self._owners[parent] for parent in (path, *path.parents) if parent in self._owners
        )


def format_paths(paths: list[str]) -> str:
    """Return the first few of `paths`, and the count of the others."""
    omitted_count = len(paths) - MAX_REPORTED_PATHS
    if omitted_count <= 0:
        return format_list(paths)
    return (
        ", ".join(f"`{path}`" for path in paths[:MAX_REPORTED_PATHS]) + f" and {omitted_count} more"
    )


def _consume_unmodified_marker(top_level: Path) -> int:
    """Return the file system's current time if `top_level` is a new worktree, or else 0."""
    marker_path = top_level.parent / UNMODIFIED_MARKER
    with suppress(FileNotFoundError):
        created_ns = marker_path.stat().st_mtime_ns
        os.utime(marker_path)
        # The clock is coarse, and the result must be later than every file's ctime.
        while (timestamp_ns := marker_path.stat().st_mtime_ns) == created_ns:
            time.sleep(0.001)
            os.utime(marker_path)
        marker_path.unlink()
        return timestamp_ns
    return 0


def _is_older(path: Path, timestamp_ns: int) -> bool:
    with suppress(OSError):
        return path.lstat().st_ctime_ns < timestamp_ns
    return False


def _read_metadata(
    repository: GitRepository, status: GitStatus, branch: str, has_linked_worktrees: bool
) -> dict[str, list[str]]:
    metadata = {"HEAD": [status.branch], "index": status.staged}
    stash_entries = repository.list_stash_entries()
    if has_linked_worktrees:
        # Work in another worktree changes the shared refs, so only stashes of `branch` count.
        stash_entries = [entry for entry in stash_entries if f" {branch}: " in entry]
    else:
        metadata["refs/heads"] = repository.list_branches()
    return metadata | {"refs/stash": stash_entries}


def _compare_metadata(
    repository: GitRepository, status: GitStatus, before: RepositorySnapshot
) -> Iterator[str]:
    (branch,) = before.metadata["HEAD"]
    metadata = _read_metadata(repository, status, branch, before.has_linked_worktrees)
    for name, value in metadata.items():
        is_shared = name == "refs/heads" and repository.has_linked_worktrees()
        if value != before.metadata[name] and not is_shared:
            yield name


def _compute_fingerprint(path: Path, is_hashed: bool) -> str:
    try:
        file_stat = path.lstat()
        if stat.S_ISLNK(file_stat.st_mode):
            return f"link {path.readlink()}"
        if not stat.S_ISREG(file_stat.st_mode):
            return str(file_stat.st_mode)
        if file_stat.st_size > MAX_HASHED_FILE_BYTES or not is_hashed:
            return f"{file_stat.st_mode} {file_stat.st_size} {file_stat.st_mtime_ns}"
        with path.open("rb") as file:
            return f"{file_stat.st_mode} {file_digest(file, 'sha256').hexdigest()}"
    except OSError as error:
        return f"errno {error.errno}"


def _list_files_open_for_writing() -> set[str]:
    """Return the absolute paths that any visible process has open for writing."""
    import psutil

    paths = set()
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            for file in psutil.Process(pid).open_files():
                # Only Linux reports the mode. Elsewhere, only stdout and stderr count.
                if getattr(file, "mode", "r") != "r" or file.fd in (1, 2):
                    paths.add(file.path)
    return paths
