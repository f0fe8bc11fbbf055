"""Times the CLI's commands on a small and a large input, to find the ones that scale badly."""

import json
import os
import shlex
from contextlib import contextmanager
from shutil import copytree
from unittest.mock import patch

from kxm_compile import load
from kxm_exec.runtime import Runtime
from tests.benchmarks import inputs
from tests.benchmarks.forecast import write_rates
from tests.benchmarks.measure import ResultRow
from tests.support import EXAMPLES, build_hub_definition, build_stage, write_files
from tests.support.hubs import build_hub_environment, start_hub_process
from tests.support.projects import commit_all

SMALL_SCALE, LARGE_SCALE = 1, 25
COMMAND_GROUPS = {
    "Authoring": [
        *("gate validate", "lint", "lint --staged", "test", "diff", "compile", "simulate"),
        *("graph", "forecast --rates rates.yaml", "explain loop_limit_unusable"),
    ],
    "Runtime": [
        *("doctor", "run --simulated", "runs list", "runs status {run}", "runs logs {run}"),
        *("runs stats", "graph --run {run}", "backup"),
    ],
    "Hub": [
        *("hub view", "hub deliveries", "hub reload", "workflow start flow-0 --payload {{}}"),
        *("workflow list", "workflow get {hub_run}", "workflow stats"),
    ],
}


def run_benchmarks(runner):
    with (
        prepare_project(runner, SMALL_SCALE) as time_small,
        prepare_project(runner, LARGE_SCALE) as time_large,
    ):
        for group, commands in COMMAND_GROUPS.items():
            times = {command: (time_small(command), time_large(command)) for command in commands}
            cells = [
                f"`{command.partition(' {')[0]}` {small:.2f}/{large:.2f}"
                for command, (small, large) in times.items()
            ]
            growth = max(large / small for small, large in times.values())
            name = f"{group} commands, seconds on an input and on {LARGE_SCALE} times as much"
            result, target = f"{growth:.1f}x as long, at most", f"at most {LARGE_SCALE}"
            yield ResultRow(name, ", ".join(cells), "", result, target, growth <= LARGE_SCALE)


@contextmanager
def prepare_project(runner, scale):
    """Yield a function that times a command in a project with stored runs and a running hub.

    For each unit of `scale`, there are 20 workflows, 5 steps in the default one, 4 Runtime runs,
    40 hub definitions and 40 hub runs.
    """
    root = write_project(runner.scratch_directory / f"commands-{scale}", scale)
    stages = [build_stage(f"stage-{index}") for index in range(8)]
    definitions = [build_hub_definition(*stages, id=f"flow-{index}") for index in range(40 * scale)]
    hub_file = runner.scratch_directory / f"commands-{scale}.json"
    hub_file.write_text(json.dumps(definitions))
    settings = {"KXM_WEBHOOK_WORKFLOWS": "", "KXM_STATE_HOME": runner.environment["KXM_STATE_HOME"]}
    hub_settings = settings | {"KXM_WEBHOOK_WORKFLOWS_FILE": str(hub_file)}
    with start_hub_process(root, definitions, runner.kxm, **hub_settings) as hub:
        hub.register_agent()
        hub_run_ids = [hub.start_run(definition=definition["id"]) for definition in definitions]
        names = {"run": store_runs(runner, root, 4 * scale), "hub_run": hub_run_ids[0]}
        hub_environment = build_hub_environment(definitions, KXM_SERVER_URL=hub.url, **hub_settings)

        def time_command(command):
            argv = [runner.kxm, *shlex.split(command.format(**names))]
            environment = hub_environment if argv[1] in ("hub", "workflow", "peer") else {}
            options = {"cwd": root, "env": environment, "exit_codes": (0, 1)}
            seconds = runner.time_command(argv, **options)
            # A second sample corrects a short command's noise.
            return min(seconds, runner.time_command(argv, **options)) if seconds < 0.5 else seconds

        yield time_command


def write_project(root, scale):
    """Write and commit a project, then edit its default workflow. Return `root`."""
    copytree(EXAMPLES / "repair", root, ignore=lambda *_: ["tests", "__pycache__"])
    inputs.write_batch(root / ".kxm/workflows", 20 * scale)
    path = root / ".kxm/workflows/default.yaml"
    text = inputs.generate_workflow(scale, 5 * scale, scale)
    path.write_text(text)
    write_rates(root / "rates.yaml", load(path).graph)
    for index in range(20 * scale):
        test = {"schema": "kxm.workflow-test.v1", "workflow": f"flow-{index}"}
        test["always"] = ["step-0 before step-5"]
        write_files(root, {f".kxm/tests/flow-{index}.yaml": test})
    commit_all(root)
    path.write_text(text.replace("maxAttempts: 4", "maxAttempts: 3"))
    return root


def store_runs(runner, root, run_count):
    """Store `run_count` simulated runs of the default workflow, and return the last one's id."""
    with patch.dict(os.environ, runner.environment):
        runtime = Runtime(root)
        workflow = runtime.load_workflow("default")
        for _ in range(run_count):
            run = runtime.start(workflow, "task", trace="")
            run.drive()
    return run.id
