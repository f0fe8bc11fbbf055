"""Records a run's child processes on disk, so that they can be terminated after a crash."""

from __future__ import annotations

import shutil
from contextlib import suppress
from pathlib import Path
from threading import Event

from kxm_exec.process import ProcessIdentity, terminate_orphan
from kxm_exec.runtime.workspace.locks import get_owner_lock_path, is_owned


class ProcessRegistry:
    """The child processes of one attempt. Setting `stop_event` terminates them."""

    def __init__(self, directory: Path) -> None:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.directory = directory
        self.stop_event = Event()

    def register_process(self, process: ProcessIdentity) -> None:
        """Record `process`. No fsync is needed: whatever loses the file also ends the process."""
        (self.directory / f"{process.pid}.pid").write_text(process.start_time, encoding="ascii")

    def close(self) -> None:
        """Delete the records. Every registered process must have exited."""
        shutil.rmtree(self.directory, ignore_errors=True)


def terminate_orphans(registry_directory: Path) -> int:
    """Terminate a dead driver's processes, and return their count. The caller owns the run."""
    terminated_count = sum(map(terminate_orphan, _read_registered_processes(registry_directory)))
    shutil.rmtree(registry_directory, ignore_errors=True)
    return terminated_count


def terminate_abandoned_processes(registries_directory: Path) -> None:
    """Terminate the processes of every crashed run, which may still be using the checkout."""
    if not registries_directory.exists():
        return
    for registry_directory in list(registries_directory.iterdir()):
        # Read before the lock is tested, so that none of them can belong to a live driver.
        processes = _read_registered_processes(registry_directory)
        if not is_owned(get_owner_lock_path(registries_directory.parent, registry_directory.name)):
            for process in processes:
                terminate_orphan(process)


def _read_registered_processes(registry_directory: Path) -> list[ProcessIdentity]:
    with suppress(FileNotFoundError):
        return [
            ProcessIdentity(int(path.stem), path.read_text(encoding="ascii"))
            for path in registry_directory.glob("*.pid")
        ]
    return []
