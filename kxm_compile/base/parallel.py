"""Runs a large batch of jobs in forked worker processes."""

from __future__ import annotations

import gc
import os
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

T = TypeVar("T")

_MIN_JOBS_PER_WORKER = 60
_CHUNKS_PER_WORKER = 8
_worker_jobs: Sequence[Callable[[], Any]] = ()


def run_jobs(jobs: Sequence[Callable[[], T]]) -> list[T]:
    """Return the result of each job, in order. Results must be picklable; jobs need not be."""
    worker_count = _choose_worker_count(len(jobs))
    if worker_count < 2:
        return [job() for job in jobs]

    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    first_result = jobs[0]()  # Loads the libraries and schemas that every worker then inherits.
    chunk_size = len(jobs) // (worker_count * _CHUNKS_PER_WORKER)
    pool = ProcessPoolExecutor(worker_count, get_context("fork"), _set_worker_jobs, (jobs,))
    # A collection would traverse every imported object, and so copy the pages that workers share.
    gc.freeze()
    try:
        with pool:
            return [first_result, *pool.map(_run_job, range(1, len(jobs)), chunksize=chunk_size)]
    finally:
        gc.unfreeze()


def _choose_worker_count(job_count: int) -> int:
    # Only a forked worker inherits the imports, and forking is safe only on Linux, single-threaded.
    if sys.platform == "linux" and threading.active_count() == 1:
        return min(len(os.sched_getaffinity(0)), job_count // _MIN_JOBS_PER_WORKER)
    return 1


def _set_worker_jobs(jobs: Sequence[Callable[[], Any]]) -> None:
    global _worker_jobs
    _worker_jobs = jobs


def _run_job(index: int) -> Any:
    return _worker_jobs[index]()
