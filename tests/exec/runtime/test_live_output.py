"""Output is on disk and visible while its process runs."""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from kxm_exec.process import run_process, supervision
from tests.exec.runtime.terminal import Terminal
from tests.support import build_step, wait_until
from tests.support.projects import (
    GATE_TO_TERMINAL,
    TO_TERMINAL,
    build_agent,
    build_harnesses,
    build_panel,
)

AGENT_STEP = build_step("code", TO_TERMINAL)
GATE_STEP = build_step("code", GATE_TO_TERMINAL, "gate", gate="test")
SECRET = "correct-horse-battery"


def read_state_files():
    content = b""
    for directory, _, names in os.walk(os.environ["KXM_STATE_HOME"]):
        for name in names:
            if name.endswith((".txt", ".db", ".db-wal")):
                with suppress(FileNotFoundError):  # The last connection deletes the WAL.
                    content += Path(directory, name).read_bytes()
    return content


@pytest.mark.parametrize("step", [AGENT_STEP, GATE_STEP], ids=["agent", "gate"])
def test_output_survives_a_killed_driver(project, step):
    script = "echo first line; echo a warning >&2; hang"
    project.write_workflow(step, agent_script=script, gate_script=script)
    driver = project.spawn_kxm("run")
    wait_until(lambda: b"first line" in read_state_files() and b"a warning" in read_state_files())
    project.wait_for_grandchild("code", "writer" if step is AGENT_STEP else "")
    driver.kill()
    driver.wait()
    output = project.run_kxm("runs", "logs", project.open_run().id, "--follow").stdout
    assert "  first line\n" in output and "  a warning\n" in output
    assert "no process is driving it" in output


def test_follow_streams_each_step_until_the_run_ends(project):
    script = "echo $KXM_STEP works; wait_for_marker $KXM_STEP; print_outcome passed"
    project.write_workflow(build_step("plan", {"passed": "code"}), AGENT_STEP, agent_script=script)
    run_id = project.run_json("run", "--detach")["run"]["id"]
    follower = Terminal(project, "runs", "logs", run_id, "--follow")
    follower.read_until("plan works")
    project.create_marker("plan")
    assert "plan #1  passed" in follower.read_until("code works")
    project.create_marker("code")
    assert "code works" not in follower.read_until("completed after")
    assert follower.process.wait() == 0


def test_a_secret_split_across_two_writes_appears_in_no_file(project, monkeypatch):
    monkeypatch.setenv("KXM_SECRET_DEPLOY", SECRET)
    script = """
        printf 'out <%.9s' $KXM_SECRET_DEPLOY; printf 'err <%.9s' $KXM_SECRET_DEPLOY >&2
        wait_for_marker resume
        echo "${KXM_SECRET_DEPLOY#?????????}>"; echo "${KXM_SECRET_DEPLOY#?????????}>" >&2
        print_outcome passed
    """
    grants = [{"ref": "deploy"}]
    files = {".kxm/agents/writer.yaml": build_agent(secrets=grants)}
    project.write_workflow(AGENT_STEP | {"secrets": grants}, agent_script=script, files=files)
    driver = project.spawn_kxm("run")
    wait_until(lambda: b"out <" in read_state_files() and b"err <" in read_state_files())
    project.create_marker("resume")
    assert driver.wait() == 0
    stored = read_state_files()
    assert b"out <[redacted]>" in stored and b"err <[redacted]>" in stored
    assert SECRET[:9].encode() not in stored and SECRET[9:].encode() not in stored


def test_an_event_stream_reads_as_actions_and_records_tokens(project):
    command = {"id": "1", "type": "command_execution", "command": "pytest -q"}
    events = [
        {"type": "item.started", "item": command},
        {
            "type": "item.completed",
            "item": {"type": "agent_message", "text": '{"outcome": "passed"}'},
        },
        {"type": "turn.completed", "usage": {"input_tokens": 120, "output_tokens": 7}},
    ]
    run = project.run_workflow(
        AGENT_STEP,
        agent_script="\n".join(f"printf '%s\\n' '{json.dumps(event)}'" for event in events),
        files={".kxm/harnesses.yaml": build_harnesses(output="codex")},
    )
    (call,) = run.history.attempts[0].calls
    assert (call.input_tokens, call.output_tokens, call.error_class) == (120, 7, None)
    output = project.run_kxm("runs", "logs", run.id).stdout
    assert "--- writer: actions\n  run pytest -q\n" in output and "turn.completed" not in output
    raw_output = project.run_kxm("runs", "logs", run.id, "--raw").stdout
    assert "turn.completed" in raw_output and "writer: actions" not in raw_output


def test_the_failure_class_is_recorded(project):
    script = """echo '{"error": {"class": "authentication", "message": "no key"}}'"""
    run = project.run_workflow(AGENT_STEP, agent_script=script)
    assert project.open_run(run.id).history.attempts[0].calls[0].error_class == "authentication"


def test_a_terminal_shows_each_members_latest_action_and_rings_at_the_end(project):
    script = "echo old; echo reading as $KXM_AGENT; wait_for_marker resume; print_outcome passed"
    panel = build_panel(
        "review", TO_TERMINAL, agents=("alpha", "beta"), assignments={"maxParallel": 2}
    )
    project.write_workflow(panel, agent_script=script)
    terminal = Terminal(project, "run")
    assert "\a" not in terminal.read_until(
        "alpha: reading as alpha\r\n       beta: reading as beta"
    )
    project.create_marker("resume")
    assert terminal.read_until("completed after").count("\a") == 1


def test_a_process_that_outlives_its_final_result_is_terminated(tmp_path, monkeypatch):
    monkeypatch.setattr(supervision, "EXIT_TIMEOUT_SECONDS", 0)
    chunks = []
    result = run_process(
        [sys.executable, "-uc", "import time; print('done'); time.sleep(600)"],
        cwd=tmp_path,
        environment=os.environ,
        on_stdout=chunks.append,
        has_final_result=lambda: b"".join(chunks) == b"done\n",
    )
    assert (result.status, result.succeeded, result.stdout) == ("finished", True, "done\n")
