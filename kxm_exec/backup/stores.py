"""Locates and verifies the SQLite stores that a backup covers."""

from __future__ import annotations

import os
from contextlib import closing
from pathlib import Path
from typing import Literal, NamedTuple

from kxm_compile.base.paths import is_project_root
from kxm_exec.backup.manifest import BackupProject
from kxm_exec.base.database import Database
from kxm_exec.base.hub_workspace import HubWorkspace
from kxm_exec.hub.store.sqlite.migrations import FORMAT as HUB_FORMAT
from kxm_exec.runtime.journal.store import STORE_FORMAT as RUNTIME_FORMAT
from kxm_exec.runtime.workspace.state_directory import StateDirectory

_FORMATS = {"hub": HUB_FORMAT, "runtime": RUNTIME_FORMAT}


class StoreLocation(NamedTuple):
    plane: Literal["hub", "runtime"]
    path: Path
    worktree: str | None = None
    """For the Runtime store of another worktree of the project, that worktree's path."""


def find_stores(workspace: HubWorkspace, directory: Path) -> list[StoreLocation]:
    """Return the existing stores of the hub in `workspace`, and of the project at `directory`."""
    stores = []
    if workspace.database_path:
        stores.append(StoreLocation("hub", workspace.database_path))
    if state_directory := StateDirectory.find_enclosing(directory):
        stores.append(StoreLocation("runtime", state_directory.store_path))
        for related in state_directory.find_related():
            stores.append(StoreLocation("runtime", related.store_path, str(related.project_root)))
    return [store for store in stores if store.path.exists()]


def find_project(directory: Path) -> BackupProject | None:
    """Return the project that encloses `directory`, or None."""
    from kxm_compile.pipeline.project_compiler import compile_project

    state_directory = StateDirectory.find_enclosing(directory)
    if state_directory is None:
        return None
    root = state_directory.project_root
    project = compile_project(root).project if is_project_root(root) else None
    return BackupProject(project.settings.id if project and project.settings else None, str(root))


def verify_store(plane: str, path: Path) -> None:
    """Raise `StoreError` unless `path` is an intact store of `plane` that this version can open."""
    database = Database(path, _FORMATS[plane], read_only=True)
    with closing(database), database.translate_errors():
        (result,) = database.connection.execute("PRAGMA quick_check(1)").fetchone()
        if result != "ok":
            raise database.build_damage_error(result)


def sync_file(path: Path) -> None:
    """Flush the file or directory at `path` to disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
