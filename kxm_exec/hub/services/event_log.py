"""Writes one JSON line per event, and counts events for the metrics."""

from __future__ import annotations

import os
import threading
from collections import Counter, deque
from collections.abc import Mapping
from contextlib import suppress

import orjson

from kxm_compile.base.terminal import escape_ci_commands
from kxm_exec.hub.model.records import Json
from kxm_exec.hub.services.metrics import format_metrics

_MAX_BUFFERED_LINES = 20_000
_FLUSH_INTERVAL_SECONDS = 0.05


class EventLog:
    """Writes from a background thread, so a full pipe drops lines instead of blocking the hub."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._lines: deque[bytes] = deque()
        self._event_counts: Counter[str] = Counter()
        self._dropped_line_count = 0
        self._closing = threading.Event()
        self._writer = threading.Thread(target=self._write_lines, name="log", daemon=True)
        self._writer.start()

    def __call__(self, line: Json) -> None:
        self._event_counts[line["event"]] += 1
        if len(self._lines) < _MAX_BUFFERED_LINES:
            # Copied, because orjson's own buffer is many times the size of a line.
            self._lines.append(orjson.dumps(line) + b"\n")
        else:
            self._dropped_line_count += 1

    def render_metrics(self, gauges: Mapping[str, float]) -> str:
        """Return `gauges` and the event counts in Prometheus's text format."""
        return format_metrics(self._event_counts, self._dropped_line_count, gauges)

    def close(self) -> None:
        self._closing.set()
        self._writer.join(timeout=1)

    def _write_lines(self) -> None:
        is_closing = False
        while not is_closing:
            is_closing = self._closing.wait(_FLUSH_INTERVAL_SECONDS)
            lines = b"".join([self._lines.popleft() for _ in range(len(self._lines))])
            pending_bytes = escape_ci_commands(lines.decode()).encode()
            with suppress(OSError):
                while pending_bytes:
                    pending_bytes = pending_bytes[os.write(self._descriptor, pending_bytes) :]
