"""Reserves the checkout for one in-place run, until that run ends."""

from __future__ import annotations

from pathlib import Path

from kxm_compile.base.files import write_atomic
from kxm_exec.runtime.journal.history import TERMINAL_STATUSES
from kxm_exec.runtime.journal.journal import Journal
from kxm_exec.runtime.journal.store import RunStore

_RESERVATION_FILE = "in-place-run"


def find_reserving_run(journal: Journal) -> str | None:
    """Return the id of another unfinished run that has reserved the checkout, if there is one."""
    run_id = read_reservation(journal.state_path, journal.store)
    return None if run_id == journal.row.id else run_id


def read_reservation(state_path: Path, store: RunStore) -> str | None:
    """Return the id of the unfinished run that has reserved the checkout, if there is one."""
    path = state_path / _RESERVATION_FILE
    if not path.exists():
        return None
    run_id = path.read_text(encoding="ascii")
    rows = store.find_runs(run_id, 1)
    return run_id if rows and rows[0].status not in TERMINAL_STATUSES else None


def reserve_checkout(journal: Journal) -> str | None:
    """Reserve the checkout for the run of `journal`, or return the id of the run that has it."""
    with journal.store.transaction():
        if run_id := find_reserving_run(journal):
            return run_id
        write_atomic(journal.state_path / _RESERVATION_FILE, journal.row.id.encode())
    return None
