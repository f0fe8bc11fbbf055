"""The clock of deadlines and leases. It advances only while a hub serves the store."""

from __future__ import annotations

from collections.abc import Callable

from kxm_exec.base.clock import format_iso
from kxm_exec.hub.model.settings import HOUR_MS
from kxm_exec.hub.store.unit_of_work import UnitOfWork

# The two clocks are read sequentially, so a smaller difference is jitter.
_TOLERANCE_MS = 500


class UptimeClock:
    """Uptime is the system time minus `offset_ms`, which absorbs downtime and clock changes."""

    def __init__(self, monotonic_clock: Callable[[], int], saved_ms: int, now_ms: int) -> None:
        self._monotonic_clock = monotonic_clock
        self._saved_ms = saved_ms
        self._origin_ms = 0
        self.offset_ms = now_ms - saved_ms
        self.restore_saved_uptime()

    def read_uptime(self, now_ms: int) -> int:
        """Return the uptime at the current system time `now_ms`, and update `offset_ms`."""
        offset_ms = now_ms - (self._origin_ms + self._monotonic_clock())
        if abs(offset_ms - self.offset_ms) > _TOLERANCE_MS:
            self.offset_ms = offset_ms
        return now_ms - self.offset_ms

    def synchronize(self, saved_ms: int, offset_ms: int) -> None:
        """Adopt what another process has saved, unless this clock is ahead of it."""
        if saved_ms != self._saved_ms:
            self._saved_ms, self.offset_ms = saved_ms, offset_ms
            self._origin_ms = max(self._origin_ms, saved_ms - self._monotonic_clock())

    def mark_saved(self, uptime_ms: int) -> None:
        self._saved_ms = uptime_ms

    def restore_saved_uptime(self) -> None:
        """Discount the time since the last save, as a restart does."""
        self._origin_ms = self._saved_ms - self._monotonic_clock()


def read_saved_uptime(store: UnitOfWork, now_ms: int) -> int:
    """Return the saved uptime, or an estimate for a version 1 store, which did not record it.

    The estimate leaves deadlines unchanged unless one has passed or is within an hour. In that case
    the hub is assumed to have stopped at its last recorded activity.
    """
    if (uptime_ms := store.metadata.read_uptime()) is not None:
        return uptime_ms
    threshold = format_iso(now_ms + HOUR_MS)
    expired_waits = store.runs.list_expired_waits(threshold, 1)
    if expired_waits or store.messages.list_due_messages(threshold, 1):
        return min(now_ms, store.metadata.read_last_activity_ms())
    return now_ms
