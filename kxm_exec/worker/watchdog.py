"""Terminates a harness when its worker is killed, before another worker takes the message over."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from kxm_exec.process import ProcessIdentity, terminate_orphan

# The interpreter starts only if the pipe closes without a line, as it does when the worker dies.
_SCRIPT = 'read -r line || exec "$@"'


@contextmanager
def watch_process(child: ProcessIdentity) -> Iterator[None]:
    """Terminate the process tree of `child` if this process dies inside the context."""
    command = [sys.executable, "-P", "-m", __name__, str(child.pid), child.start_time]
    with subprocess.Popen(
        ["/bin/sh", "-c", _SCRIPT, "kxm-watchdog", *command],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as watchdog:
        try:
            yield
        finally:
            with suppress(OSError):
                watchdog.communicate(b"\n")


if __name__ == "__main__":
    terminate_orphan(ProcessIdentity(int(sys.argv[1]), sys.argv[2]))
