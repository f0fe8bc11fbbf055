"""Restores a verified backup, and keeps the stores that it replaces."""

from __future__ import annotations

import shutil
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from kxm_compile.base.errors import KxmError, UsageError
from kxm_compile.base.files import write_atomic
from kxm_exec.backup.manifest import BackupProject, Manifest, read_verified_manifest
from kxm_exec.backup.stores import find_project, sync_file, verify_store
from kxm_exec.base.clock import format_iso, now_ms
from kxm_exec.base.hub_workspace import (
    HubWorkspace,
    get_archive_directory,
    lock_hub_database,
)
from kxm_exec.runtime.workspace.locks import is_owned
from kxm_exec.runtime.workspace.state_directory import StateDirectory

_SIDECAR_SUFFIXES = ("-wal", "-shm")


class RestoredStore(NamedTuple):
    plane: str
    backup_path: Path
    path: Path
    previous_directory: Path | None
    """Where the replaced store is kept; None if there was none."""

    def to_json(self) -> dict[str, Any]:
        previous = self.previous_directory
        return {"plane": self.plane, "path": str(self.path), "previous": previous and str(previous)}


def restore_backup(
    backup_directory: Path, workspace: HubWorkspace, directory: Path, *, is_dry_run: bool = False
) -> list[RestoredStore]:
    """Restore the hub in `workspace` and the project at `directory`, and return their stores.

    Nothing is written until every file is verified and no hub or driver uses a store. Raises
    `backup_invalid`, `backup_project_mismatch`, `hub_already_running`, `run_busy` or a
    `StoreError`.
    """
    manifest = read_verified_manifest(backup_directory)
    files, state_directories = manifest.files, _map_state_directories(manifest, directory)
    timestamp = format_iso(now_ms()).replace(":", "")
    stores = []
    for file in files:
        if file.kind != "archive":
            verify_store(file.kind, backup_directory / file.name)
            if file.kind == "hub":
                path = _get_hub_store_path(workspace)
            else:
                path = state_directories[file.name].store_path
            previous = path.with_name(f"replaced-{timestamp}") if path.exists() else None
            stores.append(RestoredStore(file.kind, backup_directory / file.name, path, previous))
    with ExitStack() as locks:
        for store in stores:
            if store.plane == "runtime":
                _check_no_driver(store.path)
            elif store.path.exists() or not is_dry_run:
                locks.enter_context(lock_hub_database(store.path))
        if is_dry_run:
            return stores
        for file in files:
            archive_path = get_archive_directory() / file.name
            if file.kind == "archive" and not archive_path.exists():
                content = (backup_directory / file.name).read_bytes()
                write_atomic(archive_path, content, durable=True)
        for state_directory in state_directories.values():
            # Without a label, the project's other worktrees would not find the restored runs.
            if manifest.project and manifest.project.id and not state_directory.store_path.exists():
                state_directory.write_label(manifest.project.id)
        for store in stores:
            _replace_store(store)
    return stores


def _get_hub_store_path(workspace: HubWorkspace) -> Path:
    if workspace.database_path is None:
        message = "KXM_DATA_PATH is `:memory:`; set it to the path to restore the hub's store to"
        raise UsageError("usage_error", message)
    return workspace.database_path


def _map_state_directories(manifest: Manifest, directory: Path) -> dict[str, StateDirectory]:
    """Return the target of each Runtime store, by its file name in the backup.

    Each returns to its own checkout. If `directory` is in none of the backup's worktrees, the
    project has moved, and it receives the store of the checkout in which the backup was taken.
    """
    if manifest.project is None:
        return {}
    origin = StateDirectory(Path(manifest.project.root))
    current = StateDirectory(_find_matching_root(manifest.project, directory))
    files = [file for file in manifest.files if file.kind == "runtime"]
    is_listed = any(file.worktree == str(current.project_root) for file in files)
    is_linked = current.identity and current.identity.is_same_project(origin.identity)
    default_target = origin if is_listed or is_linked else current
    return {
        file.name: StateDirectory(Path(file.worktree)) if file.worktree else default_target
        for file in files
    }


def _find_matching_root(expected: BackupProject, directory: Path) -> Path:
    """Return the root of the project at `directory`. Raises `KxmError` unless it is `expected`."""
    project = find_project(directory)
    if project is None:
        message = f"the backup contains the runs of {expected.root}; run this in that project"
        raise UsageError("project_required", message)
    if project.root != expected.root and expected.id not in (None, project.id):
        message = (
            f"the backup contains the runs of project {expected.id} in {expected.root}, and"
            f" {project.root} has no valid project.yaml with that id; nothing was restored"
        )
        raise KxmError("backup_project_mismatch", message)
    return Path(project.root)


def _check_no_driver(store_path: Path) -> None:
    for lock_path in store_path.with_name("locks").glob("run_*"):
        if is_owned(lock_path):
            message = f"a process is driving run {lock_path.name}; stop it, then restore again"
            raise KxmError("run_busy", message)


def _replace_store(store: RestoredStore) -> None:
    sidecar_paths = [store.path.with_name(store.path.name + suffix) for suffix in _SIDECAR_SUFFIXES]
    if store.previous_directory:
        # Copied as files, so that a store that SQLite can no longer open is kept too.
        store.previous_directory.mkdir(mode=0o700)
        for path in filter(Path.exists, (store.path, *sidecar_paths)):
            sync_file(Path(shutil.copy(path, store.previous_directory)))
        sync_file(store.previous_directory)

    def fill_replacement(temporary_path: Path) -> None:
        shutil.copyfile(store.backup_path, temporary_path)
        sync_file(temporary_path)
        # SQLite would apply the old store's log to the restored one.
        for path in sidecar_paths:
            path.unlink(missing_ok=True)

    write_atomic(store.path, b"", durable=True, before_replace=fill_replacement)
