"""Group commit: acknowledged requests survive a crash, and failed ones store nothing."""

import asyncio
import json
import random
import sqlite3
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from http.client import HTTPException

import psutil
import pytest

from kxm_exec.hub.services import message_queue
from kxm_exec.queries import hub_runs
from tests.support import build_hub_definition, build_stage
from tests.support.hubs import start_hub_process

DEFINITIONS = [
    build_hub_definition(build_stage("a"), build_stage("b"), signalSecretEnv="SIGNAL_SECRET")
]


def test_acknowledged_requests_survive_twenty_kills_exactly_once(tmp_path):
    run_ids_by_delivery, signaled_ids, unacknowledged_ids, agent, rng = (
        {},
        set(),
        set(),
        None,
        random.Random(20),
    )

    def send_requests(hub, name, progress):
        with suppress(OSError, HTTPException):
            for number in range(10_000):
                delivery_id = f"{name}-{number}"
                unacknowledged_ids.add(delivery_id)
                run_ids_by_delivery[delivery_id] = run_id = hub.start_run(delivery=delivery_id)
                unacknowledged_ids.remove(delivery_id)
                assert agent.post_wait(run_id, "a").status == 202
                assert hub.send_signal(run_id, delivery=delivery_id).status == 202
                signaled_ids.add(run_id)
                progress.release()

    for restart_index in range(20):
        with start_hub_process(tmp_path, DEFINITIONS) as hub, ThreadPoolExecutor(6) as pool:
            agent = agent or hub.register_agent()
            agent.hub, progress = hub, threading.Semaphore(0)
            workers = [
                pool.submit(send_requests, hub, f"{restart_index}-{index}", progress)
                for index in range(6)
            ]
            has_progressed = all(progress.acquire(timeout=60) for _ in range(rng.randint(1, 20)))
            hub.process.kill()
            assert not any(worker.result() for worker in workers) and has_progressed

    with start_hub_process(tmp_path, DEFINITIONS) as hub:
        agent.hub = hub
        for delivery_id in unacknowledged_ids:
            run_ids_by_delivery[delivery_id] = hub.deliver_webhook(delivery=delivery_id).body[
                "runId"
            ]
        for delivery_id, run_id in run_ids_by_delivery.items():
            assert hub.deliver_webhook(delivery=delivery_id).body["runId"] == run_id
            if run_id in signaled_ids:
                assert hub.send_signal(run_id, delivery=delivery_id).body["duplicate"]
        prompt_counts = Counter(message["workflowRunId"] for message in agent.get_inbox())
    runs = hub_runs.list_runs(tmp_path / ".kxm", finished_limit=10**6)
    assert sorted((run["deliveryId"], run["id"]) for run in runs) == sorted(
        run_ids_by_delivery.items()
    )
    for run in runs:
        receipt_count = len(run.get("signalReceipts", ()))
        assert (run["id"] in signaled_ids) <= receipt_count == run["stages"][0]["attempts"] <= 1
        assert prompt_counts[run["id"]] == 1 + receipt_count


@pytest.mark.skipif(not hasattr(psutil.Process, "rlimit"), reason="needs Linux's prlimit")
def test_failed_commit_has_no_effect(tmp_path):
    with start_hub_process(tmp_path, DEFINITIONS) as hub:
        process = psutil.Process(hub.process.pid)
        original_limits = process.rlimit(psutil.RLIMIT_FSIZE)
        agent, run_id = hub.register_agent(), hub.start_run()
        agent.post_checkpoint(run_id, "a")
        log_size = (tmp_path / ".kxm/state/hub.db-wal").stat().st_size
        process.rlimit(psutil.RLIMIT_FSIZE, (log_size, original_limits[1]))
        assert hub.deliver_webhook(delivery="d").error == (503, "storage_unavailable")
        assert agent.post_checkpoint(run_id, "b").body["error"] == (
            "the hub's store is unavailable; its log names the cause"
        )
        with pytest.raises(AssertionError, match="503"):
            hub.register_agent("alpha")
        assert hub.request("GET", "/ready").status == 503
        assert hub.request("GET", "/health").body == {"ok": True, "agents": 1}
        assert agent.get_run(run_id)["currentStage"] == "b" and len(agent.get_inbox()) == 1
        assert not (tmp_path / ".kxm/assets").exists()
        process.rlimit(psutil.RLIMIT_FSIZE, original_limits)
        assert [hub.request("GET", "/ready").status for _ in range(2)][-1] == 200
        assert hub.deliver_webhook(delivery="d").status == 202 and hub.register_agent("alpha")
        assert "kxm_webhooks_accepted_total 2.0\n" in hub.request_as_admin("GET", "/metrics").body
    events = [
        json.loads(line)["event"] for line in (tmp_path / "hub.log").read_bytes().splitlines()
    ]
    assert "store_failed" in events and "workflow_completed" not in events


def test_exception_between_two_writes_stores_neither(start_hub, monkeypatch):
    hub = start_hub()
    agent = hub.register_agent()
    with monkeypatch.context() as patch:
        patch.setattr(message_queue, "enqueue_message", lambda *_: {}["request content"])
        assert hub.deliver_webhook(delivery="d").error == (500, "internal_error")
    assert agent.get("/workflows").body == {"runs": []}
    assert hub.find_log_lines("internal_error") and "request content" not in json.dumps(hub.lines)
    assert hub.deliver_webhook(delivery="d").status == 202


def test_failed_sweep_fails_no_concurrent_request(start_hub, monkeypatch):
    hub = start_hub()
    monkeypatch.setattr(hub.server.hub.store.deliveries, "delete_oldest", lambda: 1 / 0)

    async def sweep_during_request():
        async def send_request():
            return await hub.server.committer.submit_job(lambda: "result")

        jobs = hub.server.sweep_until_idle(), send_request()
        return await asyncio.gather(*jobs, return_exceptions=True)

    error, result = asyncio.run_coroutine_threadsafe(sweep_during_request(), hub.loop).result()
    assert (error.code, result) == ("internal_error", "result")


def test_no_query_scans_a_whole_table(start_hub_with_run):
    hub, agent, run_id = start_hub_with_run(source="jira")
    queries = set()
    hub.server.hub.store.session.connection.set_trace_callback(queries.add)
    hub.register_agent("alpha").send_message("coordinator", idempotencyKey="k")
    agent.post_checkpoint(run_id, "work", "failed")
    for path in (
        "/workflows",
        "/agents?includeOffline=true",
        "/improvements",
        f"/workflows/{run_id}",
    ):
        assert agent.get(path).status == 200
    agent.get_inbox()
    for _ in range(2):
        hub.advance_clock(8 * 86_400_000)
    with closing(sqlite3.connect(hub.directory / ".kxm/state/hub.db")) as store:
        plan_steps = {
            row[3] for query in set(queries) for row in store.execute(f"EXPLAIN QUERY PLAN {query}")
        }
    assert len(plan_steps) > 12
    scan_steps = [step for step in plan_steps if step.startswith(("SCAN", "USE TEMP"))]
    assert scan_steps == ["SCAN agents USING INDEX agents_online"]


def test_start_is_invisible_until_its_commit_returns(start_hub, monkeypatch):
    hub = start_hub()
    agent, store = hub.register_agent(), hub.server.hub.store
    commit_started, commit_released = threading.Event(), threading.Event()
    commit = store.commit

    def commit_when_released():
        if store.session.last_seq:  # The periodic sweep also commits, but generates no id.
            commit_started.set()
            commit_released.wait(60)
        commit()

    monkeypatch.setattr(store, "commit", commit_when_released)
    with ThreadPoolExecutor(3) as pool:
        start = pool.submit(hub.deliver_webhook, delivery="d")
        assert commit_started.wait(60)
        duplicate, inbox = (
            pool.submit(hub.deliver_webhook, delivery="d"),
            pool.submit(agent.get_inbox),
        )
        assert hub.deliver_webhook(secret="a-wrong-secret").status == 401
        early_results = [
            future for future in (start, duplicate, inbox) if future.done()
        ] + hub.find_log_lines("workflow_started")
        commit_released.set()
    assert early_results == []
    assert (start.result().status, duplicate.result().status, len(inbox.result())) == (202, 200, 1)
