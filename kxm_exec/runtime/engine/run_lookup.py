"""Finds runs in the stores of a checkout and of the project's other checkouts."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from kxm_compile.base.errors import KxmError, UsageError
from kxm_exec.runtime.journal.store import RunFilter, RunRow
from kxm_exec.runtime.workspace.state_directory import StateDirectory

LAST_RUN = "last"
"""The reference to the newest run."""


class StoredRun(NamedTuple):
    row: RunRow
    state_directory: StateDirectory


def list_stored_runs(home: StateDirectory, limit: int, run_filter: RunFilter) -> list[StoredRun]:
    """Return the newest `limit` runs that match `run_filter`."""
    runs = _deduplicate_runs(
        StoredRun(row, directory)
        for directory in (home, *home.find_related())
        for row in directory.list_runs(limit, run_filter)
    )
    return sorted(runs, key=lambda run: run.row.sort_key, reverse=True)[:limit]


def find_named_run(home: StateDirectory, name: str) -> StoredRun | None:
    """Return the run with `name`, in any letter case."""
    if not name.isascii():
        return None
    return next(iter(list_stored_runs(home, 1, RunFilter(name=name))), None)


def find_matching_runs(home: StateDirectory, reference: str) -> list[StoredRun]:
    """Return the run that `reference` names, or else a few whose id starts with it."""
    if reference == LAST_RUN:
        return list_stored_runs(home, 1, RunFilter())
    digits = reference.removeprefix("run_")
    prefix = f"run_{digits}"
    is_prefix = digits.isascii() and digits.isalnum()
    matches = [StoredRun(row, home) for row in home.find_runs(prefix)] if is_prefix else []
    # An exact match needs no other store, which might be damaged.
    if any(match.row.id == prefix for match in matches):
        return matches
    if named_run := find_named_run(home, reference):
        return [named_run]
    if is_prefix:
        for directory in home.find_related():
            matches += [StoredRun(row, directory) for row in directory.find_runs(prefix)]
    return _deduplicate_runs(matches)


def resolve_run(home: StateDirectory, reference: str) -> StoredRun:
    """Return the one run that `reference` matches. Raises `run_not_found` or `run_ambiguous`."""
    matches = find_matching_runs(home, reference)
    if not matches:
        if home.store_path.exists():
            home.store.check_index()
        hint = "`kxm runs list` shows its runs, and `kxm workflow list` the hub's"
        raise KxmError("run_not_found", f"this project has no run `{reference}`; {hint}")
    if len(matches) > 1:
        run_ids = ", ".join(match.row.id for match in matches)
        raise UsageError("run_ambiguous", f"`{reference}` matches several ids, such as {run_ids}")
    return matches[0]


def _deduplicate_runs(runs: Iterable[StoredRun]) -> list[StoredRun]:
    """Keep the first copy of each run. A crash during an adoption leaves it in two stores."""
    runs_by_id: dict[str, StoredRun] = {}
    for run in runs:
        runs_by_id.setdefault(run.row.id, run)
    return list(runs_by_id.values())
