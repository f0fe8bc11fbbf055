"""Conversation isolation, secret filtering and turn termination with default options."""

import json
from contextlib import ExitStack

from kxm_exec.base.directories import get_state_home
from kxm_exec.client import Agent, Hub
from kxm_exec.process import identify_process
from tests.support import wait_until
from tests.support.hubs import SIGNAL_SECRET, start_hub_thread
from tests.support.workers import (
    FLOW,
    SCRIPT_PRELUDE,
    read_stored_run,
    start_worker_process,
    start_worker_thread,
    wait_for_reply,
)


def send_request(peer, **fields):
    return peer.send_message("coordinator", **fields).body["message"]["id"]


def get_conversation_ids(fake_agents):
    return [call["options"]["--session-id"][0] for call in fake_agents.read_calls()]


def test_runs_senders_and_correlation_ids_have_separate_conversations(
    hub, fake_agents, working_directory
):
    fake_agents.set_script(
        f"{SCRIPT_PRELUDE}\nif run_id: post_checkpoint('build'); post_checkpoint('ship')\n"
        "print('Done.')"
    )
    alpha, beta = hub.register_agent("alpha"), hub.register_agent("beta")
    with start_worker_process(hub.url, working_directory):
        hub.start_run()
        hub.start_run()
        for peer, correlation_id in (alpha, None), (beta, None), (alpha, "ticket-2"), (alpha, None):
            wait_for_reply(peer, send_request(peer, correlationId=correlation_id))
    conversation_ids = get_conversation_ids(fake_agents)
    assert len(set(conversation_ids[:5])) == 5
    assert conversation_ids[5] == conversation_ids[2]


def test_shared_conversation_is_resumed_only_without_isolation(hub, fake_agents, working_directory):
    peer = hub.register_agent("asker")
    for is_isolated in False, True, False:
        with start_worker_thread(hub.url, working_directory, isolates_conversations=is_isolated):
            wait_for_reply(peer, send_request(peer))
    first, second, third = get_conversation_ids(fake_agents)
    assert first == third != second


def test_request_inherits_correlation_id_of_current_message(hub):
    coordinator, _ = hub.register_agent(), hub.register_agent("reviewer")
    run_id = hub.start_run()
    agent = Agent(Hub(hub.url), coordinator.id, coordinator.key, coordinator.get_inbox()[0]["id"])
    assert agent.send("reviewer", "Please review.").get("correlationId") == run_id


def test_hub_secrets_do_not_reach_harness_log_or_state(fake_agents, working_directory):
    new_secret = "a-value-added-at-the-restart"
    variables = {"SIGNAL_SECRET": SIGNAL_SECRET, "COPY": SIGNAL_SECRET, "HOOK": new_secret}
    with ExitStack() as worker_stack:
        with start_hub_thread(working_directory, [FLOW]) as first_hub:
            peer = first_hub.register_agent("asker")
            worker_context = start_worker_process(
                first_hub.url, working_directory, UNRELATED="kept", **variables
            )
            worker = worker_stack.enter_context(worker_context)
        definition = FLOW | {"id": "second", "signalSecretEnv": "HOOK"}
        settings = {"KXM_PORT": str(first_hub.port), "HOOK": new_secret}
        script = f"if turn == 1: raise SystemExit({new_secret!r})\n"
        script += f"wait_for_file(); print({new_secret!r})"
        fake_agents.set_script(f"{SCRIPT_PRELUDE}\n{script}")
        with start_hub_thread(working_directory, [FLOW, definition], **settings):
            send_request(peer, allowOffline=True)
            wait_until((fake_agents.directory / "holding").exists)
        (fake_agents.directory / "go").touch()
        [reply_path] = wait_until(lambda: list(get_state_home().rglob("answer-*.json")))
        wait_until(lambda: reply_path.read_bytes() != b'""')
        assert json.loads(reply_path.read_bytes()) == "[redacted]"
    assert "[redacted]" in worker.read_log() and new_secret not in worker.read_log()
    for call in fake_agents.read_calls():
        assert not call["environment"].keys() & variables.keys()
        assert call["environment"]["UNRELATED"] == "kept"


def test_rotated_token_terminates_harness_and_worker(fake_agents, working_directory):
    fake_agents.set_script(f"{SCRIPT_PRELUDE}\nwait_for_file()")
    with ExitStack() as first_hub_stack:
        first_hub = first_hub_stack.enter_context(start_hub_thread(working_directory, [FLOW]))
        with start_worker_process(first_hub.url, working_directory) as worker:
            first_hub.start_run()
            [call] = wait_until(fake_agents.read_calls)
            first_hub_stack.close()
            tokens = json.dumps({"product": "the-rotated-token-for-tests"})
            with start_hub_thread(
                working_directory, [FLOW], KXM_PORT=str(first_hub.port), KXM_PROJECT_TOKENS=tokens
            ):
                assert worker.wait(30) == 1
    assert identify_process(call["pid"]) is None
    assert "invalid_auth" in worker.read_log() and "KXM_AUTH_TOKEN" in worker.read_log()


def test_name_conflict_terminates_harness(hub, fake_agents, working_directory):
    fake_agents.set_script(f"{SCRIPT_PRELUDE}\nwait_for_file()")
    with start_worker_process(hub.url, working_directory):
        hub.start_run()
        [call] = wait_until(fake_agents.read_calls)
        hub.advance_clock(60_000, sweep=False)
        hub.register_agent("coordinator")
        wait_until(lambda: identify_process(call["pid"]) is None)


def test_cancelling_run_terminates_turn_on_earlier_prompt(hub, fake_agents, working_directory):
    fake_agents.set_script(f"{SCRIPT_PRELUDE}\npost_wait('build'); wait_for_file()")
    with start_worker_thread(hub.url, working_directory):
        run_id = hub.start_run()
        wait_until((fake_agents.directory / "holding").exists)
        assert hub.send_signal(run_id).status == 202
        assert (
            hub.request_as_admin("POST", f"/v1/workflows/{run_id}/cancel", reason="No.").status
            == 200
        )
        wait_until(lambda: identify_process(fake_agents.read_calls()[0]["pid"]) is None)
    assert (read_stored_run(hub, run_id)[0]["reason"], len(fake_agents.read_calls())) == (
        "operator_cancel",
        1,
    )
