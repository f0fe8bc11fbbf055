"""Clocks. Timestamps are Unix milliseconds, formatted as ISO 8601 in UTC."""

import time
from datetime import datetime


def now_ms() -> int:
    """Return the current Unix time in milliseconds."""
    return time.time_ns() // 1_000_000


def monotonic_ms() -> int:
    """Return the monotonic clock in milliseconds, for measuring durations."""
    return time.monotonic_ns() // 1_000_000


def parse_iso(timestamp: str) -> int:
    """Return the Unix milliseconds of an ISO 8601 `timestamp`. Raises `ValueError`."""
    return round(datetime.fromisoformat(timestamp).timestamp() * 1000)


def format_iso(timestamp_ms: int) -> str:
    """Return `timestamp_ms` in the form `2027-01-02T18:04:18.250Z`."""
    seconds, milliseconds = divmod(timestamp_ms, 1000)
    return f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(seconds))}.{milliseconds:03d}Z"
