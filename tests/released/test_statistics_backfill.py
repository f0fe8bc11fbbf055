"""The release's finished runs have the same statistics before and after their store's migration."""

from tests.released.sandbox import stop_process


def test_runtime_runs_are_backfilled(sandbox):
    workflows = sandbox.run_json("runs", "stats")["workflows"]
    assert sum(workflow["runs"] for workflow in workflows) > 0
    sandbox.run_json("run", "--simulated")
    assert sandbox.run_json("runs", "stats")["workflows"] == workflows


def test_hub_runs_are_backfilled(sandbox):
    workflows = sandbox.run_hub_json("workflow", "stats")["workflows"]
    assert sum(workflow["runs"] for workflow in workflows) > 0
    stop_process(sandbox.start_hub())
    assert sandbox.run_hub_json("workflow", "stats")["workflows"] == workflows
