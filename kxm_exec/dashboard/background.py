"""Computes slow values outside the request that needs them."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")

_MAX_ENTRY_COUNT = 64
_MIN_LIFETIME_SECONDS = 1
_LIFETIME_FACTOR = 20
"""A value is kept this many times as long as it took to compute, which bounds the CPU share."""


class _Entry:
    def __init__(self) -> None:
        self.result: Future[Any] | None = None
        self.expires_at = 0.0


class BackgroundCache:
    """Returns the last value at once, and recomputes an expired one in a thread."""

    def __init__(self, on_update: Callable[[], None]) -> None:
        self._on_update = on_update
        self._entries: dict[Hashable, _Entry] = {}
        self._lock = threading.Lock()

    def get_value(self, key: Hashable, compute: Callable[[], T]) -> T | None:
        """Return the last result of `compute`, or None before the first. Raises its last error."""
        with self._lock:
            entry = self._entries.pop(key, _Entry())
            self._entries[key] = entry  # Now the most recently used.
            if len(self._entries) > _MAX_ENTRY_COUNT:
                del self._entries[next(iter(self._entries))]
            result = entry.result
            if time.monotonic() >= entry.expires_at:
                entry.expires_at = float("inf")
                threading.Thread(target=self._update, args=(entry, compute), daemon=True).start()
        return result.result() if result else None

    def _update(self, entry: _Entry, compute: Callable[[], object]) -> None:
        result: Future[object] = Future()
        started_at = time.thread_time()
        try:
            result.set_result(compute())
        except Exception as error:
            result.set_exception(error)
        lifetime = max((time.thread_time() - started_at) * _LIFETIME_FACTOR, _MIN_LIFETIME_SECONDS)
        entry.result, entry.expires_at = result, time.monotonic() + lifetime
        self._on_update()
