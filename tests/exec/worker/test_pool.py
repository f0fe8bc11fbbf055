"""Concurrency, takeover and the limits of a turn, against a real hub."""

import json
from contextlib import ExitStack

import pytest

from kxm_exec.process import identify_process
from kxm_exec.worker import service
from tests.support import wait_until, write_files
from tests.support.hubs import start_hub_thread
from tests.support.workers import (
    FLOW,
    SCRIPT_PRELUDE,
    create_repository,
    read_stored_run,
    start_worker_process,
    start_worker_thread,
    wait_for_log_lines,
    wait_for_reply,
)

FINISH_SCRIPT = "post_checkpoint('build'); post_checkpoint('ship')"


def wait_for_end(hub, run_id):
    wait_until(lambda: read_stored_run(hub, run_id)[0]["status"] in ("completed", "failed"))
    return read_stored_run(hub, run_id)[0]


def test_concurrency_limits_simultaneous_turns(hub, fake_agents, working_directory):
    fake_agents.set_script(f"{SCRIPT_PRELUDE}\nwait_for_file(); {FINISH_SCRIPT}")
    with start_worker_thread(hub.url, working_directory, concurrency=2):
        run_ids = [hub.start_run() for _ in range(3)]
        wait_until(lambda: len(fake_agents.read_calls()) == 2)
        assert len(hub.find_log_lines("lease_granted")) == 2
        (fake_agents.directory / "go").touch()
        assert [wait_for_end(hub, run_id)["status"] for run_id in run_ids] == ["completed"] * 3


def test_killed_worker_is_taken_over_in_same_worktree(hub, fake_agents, working_directory):
    repository = create_repository(working_directory)
    fake_agents.set_script(
        f"{SCRIPT_PRELUDE}\nif turn == 1: open('draft', 'w').close(); wait_for_file()\n"
        f"assert os.path.exists('draft'); {FINISH_SCRIPT}"
    )
    with start_worker_process(hub.url, working_directory, KXM_WORKDIR=str(repository)) as worker:
        run_id = hub.start_run()
        wait_until((fake_agents.directory / "holding").exists)
        with start_worker_thread(hub.url, repository):
            worker.kill()
            wait_until(lambda: identify_process(fake_agents.read_calls()[0]["pid"]) is None)
            hub.advance_clock(31_000)
            assert wait_for_end(hub, run_id)["status"] == "completed"
    assert len(hub.find_log_lines("worker_evicted")) == 1
    assert "was interrupted" in fake_agents.read_calls()[1]["prompt"]


def test_successor_on_other_host_receives_task(hub, fake_agents, working_directory, monkeypatch):
    fake_agents.set_script(
        f"{SCRIPT_PRELUDE}\npost_wait('build') if turn == 1 else post_checkpoint('ship')"
    )
    with start_worker_thread(hub.url, create_repository(working_directory / "first")) as log:
        run_id = hub.start_run({"task": "the migration"})
        wait_for_log_lines(log, "replied")
    hub.send_signal(run_id)
    monkeypatch.setenv("KXM_STATE_HOME", str(working_directory / "other-state"))
    with start_worker_thread(hub.url, create_repository(working_directory / "second")):
        assert wait_for_end(hub, run_id)["status"] == "completed"
    prompt = fake_agents.read_calls()[1]["prompt"]
    assert "Do the migration." in prompt and "lacks the run's earlier work" in prompt


def test_disconnected_pool_worker_stops_its_turn(fake_agents, working_directory, monkeypatch):
    monkeypatch.setattr(service, "RENEWAL_TIMEOUT_SECONDS", 0.5)
    monkeypatch.setattr(service, "RENEWAL_INTERVAL_SECONDS", 0.05)
    fake_agents.set_script(f"{SCRIPT_PRELUDE}\nwait_for_file()")
    with ExitStack() as workers:
        with start_hub_thread(working_directory, [FLOW]) as hub:
            for _ in range(2):
                workers.enter_context(start_worker_thread(hub.url, working_directory))
            hub.start_run()
            wait_until(fake_agents.read_calls)
        wait_until(lambda: identify_process(fake_agents.read_calls()[-1]["pid"]) is None)


def test_hung_turn_fails_its_run_and_frees_worker(hub, fake_agents, working_directory):
    fake_agents.set_script(f"{SCRIPT_PRELUDE}\nwait_for_file()")
    with start_worker_thread(hub.url, working_directory, turn_timeout_ms=200):
        run_ids = [hub.start_run() for _ in range(2)]
        assert [wait_for_end(hub, run_id)["reason"] for run_id in run_ids] == ["turn_timeout"] * 2
    assert not any(identify_process(call["pid"]) for call in fake_agents.read_calls())


def test_cost_is_recorded_and_limited(hub, fake_agents, working_directory):
    harnesses = {"custom": {"argv": ["echo", json.dumps({"outcome": "passed", "cost": 0.75})]}}
    settings = {"schema": "kxm.harnesses.v1", "harnesses": harnesses}
    write_files(working_directory, {".kxm/harnesses.yaml": settings})
    with start_worker_thread(hub.url, working_directory, "custom", max_cost=1):
        run = wait_for_end(hub, hub.start_run())
    assert (run["reason"], run["cost"]) == ("cost_limit", 1.5)


def test_claude_receives_remaining_budget(hub, fake_agents, working_directory):
    peer = hub.register_agent("asker")
    with start_worker_thread(hub.url, working_directory, "claude", max_cost=3):
        wait_for_reply(peer, peer.send_message("coordinator").body["message"]["id"])
    assert fake_agents.read_calls()[0]["options"]["--max-budget-usd"] == ["3.0000"]


@pytest.mark.parametrize(
    ("error", "second_model"),
    [("Invalid API key", "a/best"), ("Rate limit", "b/next"), ("Unexpected", "b/next")],
)
def test_fallback_depends_on_error_class(hub, fake_agents, working_directory, error, second_model):
    fake_agents.set_script(
        f"{SCRIPT_PRELUDE}\nif turn == 1: raise SystemExit({error!r})\n{FINISH_SCRIPT}"
    )
    with start_worker_thread(hub.url, working_directory, models=("a/best", "b/next")):
        wait_for_end(hub, hub.start_run())
    assert fake_agents.read_calls()[1]["options"]["--model"] == [second_model]


def test_secret_that_reload_adds_is_withheld(fake_agents, working_directory, monkeypatch):
    secret = "a-value-that-the-reload-adds"
    monkeypatch.setenv("HOOK", secret)
    path = write_files(working_directory, {"hub.json": [FLOW]}) / "hub.json"
    settings = {
        "KXM_WEBHOOK_WORKFLOWS": "",
        "KXM_WEBHOOK_WORKFLOWS_FILE": str(path),
        "HOOK": secret,
    }
    with (
        start_hub_thread(working_directory, [FLOW], **settings) as hub,
        start_worker_thread(hub.url, working_directory),
    ):
        peer = hub.register_agent("asker")
        for definition in FLOW, FLOW | {"signalSecretEnv": "HOOK"}:
            write_files(working_directory, {"hub.json": [definition]})
            assert hub.request_as_admin("POST", "/v1/reload").status == 200
            wait_for_reply(peer, peer.send_message("coordinator").body["message"]["id"])
        assert not hub.find_log_lines("agent_resumed")
    assert ["HOOK" in call["environment"] for call in fake_agents.read_calls()] == [True, False]
