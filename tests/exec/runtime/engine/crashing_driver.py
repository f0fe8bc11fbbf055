"""A driver that sends itself SIGKILL at a crash point: `crashing_driver.py ROOT RUN_ID POINT`.

Crash points are numbered in execution order: inside and after each commit, before and after a
child is registered, and while that child runs. With POINT 0, it prints the number of points.
"""

import itertools
import os
import signal
import sys
from pathlib import Path

from kxm_exec.runtime import Runtime
from kxm_exec.runtime.journal.journal import Journal
from kxm_exec.runtime.journal.store import RunStore
from kxm_exec.runtime.workspace.process_registry import ProcessRegistry

root, run_id, crash_point = sys.argv[1:]
point_numbers = itertools.count(1)
register_process = ProcessRegistry.register_process


def check_crash_point():
    if next(point_numbers) == int(crash_point):
        os.kill(os.getpid(), signal.SIGKILL)


def add_crash_point_after(function):
    def wrapper(*arguments):
        result = function(*arguments)
        check_crash_point()
        return result

    return wrapper


def register_process_with_crash_points(registry, child):
    check_crash_point()
    register_process(registry, child)
    check_crash_point()
    if next(point_numbers) == int(crash_point):
        # On finding this file, the child's script kills the driver and keeps running.
        (Path(root).parent / "out" / f"kill-{child.pid}").touch()


RunStore.append_commit = add_crash_point_after(RunStore.append_commit)
Journal.record_atomically = add_crash_point_after(Journal.record_atomically)
ProcessRegistry.register_process = register_process_with_crash_points
Runtime(root).open(run_id).drive()
print(next(point_numbers) - 1)
