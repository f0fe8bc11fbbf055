"""A change that breaks replay would strand the runs that are open during an upgrade.

`RECORD_HISTORY=1 pytest` on this file replaces the recording. Do that only for a new scenario.
"""

import asyncio
import os
import socket
from pathlib import Path

from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer

from kxm_exec.runtime.temporal.workflow import RunWorkflow
from tests.support import build_step
from tests.support.clusters import fetch_history
from tests.support.projects import TO_TERMINAL, build_back_edge, build_panel

RECORDING_PATH = Path(__file__).with_name("recorded_history.json")


def replay_history(history):
    asyncio.run(Replayer(workflows=[RunWorkflow]).replay_workflow(history))


def test_new_history_replays(project):
    quorum = {"strategy": "quorum", "minimumPassed": 1, "cancelRemaining": True}
    run = project.run_workflow(
        build_step("work", {"passed": "vote"}, maxAttempts=2),
        build_panel(
            "vote", {"passed": "review"}, join=quorum, agents=("alpha", "beta"), maxAttempts=2
        ),
        build_step(
            "review",
            {**TO_TERMINAL, "rejected": build_back_edge("work")},
            "approval",
            maxAttempts=2,
            timeoutMs=3_600_000,
        ),
        agent_script="""
            is_first_call && [ $call_id = work.1.writer ] && exit 1
            [ $KXM_AGENT = beta ] && hang
            [ $KXM_AGENT = alpha ] && wait_for_marker votebeta.pid
            print_outcome passed
        """,
    )
    assert run.drive(recover="retry") == "waiting"
    run.decide("rejected")
    assert run.drive() == "waiting"
    run.decide(attempt=2)
    assert run.drive() == "completed"
    history = fetch_history(run)
    replay_history(history)
    if os.environ.get("RECORD_HISTORY"):
        RECORDING_PATH.write_text(history.to_json().replace(f"@{socket.gethostname()}", "@host"))


def test_recorded_history_replays():
    history = WorkflowHistory.from_json("recorded", RECORDING_PATH.read_text())
    assert history.events[-1].HasField("workflow_execution_completed_event_attributes")
    replay_history(history)
