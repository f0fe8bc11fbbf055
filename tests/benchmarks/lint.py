"""Benchmarks of `kxm lint` on many small files, and on one file with many loops."""

import subprocess
from shutil import rmtree

from tests.benchmarks import baselines, inputs
from tests.benchmarks.measure import build_ratio_row, build_speedup_row, compute_column_medians
from tests.support import EXAMPLES

CACHED = {"KXM_NO_CACHE": "0"}


def run_benchmarks(runner):
    lint = [runner.kxm, "lint"]
    for name, has_low_limits in (("notes", False), ("warnings", True)):
        directory = runner.create_directory(name)
        paths = inputs.write_batch(directory, 1000, has_low_limits=has_low_limits)
        output = subprocess.run(
            [*lint, *paths], capture_output=True, text=True, env=runner.environment
        ).stdout
        counts = output.splitlines()[-1].partition(": ")[2].partition(";")[0]
        commands = [*lint, *paths], [*baselines.install_ajv(runner), *paths]
        seconds, ajv_seconds = runner.measure_medians(*commands, exit_codes=(0, 1))
        yield build_speedup_row(f"Lint 1,000 files, cold: {counts}", seconds, "ajv", ajv_seconds, 2)

    path = inputs.write_workflow(runner.create_directory("loops"), 128, 40, has_low_limits=True)
    output = subprocess.run(
        [*lint, path], capture_output=True, text=True, env=runner.environment
    ).stdout
    assert "loop_limit_unusable" in output
    assert "analysis_undecided" not in output
    commands = [*lint, path], [runner.kxm, "gate", "validate", path]
    seconds, baseline = runner.measure_medians(*commands, exit_codes=(0, 1))
    name = "Lint 128 steps with 40 loops, cold"
    yield build_ratio_row(name, seconds, "validating it", baseline, 5)
    yield from measure_cached_runs(runner)


def measure_cached_runs(runner):
    paths = inputs.write_batch(runner.create_directory("cached"), 1000)
    ajv, lint = baselines.install_ajv(runner), [runner.kxm, "lint", *paths]
    samples = []
    for index in range(8):
        rmtree(runner.environment["XDG_CACHE_HOME"], ignore_errors=True)
        first_seconds = runner.time_command(lint, env=CACHED, exit_codes=(0, 1))
        paths[index].write_text(inputs.generate_workflow(len(paths) + index), encoding="utf-8")
        edit_seconds = runner.time_command(lint, env=CACHED, exit_codes=(0, 1))
        samples.append([first_seconds, edit_seconds, runner.time_command([*ajv, *paths])])
    first_seconds, edit_seconds, ajv_seconds = compute_column_medians(samples[1:])
    name = "Lint 1,000 files with notes, cold, and write the cache"
    yield build_speedup_row(name, first_seconds, "ajv", ajv_seconds, 2)
    name = "Lint 1,000 files after editing one, cached"
    yield build_speedup_row(name, edit_seconds, "ajv, uncached,", ajv_seconds, 6)

    for command in ("gate validate", "lint"):
        commands = [runner.kxm, *command.split(), EXAMPLES / "repair"], [*ajv, paths[0]]
        seconds, ajv_seconds = runner.measure_medians(*commands, env=CACHED)
        name = f"`{command}` of an unchanged project, cached"
        yield build_speedup_row(name, seconds, "ajv on one file, uncached,", ajv_seconds, 2.5)
