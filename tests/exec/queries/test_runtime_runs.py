"""The Runtime adapter, and the commands that read through it."""

from contextlib import closing

import pytest

from kxm_exec.base import clock
from kxm_exec.queries import routing
from kxm_exec.queries.runtime_runs import get_run_detail, list_run_summaries
from kxm_exec.runtime import Runtime
from tests.support import COMPLETED, build_step
from tests.support.projects import TO_TERMINAL, ScriptedProject

TIMEOUT_MS = 3_600_000


@pytest.fixture
def project(tmp_path):
    with closing(ScriptedProject(tmp_path)) as project:
        yield project


@pytest.fixture
def start_waiting_run(project, monkeypatch):
    """A factory for a run whose approval, with a one-hour timeout, started `age_ms` ago."""

    def start_run(age_ms, *later_steps):
        transitions = {"passed": COMPLETED}
        if later_steps:
            transitions["failed"] = later_steps[0]["id"]
        approval = build_step("review", transitions, "approval", timeoutMs=TIMEOUT_MS)
        get_time_ns = clock.time.time_ns
        with monkeypatch.context() as patch:
            patch.setattr(clock.time, "time_ns", lambda: get_time_ns() - age_ms * 10**6)
            return project.run_workflow(approval, *later_steps)

    return start_run


def list_run_ids(project, status, limit=50):
    run_list = list_run_summaries(Runtime(project.root, read_only=True), limit, status)
    return [run.header.id for run in run_list.runs], run_list.is_truncated


def test_detail_of_a_waiting_run_has_the_awaited_input(project, start_waiting_run):
    run = start_waiting_run(0)
    detail = get_run_detail(Runtime(project.root, read_only=True), run.id[:12])
    assert detail.header[:5] == ("runtime", run.id, "default", "waiting", "approval")
    assert detail.awaited_input[:4] == ("approval", None, ("passed",), ())
    assert detail.to_json()["awaited"] == run.history.current_status.awaited_input


def test_every_read_shows_an_overdue_timeout_and_records_nothing(
    project, start_waiting_run, monkeypatch
):
    run = start_waiting_run(2 * TIMEOUT_MS)
    [summary] = project.run_json("runs", "list")["runs"]
    detail = project.run_json("runs", "status", run.id)["run"]
    for fields in (summary, detail):
        assert (fields["status"], fields["reason"]) == ("failed", "step_timeout")
    assert detail["attempts"][0]["fault"] == "step_timeout"
    assert project.run_json("runs", "logs", run.id)["run"]["status"] == "failed"
    monkeypatch.chdir(project.root)
    assert routing.get_path_taken(run.id).state.reason == "step_timeout"
    assert routing.get_run_detail(run.id).header.status == "failed"
    assert project.open_run().history.events == run.history.events


def test_status_filter_uses_the_status_after_the_timeout(project, start_waiting_run):
    pending_run = start_waiting_run(TIMEOUT_MS // 2)
    older_failed_run = start_waiting_run(3 * TIMEOUT_MS)
    older_failed_run.drive()
    overdue_run = start_waiting_run(2 * TIMEOUT_MS)
    paused_run = start_waiting_run(2 * TIMEOUT_MS, build_step("notify", TO_TERMINAL))
    assert list_run_ids(project, "waiting", limit=1) == ([pending_run.id], False)
    assert list_run_ids(project, "paused") == ([paused_run.id], False)
    assert list_run_ids(project, "failed") == ([overdue_run.id, older_failed_run.id], False)
    assert list_run_ids(project, "failed", limit=1) == ([overdue_run.id], True)
    assert list_run_ids(project, "completed") == ([], False)
