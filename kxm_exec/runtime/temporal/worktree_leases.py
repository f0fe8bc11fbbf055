"""Access to a run's worktree on one worker, which only a panel's parallel calls share."""

from __future__ import annotations

import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Lock
from typing import BinaryIO

from kxm_exec.runtime.engine.run import POLL_SECONDS
from kxm_exec.runtime.workspace import locks


class WorktreeLease:
    """Holds the run's owner lock for the activities that have the same `key`."""

    def __init__(self, key: Hashable, owner_lock: BinaryIO) -> None:
        self.key = key
        self.owner_lock = owner_lock
        self.holder_count = 0
        self.mutex = Lock()
        """Held while an activity prepares the worktree or commits its files."""
        self.is_reset = False
        """Whether a holder has reset the worktree to the latest checkpoint."""


class WorktreeLeases:
    """The leases of one worker process. It is thread-safe."""

    def __init__(self) -> None:
        self._mutex = Lock()
        self._leases: dict[Path, WorktreeLease] = {}

    @contextmanager
    def hold_lease(self, lock_path: Path, key: Hashable) -> Iterator[WorktreeLease]:
        """Wait until the owner lock at `lock_path` is free or held for `key`; yield its lease."""
        while not (lease := self._try_acquire(lock_path, key)):
            time.sleep(POLL_SECONDS)
        try:
            yield lease
        finally:
            with self._mutex:
                lease.holder_count -= 1
                if not lease.holder_count:
                    self._leases.pop(lock_path).owner_lock.close()

    def _try_acquire(self, lock_path: Path, key: Hashable) -> WorktreeLease | None:
        with self._mutex:
            if lock_path not in self._leases and (lock := locks.acquire_ownership(lock_path)):
                self._leases[lock_path] = WorktreeLease(key, lock)
            lease = self._leases.get(lock_path)
            if lease is None or lease.key != key:
                return None
            lease.holder_count += 1
            return lease
