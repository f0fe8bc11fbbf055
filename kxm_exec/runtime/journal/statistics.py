"""Summarizes the journal of a run that has ended as a row of `run_statistics`.

It reads the tables directly, because the store's migration calls it before there is a `RunStore`.
"""

from __future__ import annotations

import json
import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from kxm_exec.base import run_statistics
from kxm_exec.base.run_statistics import (
    AttemptKey,
    LimitKey,
    Measures,
    RunKey,
    StatisticsRow,
    sum_known,
)
from kxm_exec.runtime.journal.events import AttemptStarted, StatusChanged
from kxm_exec.runtime.journal.history import TERMINAL_STATUSES, Attempt, History
from kxm_exec.runtime.journal.serialization import decode_event

_SPENDING_LIMITS = {
    "budget_model_cost": "cost",
    "budget_agent_time": "agent_time",
    "budget_run_duration": "run_duration",
}
_SELECT_RUN = "SELECT id, workflow, definition, created_at, request FROM runs WHERE number = ?"
_SELECT_COMMITS = (
    "SELECT entries FROM journal WHERE key >= :number << 24 AND key < (:number + 1) << 24"
    " ORDER BY key"
)


def record_status(connection: sqlite3.Connection, run_number: int, status: str) -> None:
    """Save the run's statistics if `status`, which its journal already has, is terminal."""
    if status in TERMINAL_STATUSES and (row := _summarize_run(connection, run_number)):
        run_statistics.save_rows(connection, [row])


def backfill_statistics(connection: sqlite3.Connection) -> None:
    """Save the statistics of the runs that ended before the table existed."""
    run_statistics.save_rows(connection, summarize_runs(connection))


def summarize_runs(connection: sqlite3.Connection) -> Iterator[StatisticsRow]:
    """Yield the row of each run that has ended, except simulated and damaged runs."""
    query = "SELECT number FROM runs WHERE status IN (?, ?, ?)"
    for (run_number,) in connection.execute(query, TERMINAL_STATUSES).fetchall():
        # One damaged run must not prevent the migration. `kxm runs list` reports it.
        with suppress(LookupError, TypeError, ValueError, AttributeError, sqlite3.OperationalError):
            if row := _summarize_run(connection, run_number):
                yield row


def _summarize_run(connection: sqlite3.Connection, run_number: int) -> StatisticsRow | None:
    run = connection.execute(_SELECT_RUN, (run_number,)).fetchone()
    run_id, workflow, definition_hash, created_at, request_text = run
    request = json.loads(request_text)
    if request["trace"] is not None:
        return None
    history = History(created_at)
    for (entries,) in connection.execute(_SELECT_COMMITS, {"number": run_number}).fetchall():
        for entry in json.loads(entries):
            history.apply_event(*decode_event(entry))
    ending, last_attempt = history.current_status, history.current_attempt
    durations = _measure_durations(history)
    attempts = [
        (_build_key(attempt, ending), _measure_attempt(attempt, durations[attempt.sequence_number]))
        for attempt in history.attempts
        if not attempt.is_reused
    ]
    limits = _list_exhausted_limits(connection, definition_hash, history)
    if limits and last_attempt.result and attempts:
        key, measures = attempts.pop()
        attempts.append((key._replace(is_stopped_by_limit=True), measures))
    run_key = RunKey(ending.status, ending.reason, last_attempt.step, request["currency"], limits)
    columns = zip(*(measures for _, measures in attempts), strict=True)
    totals = Measures(*map(sum_known, columns))
    ended_at = max(stamp for stamp, event in history.events if isinstance(event, StatusChanged))
    return run_statistics.build_row(run_id, workflow, ended_at, (run_key, totals), attempts)


def _measure_durations(history: History) -> Counter[int]:
    """Return each attempt's time by sequence number, without the time queued, paused or blocked."""
    durations: Counter[int] = Counter()
    sequence_number, is_active, previous_ms = 0, False, 0
    for timestamp_ms, event in history.events:
        if is_active:
            durations[sequence_number] += max(timestamp_ms - previous_ms, 0)
        previous_ms = timestamp_ms
        if isinstance(event, AttemptStarted):
            sequence_number += 1
        elif isinstance(event, StatusChanged):
            is_active = event.status in ("running", "waiting")
    return durations


def _build_key(attempt: Attempt, ending: StatusChanged) -> AttemptKey:
    outcome, reason = None, ending.reason
    if result := attempt.result:
        outcome = result.outcome
        reason = "" if result.unhandled_reason == "outcome_unknown" else result.unhandled_reason
    route = " + ".join(sorted({call.model or call.agent for call in attempt.calls}))
    is_passed = outcome == "passed"
    return AttemptKey(
        attempt.step, attempt.number, outcome, is_passed, reason, route, ending.status
    )


def _measure_attempt(attempt: Attempt, duration_ms: int) -> Measures:
    calls = attempt.calls
    return Measures(
        duration_ms,
        sum_known(call.cost for call in calls),
        sum_known(call.input_tokens for call in calls),
        sum_known(call.output_tokens for call in calls),
        len(calls),
    )


def _list_exhausted_limits(
    connection: sqlite3.Connection, definition_hash: str, history: History
) -> tuple[LimitKey, ...]:
    reason, attempt = history.current_status.reason, history.current_attempt
    if reason in _SPENDING_LIMITS:
        return (LimitKey(_SPENDING_LIMITS[reason], None),)
    if not (reason.startswith("budget_") and attempt.result):
        return ()
    # Imported here, so that commands that only read runs load no compiler code.
    from kxm_compile.lowering.snapshot import restore_workflow
    from kxm_compile.machine import State
    from kxm_compile.machine.limits import find_exceeded_limit

    query = "SELECT snapshot FROM definitions WHERE hash = ?"
    (snapshot,) = connection.execute(query, (definition_hash,)).fetchone()
    graph = restore_workflow(json.loads(snapshot)).graph
    state = State.create_initial(graph)._replace(step=attempt.step).terminate("failed", reason)
    limit = find_exceeded_limit(graph, attempt.result.outcome, state)
    return (LimitKey(limit.kind, limit.value, limit.step, limit.outcome),) if limit else ()
