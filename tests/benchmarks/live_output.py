"""The latency of `kxm runs logs --follow`, and the driver's memory under heavy output."""

import os
import statistics
import subprocess
import sys
import time

from tests.benchmarks.measure import ResultRow
from tests.support import build_step
from tests.support.projects import TO_TERMINAL, ScriptedProject, build_agent, commit_all

LINE_COUNT = 40
MAX_LATENCY_MS = 200
OUTPUT_MEGABYTES = 200
MAX_DRIVER_MEGABYTES = 100
_CLOCK_PROGRAM = f"""
import time
for _ in range({LINE_COUNT}):
    print("clock", time.time(), flush=True)
    time.sleep(0.037)
"""


def run_benchmarks(runner):
    runner.environment["KXM_SECRET_DEPLOY"] = "a-secret-to-mask"
    yield _measure_follow_latency(runner)
    yield _measure_driver_memory(runner)


def _create_project(runner, name, script):
    grants = [{"ref": "deploy"}]
    project = ScriptedProject(runner.create_directory(name)).write_workflow(
        build_step("code", TO_TERMINAL, secrets=grants),
        agent_script=f"{script}\nprint_outcome passed",
        files={".kxm/agents/writer.yaml": build_agent(secrets=grants)},
    )
    # An absolute path, because the agent may run in a worktree.
    harnesses_path = project.root / ".kxm/harnesses.yaml"
    harnesses_path.write_text(
        harnesses_path.read_text().replace("../out", str(project.output_directory))
    )
    commit_all(project.root)
    return project


def _measure_follow_latency(runner):
    script = f"echo ready; wait_for_marker follow; {sys.executable} -c '{_CLOCK_PROGRAM}'"
    project = _create_project(runner, "follow", script)
    options = {"cwd": project.root, "env": runner.environment, "text": True}
    run_id = subprocess.check_output([runner.kxm, "run", "--detach"], **options).split()[1]
    latencies_ms = []
    command = [runner.kxm, "runs", "logs", run_id, "--follow"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, **options) as follower:
        for line in follower.stdout:
            if line == "  ready\n":
                project.create_marker("follow")
            elif line.startswith("  clock "):
                latencies_ms.append((time.time() - float(line.split()[1])) * 1000)
    assert len(latencies_ms) == LINE_COUNT
    max_latency_ms = max(latencies_ms)
    return ResultRow(
        "A printed line reaches `--follow`",
        f"median {statistics.median(latencies_ms):.0f} ms",
        "",
        f"maximum {max_latency_ms:.0f} ms",
        f"at most {MAX_LATENCY_MS} ms",
        max_latency_ms <= MAX_LATENCY_MS,
    )


def _measure_driver_memory(runner):
    script = f"yes 'a line of output from a busy agent' | head -c {OUTPUT_MEGABYTES}000000; echo"
    project = _create_project(runner, "flood", script)
    start_time = time.perf_counter()
    with subprocess.Popen(
        [runner.kxm, "run"], cwd=project.root, env=runner.environment, stdout=subprocess.DEVNULL
    ) as driver:
        _, wait_status, usage = os.wait4(driver.pid, 0)
    assert wait_status == 0
    megabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    return ResultRow(
        f"The driver during {OUTPUT_MEGABYTES} MB of output",
        f"{time.perf_counter() - start_time:.1f} s",
        "",
        f"peak {megabytes:.0f} MB",
        f"at most {MAX_DRIVER_MEGABYTES} MB",
        megabytes <= MAX_DRIVER_MEGABYTES,
    )
