"""A project whose scripted agent and gate produce seeded random outcomes, at known rates."""

import json
from random import Random

from kxm_exec.runtime import Runtime
from tests.support import COMPLETED, FAILED, build_step, write_files

RATES = {
    "schema": "kxm.rates.v1",
    "steps": {
        "implement": {"outcomes": {"passed": 0.95, "failed": 0.05}, "cost": 1.2},
        "verify": {"outcomes": {"passed": 0.6, "implementation-failure": 0.4}},
    },
}
REPAIR_STEPS = (
    build_step("implement", {"passed": "verify", "failed": FAILED}, maxAttempts=3),
    build_step(
        "verify",
        {
            "passed": COMPLETED,
            "implementation-failure": {"target": "implement", "maxTransitions": 2},
        },
        "gate",
        maxAttempts=3,
    ),
)
_READ_OUTCOME = 'read outcome < "$OUT/$KXM_STEP.$KXM_ATTEMPT.outcome"\n'


def write_repair_project(project, **fields):
    """Write the workflow `REPAIR_STEPS`, whose outcomes `drive_run` scripts."""
    return project.write_workflow(
        *REPAIR_STEPS,
        agent_script=_READ_OUTCOME + """print_outcome $outcome '"cost": 1.2'""",
        gate_script=_READ_OUTCOME + '[ "$outcome" = passed ]',
        files={"rates.yaml": json.dumps(RATES)},
        **fields,
    )


def drive_run(project, implement=("passed",) * 3, verify=("passed",), workflow=None):
    """Execute one run in which each step has the given outcomes, by attempt, and return it."""
    for step, outcomes in (("implement", implement), ("verify", verify)):
        files = {f"{step}.{n}.outcome": f"{outcome}\n" for n, outcome in enumerate(outcomes, 1)}
        write_files(project.output_directory, files)
    run = Runtime(project.root).start(workflow)
    run.drive()
    return run


def drive_random_runs(project, run_count, seed=0):
    """Execute `run_count` runs whose outcomes follow `RATES`."""
    random, workflow = Random(seed), Runtime(project.root).load_workflow()
    for _ in range(run_count):
        outcomes = {
            step: random.choices(list(rates["outcomes"]), list(rates["outcomes"].values()), k=3)
            for step, rates in RATES["steps"].items()
        }
        drive_run(project, workflow=workflow, **outcomes)
