"""`kxm runs stats`, `kxm graph --stats` and `kxm forecast` over real Runtime runs."""

import csv
import io
import json
import math
import os
import sqlite3
from contextlib import closing

import pytest

from kxm_compile import KxmError, compute_forecast, load, load_rates
from kxm_exec.queries.rates import read_stored_rates
from kxm_exec.queries.statistics import list_workflow_statistics
from kxm_exec.queries.statistics_samples import read_runtime_rows
from kxm_exec.runtime import Runtime
from kxm_exec.runtime.journal.events import (
    AgentCallFinished,
    AttemptFinished,
    AttemptsReused,
    AttemptStarted,
    StatusChanged,
)
from tests.support import COMPLETED, build_step
from tests.support.projects import TO_TERMINAL, ScriptedProject
from tests.support.random_runs import drive_random_runs, drive_run, write_repair_project

FAILURE = "implementation-failure"
RANDOM_RUN_COUNT = int(os.environ.get("FORECAST_RUNS", "60"))
"""Set `FORECAST_RUNS` to 2000 for a closer comparison."""


@pytest.fixture
def project(tmp_path):
    with closing(ScriptedProject(tmp_path)) as project:
        yield write_repair_project(project)


def drive_four_runs(project):
    drive_run(project)
    drive_run(project, verify=(FAILURE, "passed"))
    drive_run(project, verify=(FAILURE,) * 3)
    drive_run(project, implement=("failed",))


def get_statistics(project):
    (statistics,) = list_workflow_statistics(read_runtime_rows(project.root))
    return statistics


def test_statistics_count_the_real_runs_that_have_ended(project):
    drive_four_runs(project)
    project.start_run(trace="").drive()
    project.start_run()
    (workflow,) = project.run_json("runs", "stats")["workflows"]
    assert (workflow["runs"], workflow["completionRate"]) == (4, 0.5)
    assert workflow["cost"] == pytest.approx(
        {"count": 4, "total": 8.4, "mean": 2.1, "median": 1.8, "p90": 3.6}
    )
    assert [tuple(ending.values()) for ending in workflow["endings"]] == [
        ("completed", "", "verify", 2),
        ("failed", "budget_edge", "verify", 1),
        ("failed", "", "implement", 1),
    ]
    assert workflow["limits"] == [
        {"kind": "edge", "value": 2, "step": "verify", "outcome": FAILURE, "runs": 1}
    ]
    implement, verify = workflow["steps"]
    assert (implement["attempts"], verify["cost"]) == (7, None)
    assert [entry["outcomes"] for entry in verify["outcomesByAttempt"]] == [
        {"passed": 1, FAILURE: 2},
        {"passed": 1, FAILURE: 1},
        {FAILURE: 1},
    ]
    assert sum(day["runs"] for day in workflow["days"]) == 4
    assert f"maxTransitions: 2  verify on {FAILURE}" in project.run_kxm("runs", "stats").stdout


def test_the_diagram_counts_only_transitions_that_were_taken(project):
    drive_four_runs(project)
    lines = project.run_kxm("graph", "--stats", "--format", "mermaid").stdout.splitlines()
    assert any(FAILURE in line and "3 times" in line for line in lines)
    assert any("6 attempts" in line and "1 run stopped here" in line for line in lines)


def test_the_period_and_the_workflow_select_runs(project):
    drive_run(project)
    assert project.run_json("runs", "stats", "default", "--since", "1d")["workflows"]
    assert project.run_json("runs", "stats", "--until", "2001-01-01")["workflows"] == []
    assert "did you mean `default`?" in project.run_kxm("runs", "stats", "defualt").stdout
    result = project.run_kxm("runs", "stats", "--since", "soon")
    assert (result.returncode, "invalid time 'soon'" in result.stderr) == (2, True)


def test_routes_are_compared_and_their_names_stay_text_in_csv(project):
    drive_run(project)
    role_path = project.root / ".kxm/roles/writer.yaml"
    role = json.loads(role_path.read_text())
    role_path.write_text(json.dumps(role | {"roster": [{"route": "b"}]}))
    drive_run(project, implement=("failed",))
    routes = get_statistics(project).steps[0].routes
    assert [route.completion_rate for route in routes] == [1, 0]
    with closing(sqlite3.connect(Runtime(project.root).state_directory.store_path)) as connection:
        query = "UPDATE run_statistics SET attempt_keys = replace(attempt_keys, ?, '=1+1;=2')"
        connection.execute(query, (routes[1].route,))
        connection.commit()
    rows = list(csv.DictReader(io.StringIO(project.run_kxm("runs", "stats", "--csv").stdout)))
    assert {row["route"] for row in rows} == {"", routes[0].route, "'=1+1;=2"}
    values = {row["metric"]: row["value"] for row in rows if row["scope"] == "workflow"}
    assert (values["completionRate"], values["cost.total"]) == ("0.5", "2.4")


def test_reused_attempts_do_not_count(project):
    run = project.start_run()
    run.journal.record_events(
        AgentCallFinished(0, "writer", "a", 10, "replied", cost=5),
        AttemptFinished("passed"),
        AttemptsReused("run_original"),
        AttemptStarted("verify", 1),
        AttemptFinished("passed"),
        StatusChanged("completed"),
    )
    statistics = get_statistics(project)
    assert ([step.step for step in statistics.steps], statistics.usage.cost) == (["verify"], None)


def test_a_deleted_run_still_counts(project):
    run = drive_run(project)
    with run.journal.store.transaction():
        run.journal.store.delete_run(run.journal.row)
    assert get_statistics(project).run_count == 1


@pytest.mark.parametrize("column", ["run_key", "run_measures", "attempt_keys", "attempt_measures"])
def test_a_truncated_row_is_reported_as_damage(project, column):
    drive_run(project)
    with closing(sqlite3.connect(Runtime(project.root).state_directory.store_path)) as connection:
        connection.execute(f"UPDATE run_statistics SET {column} = substr({column}, 1, 7)")
        connection.commit()
    with pytest.raises(KxmError) as raised:
        get_statistics(project)
    assert raised.value.code == "store_damaged"


def test_a_cost_in_another_currency_is_not_added(project):
    drive_run(project)
    drive_run(write_repair_project(project, limits={"maxModelCost": 50, "currency": "EUR"}))
    statistics = get_statistics(project)
    assert (statistics.run_count, statistics.currency) == (2, "EUR")
    assert statistics.usage.cost.total == 1.2


def test_the_cost_limit_ends_real_runs_and_forecast_runs_alike(project):
    write_repair_project(project, limits={"maxModelCost": 2, "currency": "USD"})
    drive_run(project, verify=(FAILURE, "passed"))
    assert [limit.kind for limit in get_statistics(project).limits] == ["cost"]
    workflow = load(project.root)
    forecast = compute_forecast(workflow, read_stored_rates(workflow))
    assert forecast.endings == [("failed", "budget_model_cost", 1)]
    assert forecast.cost.mean == pytest.approx(2.4)


def test_rates_follow_a_step_that_was_renamed_with_an_alias(project):
    drive_four_runs(project)
    project.write_workflow(
        build_step("code", {**TO_TERMINAL, "passed": "ship"}, aliases=["implement"]),
        build_step("ship", {"passed": COMPLETED}),
    )
    forecast = project.run_json("forecast")
    assert forecast["completionProbability"] == pytest.approx(6 / 7)
    assert (forecast["runCount"], forecast["unratedSteps"]) == (4, ["ship"])
    assert [step["sampleSize"] for step in forecast["steps"]] == [7, 0]


def test_the_forecast_matches_random_runs_within_their_sampling_error(project):
    drive_random_runs(project, RANDOM_RUN_COUNT)
    workflow, statistics = load(project.root), get_statistics(project)
    forecast = compute_forecast(workflow, load_rates(project.root / "rates.yaml", workflow))
    for status, reason, probability in forecast.endings:
        run_count = sum(end.run_count for end in statistics.endings if end[:2] == (status, reason))
        standard_error = math.sqrt(probability * (1 - probability) / RANDOM_RUN_COUNT)
        assert run_count / RANDOM_RUN_COUNT == pytest.approx(probability, abs=3 * standard_error)
    # A run costs between 1.2 and 3.6, so the standard deviation is at most 1.2.
    cost_error = 3 * 1.2 / math.sqrt(RANDOM_RUN_COUNT)
    assert statistics.usage.cost.mean == pytest.approx(forecast.cost.mean, abs=cost_error)
    observed = compute_forecast(workflow, read_stored_rates(workflow), sample_count=100)
    lower_bound, upper_bound = observed.completion_interval
    assert lower_bound < statistics.completion_rate < upper_bound
