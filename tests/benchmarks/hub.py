"""Benchmarks of the hub: signed, durable starts per second, memory, signals and route latency.

The baseline is adnanh/webhook, the `webhook` program on PATH (Debian's package of that name). It
verifies the same signature, runs `true` and stores nothing. It is configured to respond after
`true` has run: by default it responds first and queues the work in memory, which is not a
sustainable rate. All requests go to loopback servers that this module starts.
"""

import json
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager

import psutil

from tests.benchmarks import hub_routes, inputs, minimal_hub
from tests.benchmarks.hub_load import (
    CONNECTION_COUNT,
    DEFINITION,
    build_requests,
    measure_request_rate,
)
from tests.benchmarks.hub_payload import build_payload
from tests.benchmarks.measure import (
    ResultRow,
    build_ratio_row,
    build_throughput_row,
    compute_column_medians,
)
from tests.support.hubs import START_SECRET, build_hub_environment, start_hub_process

ROUND_COUNT, REQUESTS_PER_ROUND = 10, 10_000
RUN_COUNT = ROUND_COUNT * REQUESTS_PER_ROUND


def run_benchmarks(runner):
    directory = runner.create_directory("hub")
    options = {"program": runner.kxm, "KXM_STATE_HOME": runner.environment["KXM_STATE_HOME"]}
    with start_hub_process(directory, [DEFINITION], **options) as hub:
        yield from measure_start_rate(hub)
        yield measure_memory(hub)
    with start_hub_process(runner.create_directory("hub-signal"), [DEFINITION], **options) as hub:
        yield measure_signal_command(runner, hub)
    yield from hub_routes.measure_routes(runner, directory, RUN_COUNT, options)


def measure_start_rate(hub):
    hub.register_agent()
    minimal_command = [sys.executable, minimal_hub.__file__, START_SECRET]
    samples = []
    with (
        start_server(configure_webhook(hub.directory), hub.directory) as webhook_port,
        start_server(minimal_command, hub.directory) as minimal_port,
    ):
        for first_number in range(0, RUN_COUNT, REQUESTS_PER_ROUND):
            requests = build_requests(range(first_number, first_number + REQUESTS_PER_ROUND))
            samples.append(
                [
                    measure_request_rate([hub.port], requests, 202),
                    measure_request_rate([webhook_port], requests[::2], 200),
                    measure_request_rate([minimal_port], requests, 202),
                ]
            )
    rate, webhook_rate, minimal_rate = compute_column_medians(samples)
    burst_command = configure_webhook(hub.directory, waits_for_command=False)
    with start_server(burst_command, hub.directory) as webhook_port:
        burst_rate = measure_request_rate([webhook_port], requests[::2], 200)

    name = f"Hub: signed, durable starts, {CONNECTION_COUNT} connections"
    yield build_throughput_row(name, rate, "webhook", webhook_rate, 2)
    for description, baseline_name, baseline_rate in (
        ("an HMAC and one synced row on bare aiohttp", "minimal server", minimal_rate),
        ("webhook's default configuration, in one burst", "webhook", burst_rate),
    ):
        name = f"Hub: the same starts, compared with {description}"
        row = build_throughput_row(name, rate, baseline_name, baseline_rate, 1)
        yield row._replace(target="", is_target_met=None)


def measure_memory(hub):
    megabytes = psutil.Process(hub.process.pid).memory_info().rss / 1e6
    name, size = f"Hub: resident memory after {RUN_COUNT:,} runs", f"{megabytes:.0f} MB"
    return ResultRow(name, size, "", size, "under 100 MB", megabytes < 100)


def measure_signal_command(runner, hub):
    """Time `kxm gate signal` on a new waiting run each round, with the definition's secret."""
    coordinator = hub.register_agent()
    definition_id, stage_id = DEFINITION["id"], DEFINITION["stages"][0]["id"]
    environment = build_hub_environment(
        [DEFINITION], KXM_SERVER_URL=hub.url, KXM_WORKFLOW_ID=definition_id
    )
    validate = [runner.kxm, "gate", "validate", inputs.write_workflow(hub.directory, 10, 2)]
    samples = []
    for number in range(22):
        run_id = hub.start_run(build_payload(number), definition=definition_id)
        coordinator.post_wait(run_id, stage_id)
        command = [runner.kxm, "gate", "signal", run_id, "ci", "failed", "CI failed."]
        signal_seconds = runner.time_command(command, cwd=hub.directory, env=environment)
        samples.append([signal_seconds, runner.time_command(validate)])
    seconds, baseline = compute_column_medians(samples[1:])
    return build_ratio_row("`gate signal`", seconds, "validating one file", baseline, 0.6)


def configure_webhook(directory, *, waits_for_command=True):
    """Write webhook's `hooks.json` to `directory`, and return the command that serves it."""
    program = shutil.which("webhook")
    assert program, "install adnanh/webhook, for example with `apt-get install webhook`"
    signature = {"source": "header", "name": "X-Hub-Signature-256"}
    rule = {
        "match": {"type": "payload-hmac-sha256", "secret": START_SECRET, "parameter": signature}
    }
    hook = {"id": DEFINITION["id"], "execute-command": shutil.which("true"), "trigger-rule": rule}
    # By default, a rejected delivery also gets status 200.
    hook["trigger-rule-mismatch-http-response-code"] = 400
    hook["include-command-output-in-response"] = waits_for_command
    (directory / "hooks.json").write_text(json.dumps([hook]), encoding="utf-8")
    options = "-hooks hooks.json -urlprefix v1/webhooks -ip 127.0.0.1 -port 0"
    return [program, *options.split()]


def list_listening_ports(pid):
    sockets = psutil.Process(pid).net_connections()
    return [socket.laddr.port for socket in sockets if socket.status == psutil.CONN_LISTEN]


@contextmanager
def start_server(command, directory):
    """Run a server that binds an ephemeral port, and yield that port."""
    with subprocess.Popen(command, cwd=directory) as process:
        try:
            while not (ports := list_listening_ports(process.pid)):
                assert process.poll() is None, f"{command[0]} did not start"
                time.sleep(0.05)
            yield ports[0]
        finally:
            process.terminate()
