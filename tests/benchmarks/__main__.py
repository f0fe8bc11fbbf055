"""`make bench`, or `make bench ONLY="validate hub"`: prints the results as a Markdown table."""

import sys
from importlib import import_module
from tempfile import TemporaryDirectory

from tests.benchmarks.measure import CACHE_DIRECTORY, BenchmarkRunner

SUITES = ("validate", "lint", "runtime", "hub", "scale", "dashboard")
SUITES += ("workspaces", "live_output", "diff", "forecast", "lsp", "run_list", "worker_pool")
SUITES += ("temporal", "hub_postgres", "largest_files", "commands")
TARGET_LABELS = {True: "yes", False: "no", None: ""}

CACHE_DIRECTORY.mkdir(exist_ok=True)
print("| Benchmark | kxm | Baseline | Result | Target | Met |")
print("|---|---|---|---|---|---|", flush=True)
# /tmp may be in memory, where fsync is free, and runs below the checkout would use its repository.
with TemporaryDirectory(dir="/var/tmp") as scratch_directory:
    runner = BenchmarkRunner(scratch_directory)
    for suite in sys.argv[1:] or SUITES:
        module = import_module(f"tests.benchmarks.{suite}")
        for *cells, is_target_met in module.run_benchmarks(runner):
            print(f"| {' | '.join(cells)} | {TARGET_LABELS[is_target_met]} |", flush=True)
