"""Converts the signals that stop a driver into a flag that it polls."""

from __future__ import annotations

import signal
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def capture_stop_signals() -> Iterator[list[int]]:
    """Yield a list that collects SIGINT, SIGTERM and SIGHUP, so that none interrupts a commit."""
    received_signals: list[int] = []
    stop_signals = [signal.SIGINT, signal.SIGTERM]
    # Under `nohup`, SIGHUP must stay ignored.
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        stop_signals.append(signal.SIGHUP)
    previous_handlers = {
        number: signal.signal(number, lambda received, _: received_signals.append(received))
        for number in stop_signals
    }
    try:
        yield received_signals
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
