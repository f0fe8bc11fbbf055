"""Paths of the hub's database, assets and archives."""

from __future__ import annotations

import os
from pathlib import Path
from typing import BinaryIO

from kxm_compile.base.errors import KxmError
from kxm_exec.base.database_url import read_database_url
from kxm_exec.base.directories import get_state_home, resolve_user_path
from kxm_exec.base.files import try_lock_file


class HubWorkspace:
    """The paths under `directory`, which defaults to `KXM_WORKSPACE_DIR` and then to `.kxm`."""

    def __init__(self, directory: str | Path | None = None) -> None:
        self.root = resolve_user_path(directory or os.environ.get("KXM_WORKSPACE_DIR") or ".kxm")
        self.state_directory = self.root / "state"
        self.assets_directory = self.root / "assets"
        self.retrospectives_directory = self.assets_directory / "retrospectives"
        data_path = os.environ.get("KXM_DATA_PATH") or self.state_directory / "hub.db"
        self.database_path = None if data_path == ":memory:" else resolve_user_path(data_path)
        """None for an in-memory store."""
        self.database_url = read_database_url(os.environ)
        """If set, the store is in PostgreSQL and not at `database_path`."""

    @property
    def store_location(self) -> str:
        """The store's path, its URL without credentials, or `:memory:`."""
        return str(self.database_url or self.database_path or ":memory:")

    def has_store(self) -> bool:
        """Return whether there is a store that another process can read."""
        return bool(self.database_url or (self.database_path and self.database_path.exists()))


def get_archive_directory() -> Path:
    """Return the directory of purged runs, which all of this user's hubs share."""
    return get_state_home() / "hub" / "archive"


def get_archive_path(run_id: str) -> Path:
    """Return the path of the archive file for `run_id`."""
    return get_archive_directory() / f"{run_id}.json"


def create_ignored_directory(directory: Path) -> None:
    """Create a private `directory` with a `.gitignore` that ignores all of its content."""
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    ignore_file = directory / ".gitignore"
    if not ignore_file.exists():
        ignore_file.write_text("*\n", encoding="utf-8")


def lock_hub_database(database_path: Path) -> BinaryIO:
    """Return the held lock of a SQLite store, which has one hub. Raises `hub_already_running`."""
    if not database_path.parent.exists():
        create_ignored_directory(database_path.parent)
    lock = try_lock_file(database_path.with_name(f"{database_path.name}.lock"))
    if not lock:
        message = f"another hub is using {database_path}; stop it first with `kxm hub stop`"
        raise KxmError("hub_already_running", message)
    return lock
