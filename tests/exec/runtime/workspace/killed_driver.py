"""Drives the last run, and sends itself SIGKILL before it starts child process number argv[1].

Prints the process count if it survives.
"""

import itertools
import os
import signal
import sys

from kxm_exec.runtime import Runtime

process_numbers = itertools.count(1)


def count_process(event, _arguments):
    if event == "subprocess.Popen" and next(process_numbers) == int(sys.argv[1]):
        os.kill(os.getpid(), signal.SIGKILL)


run = Runtime().open("last")
sys.addaudithook(count_process)
run.drive()
print(next(process_numbers) - 1)
