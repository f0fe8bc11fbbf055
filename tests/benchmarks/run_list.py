"""Pages of the run list over 100,000 runs, through the Python API."""

import os
import time
from unittest.mock import patch

from kxm_exec.queries.runtime_runs import list_run_summaries
from kxm_exec.runtime import Runtime
from tests.benchmarks.measure import ResultRow
from tests.support import build_step
from tests.support.projects import TO_TERMINAL, ScriptedProject

RUN_COUNT = 100_000
PAGE_SIZE = 50
QUERIES = {
    "first page": {},
    "last page": {"cursor": "60-0"},
    "rare workflow": {"workflow": "rare"},
    "absent status": {"status": "failed"},
    "status and workflow": {"status": "completed", "workflow": "rare"},
}


def fill_store(project):
    """Store copies of one completed run. Every thousandth has the workflow `rare`."""
    run = project.write_workflow(build_step("a", TO_TERMINAL)).start_run(trace="")
    run.drive()
    store, request = run.journal.store, run.journal.request
    entries = [
        entry for commit in store.read_commits(run.journal.row, 0) for entry in commit.entries
    ]
    with store.transaction():
        for index in range(RUN_COUNT):
            workflow = "default" if index % 1000 else "rare"
            row = store.create_run(f"run_{index:032x}", workflow, {}, request, index)
            store.append_commit(row, 0, entries)
            store.set_status(row, "completed", "")


def time_query(project, options):
    start_time = time.perf_counter()
    list_run_summaries(Runtime(project.root, read_only=True), PAGE_SIZE, **options)
    return time.perf_counter() - start_time


def run_benchmarks(runner):
    directory = runner.create_directory("run_list")
    with patch.dict(os.environ, KXM_STATE_HOME=str(directory / "state")):
        project = ScriptedProject(directory)
        fill_store(project)
        timings = {label: time_query(project, options) for label, options in QUERIES.items()}
    for label, seconds in timings.items():
        name = f"Listing 100,000 runs from Python: {label}"
        yield ResultRow(name, f"{seconds * 1000:.0f} ms", "", "", "", None)
