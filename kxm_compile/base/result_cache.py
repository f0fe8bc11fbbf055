"""Reuses the results of earlier processes while the files that they read are unchanged."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, TypeVar

from kxm_compile.base.cache_store import CacheFile
from kxm_compile.base.parallel import run_jobs
from kxm_compile.base.read_tracking import Reads, ReadVerifier, add_reads, record_reads

T = TypeVar("T")


class ResultCache:
    """The results of one command line. A job's key must cover its inputs other than files."""

    def __init__(self, file: CacheFile) -> None:
        self._file = file
        self._stored_entries: dict[Hashable, tuple[Any, Reads]] = file.load_value() or {}
        self._used_entries: dict[Hashable, tuple[Any, Reads]] = {}
        self._verifier = ReadVerifier()

    def run_command(self, key: Hashable, function: Callable[[], T]) -> T:
        """Return the stored result for `key`, or call `function` and store all the results."""
        is_current = self._is_current(key)
        (result,) = self.run_jobs([(key, function)])
        if not is_current:
            self._file.store_value(self._used_entries)
        return result

    def run_jobs(self, jobs: Sequence[tuple[Hashable, Callable[[], T]]]) -> list[T]:
        """Return the result of each `(key, job)`, in order. Only the outdated jobs run."""
        outdated_jobs = {key: job for key, job in jobs if not self._is_current(key)}
        new_entries = run_jobs([partial(record_reads, job) for job in outdated_jobs.values()])
        self._used_entries.update(zip(outdated_jobs, new_entries, strict=True))
        results = []
        for key, _ in jobs:
            if key not in outdated_jobs:
                self._used_entries[key] = self._stored_entries[key]
            result, reads = self._used_entries[key]
            add_reads(reads)
            results.append(result)
        return results

    def _is_current(self, key: Hashable) -> bool:
        entry = self._stored_entries.get(key)
        return entry is not None and self._verifier.is_current(entry[1])
