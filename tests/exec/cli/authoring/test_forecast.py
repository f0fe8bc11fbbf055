"""`kxm forecast` with a rates file."""

import json

import pytest

from kxm_compile import LoadError, load, load_rates
from tests.support import (
    build_hub_definition,
    build_runtime_definition,
    build_stage,
    lower_definition,
    run_kxm,
    write_files,
)
from tests.support.random_runs import RATES, REPAIR_STEPS


@pytest.fixture(autouse=True)
def files(working_directory):
    definition = build_runtime_definition(*REPAIR_STEPS, limits={"maxTransitions": 20})
    write_files(working_directory, {"ship.yaml": definition, "rates.yaml": RATES})


def write_rates(directory, steps):
    write_files(directory, {"rates.yaml": f"schema: kxm.rates.v1\nsteps:\n  {steps}\n"})


def test_json_has_the_exact_figures():
    forecast = json.loads(run_kxm("forecast", "ship.yaml", "--rates=rates.yaml", "--json").stdout)
    attempt_count = 1 + 0.38 + 0.38**2
    assert (forecast["exact"], forecast["completionInterval"]) == (True, None)
    assert forecast["completionProbability"] == pytest.approx(0.57 * attempt_count)
    assert forecast["expectedCost"] == pytest.approx(1.2 * attempt_count)
    assert (forecast["p90Cost"], forecast["p90AgentCalls"]) == (3.6, 3)
    expected = {"status": "failed", "reason": "budget_edge", "probability": pytest.approx(0.38**3)}
    assert forecast["endings"][-1] == expected


def test_text_has_the_suggestion_and_the_assumption():
    text = run_kxm("forecast", "ship.yaml", "--rates", "rates.yaml", "--suggest").stdout
    assert "a third retry of `verify` lifts completion from 86.9% to 90.0%, for 0.07 USD" in text
    assert "independent" in text


def test_without_rates_there_is_no_figure():
    result = run_kxm("forecast", "ship.yaml")
    assert (result.returncode, result.stdout) == (1, "")
    assert "--rates FILE" in result.stderr


@pytest.mark.parametrize(
    ("steps", "code", "column"),
    [
        ("verify: {outcomes: {passed: 0.6}}", "rates_sum_invalid", 12),
        ("verfy: {cost: 1}", "rates_step_unknown", 3),
        ("verify: {outcomes: {failed: 1}}", "rates_outcome_unknown", 23),
        ("{implement: {}, writer: {}}", "rates_step_duplicate", 19),
    ],
)
def test_invalid_rates_get_a_located_error(working_directory, steps, code, column):
    write_rates(working_directory, steps)
    with pytest.raises(LoadError, match=f"rates.yaml:3:{column}") as raised:
        load_rates("rates.yaml", load("ship.yaml"))
    assert raised.value.code == code


@pytest.mark.parametrize("value", ["-1", ".nan", ".inf", "cheap"])
def test_an_invalid_cost_is_rejected(working_directory, value):
    write_rates(working_directory, f"verify: {{cost: {value}}}")
    with pytest.raises(LoadError, match=r"rates\.yaml:3"):
        load_rates("rates.yaml", load("ship.yaml"))


def test_a_custom_hub_outcome_passes_as_in_a_trace(working_directory):
    stages = build_stage("fix", on={"skip": "ship"}), build_stage("ship")
    write_rates(working_directory, "fix: {outcomes: {passed/skip: 0.5, skip: 0.5}}")
    rates = load_rates("rates.yaml", lower_definition(build_hub_definition(*stages)))
    results = [branch.result[:2] for branch in rates.steps["fix"].branches]
    assert results == [("skip", True), ("skip", False)]
