"""First-in, first-out access to a project's run slots and to its checkout."""

from __future__ import annotations

import math
from contextlib import suppress
from typing import BinaryIO

from kxm_compile.base.errors import KxmError
from kxm_compile.base.formatting import format_count
from kxm_compile.model.project import PROJECT_FILE, Project
from kxm_exec.runtime.journal.events import StatusChanged
from kxm_exec.runtime.journal.journal import Journal
from kxm_exec.runtime.workspace import locks
from kxm_exec.runtime.workspace.reservation import find_reserving_run

DEFAULT_WORKTREE_SLOT_COUNT = 4
_NO_ROW_LIMIT = -1


class RunQueue:
    """One run's locks on a `maxConcurrentRuns` slot and on the checkout."""

    def __init__(self, journal: Journal, project: Project) -> None:
        assert project.settings
        self._journal = journal
        workspace = journal.history.workspace
        self._has_worktree = bool(workspace and workspace.is_worktree)
        self._has_reservation = bool(workspace and workspace.is_in_git)
        self._slot_count = project.settings.max_concurrent_runs
        limits = project.get_file_data(PROJECT_FILE).get("limits", {})
        if self._has_worktree and "maxConcurrentRuns" not in limits:
            self._slot_count = DEFAULT_WORKTREE_SLOT_COUNT
        self._slot_lock: BinaryIO | None = None
        self._checkout_lock: BinaryIO | None = None
        self.is_waiting = False
        """Whether the last `try_acquire` failed."""

    def try_acquire(self, is_exclusive: bool) -> StatusChanged:
        """Return `running` if the run now holds both locks, or else `queued` with the reason."""
        state_path = self._journal.state_path
        self.is_waiting = True
        if self._slot_lock is None:
            self._slot_lock = locks.acquire_run_slot(state_path, self._slot_count)
            if self._slot_lock is None or self._has_predecessor(for_checkout=False):
                self.release_slot()
                detail = f"the project allows {format_count(self._slot_count, 'run')} at once"
                return StatusChanged("queued", "max_concurrent_runs", detail)
        if self._has_worktree:
            self.is_waiting = False
            return StatusChanged("running")
        if is_exclusive and (run_id := find_reserving_run(self._journal)):
            self.release_slot()  # That run needs a slot in order to end.
            return StatusChanged("queued", "checkout_busy", f"run {run_id} works in the checkout")
        # Readers also queue behind a waiting writer, so they cannot starve it.
        if (
            self._slot_count == 1
            or self._has_reservation
            or not self._has_predecessor(for_checkout=True)
        ):
            self._checkout_lock = locks.acquire_checkout(state_path, is_exclusive=is_exclusive)
        if self._checkout_lock is None:
            return StatusChanged("queued", "checkout_busy", "another run is using the checkout")
        self.is_waiting = False
        return StatusChanged("running")

    def release_checkout(self) -> None:
        """Release the checkout's lock, if it is held."""
        if self._checkout_lock:
            self._checkout_lock.close()
            self._checkout_lock = None

    def release_slot(self) -> None:
        """Release the slot's lock, if it is held."""
        if self._slot_lock:
            self._slot_lock.close()
            self._slot_lock = None

    def _has_predecessor(self, *, for_checkout: bool) -> bool:
        """Return whether a run with a live driver entered the same queue earlier.

        The order comes from the journals, so it does not depend on which driver started first.
        """
        journal = self._journal
        for row in journal.store.list_runs(_NO_ROW_LIMIT, "queued"):
            is_in_queue = (
                row.reason != "retry_backoff" and (row.reason == "checkout_busy") == for_checkout
            )
            if row.id == journal.row.id or not is_in_queue:
                continue
            if locks.is_owned(locks.get_owner_lock_path(journal.state_path, row.id)):
                # An unreadable run must not stop the others.
                with suppress(KxmError):
                    competitor = Journal(journal.store, row, journal.state_path)
                    if _get_sort_key(competitor) < _get_sort_key(journal):
                        return True
        return False


def _get_sort_key(journal: Journal) -> tuple[float, int]:
    queued_at = journal.history.queued_at
    return math.inf if queued_at is None else queued_at, journal.row.number
