"""Deadlines and leases are measured in hub uptime, independently of the system clock."""

import sqlite3
from contextlib import closing, contextmanager
from datetime import datetime

import pytest

from tests.support import build_hub_definition, build_stage, wait_until, write_files
from tests.support.hubs import start_hub_process

HOUR_MS = 3_600_000
DAY_MS = 24 * HOUR_MS
DEFINITIONS = [build_hub_definition(build_stage("work"), signalSecretEnv="SIGNAL_SECRET")]
SITECUSTOMIZE = """
import pathlib, time

def shift_clock(name):
    read_clock, path = getattr(time, name), pathlib.Path(__file__).with_name(name)
    setattr(time, name, lambda: read_clock() + int(path.read_text()) * 1_000_000)

shift_clock("time_ns")
shift_clock("monotonic_ns")
"""


def set_clock_offset(directory, name, offset_ms):
    write_files(directory, {"clock/new": str(offset_ms)})
    (directory / "clock/new").replace(directory / "clock" / name)


def set_clocks(hub, system_ms, elapsed_ms=0):
    hub.skew_ms = system_ms
    set_clock_offset(hub.directory, "monotonic_ns", elapsed_ms)
    set_clock_offset(hub.directory, "time_ns", system_ms)


@contextmanager
def start_hub_with_fake_clocks(directory, system_ms=0):
    files = {"sitecustomize.py": SITECUSTOMIZE, "time_ns": str(system_ms), "monotonic_ns": "0"}
    write_files(directory / "clock", files)
    with start_hub_process(directory, DEFINITIONS, PYTHONPATH=str(directory / "clock")) as hub:
        hub.skew_ms = system_ms
        yield hub


def create_deadlines(hub):
    """Return the coordinator, a waiting run, an unanswered run and an unanswered peer message."""
    agent, waiting_id, running_id = hub.register_agent(), hub.start_run(), hub.start_run()
    agent.post_wait(waiting_id, "work", timeoutMs=HOUR_MS)
    hub.register_agent("peer")
    return agent, waiting_id, running_id, agent.send_message("peer").body["message"]["id"]


def assert_nothing_expired(hub, agent, waiting_id, running_id, message_id):
    agent.hub = hub
    waiting_run = agent.get_run(waiting_id)
    assert waiting_run["status"] == "waiting"
    deadline = datetime.fromisoformat(waiting_run["waiting"]["expiresAt"])
    assert deadline.timestamp() * 1000 - hub.get_time_ms() == pytest.approx(
        HOUR_MS, abs=HOUR_MS / 10
    )
    assert running_id in [message["workflowRunId"] for message in agent.get_inbox()]
    assert agent.get(f"/messages/{message_id}").body["message"]["status"] == "queued"
    assert hub.send_signal(waiting_id).body["completed"]


@pytest.mark.parametrize("stop_method", ["terminate", "kill"])
def test_downtime_does_not_count(tmp_path, stop_method):
    with start_hub_with_fake_clocks(tmp_path) as hub:
        deadlines = create_deadlines(hub)
        getattr(hub.process, stop_method)()
    with start_hub_with_fake_clocks(tmp_path, 30 * DAY_MS) as hub:
        assert_nothing_expired(hub, *deadlines)


def test_downtime_before_the_migration_does_not_count(tmp_path):
    with start_hub_with_fake_clocks(tmp_path) as hub:
        deadlines = create_deadlines(hub)
    with closing(sqlite3.connect(tmp_path / ".kxm/state/hub.db")) as store, store:
        store.execute("UPDATE metadata SET uptime_ms = NULL")
    with start_hub_with_fake_clocks(tmp_path, 30 * DAY_MS) as hub:
        assert_nothing_expired(hub, *deadlines)


@pytest.mark.parametrize("system_ms", [30 * DAY_MS, -30 * DAY_MS])
def test_clock_change_expires_nothing(tmp_path, system_ms):
    with start_hub_with_fake_clocks(tmp_path) as hub:
        deadlines = create_deadlines(hub)
        set_clocks(hub, system_ms)
        peers = deadlines[0].get("/agents").body["agents"]
        assert [peer["presence"] for peer in peers] == ["online", "online"]
        assert_nothing_expired(hub, *deadlines)


def test_leases_and_waits_expire_after_the_clock_moves_backward(tmp_path):
    with start_hub_with_fake_clocks(tmp_path) as hub:
        agent, waiting_id, _, _ = create_deadlines(hub)
        set_clocks(hub, -HOUR_MS, elapsed_ms=HOUR_MS + 1000)
        assert hub.register_agent("peer")
        assert agent.get_run(waiting_id)["reason"] == "wait_timeout"


def test_uptime_before_a_kill_counts(tmp_path):
    with start_hub_with_fake_clocks(tmp_path) as hub:
        agent, waiting_id, _, _ = create_deadlines(hub)
        set_clocks(hub, HOUR_MS // 2, elapsed_ms=HOUR_MS // 2)
        wait_until(lambda: hub.request("GET", "/health").body["agents"] == 0)
        hub.process.kill()
    with start_hub_with_fake_clocks(tmp_path, DAY_MS) as agent.hub:
        assert agent.get_run(waiting_id)["status"] == "waiting"
        set_clocks(agent.hub, DAY_MS + HOUR_MS * 2 // 3, elapsed_ms=HOUR_MS * 2 // 3)
        assert agent.get_run(waiting_id)["reason"] == "wait_timeout"


def test_reply_is_retained_through_downtime(tmp_path):
    with start_hub_with_fake_clocks(tmp_path) as hub:
        agent, peer = hub.register_agent(), hub.register_agent("peer")
        message_id = agent.send_message("peer").body["message"]["id"]
        peer.send_reply(message_id, "Approved.")
    with start_hub_with_fake_clocks(tmp_path, 30 * DAY_MS) as agent.hub:
        assert agent.get(f"/messages/{message_id}").status == 200
