"""`kxm workflow stats` and `kxm forecast` over real hub runs."""

import json
from contextlib import closing

import pytest

from kxm_compile import compute_forecast
from kxm_exec.base.hub_workspace import HubWorkspace
from kxm_exec.hub.services.exporter import RETENTION_MS
from kxm_exec.hub.store.opening import open_hub_store
from kxm_exec.queries.rates import read_stored_rates
from tests.support import build_hub_definition, build_stage, lower_definition, run_kxm, write_files
from tests.support.hubs import start_hub_thread

DEFINITION = build_hub_definition(build_stage("fix", maxAttempts=2), build_stage("review"))


def test_runs_count_once_and_after_they_are_purged(tmp_path):
    write_files(tmp_path, {"hub.json": [DEFINITION]})
    with start_hub_thread(tmp_path, [DEFINITION]) as hub:
        agent = hub.register_agent()
        completed_id, exhausted_id, cancelled_id = (hub.start_run({"n": n}) for n in range(3))
        agent.post_checkpoint(completed_id, "fix")
        hub.advance_clock(600_000)
        agent.post_checkpoint(completed_id, "review")
        for _ in range(2):
            agent.post_checkpoint(exhausted_id, "fix", "failed")
        hub.request_as_admin("POST", f"/v1/workflows/{cancelled_id}/cancel")
        before_purge = run_kxm("workflow", "stats", "--json", cwd=tmp_path).stdout
        hub.advance_clock(RETENTION_MS + 1000)
        assert len(hub.find_log_lines("workflow_purged")) == 3
    assert run_kxm("workflow", "stats", "--json", cwd=tmp_path).stdout == before_purge
    (workflow,) = json.loads(before_purge)["workflows"]
    assert (workflow["runs"], workflow["completed"], workflow["cost"]) == (3, 1, None)
    assert workflow["limits"] == [
        {"kind": "attempts", "value": 2, "step": "fix", "outcome": "", "runs": 1}
    ]
    fix, review = workflow["steps"]
    assert [entry["outcomes"] for entry in fix["outcomesByAttempt"]] == [
        {"passed": 1, "failed": 1, "(operator_cancel)": 1},
        {"failed": 1},
    ]
    assert review["durationMs"]["median"] >= 600_000
    forecast = json.loads(run_kxm("forecast", "hub.json", "--json", cwd=tmp_path).stdout)
    endings = {ending["reason"]: ending["probability"] for ending in forecast["endings"]}
    expected = {"": 0.375, "operator_cancel": 0.375, "budget_step_attempts": 0.25}
    assert endings == pytest.approx(expected)


def test_a_late_cost_of_a_run_is_divided_among_its_attempts(tmp_path):
    with start_hub_thread(tmp_path, [DEFINITION]) as hub:
        agent, run_id = hub.register_agent(), hub.start_run()
        for stage_id in ("fix", "review"):
            agent.post_checkpoint(run_id, stage_id)
    workspace = HubWorkspace(tmp_path / ".kxm")
    with closing(open_hub_store(workspace)) as store, store.transaction():
        for cost in (1, 2):
            store.runs.add_cost(run_id, cost)
    workflow = lower_definition(DEFINITION)
    rates = read_stored_rates(workflow, tmp_path / ".kxm")
    assert rates.steps["fix"].branches[0].mean_usage.cost == 1.5
    assert compute_forecast(workflow, rates).cost.mean == 3


def test_a_directory_without_a_hub_store_is_an_error(tmp_path):
    result = run_kxm("workflow", "stats", cwd=tmp_path)
    assert (result.returncode, "error[state_unavailable]" in result.stderr) == (1, True)
    assert list(tmp_path.iterdir()) == []
