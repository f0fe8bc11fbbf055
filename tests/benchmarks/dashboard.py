"""Benchmarks of `kxm dash`: pages on a large store, event delay, a large log and a large diff."""

import os
import shutil
import sqlite3
import statistics
import time
from contextlib import closing
from unittest.mock import patch

from playwright.sync_api import sync_playwright

from kxm_exec.base import run_statistics
from kxm_exec.runtime import Runtime
from kxm_exec.runtime.journal.events import NoteAdded
from tests.benchmarks.forecast import RUN_COUNT, generate_rows
from tests.benchmarks.measure import ResultRow
from tests.support import build_hub_definition, build_stage, wait_until
from tests.support.dashboards import drive_new_run, start_dashboard, write_review_project
from tests.support.hubs import start_hub_thread
from tests.support.projects import ScriptedProject

LARGE_RUN_SCRIPT = """
yes 'one line of output that is fifty bytes in length.' | head -n 1000000
mkdir generated; index=0
while [ $index -lt 5000 ]; do echo $index > generated/$index.txt; index=$((index + 1)); done
print_outcome passed
"""
# Records the longest time for which the page could not have handled input.
STALL_OBSERVER = """
window.longestTaskMs = 0;
new PerformanceObserver((list) => list.getEntries().forEach((task) => {
  window.longestTaskMs = Math.max(window.longestTaskMs, task.duration);
})).observe({ type: "longtask", buffered: true });
"""


def run_benchmarks(runner):
    project = write_review_project(ScriptedProject(runner.create_directory("dashboard")))
    with patch.dict(os.environ, runner.environment, clear=True):
        ended_run = drive_new_run(project, "Fix the timeouts that the scheduler misreads. " * 5)
        ended_run.cancel()
        copy_run(Runtime(project.root).state_directory.store_path)
        waiting_run = drive_new_run(project)
        project.write_scripts(agent=LARGE_RUN_SCRIPT)
        large_run = drive_new_run(project)
        with start_hub_thread(project.root, [build_hub_definition(build_stage("plan"))]) as hub:
            hub.register_agent()
            hub_run_ids = [hub.start_run({"task": index}) for index in range(100)]
        with start_dashboard(project.root) as dashboard:
            yield from measure_pages(dashboard, ended_run.id, hub_run_ids[0])
            if browser_path := shutil.which("chromium"):
                yield from measure_browser(browser_path, dashboard, waiting_run, large_run)


def copy_run(store_path):
    """Fill the store with older copies of its only run, and with generated statistics."""
    with closing(sqlite3.connect(store_path)) as connection, connection:
        connection.executescript(f"""
            CREATE TEMP TABLE copies AS WITH RECURSIVE numbers(copy) AS (
                SELECT 2 UNION ALL SELECT copy + 1 FROM numbers WHERE copy < {RUN_COUNT}
            ) SELECT copy FROM numbers;
            INSERT INTO runs SELECT copy, 'run_' || lower(hex(randomblob(16))), workflow,
                definition, created_at - copy * 1000, status, reason, request FROM copies, runs;
            INSERT INTO journal SELECT key + ((copy - 1) << 24), entries FROM copies, journal;
        """)
        run_statistics.save_rows(connection, generate_rows())


def measure_pages(dashboard, run_id, hub_run_id):
    paths = {
        "Inbox": "/",
        "Runs": "/runs",
        "Runs by status": "/runs?status=cancelled",
        "Search without a match": "/runs?q=absent",
        "Run": f"/runs/{run_id}",
        "Run's changes": f"/runs/{run_id}/changes",
        "Hub": "/hub",
        "Hub run": f"/hub/runs/{hub_run_id}",
        "Workflows": "/workflows",
        "Walk": "/workflows/runtime/default/walk",
        "Workflow's diff": "/workflows/runtime/default/changes",
        "Workflow": "/workflows/runtime/default",
    }
    for name, path in paths.items():
        wait_until(lambda path=path: "aria-busy" not in dashboard.request("GET", path).body)
        samples = []
        for _ in range(7):
            started_at = time.perf_counter()
            assert dashboard.request("GET", path).status == 200
            samples.append(time.perf_counter() - started_at)
        yield build_row(f"{name}, {RUN_COUNT:,} runs", statistics.median(samples) * 1000, 100)


def measure_browser(browser_path, dashboard, waiting_run, large_run):
    with sync_playwright() as playwright:
        arguments = ["--disable-background-networking"]
        page = playwright.chromium.launch(executable_path=browser_path, args=arguments).new_page()
        page.add_init_script(STALL_OBSERVER)
        page.goto(dashboard.login_url)
        page.goto(f"{dashboard.url}/runs/{waiting_run.id}")
        page.wait_for_selector("[data-state=live]")
        samples = []
        for index in range(9):
            started_at = time.perf_counter()
            waiting_run.journal.record_events(NoteAdded(f"event {index}"))
            while f"event {index}" not in page.evaluate("document.body.textContent"):
                time.sleep(0.005)
            samples.append(time.perf_counter() - started_at)
        yield build_row("From an event to the page", statistics.median(samples) * 1000, 300)

        for name, path, selector in (
            ("50 MB log", "", ".log[open] pre:not(:empty)"),
            ("5,000-file diff", "/changes", "#files details"),
        ):
            started_at = time.perf_counter()
            page.goto(f"{dashboard.url}/runs/{large_run.id}{path}")
            page.wait_for_selector(selector)
            yield build_row(f"Show a {name}", (time.perf_counter() - started_at) * 1000, 1000)
            page.wait_for_selector("[data-state=live]")
            yield build_row(f"Longest stall with a {name}", page.evaluate("longestTaskMs"), 200)


def build_row(benchmark, duration_ms, max_ms):
    cells = f"Dashboard: {benchmark}", f"{duration_ms:.0f} ms", "", "", f"under {max_ms} ms"
    return ResultRow(*cells, duration_ms < max_ms)
