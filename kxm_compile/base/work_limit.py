"""Bounds the work on one file by operation count, so that results are the same on every machine.

A work unit is about a microsecond of computation.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


class WorkLimitError(Exception):
    """The enclosing `limit_work` block has consumed its work units."""


@dataclass(slots=True)
class _WorkCounter:
    remaining_units: int


_counter: ContextVar[_WorkCounter | None] = ContextVar("work_counter", default=None)


@contextmanager
def limit_work(max_units: int) -> Iterator[None]:
    """Make `consume_work` raise `WorkLimitError` after `max_units` within the block."""
    token = _counter.set(_WorkCounter(max_units))
    try:
        yield
    finally:
        _counter.reset(token)


def consume_work(unit_count: int) -> None:
    """Count `unit_count` against the enclosing limit, if any. Raises `WorkLimitError`."""
    if counter := _counter.get():
        counter.remaining_units -= unit_count
        if counter.remaining_units < 0:
            raise WorkLimitError


def get_remaining_work() -> int:
    """Return the work units that remain, which are `sys.maxsize` outside `limit_work`."""
    counter = _counter.get()
    return counter.remaining_units if counter else sys.maxsize
