"""Prints a run's events while it is driven in the foreground."""

from __future__ import annotations

import os
import sys
import time

import click

from kxm_compile.base.terminal import escape_ci_commands
from kxm_exec.cli.framework.options import is_json_output
from kxm_exec.cli.runs.formatting import (
    MAX_NOTE_CHARACTERS,
    format_attempt,
    format_call,
    format_current_status,
    format_route_switch,
    format_totals,
    truncate_text,
)
from kxm_exec.queries.notification_events import get_notification_event
from kxm_exec.queries.run_logs import list_latest_actions
from kxm_exec.queries.runtime_models import ACTIVE_STATUSES, AttemptDetail, RunTotals
from kxm_exec.queries.runtime_runs import build_run_detail
from kxm_exec.runtime import Run
from kxm_exec.runtime.journal.events import (
    AgentCallFinished,
    AttemptFinished,
    AttemptStarted,
    Event,
    NoteAdded,
    QuorumDegraded,
    RouteSwitched,
    StatusChanged,
)

MAX_ACTION_LINES = 8
_TERMINAL_ACTION_INTERVAL_SECONDS = 0.1
_LOG_ACTION_INTERVAL_SECONDS = 5.0
_BELL = "\a"
_CURSOR_UP = "\x1b[A"
_CLEAR_LINE = "\r\x1b[K"
_DISABLE_WRAPPING = "\x1b[?7l"
_ENABLE_WRAPPING = "\x1b[?7h"


class ProgressPrinter:
    """Prints a line for each event, and the latest action of each running process.

    On a terminal, the actions follow a status line, and both are redrawn.
    If `is_new`, the events that the run already has are printed too. `is_blocking` is `--wait`.
    """

    def __init__(self, run: Run, *, is_new: bool, is_blocking: bool) -> None:
        self._run = run
        self._is_silent = is_json_output()
        is_terminal = not self._is_silent and sys.stdout.isatty()
        self._has_status_line = is_terminal and os.environ.get("TERM") != "dumb"
        # On a terminal, the approval prompt describes a wait.
        self._prints_waits = is_blocking and not is_terminal
        self._is_terminal = is_terminal
        self._status_line = ""
        self._action_lines: list[str] = []
        self._action_read_time = time.monotonic()
        history = run.history
        self._printed_event_count = 0 if is_new else len(history.events)
        self._started_attempt_count = 0 if is_new else len(history.attempts)
        location = "" if is_new else f", at `{history.current_attempt.step}`"
        self.print_text(f"run {run.id} (workflow {run.journal.row.workflow}{location})")
        if self._prints_waits and run.status == "waiting":
            self.print_text(format_current_status(build_run_detail(run)))

    def print_updates(self, *, is_final: bool = False) -> None:
        """Print the new events and redraw the status line, or clear it if `is_final`."""
        if self._is_silent:
            return
        events = self._run.history.events
        new_events = [event for _, event in events[self._printed_event_count :]]
        self._printed_event_count = len(events)
        lines = [self._format_event(event) for event in new_events]
        if new_events:
            self._action_lines, self._action_read_time = [], time.monotonic()
        changed_action_lines = self._refresh_action_lines()
        if not self._has_status_line:
            lines += changed_action_lines
        if self._is_terminal and any(map(get_notification_event, new_events)):
            self._write_output(_BELL)
        if any(lines):
            self.print_text("\n".join(filter(None, lines)))
        if self._has_status_line:
            is_active = not is_final and self._run.status in ACTIVE_STATUSES
            self._draw_status_line(self._format_status_line() if is_active else "")

    def print_text(self, text: str, *, end: str = "\n") -> None:
        self._draw_status_line("")
        self._write_output(text + end)

    def _refresh_action_lines(self) -> list[str]:
        """Read the latest actions if they are due, and return the lines that changed."""
        interval_seconds = _LOG_ACTION_INTERVAL_SECONDS
        if self._has_status_line:
            interval_seconds = _TERMINAL_ACTION_INTERVAL_SECONDS
        if time.monotonic() < self._action_read_time + interval_seconds:
            return []
        previous_lines, self._action_read_time = self._action_lines, time.monotonic()
        self._action_lines = [
            f"       {process.name}: {truncate_text(action)}"
            for process, action in list_latest_actions(self._run)
        ]
        return [line for line in self._action_lines if line not in previous_lines]

    def _format_event(self, event: Event) -> str:
        """Return the line for `event`, or "" if it is not printed."""
        run = self._run
        match event:
            case AttemptStarted():
                self._started_attempt_count += 1
                if not self._has_status_line and run.journal.request["trace"] is None:
                    label = f"{event.step} #{event.attempt}"
                    return f"{self._started_attempt_count:>3}  {label}  started"
            case AttemptFinished():
                attempt = run.history.attempts[self._started_attempt_count - 1]
                return format_attempt(AttemptDetail.from_attempt(attempt), run.status)
            case AgentCallFinished():
                step = run.history.attempts[self._started_attempt_count - 1].step
                has_one_member = len(run.workflow.graph.nodes_by_id[step].members) == 1
                # The attempt's line repeats a valid reply from a step's only agent.
                if not (has_one_member and event.outcome) or event.validation_error:
                    return format_call(event)
            case RouteSwitched():
                return format_route_switch(event)
            case NoteAdded():
                return f"note: {truncate_text(event.text, MAX_NOTE_CHARACTERS)}"
            case QuorumDegraded():
                return f"degraded: `{event.key}` at `{event.step}`, by {truncate_text(event.user)}"
            case StatusChanged(status="queued") if event.detail:
                return f"queued: {truncate_text(event.detail, MAX_NOTE_CHARACTERS)}"
            case StatusChanged(status="waiting") if event is run.history.current_status:
                if self._prints_waits:
                    return format_current_status(build_run_detail(run))
        return ""

    def _format_status_line(self) -> str:
        run = self._run
        attempt = AttemptDetail.from_attempt(run.history.current_attempt)
        totals = RunTotals.from_history(run.history, run.journal.request["currency"])
        headline = f"{format_attempt(attempt, run.status)}  (run: {format_totals(totals)})"
        return "\n".join([headline, *self._action_lines[:MAX_ACTION_LINES]])

    def _draw_status_line(self, line: str) -> None:
        if line != self._status_line:
            erasure = _CLEAR_LINE + (_CURSOR_UP + _CLEAR_LINE) * self._status_line.count("\n")
            self._status_line = line
            # Without wrapping, a narrow terminal truncates the line, so it can still be cleared.
            self._write_output(f"{erasure}{_DISABLE_WRAPPING}{line}{_ENABLE_WRAPPING}")

    def _write_output(self, text: str) -> None:
        if self._is_silent:
            return
        try:
            click.echo(escape_ci_commands(text), nl=False, color=True)
        except OSError:
            # A closed pipe or terminal must not interrupt the run.
            self._is_silent = True
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
