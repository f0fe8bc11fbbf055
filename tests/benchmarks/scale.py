"""Checks that a tenfold input takes at most ten times as long, and times the hook."""

import json
import subprocess
from functools import partial
from shutil import copytree

from tests.benchmarks import inputs
from tests.benchmarks.measure import build_ratio_row, compute_column_medians
from tests.support import EXAMPLES


def run_benchmarks(runner):
    project_commands = ["gate validate", "lint", "run --simulated"]
    cases = [
        (write_project, 500, "workflows in a project", project_commands),
        (write_hub_file, 1000, "definitions in a hub file", ["gate validate .", "lint ."]),
        (write_repository, 100_000, "files in a repository", ["gate validate ."]),
    ]
    for write_input, size, unit, commands in cases:
        directories = [
            write_input(runner.create_directory(f"{write_input.__name__}-{count}"), count)
            for count in (size, size // 10)
        ]
        for command in commands:
            argv = [runner.kxm, *command.split()]
            large_seconds, small_seconds = (
                runner.measure_medians(argv, cwd=directory, round_count=5, exit_codes=(0, 1))[0]
                for directory in directories
            )
            name = f"`{command}`, {size:,} {unit}"
            yield build_ratio_row(name, large_seconds, f"{size // 10:,}:", small_seconds, 10)
    yield from measure_hook(runner, runner.scratch_directory / "write_repository-100000")


def measure_hook(runner, repository):
    """Compare `git ls-files` with the hook's time beyond that in a repository of only `.kxm`."""
    empty_repository = write_repository(runner.create_directory("empty-repository"), 0)
    for directory in (repository, empty_repository):
        for arguments in (["init", "-q"], ["add", "-A"]):
            subprocess.run(["git", *arguments], cwd=directory, check=True)
    hook = [runner.kxm, "gate", "validate", "--staged", "--no-check-secrets", "."]
    for label, no_cache in (("cached", "0"), ("cold", "1")):
        time_command = partial(runner.time_command, env={"KXM_NO_CACHE": no_cache})
        samples = [
            (
                time_command(hook, cwd=repository) - time_command(hook, cwd=empty_repository),
                time_command(["git", "ls-files"], cwd=repository),
            )
            for _ in range(12)
        ]
        seconds, git_seconds = compute_column_medians(samples[1:])
        name = f"The hook with 100,000 files, beyond its start-up, {label}"
        yield build_ratio_row(name, seconds, "`git ls-files`", git_seconds, 2)


def write_project(directory, workflow_count):
    copytree(EXAMPLES / "repair", directory, dirs_exist_ok=True)
    inputs.write_batch(directory / ".kxm/workflows", workflow_count - 2)
    return directory


def write_hub_file(directory, definition_count):
    (template,) = json.loads((EXAMPLES / "webhook-workflows/jira-development.json").read_bytes())
    template["stages"][3]["on"] = {"failed": {"target": "implement", "maxTransitions": 2}}
    definitions = [
        template | {"id": f"flow-{index}", "maxTransitions": 6} for index in range(definition_count)
    ]
    (directory / "hub.json").write_text(json.dumps(definitions, indent=2))
    return directory


def write_repository(directory, file_count):
    """Write ten files per directory, one of them JSON or YAML, and 150 ignore patterns."""
    write_project(directory, 2)
    patterns = "".join(f"*.x{index}\nout{index}/\n" for index in range(75))
    (directory / ".gitignore").write_text(patterns)
    for index in range(file_count):
        suffix = {0: ".json", 15: ".yaml"}.get(index % 20, ".ts")
        path = directory / f"src/part{index // 1000}/unit{index // 10}/f{index}{suffix}"
        path.parent.mkdir(parents=True, exist_ok=True)
        # Git stores equal files once, which would make distinct data files look cheaper.
        path.write_text("{}\n" * 300 + ("" if suffix == ".ts" else f"{index}\n"))
    return directory
