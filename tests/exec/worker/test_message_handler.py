"""Message handling in a worker, against a real hub."""

import json
import math
import sys

import pytest

from kxm_compile.base import hub_text
from kxm_exec.base.directories import get_state_home
from kxm_exec.process import identify_process
from kxm_exec.worker import message_handler
from tests.support import EXAMPLES, wait_until, write_files
from tests.support.fake_agents import VENDORS
from tests.support.hub_commands import invoke_command
from tests.support.hubs import start_hub_thread
from tests.support.workers import (
    FLOW,
    SCRIPT_PRELUDE,
    read_stored_run,
    start_worker_thread,
    wait_for_log_lines,
    wait_for_reply,
)

FINISH_SCRIPT = "post_checkpoint('build'); post_checkpoint('ship'); print('Shipped.')"


def send_request(peer, content="Please review.", **fields):
    return peer.send_message("coordinator", content, **fields).body["message"]["id"]


def get_conversation_ids(fake_agents):
    return [call["options"].get("--session-id", [None])[0] for call in fake_agents.read_calls()]


@pytest.mark.parametrize("harness", VENDORS)
def test_peer_receives_final_message_and_conversation_is_resumed(
    hub, fake_agents, working_directory, harness
):
    peer = hub.register_agent("asker")
    with start_worker_thread(hub.url, working_directory, harness) as log:
        replies = [wait_for_reply(peer, send_request(peer, text)) for text in ("Café?", "And?")]
    assert replies == ["A reply."] * 2
    first, second = fake_agents.read_calls()
    assert first["prompt"].startswith("Café?\n")
    assert ("kxm workflow checkpoint" in first["prompt"]) == (harness == "pi")
    [conversation_id] = [
        path.name.removeprefix("conversation-")
        for path in working_directory.glob("*/conversation-*")
    ]
    assert conversation_id in second["argv"]
    assert not any("retrying" in line for line in log)


def test_harness_is_loaded_from_working_directory(hub, working_directory):
    definition = {"argv": ["sh", "-c", 'echo "$KXM_AGENT $0 $KXM_AGENT_KEY"', "{model}"]}
    write_files(
        working_directory,
        {
            ".kxm/harnesses.yaml": {
                "schema": "kxm.harnesses.v1",
                "harnesses": {"custom": definition},
            }
        },
    )
    peer = hub.register_agent("asker")
    with start_worker_thread(hub.url, working_directory, "custom", models=("m",)):
        assert wait_for_reply(peer, send_request(peer)) == "coordinator m [redacted]"


def test_example_coordinator_replies_to_peer(hub, working_directory):
    script = EXAMPLES / "webhook-workflows/scripted_coordinator.py"
    definition = {"argv": [sys.executable, str(script)]}
    write_files(
        working_directory,
        {
            ".kxm/harnesses.yaml": {
                "schema": "kxm.harnesses.v1",
                "harnesses": {"custom": definition},
            }
        },
    )
    peer = hub.register_agent("asker")
    with start_worker_thread(hub.url, working_directory, "custom"):
        assert (
            wait_for_reply(peer, send_request(peer))
            == "I am a script, and can only coordinate runs."
        )


def test_long_reply_is_truncated_in_middle_and_saved(hub, fake_agents, working_directory):
    fake_agents.set_script("print('Start' + '😀' * 40_000 + 'Verdict')")
    peer = hub.register_agent("asker")
    with start_worker_thread(hub.url, working_directory):
        reply = wait_for_reply(peer, send_request(peer))
    assert (reply[:6], reply[-8:]) == ("Start😀", "😀Verdict")
    assert 31_000 < hub_text.get_utf16_length(reply) <= 32_000
    [path] = get_state_home().rglob("reply-*.txt")
    assert str(path) in reply
    assert path.read_text(encoding="utf-8").strip() == "Start" + "😀" * 40_000 + "Verdict"


def test_queued_messages_are_handled_in_order_after_steer(hub, fake_agents, working_directory):
    with start_worker_thread(hub.url, working_directory):
        peer = hub.register_agent("asker")
    delivery_modes = {"one": "followUp", "two": "nextTurn", "now": "steer"}
    message_ids = [
        send_request(peer, text, delivery=mode, allowOffline=True)
        for text, mode in delivery_modes.items()
    ]
    with start_worker_thread(hub.url, working_directory):
        wait_for_reply(peer, message_ids[1])
    assert [call["prompt"][:3] for call in fake_agents.read_calls()] == ["now", "one", "two"]


@pytest.mark.parametrize("failure_code", ["raise SystemExit('Quota exceeded')", "pass"])
def test_failed_turn_sends_no_reply_and_blocks_no_other_message(
    hub, fake_agents, working_directory, failure_code
):
    fake_agents.set_script(f"if 'failing' in prompt: {failure_code}\nelse: print('Fine.')")
    peer = hub.register_agent("asker")
    with start_worker_thread(hub.url, working_directory) as log:
        failing_id = send_request(peer, "failing")
        wait_for_log_lines(log, f"retrying {failing_id}")
        assert wait_for_reply(peer, send_request(peer)) == "Fine."
        assert peer.get(f"/messages/{failing_id}").body["message"]["status"] == "delivered"


def test_run_survives_harness_failures(hub, fake_agents, working_directory):
    fake_agents.set_script(
        f"{SCRIPT_PRELUDE}\nif turn < 4: raise SystemExit('Quota exceeded')\n{FINISH_SCRIPT}"
    )
    with start_worker_thread(hub.url, working_directory, models=("a/best", "b/next")) as log:
        run_id = hub.start_run()
        wait_for_log_lines(log, "replied")
    run, journal = read_stored_run(hub, run_id)
    assert run["status"] == "completed"
    assert ["Quota exceeded" in entry["details"] for entry in journal] == [True]
    calls = fake_agents.read_calls()
    assert [call["options"]["--model"][0] for call in calls] == ["a/best", "b/next"] * 2
    assert ["was interrupted" in call["prompt"] for call in calls] == [False, True, True, True]


def test_failure_after_last_checkpoint_is_not_retried(hub, fake_agents, working_directory):
    fake_agents.set_script(
        f"{SCRIPT_PRELUDE}\n{FINISH_SCRIPT}\nraise SystemExit('Connection lost')"
    )
    with start_worker_thread(hub.url, working_directory) as log:
        run_id = hub.start_run()
        wait_for_log_lines(log, "replied")
    assert (read_stored_run(hub, run_id)[0]["status"], len(fake_agents.read_calls())) == (
        "completed",
        1,
    )


def test_agent_that_stops_early_is_prompted_to_continue(hub, fake_agents, working_directory):
    fake_agents.set_script(
        f"{SCRIPT_PRELUDE}\nif turn % 3 == 0: post_checkpoint('build' if turn == 3 else 'ship')"
    )
    with start_worker_thread(hub.url, working_directory) as log:
        run_id = hub.start_run()
        wait_for_log_lines(log, "replied")
    assert read_stored_run(hub, run_id)[0]["status"] == "completed"
    assert "still at the stage `ship`" in fake_agents.read_calls()[-1]["prompt"]


def test_three_stalled_turns_fail_run(hub, fake_agents, working_directory):
    with start_worker_thread(hub.url, working_directory) as log:
        run_id = hub.start_run()
        wait_for_log_lines(log, "replied")
    run, journal = read_stored_run(hub, run_id)
    assert (run["status"], run["reason"], len(fake_agents.read_calls())) == (
        "failed",
        "early_reply",
        3,
    )
    assert "no progress at build" in journal[0]["summary"]
    assert journal[0]["details"] == "A reply."


def test_billed_failures_stop_retries_and_preserve_run(hub, fake_agents, working_directory):
    fake_agents.set_script(
        "if 'webhook:' in prompt: raise SystemExit('Context too long')\nprint('Fine.')"
    )
    with start_worker_thread(hub.url, working_directory) as log:
        run_id, peer = hub.start_run(), hub.register_agent("asker")
        wait_for_log_lines(log, "stopped retrying")
        wait_for_reply(peer, send_request(peer))
    assert len(fake_agents.read_calls()) == 5 + 1
    assert "stopped retrying after 5 failed turns" in invoke_command("workflow", "list").stdout
    assert "Context too long" in invoke_command("workflow", "get", run_id).stdout

    fake_agents.set_script(SCRIPT_PRELUDE + FINISH_SCRIPT)
    with start_worker_thread(hub.url, working_directory) as log:
        wait_for_log_lines(log, "replied")
    assert read_stored_run(hub, run_id)[0]["status"] == "completed"
    assert "stopped retrying" not in invoke_command("workflow", "list").stdout


def test_empty_replies_stop_retries(hub, fake_agents, working_directory):
    fake_agents.set_script("pass")
    with start_worker_thread(hub.url, working_directory, "codex") as log:
        send_request(hub.register_agent("asker"))
        wait_for_log_lines(log, "stopped retrying")
    assert len(fake_agents.read_calls()) == 5


def test_unbilled_failures_are_retried_without_limit(hub, fake_agents, working_directory):
    fake_agents.set_script(
        f"{SCRIPT_PRELUDE}\nif turn < 7: raise SystemExit('Quota exceeded')\n{FINISH_SCRIPT}"
    )
    with start_worker_thread(hub.url, working_directory, "codex") as log:
        run_id = hub.start_run()
        wait_for_log_lines(log, "replied")
    assert read_stored_run(hub, run_id)[0]["status"] == "completed"


@pytest.mark.parametrize(
    ("max_unbilled_ms", "summary"), [(math.inf, "still retrying"), (-1, "stopped retrying")]
)
def test_persistent_failure_is_notified(
    fake_agents, working_directory, monkeypatch, max_unbilled_ms, summary
):
    monkeypatch.setattr(message_handler, "MAX_UNBILLED_FAILURE_MS", max_unbilled_ms)
    settings = {"schema": "kxm.runtime.v1", "notify": [{"argv": ["sh", "-c", "cat >> events"]}]}
    write_files(working_directory, {".kxm/runtime.yaml": settings})
    fake_agents.set_script("raise SystemExit('Not logged in')")
    with (
        start_hub_thread(working_directory, [FLOW]) as hub,
        start_worker_thread(hub.url, working_directory, "codex"),
    ):
        hub.start_run()
        wait_until(lambda: hub.find_log_lines("notification_sent"))
    event = json.loads((working_directory / "events").read_text())
    assert (event["event"], event["reason"]) == ("blocked", "harness_failed")
    assert summary in event["detail"] and "Not logged in" in event["detail"]


def test_harness_receives_current_step_variables(hub, fake_agents, working_directory):
    fake_agents.set_script(f"{SCRIPT_PRELUDE}\npost_checkpoint('build' if turn == 1 else 'ship')")
    with start_worker_thread(hub.url, working_directory) as log:
        hub.start_run()
        wait_for_log_lines(log, "replied")
    names = "KXM_STEP", "KXM_ATTEMPT", "KXM_OUTCOMES"
    step_variables = [
        [call["environment"][name] for name in names] for call in fake_agents.read_calls()
    ]
    assert step_variables == [[stage, "1", "passed,warning,failed"] for stage in ("build", "ship")]


@pytest.mark.parametrize("resumes_conversations", [True, False])
def test_resumed_run_receives_initial_prompt(
    hub, fake_agents, working_directory, resumes_conversations
):
    fake_agents.set_script(
        f"{SCRIPT_PRELUDE}\npost_wait('build') if turn == 1 else post_checkpoint('ship')"
    )
    with start_worker_thread(
        hub.url,
        working_directory,
        isolates_conversations=True,
        resumes_conversations=resumes_conversations,
    ) as log:
        run_id = hub.start_run({"task": "the migration"})
        wait_for_log_lines(log, "replied")
    hub.send_signal(run_id)
    with start_worker_thread(
        hub.url,
        working_directory,
        isolates_conversations=True,
        resumes_conversations=resumes_conversations,
    ) as log:
        wait_for_log_lines(log, "replied")
    assert read_stored_run(hub, run_id)[0]["status"] == "completed"
    first, second = get_conversation_ids(fake_agents)
    assert (first == second, bool(first)) == (True, resumes_conversations)
    assert ("Do the migration." in fake_agents.read_calls()[1]["prompt"]) != resumes_conversations


def test_signal_during_turn_starts_separate_turn(hub, fake_agents, working_directory):
    fake_agents.set_script(
        f"{SCRIPT_PRELUDE}\nif turn == 1: post_wait('build'); wait_for_file()\n"
        "else: post_checkpoint('ship')"
    )
    with start_worker_thread(hub.url, working_directory):
        run_id = hub.start_run()
        wait_until(lambda: hub.send_signal(run_id).status == 202)
        (fake_agents.directory / "go").touch()
        wait_until(lambda: len(hub.find_log_lines("message_replied")) == 2)
    assert (read_stored_run(hub, run_id)[0]["status"], len(fake_agents.read_calls())) == (
        "completed",
        2,
    )


def test_timeout_notice_reaches_agent(hub, fake_agents, working_directory):
    fake_agents.set_script(f"{SCRIPT_PRELUDE}\nif turn == 1: post_wait('build', timeoutMs=20_000)")
    with start_worker_thread(hub.url, working_directory) as log:
        hub.start_run()
        wait_for_log_lines(log, "replied")
        hub.advance_clock(21_000)
        wait_until(lambda: len(hub.find_log_lines("message_replied")) == 2)
    assert "timed out" in fake_agents.read_calls()[1]["prompt"]


@pytest.mark.parametrize(("is_isolated", "conversation_count"), [(True, 2), (False, 1)])
def test_isolation_gives_each_run_separate_conversation(
    hub, fake_agents, working_directory, is_isolated, conversation_count
):
    fake_agents.set_script(SCRIPT_PRELUDE + FINISH_SCRIPT)
    with start_worker_thread(hub.url, working_directory, isolates_conversations=is_isolated):
        hub.start_run()
        hub.start_run()
        wait_until(lambda: len(hub.find_log_lines("message_replied")) == 2)
    assert len(set(get_conversation_ids(fake_agents))) == conversation_count


def test_only_fresh_start_discards_conversation(hub, fake_agents, working_directory):
    peer = hub.register_agent("asker")
    for is_fresh_start in (False, False, True):
        with start_worker_thread(hub.url, working_directory, fresh_start=is_fresh_start):
            wait_for_reply(peer, send_request(peer))
    first, second, third = get_conversation_ids(fake_agents)
    assert first == second != third


def test_lost_conversation_is_replaced(hub, fake_agents, working_directory):
    peer = hub.register_agent("asker")
    with start_worker_thread(hub.url, working_directory, "claude"):
        wait_for_reply(peer, send_request(peer))
        next(fake_agents.directory.glob("conversation-*")).unlink()
        assert [wait_for_reply(peer, send_request(peer)) for _ in range(2)] == ["A reply."] * 2
    resumed = ["--resume" in call["options"] for call in fake_agents.read_calls()]
    assert resumed == [False, True, False, True]


def test_cancelling_run_terminates_harness(hub, fake_agents, working_directory):
    fake_agents.set_script(f"{SCRIPT_PRELUDE}\nwait_for_file()")
    with start_worker_thread(hub.url, working_directory) as log:
        run_id = hub.start_run()
        [call] = wait_until(fake_agents.read_calls)
        assert (
            hub.request_as_admin("POST", f"/v1/workflows/{run_id}/cancel", reason="No.").status
            == 200
        )
        wait_for_log_lines(log, "stopped work")
        assert identify_process(call["pid"]) is None


def test_agent_can_reply_directly(hub, fake_agents, working_directory):
    reply_code = (
        "post_to_hub(f'/messages/{os.environ[\"KXM_MESSAGE_ID\"]}/reply', content='Direct reply.')"
    )
    fake_agents.set_script(f"{SCRIPT_PRELUDE}\n{reply_code}\nprint('Sent.')")
    peer = hub.register_agent("asker")
    with start_worker_thread(hub.url, working_directory):
        assert [wait_for_reply(peer, send_request(peer)) for _ in range(2)] == ["Direct reply."] * 2
    assert len(fake_agents.read_calls()) == 2
