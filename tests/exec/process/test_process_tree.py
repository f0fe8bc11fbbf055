"""Stopping a child also terminates the daemons that left its session and its process tree."""

import os
import signal
import sys
from threading import Event

from kxm_exec import process

START_DAEMON = (
    "from subprocess import *; print(Popen(['sleep', '600'], start_new_session=True).pid)"
)


def test_stop_terminates_reparented_daemon(tmp_path):
    stop_event = Event()
    script = '"$0" -c "$1" > pid; cat pid; sleep 600'
    result = process.run_process(
        ["sh", "-c", script, sys.executable, START_DAEMON],
        cwd=tmp_path,
        environment=os.environ,
        stop_event=stop_event,
        on_stdout=lambda _: stop_event.set(),
    )
    survivor = process.identify_process(int(result.stdout))
    if survivor:
        os.kill(survivor.pid, signal.SIGKILL)
    assert survivor is None
