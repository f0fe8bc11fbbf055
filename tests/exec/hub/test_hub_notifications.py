"""The hub's notifications, delivered to real commands and a loopback server."""

import json

import pytest

from kxm_exec.hub.http import notifier
from tests.support import wait_until, write_files
from tests.support.hubs import start_hub_thread
from tests.support.mock_server import start_mock_server
from tests.support.workers import FLOW

APPEND_COMMAND = {"argv": ["sh", "-c", "cat >> events"]}


@pytest.fixture(autouse=True)
def _poll_quickly(monkeypatch):
    monkeypatch.setattr(notifier, "POLL_SECONDS", 0.02)


def write_targets(directory, *targets):
    write_files(
        directory, {".kxm/runtime.yaml": {"schema": "kxm.runtime.v1", "notify": [*targets]}}
    )


def read_events(directory):
    return list(map(json.loads, (directory / "events").read_text(encoding="utf-8").splitlines()))


def wait_for_deliveries(hub, count):
    wait_until(lambda: len(hub.find_log_lines("notification_sent")) == count)


def test_events_are_sent_while_other_target_hangs(working_directory):
    hanging_command = {"argv": ["sh", "-c", "until test -e done; do sleep 0.05; done"]}
    write_targets(working_directory, hanging_command, APPEND_COMMAND)
    with start_hub_thread(working_directory, [FLOW]) as hub:
        agent = hub.register_agent()
        hub.request_as_admin("POST", f"/v1/workflows/{hub.start_run()}/cancel", reason="No.")
        run_id = hub.start_run()
        agent.post_wait(run_id, "build")
        hub.send_signal(run_id)
        agent.post_checkpoint(run_id, "ship")
        hub.start_run()
        agent.send_reply(agent.get_inbox()[-1]["id"])
        wait_for_deliveries(hub, 3)
        (working_directory / "done").touch()
        wait_for_deliveries(hub, 6)
    waiting, completed, failed = read_events(working_directory)
    assert (waiting["event"], waiting["runId"], waiting["step"]) == ("waiting", run_id, "build")
    assert f"kxm gate signal {run_id} ci passed" in waiting["command"]
    assert (completed["event"], completed["attempt"]) == ("completed", 1)
    assert (failed["event"], failed["reason"]) == ("failed", "early_reply")
    assert failed["detail"] == "the coordinator replied before the run ended"


def test_failed_delivery_is_repeated_after_restart(working_directory):
    write_targets(working_directory, {"urlEnv": "CHAT_URL", "on": ["waiting"]})
    statuses = [500]
    with start_mock_server(lambda _: (statuses[-1], {}, {})) as server:
        url = f"{server.url}/a-secret-path"
        with start_hub_thread(working_directory, [FLOW], CHAT_URL=url) as hub:
            hub.register_agent().post_wait(hub.start_run(), "build")
            [line, *_] = wait_until(lambda: hub.find_log_lines("notification_failed"))
            assert "500" in line["cause"] and "a-secret-path" not in line["cause"]
        statuses.append(200)
        with start_hub_thread(working_directory, [FLOW], CHAT_URL=url) as hub:
            hub.advance_clock(61_000)
            wait_for_deliveries(hub, 1)


def test_reload_applies_only_valid_targets(working_directory):
    with start_hub_thread(working_directory, [FLOW]) as hub:
        write_targets(working_directory, APPEND_COMMAND)
        assert hub.request_as_admin("POST", "/v1/reload").status == 200
        write_targets(working_directory, {"on": ["never"]})
        assert hub.request_as_admin("POST", "/v1/reload").error == (422, "reload_failed")
        hub.register_agent().post_wait(hub.start_run(), "build")
        wait_for_deliveries(hub, 1)
