"""Summarizes a hub run that has ended as a row of `run_statistics`."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import pairwise

from kxm_compile.lowering.snapshot import restore_workflow
from kxm_compile.machine import Result, State, advance
from kxm_compile.machine.limits import find_exceeded_limit
from kxm_compile.model.graph import Graph
from kxm_exec.base import run_statistics
from kxm_exec.base.checksummed_json import decode_record
from kxm_exec.base.clock import parse_iso
from kxm_exec.base.database import CorruptRecordError
from kxm_exec.base.run_statistics import (
    UNKNOWN,
    AttemptKey,
    LimitKey,
    Measures,
    RunKey,
    StatisticsRow,
)
from kxm_exec.hub.model.records import RunRecord


def summarize_run(graph: Graph, record: RunRecord) -> StatisticsRow:
    """Return the row of `record`, a run that has ended. Its route is its coordinator's name."""
    ending, route = State.from_json(graph, record["state"]), record["targetAgentName"]
    state = State.create_initial(graph)
    keys, limits = [], set()
    for step, outcome, is_passed in record.get("walk", ()):
        number = state.attempt_counts[graph.nodes_by_id[step].index] + 1
        keys.append(AttemptKey(step, number, outcome, is_passed, "", route, ending.status))
        state = advance(graph, state._replace(step=step), Result(outcome, is_passed)).state
        if limit := find_exceeded_limit(graph, outcome, state):
            limits.add(LimitKey(limit.kind, limit.value, limit.step, limit.outcome))
            keys[-1] = keys[-1]._replace(is_stopped_by_limit=True)
    del keys[: record.get("copiedAttempts", 0)]
    started_at, ended_at = parse_iso(record["createdAt"]), parse_iso(record["updatedAt"])
    timestamps = [started_at, *record.get("walkTimes", ())]
    if state.is_running:
        number = state.attempt_counts[graph.nodes_by_id[state.step].index] + 1
        keys.append(
            AttemptKey(state.step, number, None, False, ending.reason, route, ending.status)
        )
        timestamps.append(ended_at)
    durations: list[float] = [max(end - start, 0) for start, end in pairwise(timestamps)]
    if len(durations) != len(keys):
        durations = [UNKNOWN] * len(keys)  # Store version 1 has no `walkTimes`.
    attempts = [
        (key, Measures(duration_ms, agent_calls=1))
        for key, duration_ms in zip(keys, durations, strict=True)
    ]
    run_key = RunKey(ending.status, ending.reason, ending.step, "USD", tuple(sorted(limits)))
    totals = Measures(
        max(ended_at - started_at, 0), record.get("cost", UNKNOWN), agent_calls=len(keys)
    )
    return run_statistics.build_row(record["id"], graph.id, ended_at, (run_key, totals), attempts)


def backfill_statistics(connection: sqlite3.Connection) -> None:
    """Save the statistics of the runs that ended before the table existed."""
    run_statistics.save_rows(connection, summarize_runs(connection))


def summarize_runs(connection: sqlite3.Connection) -> Iterator[StatisticsRow]:
    """Yield the row of each run that has ended, except purged and damaged runs."""

    @cache
    def load_graph(definition_hash: str) -> Graph:
        query = "SELECT CAST(source AS BLOB) FROM definitions WHERE hash = ?"
        (source,) = connection.execute(query, (definition_hash,)).fetchone()
        return restore_workflow(decode_record(source)).graph

    query = "SELECT CAST(record AS BLOB) FROM runs WHERE agent_id IS NOT NULL"
    for (text,) in connection.execute(query):
        # One damaged run must not prevent the migration. `kxm workflow list` reports it.
        with suppress(CorruptRecordError, LookupError, TypeError, ValueError, AttributeError):
            record = decode_record(text)
            if "exported" in record:
                yield summarize_run(load_graph(record["definitionHash"]), record)
