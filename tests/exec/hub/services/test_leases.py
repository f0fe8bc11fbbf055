"""Pools: how the hub leases an agent's messages to its workers."""

from dataclasses import replace

import pytest

from kxm_exec.client import Agent, Hub, HubError
from tests.support.hubs import PROJECT_TOKEN, start_hub_thread
from tests.support.workers import FLOW


@pytest.fixture
def hub(working_directory):
    with start_hub_thread(working_directory, [FLOW]) as running_hub:
        yield running_hub


def join_pool(hub, worker_id):
    client = Hub(hub.url, PROJECT_TOKEN)
    return Agent.register(client, "coordinator", "product", worker_id=worker_id)


def lease_messages(worker, count=1, **fields):
    return [lease["message"] for lease in worker.renew_leases(count, **fields)["leases"]]


def get_error_code(action, *arguments):
    with pytest.raises(HubError) as error:
        action(*arguments)
    return error.value.code


def test_message_is_leased_to_one_worker_across_restart(working_directory):
    with start_hub_thread(working_directory, [FLOW]) as hub:
        first, second = join_pool(hub, "a"), join_pool(hub, "b")
        hub.start_run()
        [message] = lease_messages(first)
    with start_hub_thread(working_directory, [FLOW]) as hub:
        first, second = (replace(worker, hub=Hub(hub.url)) for worker in (first, second))
        assert lease_messages(second) == []
        assert get_error_code(second.reply, message["id"], "Done.") == "message_leased"
        assert lease_messages(first)[0]["id"] == message["id"]


def test_later_prompt_waits_for_same_worker_and_its_turn(hub):
    first, second = join_pool(hub, "a"), join_pool(hub, "b")
    run_id = hub.start_run()
    [message] = lease_messages(first)
    first.wait(run_id, "build", "ci", "Waiting.")
    hub.send_signal(run_id)
    assert lease_messages(first, active_ids=[message["id"]]) == []
    first.reply(message["id"], "Waiting.")
    assert lease_messages(second) == []
    assert lease_messages(first)[0]["fromName"].startswith("signal:")


def test_takeover_revokes_key_although_harness_is_active(hub):
    first, second = join_pool(hub, "a"), join_pool(hub, "b")
    run_id = hub.start_run()
    lease_messages(first)
    hub.advance_clock(20_000)
    first.run(run_id)
    assert lease_messages(second) == []
    hub.advance_clock(11_000)
    assert [lease["takeover"] for lease in second.renew_leases(1)["leases"]] == [True]
    assert get_error_code(first.run, run_id) == "invalid_agent_identity"


def test_released_message_goes_to_other_worker(hub):
    first, second = join_pool(hub, "a"), join_pool(hub, "b")
    hub.start_run()
    [message] = lease_messages(first)
    assert lease_messages(first, deferred_ids=[message["id"]], released_ids=[message["id"]]) == []
    assert lease_messages(second)[0]["id"] == message["id"]


def test_pool_and_single_agent_exclude_each_other(hub):
    client = Hub(hub.url, PROJECT_TOKEN)
    first, second = join_pool(hub, "a"), join_pool(hub, "b")
    first.leave()
    assert (
        get_error_code(Agent.register, client, "coordinator", "product") == "duplicate_agent_name"
    )
    second.leave()
    single = Agent.register(client, "coordinator", "product")
    assert get_error_code(join_pool, hub, "a") == "duplicate_agent_name"
    assert get_error_code(single.renew_leases) == "protocol_error"


def test_rate_limit_is_per_worker_and_spares_renewals(working_directory):
    with start_hub_thread(working_directory, [FLOW], KXM_RATE_LIMIT_MAX="2") as hub:
        workers = [join_pool(hub, name) for name in "ab"]
        for worker in workers * 2:
            worker.heartbeat()
        assert [worker.renew_leases()["workerCount"] for worker in workers] == [2, 2]


def test_peer_cost_counts_once_and_its_failure_spares_run(hub):
    coordinator = join_pool(hub, "a")
    reviewer = Agent.register(Hub(hub.url, PROJECT_TOKEN), "reviewer", "product")
    run_id = hub.start_run()
    message_id = coordinator.send("reviewer", "Review.", correlation_id=run_id)["id"]
    for turn_id in "one", "one", "two":
        reviewer.record_cost(message_id, turn_id, 0.25)
    assert get_error_code(reviewer.record_cost, message_id, "three", -1) == "protocol_error"
    message = reviewer.fail_message(message_id, "turn_timeout", "Timed out.")
    assert (message["status"], message["error"]) == ("cancelled", "Timed out.")
    run = coordinator.run(run_id)["run"]
    assert (run["status"], run["cost"]) == ("running", 0.5)
