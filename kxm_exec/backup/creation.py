"""Creates a backup while the hub and the Runtime's drivers keep writing."""

from __future__ import annotations

import shutil
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from kxm_compile.base.errors import KxmError, UsageError
from kxm_compile.base.version import VERSION
from kxm_exec.backup.manifest import (
    BackupFile,
    BackupProject,
    FileKind,
    Manifest,
    hash_file,
    write_manifest,
)
from kxm_exec.backup.stores import StoreLocation, sync_file, verify_store
from kxm_exec.base.clock import format_iso, now_ms
from kxm_exec.base.database import StoreError, is_corruption
from kxm_exec.base.directories import get_state_home
from kxm_exec.base.hub_workspace import create_ignored_directory, get_archive_directory


def get_default_directory() -> Path:
    """Return a new directory, named after the current time, in the user's state directory."""
    return get_state_home() / "backups" / format_iso(now_ms()).replace(":", "")


def check_backup(stores: Sequence[StoreLocation], directory: Path) -> None:
    """Raise `KxmError` if there are no `stores`, or if `directory` is not empty."""
    if not stores:
        message = (
            "there is no hub store or Runtime store here; run this command in the project or in"
            " the directory where the hub was started, or specify --workspace"
        )
        raise KxmError("state_unavailable", message)
    if directory.exists() and any(directory.iterdir()):
        raise UsageError("usage_error", f"--out {directory} is not empty; name a new directory")


def create_backup(
    stores: Sequence[StoreLocation], project: BackupProject | None, directory: Path
) -> Manifest:
    """Copy `stores` and the hub's archive into `directory`, and return the manifest.

    The manifest is written last, so an interrupted backup cannot be restored. Raises `KxmError`.
    """
    check_backup(stores, directory)
    create_ignored_directory(directory)
    created_at, files = format_iso(now_ms()), []
    for index, store in enumerate(stores):
        name = f"runtime-{index}.db" if store.worktree else f"{store.plane}.db"
        _copy_store(store.path, directory / name)
        verify_store(store.plane, directory / name)
        files.append(_describe_file(store.plane, directory / name, store.worktree))
    if any(store.plane == "hub" for store in stores):
        # After the store: a run is archived before it is purged, so it is in at least one of them.
        for archive_path in sorted(get_archive_directory().glob("run_*.json")):
            copy_path = Path(shutil.copy(archive_path, directory))
            files.append(_describe_file("archive", copy_path))
    manifest = Manifest(created_at, VERSION, files, project)
    write_manifest(directory, manifest)
    return manifest


def _copy_store(source_path: Path, copy_path: Path) -> None:
    """Copy one snapshot of the store, including its write-ahead log, into a single file."""
    copy_path.touch(0o600)
    try:
        with (
            closing(
                sqlite3.connect(f"{source_path.absolute().as_uri()}?mode=ro", uri=True)
            ) as source,
            closing(sqlite3.connect(copy_path)) as copy,
        ):
            source.backup(copy)
            copy.execute("PRAGMA journal_mode = DELETE")
    except sqlite3.Error as error:
        code = "store_damaged" if is_corruption(error) else "store_unavailable"
        raise StoreError(code, f"cannot copy {source_path} to {copy_path}: {error}") from error


def _describe_file(kind: FileKind, path: Path, worktree: str | None = None) -> BackupFile:
    sync_file(path)
    return BackupFile(kind, path.name, hash_file(path), path.stat().st_size, worktree)
