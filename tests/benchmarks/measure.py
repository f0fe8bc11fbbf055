"""Timing and reporting. Each suite has `run_benchmarks(runner)`, which yields `ResultRow`s.

Timings drift from minute to minute, so kxm's samples are interleaved with the baseline's.
"""

import os
import statistics
import subprocess
import sys
import time
from functools import cached_property
from pathlib import Path
from shutil import copytree, ignore_patterns, rmtree
from typing import NamedTuple

from tests.support import ROOT

CACHE_DIRECTORY = ROOT / ".bench"


class ResultRow(NamedTuple):
    benchmark: str
    measurement: str
    baseline: str
    """The baseline's name and measurement."""
    result: str
    target: str
    is_target_met: bool | None
    """None if the benchmark has no target."""


def build_speedup_row(benchmark, seconds, baseline_name, baseline_seconds, min_speedup):
    """Compare two durations, where kxm must be at least `min_speedup` times as fast."""
    speedup = baseline_seconds / seconds
    cells = f"{seconds:.3f} s", f"{baseline_name} {baseline_seconds:.3f} s"
    result, target = f"{speedup:.2f}x as fast", f"{min_speedup:g}x"
    return ResultRow(benchmark, *cells, result, target, speedup >= min_speedup)


def build_ratio_row(benchmark, seconds, baseline_name, baseline_seconds, max_ratio):
    """Compare two durations, where `seconds` may be at most `max_ratio` times the baseline."""
    ratio = seconds / baseline_seconds
    cells = f"{seconds:.3f} s", f"{baseline_name} {baseline_seconds:.3f} s"
    result, target = f"{ratio:.2f}x baseline", f"at most {max_ratio:g}"
    return ResultRow(benchmark, *cells, result, target, ratio <= max_ratio)


def build_throughput_row(benchmark, rate, baseline_name, baseline_rate, min_speedup):
    """Compare two rates per second, where kxm's must be at least `min_speedup` times as high."""
    speedup = rate / baseline_rate
    cells = f"{rate:,.0f}/s", f"{baseline_name} {baseline_rate:,.0f}/s"
    result, target = f"{speedup:.2f}x as fast", f"{min_speedup:g}x"
    return ResultRow(benchmark, *cells, result, target, speedup >= min_speedup)


def compute_column_medians(rows):
    return [statistics.median(column) for column in zip(*rows, strict=True)]


class BenchmarkRunner:
    def __init__(self, scratch_directory):
        self.scratch_directory = Path(scratch_directory)
        self.environment = {
            name: value for name, value in os.environ.items() if not name.startswith("KXM_")
        }
        self.environment["KXM_STATE_HOME"] = str(self.scratch_directory / "state")
        self.environment["XDG_CACHE_HOME"] = str(self.scratch_directory / "cache")
        self.environment["KXM_NO_CACHE"] = "1"

    @cached_property
    def bin_directory(self):
        """The `bin` directory of a non-editable, byte-compiled install of this checkout."""
        source = self.scratch_directory / "source"
        copytree(ROOT, source, ignore=ignore_patterns(".*", "build", "*.egg-info", "__pycache__"))
        directory = install_in_virtualenv("kxm-toolkit", source)
        _run_pip_install(directory, "--force-reinstall", "--no-deps", source)
        rmtree(source)
        return directory

    @property
    def kxm(self):
        return self.bin_directory / "kxm"

    def create_directory(self, name):
        directory = self.scratch_directory / name
        directory.mkdir(parents=True)
        return directory

    def time_command(self, command, *, cwd=None, env=None, exit_codes=(0,)):
        """Return the wall-clock seconds of `command`, which must exit with one of `exit_codes`."""
        environment = self.environment | (env or {})
        start_time = time.perf_counter()
        process = subprocess.run(command, cwd=cwd, env=environment, capture_output=True)
        elapsed_seconds = time.perf_counter() - start_time
        details = command[:4], process.stdout[-2000:], process.stderr[-2000:]
        assert process.returncode in exit_codes, details
        return elapsed_seconds

    def measure_medians(self, *commands, round_count=9, **options):
        """Return each command's median seconds over interleaved rounds, after one warm-up round."""
        samples = []
        for _ in range(round_count + 1):
            samples.append([self.time_command(command, **options) for command in commands])
        return compute_column_medians(samples[1:])


def install_in_virtualenv(name, *requirements):
    """Install `requirements` in the cached virtualenv `name`, and return its `bin` directory."""
    bin_directory = CACHE_DIRECTORY / name / "bin"
    if not bin_directory.exists():
        subprocess.run([sys.executable, "-m", "venv", bin_directory.parent], check=True)
    _run_pip_install(bin_directory, *requirements)
    return bin_directory


def _run_pip_install(bin_directory, *arguments):
    command = [bin_directory / "python", "-m", "pip", "install", "--quiet", *arguments]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
