"""Benchmarks of `kxm diff`, against `kxm lint` of one version."""

import json
import subprocess

import yaml

from tests.benchmarks import inputs
from tests.benchmarks.measure import build_ratio_row


def run_benchmarks(runner):
    for step_count, loop_count in ((10, 2), (128, 40)):
        directory = runner.create_directory(f"diff-{step_count}")
        old = inputs.write_workflow(directory, step_count, loop_count, has_low_limits=True)
        new = directory / "edited.yaml"
        new.write_text(edit_workflow(old.read_text(encoding="utf-8")), encoding="utf-8")
        command = [runner.kxm, "diff", old, new]
        output = subprocess.run([*command, "--json"], capture_output=True, check=True).stdout
        kinds = {change["kind"] for change in json.loads(output)["changes"]}
        assert "step_now_optional" in kinds
        assert "analysis_undecided" not in kinds
        commands = command, [runner.kxm, "lint", new]
        seconds, baseline = runner.measure_medians(*commands, exit_codes=(0, 1))
        name = f"Diff {step_count} steps with {loop_count} loops"
        yield build_ratio_row(name, seconds, "linting one version", baseline, 2.5)


def edit_workflow(text):
    """Return the workflow with an optional second step, and some higher attempt limits."""
    definition = yaml.safe_load(text.replace(" on:", " 'on':"))
    definition["steps"][0]["on"]["trivial"] = "step-2"
    for step in definition["steps"][::4]:
        step["maxAttempts"] += 1
    return yaml.safe_dump(definition, sort_keys=False)
