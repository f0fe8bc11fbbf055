"""Three hub processes serve clients while they, and the database, are killed."""

import http.client
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import count

from tests.support import build_hub_definition, build_stage, wait_until
from tests.support.hubs import RegisteredAgent, start_hub_process
from tests.support.postgres import PASSWORD, run_query

FLOW = build_hub_definition(build_stage("work"), signalSecretEnv="SIGNAL_SECRET")
HUB_COUNT, KILL_COUNT = 3, 20


def test_acknowledged_requests_survive_kills(database_url, postgres_server, tmp_path):
    generator, stop_event = random.Random(1), threading.Event()
    run_ids_by_delivery = {}

    def start_hub():
        context = start_hub_process(tmp_path, [FLOW], KXM_DATABASE_URL=database_url)
        return stack.enter_context(context)

    def send_until_answered(send_request):
        def try_request():
            with suppress(OSError, http.client.HTTPException):
                reply = send_request(generator.choice(hubs))
                return reply.status != 503 and reply

        return wait_until(try_request)

    def start_run(delivery):
        return send_until_answered(lambda hub: hub.deliver_webhook(delivery=delivery)).body["runId"]

    def complete_run(delivery):
        with ThreadPoolExecutor(2) as executor:
            (run_id,) = set(executor.map(start_run, [delivery] * 2))
        send_until_answered(
            lambda hub: RegisteredAgent(hub, agent.id, agent.key).post_wait(run_id, "work")
        )
        for _ in range(2):
            reply = send_until_answered(lambda hub: hub.send_signal(run_id, delivery=delivery))
            assert reply.status in (200, 202), reply
        assert reply.body["duplicate"]
        run_ids_by_delivery[delivery] = run_id

    def run_client(name):
        for number in count():
            complete_run(f"{name}-{number}")
            if stop_event.wait(0.05):
                break

    def wait_for_another_run():
        run_count = len(run_ids_by_delivery)
        wait_until(
            lambda: len(run_ids_by_delivery) > run_count or any(client.done() for client in clients)
        )

    with ExitStack() as stack:
        hubs = [start_hub() for _ in range(HUB_COUNT)]
        agent = hubs[0].register_agent()
        with ThreadPoolExecutor() as executor:
            clients = [executor.submit(run_client, name) for name in "abc"]
            try:
                for number in range(KILL_COUNT):
                    hubs[number % HUB_COUNT].process.kill()
                    hubs[number % HUB_COUNT] = start_hub()
                    # No hub is starting now, so none exits because the database is unreachable.
                    if number == KILL_COUNT // 2:
                        postgres_server.kill()
                        postgres_server.start()
                    wait_for_another_run()
            finally:
                stop_event.set()
        for client in clients:
            client.result()
    rows = run_query(database_url, "SELECT record::json, status FROM runs")
    stored_ids = sorted((run["deliveryId"], run["id"]) for run, _ in rows)
    assert stored_ids == sorted(run_ids_by_delivery.items())
    assert {(status, len(run["signalReceipts"])) for run, status in rows} == {("completed", 1)}
    assert PASSWORD not in (tmp_path / "hub.log").read_text()
