"""The handler of `kxm runs logs`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

from kxm_compile.base.errors import UsageError
from kxm_compile.base.formatting import format_suggestion
from kxm_compile.base.terminal import escape_controls
from kxm_exec.cli.framework.options import is_json_output
from kxm_exec.cli.framework.output import print_result
from kxm_exec.cli.runs.formatting import (
    format_attempt,
    format_current_status,
    format_evidence,
    indent_text,
)
from kxm_exec.queries.log_pages import PAGE_BYTES, LogStream
from kxm_exec.queries.run_logs import (
    AttemptLogCursor,
    LogUpdate,
    follow_attempt_logs,
    list_process_logs,
)
from kxm_exec.queries.runtime_models import AttemptDetail
from kxm_exec.queries.runtime_runs import build_run_detail
from kxm_exec.runtime import Run, Runtime
from kxm_exec.runtime.journal.history import Attempt
from kxm_exec.runtime.workspace.logs import LOG_PARTS

_RUN_LOG_TITLES = {"driver": "the background driver", "notifier": "notification errors"}


def print_run_logs(run_id: str, step: str | None, follow: bool, raw: bool) -> None:
    """Print the logs of every attempt, or of those of `step`. Raises `step_unknown`."""
    run = Runtime(read_only=True).open(run_id, adopt=False)
    if step:
        _check_step(run, step, follow)
    if follow:
        _follow_attempts(run, step, raw)
    history = run.preview_history()
    status = history.current_status.status
    attempts = [attempt for attempt in history.attempts if step in (None, attempt.step)]
    run_logs = {
        part: LogStream(run.journal.log_directory, part).read_text() for part in _RUN_LOG_TITLES
    }
    if is_json_output():
        logs = _serialize_logs(run, attempts)
        print_result("", ok=True, run={"id": run.id, "status": status}, logs=logs, **run_logs)
        return
    if not follow:
        for attempt in attempts:
            _print_attempt(attempt, status)
            _print_updates(AttemptLogCursor(run, attempt, raw=raw).read_updates(is_complete=True))
    for part, text in run_logs.items():
        if text:
            print_result(f"--- {_RUN_LOG_TITLES[part]}\n{indent_text(text)}")
    if follow:
        print_result(format_current_status(build_run_detail(run, history)))


def _check_step(run: Run, step: str, follow: bool) -> None:
    steps = dict.fromkeys(attempt.step for attempt in run.preview_history().attempts)
    if follow and not run.history.has_ended:
        steps = dict.fromkeys(run.workflow.graph.nodes_by_id)
    if step not in steps:
        hint = format_suggestion(step, steps)
        raise UsageError("step_unknown", f"the run has no attempt of step `{step}`; {hint}")


def _follow_attempts(run: Run, step: str | None, raw: bool) -> None:
    # Following an attempt refreshes the run, which appends the next attempt to this list.
    for attempt in run.history.attempts:
        updates = follow_attempt_logs(run, attempt, raw=raw)
        if is_json_output() or step not in (None, attempt.step):
            for _ in updates:
                pass
            continue
        was_finished = attempt.result is not None
        _print_attempt(attempt, run.status)
        _print_updates(updates)
        if attempt.result and not was_finished:
            _print_attempt(attempt, run.status)


def _print_attempt(attempt: Attempt, run_status: str) -> None:
    print_result(format_attempt(AttemptDetail.from_attempt(attempt), run_status))
    if attempt.result:
        for line in format_evidence(attempt.result.evidence):
            print_result(line)


def _print_updates(updates: Iterable[LogUpdate]) -> None:
    """Print `updates` indented, with a heading whenever the stream changes."""
    for (process, part), group in groupby(updates, lambda update: (update.process, update.part)):
        print_result(f"--- {process.name}: {part}")
        for text in _buffer_lines(update.page.display_text for update in group):
            lines = escape_controls(text).removesuffix("\n").split("\n")
            print_result("\n".join(f"  {line}" for line in lines))


def _buffer_lines(texts: Iterable[str]) -> Iterator[str]:
    """Yield `texts` cut at line ends, because a CI command is only escaped if it is whole."""
    partial_line = ""
    for text in texts:
        lines, newline, partial_line = (partial_line + text).rpartition("\n")
        if newline:
            yield lines + newline
        if len(partial_line) >= PAGE_BYTES:
            yield partial_line
            partial_line = ""
    if partial_line:
        yield partial_line


def _serialize_logs(run: Run, attempts: Iterable[Attempt]) -> Iterator[dict[str, Any]]:
    for attempt in attempts:
        for process in list_process_logs(run, attempt):
            texts = {part: process.get_stream(part).read_text() for part in LOG_PARTS}
            yield {"step": attempt.step, "attempt": attempt.number, "name": process.name, **texts}
