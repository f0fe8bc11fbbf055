"""PID files of a workspace's hubs and workers, which `kxm hub stop` reads.

A record includes the process's start time, because the operating system reuses pids.
"""

from __future__ import annotations

import json
import os
import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

from kxm_compile.base.files import write_atomic
from kxm_exec.base.hub_workspace import HubWorkspace, create_ignored_directory
from kxm_exec.process import ProcessIdentity, identify_process

_WORKER_TIMEOUT_FRACTION = 0.7


class PidRecord(NamedTuple):
    role: str
    name: str
    pid: int
    start_time: str

    def __str__(self) -> str:
        return " ".join(filter(None, (self.role, self.name, f"(pid {self.pid})")))

    @classmethod
    def from_json(cls, data: Any) -> PidRecord:
        """Return the stored record. Raises `KeyError` or `TypeError` if `data` is malformed."""
        return cls(data["role"], data["name"], data["pid"], data["started"])

    def to_json(self) -> dict[str, str | int]:
        """Return the record under its stored keys."""
        return {"role": self.role, "name": self.name, "pid": self.pid, "started": self.start_time}

    @property
    def is_alive(self) -> bool:
        return ProcessIdentity(self.pid, self.start_time).is_alive


@contextmanager
def hold_pid_file(
    workspace: HubWorkspace, role: Literal["hub", "worker"], name: str = ""
) -> Iterator[None]:
    """Write this process's PID file, and delete it on exit. `kxm hub stop` sends SIGTERM."""
    identity = identify_process(os.getpid())
    assert identity
    record = PidRecord(role, name, *identity)
    create_ignored_directory(workspace.state_directory)
    path = _get_pid_directory(workspace) / f"{role}-{record.pid}.json"
    write_atomic(path, json.dumps(record.to_json()).encode())
    try:
        yield
    finally:
        path.unlink(missing_ok=True)


def read_pid_files(workspace: HubWorkspace) -> dict[Path, PidRecord | None]:
    """Return each PID file's record by path, or None for a malformed file."""
    return {
        path: _read_pid_file(path) for path in sorted(_get_pid_directory(workspace).glob("*.json"))
    }


def stop_processes(processes: Sequence[PidRecord], timeout_seconds: float) -> list[PidRecord]:
    """Send SIGTERM to `processes`, and return those still alive after `timeout_seconds`."""
    start_time = time.monotonic()
    # Workers stop first, so that they can still deregister from the hub.
    workers = [process for process in processes if process.role != "hub"]
    _send_sigterm(workers)
    _wait_for_exit(workers, start_time + timeout_seconds * _WORKER_TIMEOUT_FRACTION)
    _send_sigterm([process for process in processes if process.role == "hub"])
    _wait_for_exit(processes, start_time + timeout_seconds)
    return [process for process in processes if process.is_alive]


def _send_sigterm(processes: Sequence[PidRecord]) -> None:
    for process in processes:
        if process.is_alive:
            with suppress(ProcessLookupError):
                os.kill(process.pid, signal.SIGTERM)


def _wait_for_exit(processes: Sequence[PidRecord], deadline: float) -> None:
    while any(process.is_alive for process in processes) and time.monotonic() < deadline:
        time.sleep(0.01)


def _read_pid_file(path: Path) -> PidRecord | None:
    try:
        record = PidRecord.from_json(json.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None
    return record if type(record.pid) is int and 0 < record.pid < 2**31 else None


def _get_pid_directory(workspace: HubWorkspace) -> Path:
    # A subdirectory, because the `*.pid` files in the state directory belong to upstream KXM.
    return workspace.state_directory / "processes"
