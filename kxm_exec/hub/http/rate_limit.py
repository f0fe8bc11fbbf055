"""A fixed-window rate limiter."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable
from math import ceil


class RateLimiter:
    def __init__(self, limit: int, window_ms: int) -> None:
        self.limit, self._window_ms = limit, window_ms
        self._windows: OrderedDict[Hashable, list[int]] = OrderedDict()
        """The start time and request count of each bucket's window, oldest first."""

    def charge_request(self, bucket: Hashable, now_ms: int) -> tuple[int, int]:
        """Count a request. Return the remaining count and the seconds until the next window.

        The remaining count is negative once the limit is exceeded.
        """
        window = self._windows.get(bucket)
        if not (window and 0 <= now_ms - window[0] < self._window_ms):
            self._evict_expired(now_ms)
            window = self._windows.setdefault(bucket, [now_ms, 0])
        window[1] += 1
        start_ms, request_count = window
        return self.limit - request_count, ceil((start_ms + self._window_ms - now_ms) / 1000)

    def get_remaining_count(self, bucket: Hashable, now_ms: int) -> int:
        """Return the remaining request count of `bucket`, which is negative over the limit."""
        self._evict_expired(now_ms)
        return self.limit - self._windows[bucket][1] if bucket in self._windows else self.limit

    def _evict_expired(self, now_ms: int) -> None:
        windows = self._windows
        while windows:
            start_ms = next(iter(windows.values()))[0]
            if 0 <= now_ms - start_ms < self._window_ms:
                return
            windows.popitem(last=False)
