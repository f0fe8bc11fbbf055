"""Benchmarks of `kxm forecast` on a large workflow, and of `kxm runs stats` on many runs."""

import json
import os
import sqlite3
from contextlib import closing
from random import Random
from unittest.mock import patch

from kxm_compile import load
from kxm_exec.base import run_statistics
from kxm_exec.base.run_statistics import AttemptKey, Measures, RunKey, sum_known
from kxm_exec.runtime import Runtime
from tests.benchmarks import inputs
from tests.benchmarks.measure import ResultRow
from tests.support.projects import ScriptedProject
from tests.support.random_runs import write_repair_project

RUN_COUNT = 100_000
YEAR_MS = 365 * 86_400_000


def run_benchmarks(runner):
    directory = runner.create_directory("forecast")
    path = inputs.write_workflow(directory, 128, 40)
    write_rates(directory / "rates.yaml", load(path).graph)
    command = [runner.kxm, "forecast", path, "--rates", directory / "rates.yaml"]
    (seconds,) = runner.measure_medians(command, round_count=3)
    yield build_row("Forecast 128 steps with 40 loops", seconds, 2)

    project = write_repair_project(ScriptedProject(directory))
    with patch.dict(os.environ, runner.environment):
        project.start_run(trace="")
        store_path = Runtime(project.root).state_directory.store_path
    with closing(sqlite3.connect(store_path)) as connection, connection:
        run_statistics.save_rows(connection, generate_rows())
    command = [runner.kxm, "runs", "stats"]
    (seconds,) = runner.measure_medians(command, round_count=5, cwd=project.root)
    yield build_row(f"Statistics of {RUN_COUNT:,} runs", seconds, 1)


def build_row(benchmark, seconds, max_seconds):
    target = f"under {max_seconds} s"
    return ResultRow(benchmark, f"{seconds:.3f} s", "", "", target, seconds < max_seconds)


def write_rates(path, graph):
    """Only steps with a loop fail, so that most runs reach the last step."""
    steps = {}
    for node in graph.nodes:
        failure_rate = 0.1 if node.edges[node.failure_outcome].is_back_edge else 0
        outcomes = {"passed": 1 - failure_rate, node.failure_outcome: failure_rate}
        steps[node.id] = {"outcomes": outcomes, "cost": 0.5, "durationMs": 60_000}
    path.write_text(json.dumps({"schema": "kxm.rates.v1", "steps": steps}))


def generate_rows():
    """Yield a year of runs with one plan, and up to three rounds of `implement` and `verify`."""
    random = Random(0)

    def generate_call_measures():
        tokens = random.randrange(10**6), random.randrange(10**5)
        return Measures(random.randrange(10**6), random.random(), *tokens, 1)

    for index in range(RUN_COUNT):
        failure_count = random.choices(range(4), (60, 24, 10, 6))[0]
        status, reason = ("failed", "budget_edge") if failure_count == 3 else ("completed", "")
        route = random.choice(("small", "large"))
        passed = AttemptKey("plan", 1, "passed", True, "", route, status)
        attempts = [(passed, generate_call_measures())]
        for number in range(1, min(failure_count + 1, 3) + 1):
            outcome = "passed" if number > failure_count else "implementation-failure"
            verify = AttemptKey("verify", number, outcome, outcome == "passed", "", "", status)
            attempts += [
                (passed._replace(step="implement", number=number), generate_call_measures()),
                (verify, Measures(random.randrange(10**5))),
            ]
        totals = Measures(
            *map(sum_known, zip(*(measures for _, measures in attempts), strict=True))
        )
        run = RunKey(status, reason, "verify", "USD", ()), totals
        ended_at = 50 * YEAR_MS + index * YEAR_MS // RUN_COUNT
        yield run_statistics.build_row(f"run_{index:032x}", "default", ended_at, run, attempts)
