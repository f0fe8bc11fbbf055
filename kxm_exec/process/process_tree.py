"""Identifies processes across pid reuse, and terminates process trees."""

from __future__ import annotations

import os
import signal
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from psutil import Process

GRACE_PERIOD_SECONDS = 5.0
"""The delay between SIGTERM and SIGKILL, in which a harness terminates its own children."""
CHILD_MARKER_VARIABLE = "KXM_CHILD"
"""Contains a child's identity, and is inherited by all of its descendants."""
_KILL_TIMEOUT_SECONDS = 5.0
_POLL_INTERVAL_SECONDS = 0.02


class ProcessIdentity(NamedTuple):
    """Uniquely identifies a process: a pid is reused, but never with the same start time."""

    pid: int
    start_time: str
    """An opaque string that is only stored and compared."""

    def __str__(self) -> str:
        return f"{self.pid}@{self.start_time}"

    @property
    def is_alive(self) -> bool:
        return identify_process(self.pid) == self


def identify_process(pid: int) -> ProcessIdentity | None:
    """Return the identity of the process with `pid`, or None if it is absent or a zombie."""
    if sys.platform == "linux":
        # Ticks since boot: unlike wall-clock time, they are unaffected by clock changes.
        with suppress(FileNotFoundError, ProcessLookupError, PermissionError):
            state, *fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
            boot_id = Path("/proc/sys/kernel/random/boot_id").read_text(encoding="ascii").strip()
            return None if state in b"ZX" else ProcessIdentity(pid, f"{int(fields[18])}/{boot_id}")
    else:
        import psutil

        with suppress(psutil.Error):
            if _is_running(process := psutil.Process(pid)):
                return ProcessIdentity(pid, repr(process.create_time()))
    return None


def terminate_orphan(child: ProcessIdentity, grace_seconds: float = GRACE_PERIOD_SECONDS) -> bool:
    """Terminate the process tree of a `child` whose supervisor died. Return whether it existed.

    A process that has only reused the pid is never signaled.
    """
    if not child.is_alive:
        session_members = _list_process_tree(child.pid, set())
        if not any(_has_marker(member, child) for member in session_members):
            return False
    return terminate_process_tree(child.pid, grace_seconds, daemons=find_marked_processes(child))


def find_marked_processes(child: ProcessIdentity) -> set[Process]:
    """Return the processes that inherited `child`'s marker variable, including its daemons."""
    import psutil

    return {process for process in psutil.process_iter() if _has_marker(process, child)}


def terminate_process_tree(
    leader_pid: int,
    grace_seconds: float,
    sleep: Callable[[float], object] = time.sleep,
    daemons: Iterable[Process] = (),
) -> bool:
    """Send SIGTERM, then SIGKILL, to the session of `leader_pid`, `daemons` and their descendants.

    Returns whether any such process existed.
    """
    members = _list_process_tree(leader_pid, set(daemons))
    had_members = bool(members)
    # SIGTERM is sent only once, since a process that starts later may be a cleanup handler.
    _signal_processes(signal.SIGTERM, leader_pid, members)
    kill_time = time.monotonic() + grace_seconds
    while members and (now := time.monotonic()) < kill_time + _KILL_TIMEOUT_SECONDS:
        if now >= kill_time:
            _signal_processes(signal.SIGKILL, leader_pid, members)
        sleep(_POLL_INTERVAL_SECONDS)
        members = _list_process_tree(leader_pid, members)
    return had_members


def _signal_processes(
    signal_number: signal.Signals, leader_pid: int, members: set[Process]
) -> None:
    """Signal the group atomically, or a script could start its next command before it exits."""
    import psutil

    other_group_members = set(members)
    for member in members:
        with suppress(OSError):
            if os.getpgid(member.pid) == leader_pid:
                other_group_members.remove(member)
    if other_group_members != members:
        with suppress(OSError):
            os.killpg(leader_pid, signal_number)
    for member in other_group_members:
        with suppress(psutil.Error):
            member.send_signal(signal_number)


def _list_process_tree(leader_pid: int, known_members: set[Process]) -> set[Process]:
    """Return the running members of the session and of `known_members`, with their descendants."""
    import psutil

    stack = [member for member in known_members if member.is_running()]
    children: dict[int, list[Process]] = {}
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            children.setdefault(process.ppid(), []).append(process)
            if os.getsid(pid) == leader_pid:
                stack.append(process)
    members = set()
    while stack:
        member = stack.pop()
        members.add(member)
        stack += children.pop(member.pid, ())
    return {member for member in members if member.pid != os.getpid() and _is_running(member)}


def _is_running(process: Process) -> bool:
    import psutil

    with suppress(psutil.Error):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def _has_marker(process: Process, child: ProcessIdentity) -> bool:
    import psutil

    with suppress(psutil.Error, OSError):
        return process.environ().get(CHILD_MARKER_VARIABLE) == str(child)
    return False
