"""`get_next_command` decides from the history and the time alone."""

import pickle

import pytest

from kxm_exec.runtime import Runtime
from kxm_exec.runtime.journal import events
from kxm_exec.runtime.journal.history import History
from kxm_exec.runtime.policy import commands
from kxm_exec.runtime.policy.execution_history import ExecutionHistory, Instant, RunningCall
from kxm_exec.runtime.policy.next_command import get_next_command
from tests.support import build_step
from tests.support.projects import GATE_TO_TERMINAL, TO_TERMINAL, WRITE_ACCESS, build_panel

START = Instant(wall_ms=0, monotonic_ms=0)


@pytest.fixture
def build_history(project):
    """Return a builder of the in-memory history of a run that holds its resources."""

    def build(step, **fields):
        workflow = Runtime(project.write_workflow(step, **fields).root).load_workflow()
        journal = History(created_at=0)
        journal.apply_event(0, events.AttemptStarted(step["id"], 1))
        journal.apply_event(0, events.StatusChanged("running"))
        history = ExecutionHistory(workflow, journal, "Fix it.")
        history.activity.acquired_monotonic_ms = 0
        history.activity.are_changes_checked = True
        return history

    return build


def test_a_step_first_acquires_its_resources(build_history):
    history = build_history(build_step("a", TO_TERMINAL, repositories=WRITE_ACCESS))
    history.activity.acquired_monotonic_ms = None
    assert get_next_command(history, START) == commands.AcquireResources(is_exclusive=True)


def test_an_agent_call_is_repeatable_plain_data(build_history):
    history = build_history(build_step("a", TO_TERMINAL))
    command = get_next_command(history, START)
    assert (command.slot_index, command.prompt_context.request) == (0, "Fix it.")
    assert pickle.loads(pickle.dumps(command)) == command == get_next_command(history, START)


def test_a_panel_starts_its_next_slot_with_a_share_of_the_budget(build_history):
    history = build_history(build_panel("a", TO_TERMINAL), limits={"maxModelCost": 3})
    history.activity.running_calls[0] = RunningCall(0, reserved_budget=1)
    command = get_next_command(history, START)
    assert (command.slot_index, command.call.remaining_budget) == (1, 1)


@pytest.mark.parametrize(
    ("monotonic_ms", "expected"),
    [(999, commands.AwaitProcesses()), (1000, commands.StopProcesses())],
)
def test_a_step_timeout_follows_the_monotonic_clock(build_history, monotonic_ms, expected):
    history = build_history(build_step("a", TO_TERMINAL, timeoutMs=1000))
    history.activity.running_calls[0] = RunningCall(0, 0)
    assert get_next_command(history, Instant(10**9, monotonic_ms)) == expected


def test_a_finished_gate_is_recorded_before_a_stop_request(build_history):
    history = build_history(build_step("a", GATE_TO_TERMINAL, "gate"))
    history.activity.mark_process_started()
    history.activity.gate_result = commands.GateResult("succeeded", "exit 0")
    history.is_stop_requested = True
    result, status = get_next_command(history, START).events
    assert (result.outcome, status.status) == ("passed", "completed")


@pytest.mark.parametrize(
    ("has_effects", "expected"), [(False, "paused"), (True, "blocked_uncertain")]
)
def test_an_interrupted_writer_blocks_only_once_it_has_started(
    build_history, has_effects, expected
):
    history = build_history(build_step("a", TO_TERMINAL, repositories=WRITE_ACCESS))
    history.activity.has_effects = has_effects
    history.is_stop_requested = True
    assert get_next_command(history, START).status.status == expected


def test_a_wait_expires_at_its_deadline(build_history):
    history = build_history(build_step("a", TO_TERMINAL, "wait", timeoutMs=1000))
    (waiting,) = get_next_command(history, START).events
    history.journal.apply_event(0, waiting)
    assert get_next_command(history, Instant(999, 0)) == commands.AwaitInput()
    assert get_next_command(history, Instant(1000, 0)).events[0].unhandled_reason == "step_timeout"
