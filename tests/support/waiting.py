"""Polling that fails immediately, with the child's output, if a required child process exits.

A helper that starts a child registers a monitor for it, and `wait_until` checks every monitor.
"""

import os
import select
import subprocess
import time
from collections.abc import Callable
from contextlib import contextmanager
from typing import NamedTuple

import psutil

TIMEOUT_SECONDS = 120
_POLL_SECONDS = 0.02


class Monitor(NamedTuple):
    has_failed: Callable[[], object]
    format_output: Callable[[], str]


_monitors = []


@contextmanager
def register_monitor(has_failed, format_output):
    monitor = Monitor(has_failed, format_output)
    _monitors.append(monitor)
    try:
        yield
    finally:
        _monitors.remove(monitor)


def wait_until(predicate, timeout_seconds=TIMEOUT_SECONDS):
    """Return the first truthy result of `predicate`.

    Raises AssertionError, with the output of every monitored child, on a timeout or a child's exit.
    """
    deadline = time.monotonic() + timeout_seconds
    while True:
        # Sampled first, because a child may satisfy the predicate just before it exits.
        failed_monitors = [monitor for monitor in tuple(_monitors) if monitor.has_failed()]
        timed_out = time.monotonic() >= deadline
        if result := predicate():
            return result
        if any(monitor.has_failed() for monitor in failed_monitors):
            raise _build_error("a child exited before the condition was met")
        if timed_out:
            raise _build_error(f"the condition was not met within {timeout_seconds} s")
        time.sleep(_POLL_SECONDS)


def _build_error(message):
    outputs = [monitor.format_output() for monitor in tuple(_monitors)]
    return AssertionError("\n".join([message, *filter(None, outputs)]))


class MonitoredProcess(subprocess.Popen):
    """Inside its `with` block, an unexpected exit fails `wait_until`.

    An exit is expected once the test has signalled the process or collected its exit code.
    """

    def __init__(self, *arguments, log_path=None, **options):
        super().__init__(*arguments, **options)
        self._log_path, self._is_signalled = log_path, False

    def __enter__(self):
        self._registration = register_monitor(self.has_exited_unexpectedly, self.format_output)
        self._registration.__enter__()
        return super().__enter__()

    def __exit__(self, *exception):
        self._registration.__exit__(None, None, None)
        super().__exit__(*exception)

    def send_signal(self, signal_number):
        self._is_signalled = True
        super().send_signal(signal_number)

    def is_expected_to_run(self):
        return self.returncode is None and not self._is_signalled

    def has_exited_unexpectedly(self):
        # Unlike `poll`, this leaves `returncode` unset, which marks the exit as not yet collected.
        try:
            return self.is_expected_to_run() and psutil.Process(self.pid).status() == "zombie"
        except psutil.NoSuchProcess:
            return False

    def format_output(self):
        """Return the command, its state and its unread output. This consumes the output."""
        state = "is running" if self.poll() is None else f"exited with code {self.returncode}"
        output = b"".join(map(_read_available, (self.stdout, self.stderr)))
        if self._log_path:
            output += self._log_path.read_bytes()
        command = " ".join(map(str, self.args))
        return f"`{command}` {state}:\n{output.decode(errors='replace')}"


def _read_available(pipe):
    """Read without blocking: the process, or a descendant, may still hold the pipe open."""
    if pipe is None or pipe.closed or not select.select([pipe], [], [], 0)[0]:
        return b""
    return os.read(pipe.fileno(), 1 << 20)
