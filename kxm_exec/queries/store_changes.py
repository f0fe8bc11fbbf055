"""Detects commits to the local stores of both planes."""

from __future__ import annotations

import sqlite3
import time
from pathlib import Path

from kxm_exec.base.hub_workspace import HubWorkspace
from kxm_exec.queries.planes import Planes


class StoreChangeDetector:
    """Uses SQLite's `data_version`, because a file's mtime changes before a commit is visible."""

    def __init__(self, planes: Planes) -> None:
        self._has_shared_store = bool(HubWorkspace(planes.hub_workspace).database_url)
        paths = [planes.hub_store_path]
        if planes.project_root:
            home = planes.open_runtime().state_directory
            paths += [directory.store_path for directory in (home, *home.find_related())]
        self._paths = list(filter(None, paths))
        self._connections: dict[Path, sqlite3.Connection] = {}

    def read_versions(self) -> list[int | None]:
        """Return a list that changes with each commit. An unreadable store's item is None."""
        versions = [self._read_version(path) for path in self._paths]
        if self._has_shared_store:
            versions.append(int(time.monotonic()))  # A running hub commits every second.
        return versions

    def close(self) -> None:
        for connection in self._connections.values():
            connection.close()

    def _read_version(self, path: Path) -> int | None:
        try:
            if path not in self._connections:
                uri = f"{path.absolute().as_uri()}?mode=ro"
                self._connections[path] = sqlite3.connect(uri, uri=True, timeout=0)
            return int(self._connections[path].execute("PRAGMA data_version").fetchone()[0])
        except sqlite3.Error:
            return None
