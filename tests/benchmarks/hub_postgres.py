"""The hub's start rate on PostgreSQL, against a bare handler on the same durable local server."""

import sys
from contextlib import ExitStack
from itertools import count, islice

from tests.benchmarks import minimal_postgres_hub
from tests.benchmarks.hub import start_server
from tests.benchmarks.hub_load import DEFINITION, build_requests, measure_request_rate
from tests.benchmarks.measure import (
    build_throughput_row,
    compute_column_medians,
    install_in_virtualenv,
)
from tests.support.hubs import START_SECRET, start_hub_process
from tests.support.postgres import PostgresServer

ROUND_COUNT, REQUESTS_PER_ROUND, PROCESS_COUNT = 5, 2000, 3


def run_benchmarks(runner):
    install_in_virtualenv("kxm-toolkit", "psycopg[binary,pool]>=3.2")
    directory = runner.create_directory("hub-postgres")
    with PostgresServer(is_durable=True) as server, ExitStack() as stack:
        url = server.create_database()
        command = [sys.executable, minimal_postgres_hub.__file__, START_SECRET, url]
        minimal_port = stack.enter_context(start_server(command, directory))
        hubs = [
            stack.enter_context(
                start_hub_process(directory, [DEFINITION], runner.kxm, KXM_DATABASE_URL=url)
            )
            for _ in range(PROCESS_COUNT)
        ]
        hubs[0].register_agent()
        port_groups = [hubs[0].port], [hub.port for hub in hubs], [minimal_port]
        numbers, samples = count(), []
        for _ in range(ROUND_COUNT):
            batches = [build_requests(islice(numbers, REQUESTS_PER_ROUND)) for _ in port_groups]
            samples.append(
                [
                    measure_request_rate(ports, requests, 202)
                    for ports, requests in zip(port_groups, batches, strict=True)
                ]
            )
    hub_rate, cluster_rate, minimal_rate = compute_column_medians(samples)
    name = "Hub on PostgreSQL: signed, durable starts"
    yield build_throughput_row(name, hub_rate, "one insert", minimal_rate, 0.5)
    name = f"Hub on PostgreSQL: the same starts over {PROCESS_COUNT} processes"
    row = build_throughput_row(name, cluster_rate, "one process", hub_rate, 1)
    yield row._replace(target="", is_target_met=None)
