"""Starts a run's driver in a detached process."""

from __future__ import annotations

from pathlib import Path
from typing import BinaryIO

from kxm_exec.process.detached import spawn_module
from kxm_exec.runtime.journal.journal import Journal

_ENTRY_MODULE = "kxm_exec.runtime.api.background_main"


def spawn_driver(journal: Journal, project_root: Path, lock: BinaryIO, *, wait: bool) -> None:
    """Start the driver. It inherits the owner `lock`, so the run always has an owner."""
    arguments = [str(project_root), journal.row.id, str(lock.fileno()), "wait" if wait else ""]
    spawn_module(_ENTRY_MODULE, arguments, journal.log_directory / "driver.txt", [lock.fileno()])
