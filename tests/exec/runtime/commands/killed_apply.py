"""Applies the last run, and sends itself SIGKILL before file or process operation number argv[1].

Prints the operation count if it survives.
"""

import os
import signal
import sys

import kxm_exec.runtime.engine.applying  # noqa: F401  Imports must not count as operations.
from kxm_exec.runtime import Runtime

OPERATIONS = {"subprocess.Popen", "os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.chmod"}
operation_count = 0


def count_operation(event, _arguments):
    global operation_count
    if event in OPERATIONS:
        operation_count += 1
        if operation_count == int(sys.argv[1]):
            os.kill(os.getpid(), signal.SIGKILL)


sys.dont_write_bytecode = True  # Only the first process would write it.
run = Runtime().open("last")
sys.addaudithook(count_operation)
run.apply()
print(operation_count)
