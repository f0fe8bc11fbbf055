"""Timeouts, and the limits on a run's time and cost."""

import time
from decimal import Decimal
from types import SimpleNamespace

import pytest

from kxm_exec.base import clock
from tests.exec.runtime.field_coverage import covers_fields
from tests.support import COMPLETED, FAILED, build_step
from tests.support.projects import (
    GATE_TO_TERMINAL,
    TO_TERMINAL,
    build_gate_registry,
    build_harnesses,
    build_panel,
    get_status_and_reason,
    list_outcomes,
)

TWO_STEPS = build_step("a", {"passed": "b"}), build_step("b", TO_TERMINAL)
HOUR_MS = 3_600_000
BUDGET_HARNESS = {".kxm/harnesses.yaml": build_harnesses(readArgv=["{budget}"], reportsCost=True)}


@covers_fields("timeoutMs")
@pytest.mark.parametrize(
    ("on", "reason"), [(TO_TERMINAL, ""), ({"passed": COMPLETED}, "step_timeout")]
)
def test_agent_timeout_fails_the_step(project, on, reason):
    run = project.run_workflow(build_step("a", on, timeoutMs=300), agent_script="hang")
    assert get_status_and_reason(run) == ("failed", reason)
    assert project.list_live_grandchildren() == []
    assert run.history.current_attempt.result.unhandled_reason == "step_timeout"


def test_panel_member_that_times_out_casts_no_vote(project, monkeypatch):
    review = build_panel(
        "review", TO_TERMINAL, join={"strategy": "all-settled", "minimumPassed": 2}
    )
    project.write_workflow(
        review, agent_script="[ $KXM_AGENT = gamma ] && hang; print_outcome passed"
    )
    run = project.start_run()

    def get_monotonic_time():
        """Jump forward by one hour once two members have voted."""
        offset_seconds = 3600 if len(run.history.current_attempt.calls) >= 2 else 0
        return time.monotonic() + offset_seconds

    fake_time = SimpleNamespace(monotonic=get_monotonic_time, sleep=time.sleep)
    monkeypatch.setattr("kxm_exec.runtime.engine.driver.time", fake_time)
    assert run.drive() == "completed"
    assert project.list_live_grandchildren() == []


@pytest.mark.parametrize(("step_timeout_ms", "gate_timeout_ms"), [(300, HOUR_MS), (HOUR_MS, 300)])
def test_gate_uses_the_lower_timeout_and_its_process_group_is_terminated(
    project, step_timeout_ms, gate_timeout_ms
):
    files = {".kxm/gates.yaml": build_gate_registry()}
    files[".kxm/gates.yaml"]["gates"]["test"]["timeoutMs"] = gate_timeout_ms
    run = project.run_workflow(
        build_step("check", GATE_TO_TERMINAL, "gate", timeoutMs=step_timeout_ms),
        gate_script="hang",
        files=files,
    )
    assert list_outcomes(run) == ["check:implementation-failure"]
    assert project.list_live_grandchildren() == []


def test_gate_timeout_does_not_satisfy_expect_fail(project):
    on = {**GATE_TO_TERMINAL, "repro-missing": FAILED}
    run = project.run_workflow(
        build_step("check", on, "gate", expect="fail", timeoutMs=100), gate_script="hang"
    )
    assert get_status_and_reason(run) == ("failed", "step_timeout")


@covers_fields("limits", "limits.maxRunDurationMs", "limits.maxAgentTimeMs")
@pytest.mark.parametrize("scope", ["limits", "project_limits"])
@pytest.mark.parametrize(
    ("limit", "expected"),
    [
        ("maxRunDurationMs", ("cancelled", "budget_run_duration")),
        ("maxAgentTimeMs", ("failed", "budget_agent_time")),
    ],
)
def test_time_limit_ends_the_run_during_a_step(project, scope, limit, expected):
    limits = {"limits": {limit: HOUR_MS}, "project_limits": {limit: HOUR_MS}, scope: {limit: 300}}
    run = project.run_workflow(*TWO_STEPS, agent_script="hang", **limits)
    assert get_status_and_reason(run) == expected
    assert project.list_live_grandchildren() == []


def test_waiting_for_input_does_not_count_toward_the_run_duration(project, monkeypatch):
    steps = build_step("ok", {"passed": "a"}, "approval"), build_step("a", TO_TERMINAL)
    run = project.run_workflow(
        *steps,
        agent_script="is_first_call && exit 1; print_outcome passed",
        limits={"maxRunDurationMs": HOUR_MS},
    )
    get_time_ns, elapsed_hours = clock.time.time_ns, 2
    monkeypatch.setattr(
        clock.time, "time_ns", lambda: get_time_ns() + elapsed_hours * HOUR_MS * 10**6
    )
    run.decide()
    assert run.drive() == "blocked_uncertain"
    elapsed_hours = 4
    assert run.drive(recover="retry") == "completed"


@covers_fields("limits.maxModelCost")
@pytest.mark.parametrize(
    ("limit", "expected", "call_count"),
    [(0.5, ("failed", "budget_model_cost"), 1), (0.6, ("completed", ""), 2)],
)
def test_no_step_starts_after_the_cost_limit_is_reached(project, limit, expected, call_count):
    run = project.run_workflow(
        *TWO_STEPS,
        agent_script="print_outcome passed '\"cost\": 0.5'",
        limits={"maxModelCost": limit},
    )
    assert get_status_and_reason(run) == expected
    assert len(project.calls) == call_count
    assert run.history.cost == call_count * 0.5


def test_harness_receives_the_remaining_budget(project):
    agent_script = """echo $1 >> "$OUT/budgets"; print_outcome passed '"cost": 0.5'"""
    run = project.run_workflow(
        *TWO_STEPS, agent_script=agent_script, limits={"maxModelCost": 2}, files=BUDGET_HARNESS
    )
    assert (project.output_directory / "budgets").read_text().split() == ["2.0000", "1.5000"]
    assert run.history.notes == []


def test_harness_that_stops_at_its_budget_fails_the_run_with_the_cost_reason(project):
    agent_script = (
        """echo '{"is_error": true, "subtype": "error_max_budget_usd", "total_cost_usd": 1}'"""
    )
    files = {".kxm/harnesses.yaml": build_harnesses(output="claude")}
    run = project.run_workflow(
        *TWO_STEPS, agent_script=agent_script, files=files, limits={"maxModelCost": 1}
    )
    assert get_status_and_reason(run) == ("failed", "budget_model_cost")


def test_cost_limit_with_an_unpriced_harness_gets_a_note(project):
    project.write_workflow(*TWO_STEPS, limits={"maxModelCost": 1})
    assert "`maxModelCost` may not hold" in project.run_json("run", "--dry-run")["notes"][0]
    assert "2 agent attempts unpriced" in project.run_kxm("run").stdout


@covers_fields("limits.currency")
@pytest.mark.parametrize(("currency", "cost", "unpriced_count"), [("USD", 4, 0), ("EUR", 0, 2)])
def test_usd_costs_are_not_counted_in_another_currency(project, currency, cost, unpriced_count):
    agent_script = r"""printf '%s' '{"result": "{\"outcome\": \"passed\"}", "total_cost_usd": 2}'"""
    files = {".kxm/harnesses.yaml": build_harnesses(output="claude")}
    run = project.run_workflow(
        *TWO_STEPS,
        agent_script=agent_script,
        files=files,
        limits={"maxModelCost": 9, "currency": currency},
    )
    assert run.history.cost == cost
    assert run.history.unpriced_call_count == unpriced_count
    assert bool(run.history.notes) == bool(unpriced_count)


def test_time_without_a_driver_does_not_count_toward_the_run_duration(project, monkeypatch):
    limits = {"maxRunDurationMs": HOUR_MS}
    project.write_workflow(
        build_step("a", TO_TERMINAL),
        agent_script="is_first_call && hang; print_outcome passed",
        limits=limits,
    )
    driver = project.spawn_kxm("run")
    project.wait_for_grandchild("a", "writer")
    driver.kill()
    driver.wait()
    get_time_ns = clock.time.time_ns
    monkeypatch.setattr(clock.time, "time_ns", lambda: get_time_ns() + 2 * HOUR_MS * 10**6)
    assert project.open_run().drive() == "completed"


@pytest.mark.parametrize("max_parallel", [2, 3])
def test_parallel_members_share_the_remaining_budget(project, max_parallel):
    agent_script = """
        [ $KXM_STEP = a ] && { print_outcome passed '"cost": 1'; exit; }
        echo $1 >> "$OUT/budgets"; print_outcome passed "\\"cost\\": $1"
    """
    review = build_panel("review", TO_TERMINAL, assignments={"maxParallel": max_parallel})
    steps = build_step("a", {"passed": "review"}), review
    run = project.run_workflow(
        *steps, agent_script=agent_script, limits={"maxModelCost": 3}, files=BUDGET_HARNESS
    )
    budgets = sorted(map(Decimal, (project.output_directory / "budgets").read_text().split()))
    assert budgets == [Decimal("0.6666"), Decimal("0.6667"), Decimal("0.6667")]
    assert run.status == "completed"
