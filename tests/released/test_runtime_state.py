"""The release's Runtime runs open unchanged, and finish in the checkout."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from tests.released.sandbox import DAY_MS
from tests.released.views import compare_with_release, read_runtime_views

JOURNAL_FIELDS = {
    "Began": "step attempt",
    "Called": "seat agent model ms end outcome summary evidence cost lacks asked_again log changed",
    "Answered": "outcome summary evidence by delivery",
    "Settled": "outcome unhandled summary evidence output seals",
    "Changed": "status reason detail awaited",
    "Recovered": "action by",
    "Degraded": "step attempt key reason by",
    "CancelAsked": "by",
    "Noted": "text",
}
API_PROGRAM = """
import sys
from kxm_exec.runtime import Runtime

run = Runtime(".").open(sys.argv[1])
assert run.drive() == "waiting"
run.decide("passed", reason="Agreed.")
assert run.drive() == "waiting"
run.signal("ci", "passed", "Green.", {"build": ["3"]})
assert run.drive() == "completed"
"""


def approve_run(sandbox, run_id):
    sandbox.run_json("runs", "approve", run_id)
    return sandbox.wait_for_driver(run_id)


def pass_ci(sandbox, run_id):
    sandbox.run_json("gate", "signal", run_id, "ci", "passed", "Green.", "build=3")
    return sandbox.wait_for_driver(run_id)


def assert_completed_in_checkout(sandbox, run_id, expected_calls):
    assert sandbox.get_run(run_id)["status"] == "completed"
    assert sandbox.read_calls() == expected_calls
    assert (sandbox.project_directory / f"{run_id}.txt").exists()


def test_fixture_has_every_journal_tag_and_field(sandbox):
    (store_path,) = sandbox.state_directory.glob("runtime/*/runs.db")
    stored_fields = {}
    with closing(sqlite3.connect(store_path)) as connection:
        assert connection.execute("PRAGMA user_version").fetchone() == (1,)
        for (entries,) in connection.execute("SELECT entries FROM journal"):
            for _, tag, fields in json.loads(entries):
                stored_fields.setdefault(tag, set()).update(fields)
    assert stored_fields == {tag: set(names.split()) for tag, names in JOURNAL_FIELDS.items()}


def test_runs_and_logs_show_the_released_data(sandbox):
    assert compare_with_release("runtime.json", read_runtime_views(sandbox)) == []


def test_run_waiting_for_approval_completes(sandbox):
    run_id = sandbox.manifest["runs"]["approval"]
    assert approve_run(sandbox, run_id)["step"] == "ci"
    pass_ci(sandbox, run_id)
    assert_completed_in_checkout(sandbox, run_id, ["code.writer", "verify"])


def test_stored_plan_hash_detects_a_changed_plan(sandbox):
    (sandbox.project_directory / "plan.md").write_text("A different plan.\n")
    run = approve_run(sandbox, sandbox.manifest["runs"]["approval"])
    assert (run["status"], run["reason"], sandbox.read_calls()) == ("failed", "plan_changed", [])


def test_stored_transition_count_still_limits_retries(sandbox):
    run_id = sandbox.manifest["runs"]["signal"]
    sandbox.run_command("gate", "signal", run_id, "ci", "failed", "Red again.")
    run = sandbox.wait_for_driver(run_id)
    assert (run["status"], run["reason"]) == ("failed", "budget_edge")


def test_run_waiting_for_signal_ignores_a_stored_delivery_and_completes(sandbox):
    run_id = sandbox.manifest["runs"]["signal"]
    sandbox.run_json("gate", "signal", run_id, "ci", "failed", "Red.", "--delivery-id", "ci-1")
    assert sandbox.wait_for_driver(run_id)["status"] == "waiting"
    pass_ci(sandbox, run_id)
    assert_completed_in_checkout(sandbox, run_id, [])


def test_stored_deadline_expires(sandbox):
    sandbox.set_clock(sandbox.manifest["savedAtMs"] + 2 * DAY_MS)
    run = sandbox.get_run(sandbox.manifest["runs"]["approval"])
    assert (run["status"], run["reason"]) == ("failed", "step_timeout")


@pytest.mark.parametrize("name", ["blocked", "crashed"])
def test_uncertain_write_is_retried_only_on_request(sandbox, name):
    run_id = sandbox.manifest["runs"][name]
    run = sandbox.run_json("runs", "drive", run_id, exit_code=3)["run"]
    assert (run["status"], sandbox.read_calls()) == ("blocked_uncertain", [])
    sandbox.run_json("runs", "drive", run_id, "--recover", "retry", exit_code=3)
    pass_ci(sandbox, run_id)
    assert_completed_in_checkout(sandbox, run_id, ["code.writer", "verify"])


def test_panel_keeps_its_vote_and_its_degradation(sandbox):
    run_id = sandbox.manifest["runs"]["panel"]
    sandbox.run_json("runs", "drive", run_id)
    expected_calls = ["review.critic-b", "review.critic-c", "code.writer"]
    assert_completed_in_checkout(sandbox, run_id, expected_calls)


def test_paused_run_completes_through_the_python_api(sandbox):
    run_id = sandbox.manifest["runs"]["paused"]
    command = [sys.executable, "-c", API_PROGRAM, run_id]
    subprocess.run(command, cwd=sandbox.project_directory, env=sandbox.environment, check=True)
    assert_completed_in_checkout(sandbox, run_id, ["plan.writer", "code.writer", "verify"])


def test_moved_checkout_finds_and_finishes_its_run(sandbox):
    sandbox.project_directory = sandbox.project_directory.rename(sandbox.root / "moved")
    run_id = sandbox.manifest["runs"]["approval"]
    # Version 1 did not record whether the missing checkout was another linked worktree.
    assert approve_run(sandbox, run_id)["reason"] == "workspace_changed"
    sandbox.run_json("runs", "drive", run_id, "--accept-changes", exit_code=3)
    pass_ci(sandbox, run_id)
    assert_completed_in_checkout(sandbox, run_id, ["code.writer", "verify"])
