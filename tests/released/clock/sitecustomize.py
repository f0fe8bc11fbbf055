"""Shifts the wall clock of each Python process that has this directory on PYTHONPATH."""

import os
import time

_get_real_time_ns = time.time_ns
_OFFSET_NS = int(os.environ.get("FIXTURE_CLOCK_OFFSET_MS", "0")) * 1_000_000

time.time_ns = lambda: _get_real_time_ns() + _OFFSET_NS
time.time = lambda: time.time_ns() / 1e9

if "FIXTURE_HOSTNAME" in os.environ:
    import socket

    socket.gethostname = lambda: os.environ["FIXTURE_HOSTNAME"]
