"""Lists and follows the logs of a Runtime run. `log_pages` reads each of them."""

from __future__ import annotations

import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from kxm_exec.queries.log_pages import LogPage, LogStream
from kxm_exec.runtime import Run
from kxm_exec.runtime.journal.events import StatusChanged
from kxm_exec.runtime.journal.history import Attempt
from kxm_exec.runtime.workspace.logs import LOG_PARTS

POLL_SECONDS = 0.03
_SAMPLE_BYTES = 4096
_PREFIX_LENGTH = 100
_MTIME_RESOLUTION_MS = 1000


class ProcessLogs(NamedTuple):
    """The logs of one agent call or gate."""

    directory: Path

    @property
    def id(self) -> str:
        """Unique within the attempt, and equal to the `log_name` of an agent call."""
        return self.directory.name

    @property
    def name(self) -> str:
        """The id of the agent or gate."""
        return self.id.partition("-")[2]

    def get_stream(self, part: str) -> LogStream:
        """Return the stream of `part`. Raises `ValueError` unless it is one of `LOG_PARTS`."""
        if part not in LOG_PARTS:
            raise ValueError(f"invalid log part {part!r}; expected one of {LOG_PARTS}")
        return LogStream(self.directory, part)

    def list_visible_streams(self, *, raw: bool = False) -> list[LogStream]:
        """Return the streams to display: actions replace an event stream, unless `raw`."""
        parts = ["prompt", "actions" if self._has_actions() and not raw else "output", "errors"]
        if self._has_actions() or self._has_distinct_reply():
            parts.append("reply")
        return [self.get_stream(part) for part in parts]

    def read_latest_action(self) -> str:
        """Return the last non-blank line of the actions, or else of plain-text output."""
        for part in ("actions",) if self._has_actions() else ("output", "errors"):
            stream = self.get_stream(part)
            if tail := stream.read_page(stream.get_size() - _SAMPLE_BYTES).text.strip():
                return tail.splitlines()[-1]
        return ""

    def _has_actions(self) -> bool:
        return (self.directory / "actions.txt").exists()

    def _has_distinct_reply(self) -> bool:
        """A plain-text reply repeats the output. Version 1 logged event streams without actions."""
        output, reply = (
            self.get_stream(part).read_page(0, _SAMPLE_BYTES).text.strip()
            for part in ("output", "reply")
        )
        return output.startswith(("{", "[")) and not reply.startswith(output[:_PREFIX_LENGTH])


class LogUpdate(NamedTuple):
    """New text in one stream."""

    process: ProcessLogs
    part: str
    page: LogPage


def list_process_logs(run: Run, attempt: Attempt) -> list[ProcessLogs]:
    """Return the logs of each process of `attempt`, in start order."""
    directories = run.journal.get_log_directory(attempt).glob("*-*")
    return [ProcessLogs(directory) for directory in sorted(directories)]


def list_latest_actions(run: Run) -> list[tuple[ProcessLogs, str]]:
    """Return each running process that has printed something, with its latest action."""
    history, attempt = run.history, run.history.current_attempt
    if history.current_status.status != "running":
        return []
    resumed_at_ms = next(
        timestamp_ms
        for timestamp_ms, event in reversed(history.events)
        if isinstance(event, StatusChanged)
    )
    finished_ids = {call.log_name for call in attempt.calls}
    latest_actions = []
    for process in list_process_logs(run, attempt):
        # A crashed driver's process has a directory, but no recorded result.
        is_stale = process.directory.stat().st_mtime * 1000 < resumed_at_ms - _MTIME_RESOLUTION_MS
        if process.id in finished_ids or is_stale:
            continue
        if action := process.read_latest_action():
            latest_actions.append((process, action))
    return latest_actions


class AttemptLogCursor:
    """Remembers how much of an attempt's logs has been read."""

    def __init__(self, run: Run, attempt: Attempt, *, raw: bool = False) -> None:
        self._run, self._attempt, self._raw = run, attempt, raw
        self._offsets: dict[LogStream, int] = {}

    def read_updates(self, *, is_complete: bool = False) -> Iterator[LogUpdate]:
        """Yield the text that was written since the last call, without blocking."""
        for process in list_process_logs(self._run, self._attempt):
            for stream in process.list_visible_streams(raw=self._raw):
                offset = self._offsets.get(stream, 0)
                for page in stream.iterate_pages(offset, is_complete=is_complete):
                    self._offsets[stream] = page.next_offset
                    yield LogUpdate(process, stream.part, page)


def follow_attempt_logs(run: Run, attempt: Attempt, *, raw: bool = False) -> Iterator[LogUpdate]:
    """Yield the logs of `attempt`, blocking for more until it ends or the run has no driver."""
    cursor = AttemptLogCursor(run, attempt, raw=raw)
    while True:
        # In this order, the last pass sees everything that the driver wrote.
        is_driven = run.is_driven
        run.refresh()
        is_complete = not is_driven or attempt.ended_at is not None
        yield from cursor.read_updates(is_complete=is_complete)
        if is_complete:
            return
        time.sleep(POLL_SECONDS)
