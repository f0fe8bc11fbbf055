"""Benchmarks of the Runtime: durable step throughput, cold start, and queries on a large store."""

import json
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

from kxm_exec.base.ids import generate_id
from kxm_exec.runtime import Runtime
from tests.benchmarks.measure import (
    ResultRow,
    build_ratio_row,
    build_throughput_row,
    compute_column_medians,
    install_in_virtualenv,
)
from tests.support import COMPLETED, build_runtime_definition, build_step, write_files
from tests.support.projects import (
    GATE_TO_TERMINAL,
    ScriptedProject,
    build_back_edge,
    build_gate_registry,
    commit_all,
)

STORED_RUN_COUNT = 100_000
GATE_COUNT = 50
MAX_GATE_MS = 5


def run_benchmarks(runner):
    yield measure_step_throughput(runner)
    yield from measure_gate_steps(runner)
    root = write_project(runner.create_directory("five-steps"))
    validate = [runner.kxm, "gate", "validate"]
    simulate = [runner.kxm, "run", "--simulated"]
    seconds, baseline = runner.measure_medians(simulate, validate, cwd=root)
    name = "Five simulated steps, cold start"
    yield build_ratio_row(name, seconds, "validating the project", baseline, 1.3)

    workflow_path = runner.create_directory("one-file") / "flow.yaml"
    workflow_path.write_bytes((root / ".kxm/workflows/default.yaml").read_bytes())
    listing = json.loads(_capture_output(runner, runner.kxm, "runs", "list", "--json", cwd=root))
    run_id = listing["runs"][0]["id"]
    store_pattern = f"{Runtime(root).state_directory.path.name}/runs.db"
    _populate_store(next(Path(runner.environment["KXM_STATE_HOME"]).rglob(store_pattern)))
    commands = [runner.kxm, "runs", "status", run_id], [runner.kxm, "runs", "list"]
    *medians, baseline = runner.measure_medians(*commands, [*validate, workflow_path], cwd=root)
    for command, seconds in zip(("status", "list"), medians, strict=True):
        name = f"`runs {command}` with {STORED_RUN_COUNT:,} runs stored"
        yield build_ratio_row(name, seconds, "validating one file", baseline, 0.6)


def measure_step_throughput(runner):
    root = write_looping_project(runner.create_directory("long"))
    script = Path(__file__).with_name("runtime_steps.py")
    commands = [
        [runner.bin_directory / "python", "-P", script, "kxm", root],
        [install_in_virtualenv("burr", "burr") / "python", "-P", script, "burr", root],
    ]
    samples = []
    for _ in range(7):
        samples.append([float(_capture_output(runner, *command)) for command in commands])
    rate, burr_rate = compute_column_medians(samples)
    return build_throughput_row("No-op steps, each synced", rate, "Burr", burr_rate, 2)


def measure_gate_steps(runner):
    """Yield the cost of one gate: a run of 51 gates less a run of one, divided by 50."""
    project = ScriptedProject(runner.create_directory("gates"))
    gate = {"kind": "command", "argv": ["/bin/true"], "timeoutMs": 60_000}
    files = {
        ".kxm/gates.yaml": build_gate_registry(test=gate),
        ".kxm/runtime.yaml": {"schema": "kxm.runtime.v1"},
        ".kxm/workflows/one.yaml": build_runtime_definition(*_build_gate_chain(1)),
    }
    steps = _build_gate_chain(GATE_COUNT + 1)
    project.write_workflow(*steps, files=files, limits={"maxTransitions": len(steps)})

    def measure_step_ms():
        commands = [runner.kxm, "run", "default", "task"], [runner.kxm, "run", "one", "task"]
        long_seconds, short_seconds = runner.measure_medians(*commands, cwd=project.root)
        return (long_seconds - short_seconds) / GATE_COUNT * 1000

    step_ms = measure_step_ms()
    name, target = "A gate of `/bin/true`", f"at most {MAX_GATE_MS} ms"
    yield ResultRow(
        f"{name}, outside Git", f"{step_ms:.1f} ms", "", "", target, step_ms <= MAX_GATE_MS
    )
    commit_all(project.root)
    yield ResultRow(f"{name}, in a worktree", f"{measure_step_ms():.1f} ms", "", "", "", None)


def _build_gate_chain(length):
    targets = [*(f"s{index}" for index in range(1, length)), COMPLETED]
    return [
        build_step(f"s{index}", GATE_TO_TERMINAL | {"passed": target}, "gate", gate="test")
        for index, target in enumerate(targets)
    ]


def build_step_chain(length, last_transitions, **fields):
    transitions = [{"passed": f"s{index}"} for index in range(1, length)] + [last_transitions]
    return [build_step(f"s{index}", on, **fields) for index, on in enumerate(transitions)]


def write_project(directory):
    """Write a project whose default workflow has five steps, and return its root."""
    project = ScriptedProject(directory)
    project.write_workflow(*build_step_chain(5, {"passed": COMPLETED}))
    return project.root


def write_looping_project(directory):
    """Write a project whose workflow `long` loops over 50 steps 20 times, and return its root."""
    last_transitions = {"passed": COMPLETED, "again": build_back_edge("s0", 19)}
    steps = build_step_chain(50, last_transitions, maxAttempts=20)
    definition = build_runtime_definition(*steps, limits={"maxTransitions": 1000})
    return write_files(write_project(directory), {".kxm/workflows/long.yaml": definition})


def _populate_store(store_path):
    """Copy the newest run and its journal until the store has `STORED_RUN_COUNT` runs."""
    with closing(sqlite3.connect(store_path)) as connection, connection:
        newest_run = connection.execute("SELECT * FROM runs ORDER BY number DESC").fetchone()
        number, _, *other_columns = newest_run
        query = "SELECT * FROM journal WHERE key >> 24 = ?"
        commits = connection.execute(query, [number]).fetchall()
        for offset in range(1, STORED_RUN_COUNT - number + 1):
            run_row = number + offset, generate_id("run"), *other_columns
            connection.execute("INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?)", run_row)
            journal_rows = [(key + (offset << 24), entries) for key, entries in commits]
            connection.executemany("INSERT INTO journal VALUES (?, ?)", journal_rows)


def _capture_output(runner, *command, cwd=None):
    return subprocess.check_output(command, cwd=cwd, env=runner.environment, text=True)
