"""Persists a worker's state in the user's state directory, so that it survives a crash."""

from __future__ import annotations

import hashlib
import itertools
import json
import secrets
import shlex
import socket
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

from kxm_compile.base.files import write_atomic
from kxm_exec.base.directories import get_state_home
from kxm_exec.base.files import try_lock_file
from kxm_exec.client import Agent, Hub
from kxm_exec.process import ProcessIdentity, terminate_orphan
from kxm_exec.worker.settings import WorkerSettings
from kxm_exec.worker.watchdog import watch_process

# These strings are stored in file names.
TextKind = Literal["answer", "task", "conversation"]
EntryKind = Literal["identity", "worker", "child"] | TextKind
_PROCESS_KINDS = ("identity", "worker", "child")

_FORMAT_VERSION = 1
_RETENTION_SECONDS = 45 * 24 * 3600
"""Exceeds a run's maximum wait for a signal plus the time to live of its next prompt."""


class WorkerStateStore:
    """Stores each entry as a private JSON file, written atomically.

    A corrupt entry is read as missing, because the hub has the authoritative state.
    """

    def __init__(self, directory: Path, process_directory: Path) -> None:
        """A pool's workers on one host share `directory`. `process_directory` is this one's."""
        self.directory = directory
        self._process_directory = process_directory
        self.bin_directory = process_directory / "bin"
        """Contains a `kxm` script that runs this toolkit, regardless of the user's PATH."""

    def load_text(self, kind: TextKind, key: str) -> str | None:
        """Return the stored text, or None if there is none."""
        value = self._read_entry(kind, key)
        return value if isinstance(value, str) else None

    def save_text(self, kind: TextKind, key: str, text: str) -> None:
        """Store `text` under `kind` and `key`, which restarts its retention period."""
        self._write_entry(kind, key, text)

    def has_entries(self, kind: TextKind) -> bool:
        return any(self.directory.glob(f"{kind}-*.json"))

    def load_worker_id(self) -> str:
        """Return this worker's id in its pool, which it keeps across restarts."""
        suffix = self._read_entry("worker") or secrets.token_hex(6)
        self._write_entry("worker", "", suffix)
        # With the host's name, a copy of the state directory has a different id.
        return f"{socket.gethostname()[:64]}-{suffix}"

    def load_agent(self, hub: Hub) -> Agent | None:
        """Return the last registered identity as an agent of `hub`, or None."""
        match self._read_entry("identity"):
            case [str(agent_id), str(key)]:
                return Agent(hub, agent_id, key)
        return None

    def save_agent(self, agent: Agent) -> None:
        """Store the id and key of `agent`."""
        self._write_entry("identity", "", [agent.id, agent.key])

    def terminate_orphans(self) -> int:
        """Terminate the children that this slot's last worker left, and return their count."""
        terminated_count = 0
        for path in self._process_directory.glob("child*.json"):
            match _read_json(path):
                case [int(pid), str(start_time)]:
                    terminated_count += terminate_orphan(ProcessIdentity(pid, start_time))
            path.unlink(missing_ok=True)
        return terminated_count

    @contextmanager
    def track_children(self) -> Iterator[Callable[[ProcessIdentity], None]]:
        """Yield an `on_start` callback, whose processes do not outlive a killed worker."""
        with ExitStack() as stack:

            def register_child(child: ProcessIdentity) -> None:
                stack.enter_context(watch_process(child))
                self._write_entry("child", str(child), [child.pid, child.start_time])
                stack.callback(self.delete_entry, "child", str(child))

            yield register_child

    def save_full_reply(self, message_id: str, text: str) -> Path:
        """Write a reply that exceeds the hub's limit, and return the file's path."""
        path = self.directory / f"reply-{_hash_key(message_id)}.txt"
        write_atomic(path, text.encode(errors="replace"), durable=True)
        return path

    def delete_entry(self, kind: EntryKind, key: str = "") -> None:
        """Delete an entry, if it exists."""
        self._get_path(kind, key).unlink(missing_ok=True)

    def delete_entries(self, kind: TextKind) -> None:
        """Delete every entry of `kind`."""
        for path in self.directory.glob(f"{kind}-*.json"):
            path.unlink(missing_ok=True)

    def delete_expired_entries(self) -> None:
        """Delete the entries and full replies that are older than the retention period."""
        for path in [*self.directory.glob("*-*.json"), *self.directory.glob("reply-*.txt")]:
            with suppress(FileNotFoundError):  # Another thread or worker has deleted it.
                if path.stat().st_mtime < time.time() - _RETENTION_SECONDS:
                    path.unlink()

    def _read_entry(self, kind: EntryKind, key: str = "") -> Any:
        return _read_json(self._get_path(kind, key))

    def _write_entry(self, kind: EntryKind, key: str, value: object) -> None:
        write_atomic(self._get_path(kind, key), json.dumps(value).encode(), durable=True)

    def _get_path(self, kind: EntryKind, key: str) -> Path:
        directory = self._process_directory if kind in _PROCESS_KINDS else self.directory
        return directory / (f"{kind}-{_hash_key(key)}.json" if key else f"{kind}.json")


@contextmanager
def open_state_store(settings: WorkerSettings) -> Iterator[WorkerStateStore]:
    """Yield the store for the hub, project and name in `settings`, with a free slot locked."""
    worker_key = json.dumps([settings.hub.url, settings.project, settings.name.lower()])
    directory = get_state_home() / "workers" / f"v{_FORMAT_VERSION}" / _hash_key(worker_key)
    for slot_index in itertools.count():
        process_directory = directory / f"slot-{slot_index}" if slot_index else directory
        process_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        if lock := try_lock_file(process_directory / "lock"):
            break
    assert lock
    with lock:
        state_store = WorkerStateStore(directory, process_directory)
        # -P keeps the agent's working directory off the import path.
        script = f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -P -m kxm_exec "$@"\n'
        script_path = state_store.bin_directory / "kxm"
        write_atomic(script_path, script.encode(errors="surrogateescape"))
        script_path.chmod(0o700)
        yield state_store


def _read_json(path: Path) -> Any:
    with suppress(FileNotFoundError, ValueError):
        return json.loads(path.read_bytes())
    return None


def _hash_key(key: str) -> str:
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()[:32]
