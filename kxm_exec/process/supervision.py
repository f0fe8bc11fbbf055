"""Runs a child process to completion. `run_process` is thread-safe."""

from __future__ import annotations

import io
import math
import os
import select
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from typing import Literal

from kxm_exec.process.launcher import find_exec_error, start_launcher, start_program
from kxm_exec.process.pipes import ChildPipes, ChunkHandler
from kxm_exec.process.process_tree import (
    GRACE_PERIOD_SECONDS,
    ProcessIdentity,
    find_marked_processes,
    identify_process,
    terminate_process_tree,
)

ProcessStatus = Literal["exited", "finished", "signalled", "timeout", "stopped", "not_started"]

EXIT_TIMEOUT_SECONDS = 5.0
"""How long a child may keep running after its final result."""
_POLL_INTERVAL_SECONDS = 0.05


@dataclass(frozen=True, slots=True)
class ProcessResult:
    """The termination status and output of a child process."""

    status: ProcessStatus
    code: int | None = None
    """The exit code if `status` is `exited`, or the signal number if it is `signalled`."""
    stdout: str = ""
    """The tail of standard output, with secrets masked."""
    stderr: str = ""
    """The masked tail of standard error, or the reason if `status` is `not_started`."""
    duration_ms: int = 0

    @property
    def succeeded(self) -> bool:
        return self.status == "finished" or (self.status == "exited" and self.code == 0)

    def __str__(self) -> str:
        """Return a description of the status, to follow the program's name in a message."""
        if self.status == "signalled":
            return f"was terminated by signal {self.code} ({signal.strsignal(self.code or 0)})"
        return {
            "exited": f"exited with code {self.code}",
            "finished": "did not exit after its final result",
            "timeout": "timed out",
            "stopped": "was stopped",
            "not_started": f"could not start: {self.stderr}",
        }[self.status]


def find_program(name: str, cwd: Path, environment: Mapping[str, str] = os.environ) -> str | None:
    """Return the executable that `run_process` would start for `name`, or None."""
    if "/" in name:
        return shutil.which(str(cwd.absolute() / name))
    directories = [str(cwd.absolute() / directory) for directory in os.get_exec_path(environment)]
    return shutil.which(name, path=os.pathsep.join(directories))


def run_process(
    argv: Sequence[str],
    *,
    cwd: Path,
    environment: Mapping[str, str],
    stdin: str = "",
    timeout_ms: float | None = None,
    stop_event: Event | None = None,
    on_start: Callable[[ProcessIdentity], object] | None = None,
    on_stdout: ChunkHandler | None = None,
    on_stderr: ChunkHandler | None = None,
    has_final_result: Callable[[], bool] = lambda: False,
    merge_stderr: bool = False,
    secrets: Sequence[str] = (),
    grace_seconds: float = GRACE_PERIOD_SECONDS,
) -> ProcessResult:
    """Run `argv` in a new session, without shell expansion, and return its result.

    `on_start` receives the child's identity in this thread, before the program starts. If it
    raises, or this process dies, the program never starts, so no child runs unrecorded.
    `on_stdout` and `on_stderr` receive every chunk, unmasked; the result has only the tails.
    If `has_final_result` stays true for `EXIT_TIMEOUT_SECONDS`, the child is terminated with the
    status `finished`.

    `stop_event`, `timeout_ms` and any exception (including `KeyboardInterrupt`) terminate the child
    and its descendants: SIGTERM, then SIGKILL after `grace_seconds`. When the child exits by
    itself, the rest of its process group is terminated too.
    """
    start_time = time.monotonic()
    deadline = math.inf if timeout_ms is None else start_time + timeout_ms / 1000
    stop_event = stop_event or Event()
    if stop_event.is_set():
        return ProcessResult("stopped")
    if not find_program(argv[0], cwd, environment):
        reason = "is not an executable file" if "/" in argv[0] else "is not on PATH"
        return ProcessResult("not_started", stderr=f"`{argv[0]}` {reason}")
    try:
        child = start_launcher(argv, cwd, environment, merge_stderr=merge_stderr)
    except (OSError, ValueError) as error:
        return ProcessResult("not_started", stderr=f"`{argv[0]}`: {error}")
    pipes = ChildPipes(child, stdin, on_stdout, on_stderr)
    try:
        identity = identify_process(child.pid) or ProcessIdentity(child.pid, "")
        if on_start:
            on_start(identity)
        start_program(child, identity)
        status = _wait_for_exit(child, pipes, deadline, stop_event, has_final_result)
    finally:
        _clean_up_child(child, pipes, grace_seconds)
    stdout, stderr = pipes.stdout.get_text(secrets), pipes.stderr.get_text(secrets)
    if exec_error := find_exec_error(child.returncode, stdout if merge_stderr else stderr):
        return ProcessResult("not_started", stderr=f"`{argv[0]}`: {exec_error}")
    code = abs(child.returncode) if status in ("exited", "signalled") else None
    duration_ms = round((time.monotonic() - start_time) * 1000)
    return ProcessResult(status, code, stdout, stderr, duration_ms)


def _wait_for_exit(
    child: subprocess.Popen[bytes],
    pipes: ChildPipes,
    deadline: float,
    stop_event: Event,
    has_final_result: Callable[[], bool],
) -> ProcessStatus:
    exit_deadline = math.inf
    while child.poll() is None:
        now = time.monotonic()
        if has_final_result():
            exit_deadline = min(exit_deadline, now + EXIT_TIMEOUT_SECONDS, deadline)
            # A stop or a timeout must not discard a result that is already billed.
            if now >= exit_deadline or stop_event.is_set():
                return "finished"
        else:
            exit_deadline = math.inf
        if stop_event.is_set():
            return "stopped"
        if (remaining_seconds := deadline - now) <= 0:
            return "timeout"
        if pipes.is_open:
            pipes.transfer_ready(min(remaining_seconds, _POLL_INTERVAL_SECONDS))
        else:
            _wait_for_child(child, min(remaining_seconds, _POLL_INTERVAL_SECONDS))
    return "signalled" if child.returncode < 0 else "exited"


def _wait_for_child(child: subprocess.Popen[bytes], timeout_seconds: float) -> None:
    """Wait on a pidfd where there is one, because `Popen.wait` polls, and is 1 ms or more late."""
    if sys.platform == "linux":
        with suppress(OSError, AttributeError), io.FileIO(os.pidfd_open(child.pid)) as pidfd:
            poller = select.poll()
            poller.register(pidfd, select.POLLIN)
            poller.poll(timeout_seconds * 1000)
            return
    with suppress(subprocess.TimeoutExpired):
        child.wait(timeout_seconds)


def _clean_up_child(
    child: subprocess.Popen[bytes], pipes: ChildPipes, grace_seconds: float
) -> None:
    try:
        if child.poll() is None and (identity := identify_process(child.pid)):
            terminate_process_tree(
                child.pid, grace_seconds, pipes.transfer_for, find_marked_processes(identity)
            )
        elif _has_process_group(child.pid):
            terminate_process_tree(child.pid, grace_seconds, pipes.transfer_for)
    except BaseException:
        # A second Ctrl-C skips the grace period.
        terminate_process_tree(child.pid, 0)
        raise
    finally:
        child.poll()
        pipes.close()


def _has_process_group(leader_pid: int) -> bool:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader_pid, 0)
        return True
    return False
