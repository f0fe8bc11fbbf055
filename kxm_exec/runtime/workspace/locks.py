"""The file locks for a run's owner, a project's run slots and its checkout."""

from __future__ import annotations

import os
from pathlib import Path
from typing import BinaryIO

from kxm_exec.base.files import try_lock_file


def get_owner_lock_path(state_path: Path, run_id: str) -> Path:
    """Return the path of the lock that the run's driver holds."""
    return state_path / "locks" / run_id


def is_owned(lock_path: Path) -> bool:
    """Return whether a live process holds the owner lock at `lock_path`."""
    if not lock_path.exists():
        return False
    shared_lock = try_lock_file(lock_path, shared=True)
    if shared_lock:
        shared_lock.close()
    return shared_lock is None


def acquire_ownership(lock_path: Path) -> BinaryIO | None:
    """Return the owner lock, or None if another process owns the run."""
    while not (lock := try_lock_file(lock_path)):
        if is_owned(lock_path):
            return None
        os.sched_yield()  # Another process briefly holds the shared lock in `is_owned`.
    return lock


def acquire_run_slot(state_path: Path, slot_count: int) -> BinaryIO | None:
    """Return the lock of a free `maxConcurrentRuns` slot, or None if all are taken."""
    for slot_index in range(slot_count):
        if lock := try_lock_file(state_path / "locks" / f"slot-{slot_index}"):
            return lock
    return None


def acquire_checkout(state_path: Path, *, is_exclusive: bool) -> BinaryIO | None:
    """Return the checkout's lock, or None if another run holds a conflicting one."""
    return try_lock_file(state_path / "locks" / "checkout", shared=not is_exclusive)
