"""Several hubs on one database."""

import json
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import pytest

from kxm_exec.base.database_url import read_database_url
from kxm_exec.hub.model.listing import RunFilter
from kxm_exec.hub.store.opening import open_postgres_store
from kxm_exec.queries.planes import Planes
from tests.support import build_hub_definition, build_stage, wait_until
from tests.support.hub_commands import invoke_command, invoke_json_command
from tests.support.hubs import (
    RegisteredAgent,
    start_hub_thread,
)
from tests.support.postgres import PASSWORD, run_query
from tests.support.servers import find_server_program

FLOW = build_hub_definition(build_stage("work"), signalSecretEnv="SIGNAL_SECRET")


@pytest.fixture
def start_hubs(database_url, working_directory, monkeypatch):
    """A function that starts two hubs on the test's database."""
    monkeypatch.setenv("KXM_DATABASE_URL", database_url)
    with ExitStack() as stack:
        yield lambda definition=FLOW, **settings: [
            stack.enter_context(start_hub_thread(working_directory, [definition], **settings))
            for _ in range(2)
        ]


@contextmanager
def open_event_stream(hub, agent):
    """Yield an iterator over the data of the agent's events, after its `ready` event."""
    with closing(hub.connect()) as connection:
        connection.request("GET", f"/v1/events?agentId={agent.id}", headers=agent.headers)
        lines = connection.getresponse()
        events = (json.loads(line[5:]) for line in lines if line.startswith(b"data:"))
        next(events)
        yield events


def test_concurrent_first_starts_migrate_once(database_url):
    url = read_database_url({"KXM_DATABASE_URL": database_url})
    with ThreadPoolExecutor(6) as executor:
        for store in executor.map(open_postgres_store, [url] * 6):
            store.close()
    assert run_query(database_url, "SELECT version FROM schema_version") == [(1,)]


def test_events_from_all_processes_arrive_in_order(start_hubs):
    hubs = start_hubs()
    sender, recipient = hubs[0].register_agent("alpha"), hubs[1].register_agent("beta")
    senders = [RegisteredAgent(hub, sender.id, sender.key) for hub in hubs]
    with open_event_stream(hubs[1], recipient) as events:
        ids = [senders[n % 2].send_message("beta").body["message"]["id"] for n in range(20)]
        assert [next(events)["message"]["id"] for _ in ids] == ids
        for number, message_id in enumerate(ids):
            senders[number % 2].delete(f"/messages/{message_id}")
        cancellations = [next(events) for _ in ids]
    assert {event["type"] for event in cancellations} == {"cancelled"}
    assert [event["message"]["id"] for event in cancellations] == ids


def test_starting_process_keeps_agents_online(start_hubs):
    start_hubs()[0].register_agent()
    assert start_hubs()[0].request("GET", "/health").body["agents"] == 1


def test_reload_reaches_other_processes(start_hubs, working_directory):
    path = working_directory / "hub.json"
    path.write_text(json.dumps([FLOW]))
    first, second = start_hubs(KXM_WEBHOOK_WORKFLOWS="", KXM_WEBHOOK_WORKFLOWS_FILE=str(path))
    first.register_agent()
    path.write_text(json.dumps([FLOW | {"id": "renamed"}]))
    assert first.request_as_admin("POST", "/v1/reload", dryRun=False).status == 200
    wait_until(lambda: second.deliver_webhook(definition="renamed").status == 202)


def test_deadline_and_schedule_fire_once(start_hubs, database_url):
    hubs = start_hubs(FLOW | {"schedule": {"cron": "0 0 1 1 *"}})
    coordinator, run_id = hubs[0].register_agent(), hubs[1].start_run()
    coordinator.post_wait(run_id, "work", timeoutMs=60_000)
    run_query(database_url, "UPDATE schedules SET next_ms = 0")
    with ThreadPoolExecutor() as executor:
        list(executor.map(lambda hub: hub.advance_clock(61_000), hubs))
    assert coordinator.get_run(run_id)["status"] == "failed"
    counts = Counter(line["event"] for hub in hubs for line in hub.lines)
    assert (counts["workflow_failed"], counts["workflow_started"]) == (1, 2)


def test_one_run_for_each_subject(start_hubs):
    hubs = start_hubs(FLOW | {"subject": "{{task}}", "onConflict": "ignore"})
    hubs[0].register_agent()
    payload = {"task": "a\0b\1\2"}  # PostgreSQL's text type cannot store U+0000.
    with ThreadPoolExecutor(8) as executor:
        replies = list(executor.map(lambda hub: hub.deliver_webhook(payload), hubs * 8))
    assert Counter(reply.status for reply in replies) == {202: 1, 200: 15}


def test_lost_connection_gives_503_then_recovers(start_hubs, postgres_server):
    hub, _ = start_hubs()
    hub.register_agent()
    postgres_server.kill()
    try:
        assert hub.deliver_webhook().error == (503, "storage_unavailable")
        assert hub.request("GET", "/ready").status == 503
        assert PASSWORD not in invoke_command("workflow", "list").output + str(hub.lines)
    finally:
        postgres_server.start()
    assert hub.deliver_webhook().status == 202
    assert hub.request("GET", "/ready").body == {"ok": True, "storage": "postgresql"}


def test_migration_copies_whole_store(database_url, working_directory, monkeypatch):
    with start_hub_thread(working_directory, [FLOW]) as hub:
        agent = hub.register_agent()
        finished_id, waiting_id = hub.start_run(delivery="first"), hub.start_run()
        agent.post_checkpoint(finished_id, "work")
        agent.post_wait(waiting_id, "work")
    commands = [("workflow", "list"), ("workflow", "get", waiting_id), ("hub", "deliveries")]
    commands.append(("workflow", "stats"))
    expected = [invoke_json_command(*command) for command in commands]
    monkeypatch.setenv("KXM_DATABASE_URL", database_url)
    for table, row_count in invoke_json_command("hub", "migrate")["rows"].items():
        assert run_query(database_url, f"SELECT count(*) FROM {table}") == [(row_count,)]
    assert "database_not_empty" in invoke_command("--json", "hub", "migrate").output
    assert "pg_dump" in invoke_command("--dry-run", "backup").output
    (working_directory / ".kxm/state/hub.db").unlink()
    assert [invoke_json_command(*command) for command in commands] == expected
    with start_hub_thread(working_directory, [FLOW]) as hub:
        assert hub.deliver_webhook(delivery="first").body["runId"] == finished_id
        assert hub.send_signal(waiting_id).status in (200, 202)
        assert (
            RegisteredAgent(hub, agent.id, agent.key).get_run(waiting_id)["status"] == "completed"
        )


def test_dump_restores_store(start_hubs, database_url, postgres_server, monkeypatch):
    hub, _ = start_hubs()
    agent, run_id = hub.register_agent(), hub.start_run()
    agent.post_wait(run_id, "work")
    restored_url = postgres_server.create_database()
    dump = [find_server_program("pg_dump"), "--schema=kxm_hub", "--format=custom", database_url]
    restore = [find_server_program("pg_restore"), "--clean", "--if-exists", "--single-transaction"]
    subprocess.run([*restore, "-d", restored_url], input=subprocess.check_output(dump), check=True)
    monkeypatch.setenv("KXM_DATABASE_URL", restored_url)
    assert start_hubs()[0].send_signal(run_id).body["duplicate"] is False


def test_dashboard_queries_read_database(start_hubs):
    hub, _ = start_hubs(FLOW | {"subject": "{{task}}"})
    hub.register_agent()
    run_id = hub.start_run({"task": "SHOP-1"})
    source = Planes.discover(None).open_hub()
    page = source.list_runs(RunFilter(subject_text="shop"), None, 10)
    assert [run.header.id for run in page.runs] == [run_id]
    assert hub.request_as_admin("GET", f"/v1/workflows/{run_id}/activity").status == 200
