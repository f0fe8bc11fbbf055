"""`kxm run` on a pseudo-terminal."""

import pytest

from tests.exec.runtime.terminal import Terminal
from tests.support import COMPLETED, build_step
from tests.support.projects import (
    TO_TERMINAL,
    build_back_edge,
    build_requirement,
    get_status_and_reason,
    list_outcomes,
)

PLAN = build_step(
    "plan", {"passed": "ok"}, requiredEvidence=[build_requirement("plan")], maxAttempts=2
)
APPROVAL = build_step(
    "ok",
    {**TO_TERMINAL, "rejected": build_back_edge("plan")},
    "approval",
    maxAttempts=2,
    description="Is it correct?",
)


def start_planning_run(project, agent_script="print_evidence plan plan.md"):
    plan_hash = {"planHash": {"stageId": "plan", "evidenceKey": "plan"}}
    project.write_workflow(
        PLAN,
        APPROVAL,
        agent_script=agent_script,
        files={"plan.md": "1. Edit\x1b]0;title\x07\n2. Test"},
        **plan_hash,
    )
    return Terminal(project, "run")


def test_live_progress_shows_step_attempt_time_and_cost(project):
    agent_script = (
        """[ $KXM_STEP = b ] && wait_for_marker go; print_outcome passed '"cost": 0.25'"""
    )
    project.write_workflow(
        build_step("a", {"passed": "b"}), build_step("b", TO_TERMINAL), agent_script=agent_script
    )
    terminal = Terminal(project, "run")
    for _ in range(2):
        terminal.read_until("\r\x1b[K\x1b[?7l  2  b #1  running  ")
        assert "0.25 USD" in terminal.read_until("\x1b[?7h")
    project.create_marker("go")
    terminal.read_until("completed after")
    assert terminal.process.wait() == 0


def test_prompt_offers_only_the_declared_outcomes(project):
    project.write_workflow(build_step("ok", {"passed": COMPLETED}, "approval"))
    terminal = Terminal(project, "run")
    output = terminal.send_keys_after("Approve? y, passed, or q to answer later: ", "n\n")
    assert f"cancel the run: kxm runs cancel {project.open_run().id}" in output
    assert "Invalid outcome `n`" in terminal.send_keys_after("answer later: ", "q\n")
    assert terminal.process.wait() == 3


def test_approval_prompt_shows_the_plan_and_records_the_decision(project):
    terminal = start_planning_run(project)
    output = terminal.send_keys_after("answer later: ", "maybe\n")
    for part in ("Is it correct?", "passed by plan.1", "1. Edit\\x1b]0;title\\x07", "2. Test"):
        assert part in output
    terminal.send_keys_after("answer later: ", "n\n")
    terminal.send_keys_after("Reason (optional): ", "too shallow, café\n")
    terminal.send_keys_after("answer later: ", "Y\n")
    terminal.send_keys_after("Reason (optional): ", "\n")
    terminal.read_until("completed after")
    assert terminal.process.wait() == 0
    assert list_outcomes(project.open_run()) == [
        "plan:passed",
        "ok:rejected",
        "plan:passed",
        "ok:passed",
    ]
    assert "too shallow, café" in project.read_prompt("plan.2.writer")


@pytest.mark.parametrize(("keys", "exit_code"), [("q\n", 3), ("\x04", 3), ("\x03", 130)])
def test_quitting_leaves_the_run_waiting_and_type_ahead_is_discarded(project, keys, exit_code):
    terminal = start_planning_run(project, "wait_for_marker go; print_evidence plan plan.md")
    terminal.send_keys_after("plan #1", "y\n\n")
    terminal.read_until("y\r\n")
    project.create_marker("go")
    terminal.send_keys_after("answer later: ", keys)
    terminal.read_until("\nwaiting at `ok`")
    terminal.read_until("kxm runs approve")
    assert terminal.process.wait() == exit_code
    assert get_status_and_reason(project.open_run()) == ("waiting", "approval")


def test_decision_from_another_process_ends_the_prompt(project):
    terminal = start_planning_run(project)
    terminal.read_until("answer later: ")
    project.open_run().decide()
    terminal.read_until("completed after")
    assert terminal.process.wait() == 0


def test_signal_can_be_entered_with_evidence(project):
    project.write_workflow(
        build_step("ci", TO_TERMINAL, "wait", requiredEvidence=[build_requirement("url")])
    )
    terminal = Terminal(project, "run")
    for values in ([], ["https://example.test/7"]):
        output = terminal.send_keys_after("answer later: ", "passed\n")
        terminal.send_keys_after("Summary: ", "green\n")
        for value in (*values, ""):
            terminal.send_keys_after("ends it): ", f"{value}\n")
    assert "needs the evidence `url`" in output
    terminal.read_until("completed after")
    assert project.open_run().history.current_attempt.result.evidence == {
        "url": ["https://example.test/7"]
    }


def test_ctrl_c_terminates_the_children(project):
    project.write_workflow(build_step("a", TO_TERMINAL), agent_script="hang")
    terminal = Terminal(project, "run")
    child = project.wait_for_grandchild("a", "writer")
    terminal.send_keys_after("a #1", "\x03")
    terminal.read_until("resume it:")
    assert terminal.process.wait() == 130
    assert not child.is_alive
