"""A transaction's buffered inserts are visible to its own reads, and to nothing else."""

import asyncio

import pytest

from kxm_exec.hub.model.errors import HttpError
from kxm_exec.hub.model.records import WebhookDelivery
from kxm_exec.hub.services.starts import DeliveryHandler


def run_in_one_transaction(hub, operation):
    async def submit_job():
        return await hub.server.committer.submit_job(operation)

    return asyncio.run_coroutine_threadsafe(submit_job(), hub.loop).result()


def start_run(hub, delivery_id, body, subject):
    context = hub.server.hub
    delivery = WebhookDelivery(delivery_id, body, {"task": subject}, is_provider_signed=True)
    return DeliveryHandler(context, context.endpoints.definitions["flow"], delivery).start_run()


def test_deliveries_in_one_transaction_are_deduplicated(start_hub):
    hub = start_hub(source="github", subject="{{task}}")

    def start_runs():
        first = start_run(hub, "1", b"1", "A")
        assert start_run(hub, "1", b"1", "")["runId"] == first["runId"]
        second = start_run(hub, "2", b"2", "B")
        assert start_run(hub, "3", b"3", "B")["runId"] == second["runId"]
        third = start_run(hub, "4", b"4", "C")
        with pytest.raises(HttpError, match="another delivery id"):
            start_run(hub, "5", b"4", "D")
        return [response["runId"] for response in (first, second, third)]

    run_ids = run_in_one_transaction(hub, start_runs)
    assert [prompt["workflowRunId"] for prompt in hub.register_agent().get_inbox()] == run_ids


def test_rollback_discards_buffered_inserts(start_hub):
    hub = start_hub()
    agent = hub.register_agent()

    def start_run_and_crash():
        start_run(hub, "1", b"1", "A")
        raise RuntimeError

    with pytest.raises(HttpError, match="internal server error"):
        run_in_one_transaction(hub, start_run_and_crash)
    assert (agent.get("/workflows").body, agent.get_inbox()) == ({"runs": []}, [])


def test_reader_that_crashes_after_a_flush_fails_no_other_job(start_hub):
    hub = start_hub()
    agent, submit_job = hub.register_agent(), hub.server.committer.submit_job

    def read_and_crash():
        hub.server.hub.store.agents.list_online_agent_ids()
        raise RuntimeError

    async def submit_jobs():
        jobs = submit_job(start_run, hub, "1", b"1", "A"), submit_job(read_and_crash)
        return await asyncio.gather(*jobs, return_exceptions=True)

    response, error = asyncio.run_coroutine_threadsafe(submit_jobs(), hub.loop).result()
    assert error.code == "internal_error"
    assert agent.get_run(response["runId"])["status"] == "running"
