"""Compares route latency on an idle hub and on one with many runs, definitions and agents."""

import json
import statistics
import time
from collections import defaultdict
from contextlib import ExitStack, closing, contextmanager

from tests.benchmarks.hub_load import DEFINITION
from tests.benchmarks.hub_payload import build_payload
from tests.benchmarks.measure import ResultRow
from tests.support.hubs import start_hub_process

DEFINITION_COUNT, AGENT_COUNT, JOURNAL_ENTRY_COUNT = 1000, 500, 5000
DEFINITION_ID, STAGE_ID = DEFINITION["id"], DEFINITION["stages"][0]["id"]
UNBOUNDED_ROUTES = "list agents", "report improvements"
"""The routes whose response size grows with the hub's data."""


class Stopwatch:
    def __init__(self):
        self._samples = defaultdict(list)

    @contextmanager
    def measure_time(self, name):
        start_time = time.perf_counter()
        yield
        self._samples[name].append(time.perf_counter() - start_time)

    def compute_medians(self):
        return {name: statistics.median(seconds) for name, seconds in self._samples.items()}


def measure_routes(runner, directory, run_count, options):
    """Yield the rows for a hub in `directory`, whose store already has `run_count` runs."""
    full_options = options | _write_definitions(directory)
    idle_directory = runner.create_directory("idle")
    idle_stopwatch, full_stopwatch, startup_stopwatch = Stopwatch(), Stopwatch(), Stopwatch()
    with ExitStack() as stack:
        with startup_stopwatch.measure_time("idle"):
            idle_hub = stack.enter_context(
                start_hub_process(idle_directory, [DEFINITION], **options)
            )
        with startup_stopwatch.measure_time("full"):
            full_hub = stack.enter_context(
                start_hub_process(directory, [DEFINITION], **full_options)
            )
        idle_coordinator, full_coordinator = idle_hub.register_agent(), full_hub.register_agent()
        _populate_hub(stack, full_hub, full_coordinator)
        for index in range(30):
            _call_each_route(idle_hub, idle_coordinator, f"peer-{index}", idle_stopwatch)
            _call_each_route(full_hub, full_coordinator, f"peer-{index}", full_stopwatch)

    size = f"{run_count:,} runs and {DEFINITION_COUNT:,} definitions"
    startup_seconds = startup_stopwatch.compute_medians()
    yield _build_row(
        f"Hub: start-up, with {size}", startup_seconds["idle"], startup_seconds["full"]
    )
    idle_seconds, full_seconds = idle_stopwatch.compute_medians(), full_stopwatch.compute_medians()
    route = max(full_seconds, key=full_seconds.get)
    name = f"Hub: slowest route ({route}), with {size}, and {AGENT_COUNT} connected agents"
    yield _build_row(name, idle_seconds[route], full_seconds[route])
    bounded_routes = full_seconds.keys() - UNBOUNDED_ROUTES
    route = max(bounded_routes, key=lambda route: full_seconds[route] / idle_seconds[route])
    name = f"Hub: largest slowdown among the other routes ({route})"
    yield _build_row(name, idle_seconds[route], full_seconds[route])


def _write_definitions(directory):
    """Write `DEFINITION_COUNT` definitions, and return the variables that select their file."""
    definitions = [DEFINITION]
    for index in range(1, DEFINITION_COUNT):
        template = f"{index}. {DEFINITION['promptTemplate']}"
        definitions.append(DEFINITION | {"id": f"other-{index}", "promptTemplate": template})
    (directory / "all.json").write_text(json.dumps(definitions), encoding="utf-8")
    return {"KXM_WEBHOOK_WORKFLOWS": "", "KXM_WEBHOOK_WORKFLOWS_FILE": "all.json"}


def _populate_hub(stack, hub, coordinator):
    """Add journal entries, and agents whose event streams stay open until `stack` exits."""
    for run in coordinator.get(f"/workflows?limit={JOURNAL_ENTRY_COUNT}").body["runs"]:
        assert coordinator.post_checkpoint(run["id"], STAGE_ID, "failed").status == 200
    for index in range(AGENT_COUNT):
        agent = hub.register_agent(f"agent-{index}")
        connection = stack.enter_context(closing(hub.connect()))
        connection.request("GET", "/v1/events", headers=agent.headers)
        stack.enter_context(connection.getresponse())


def _call_each_route(hub, coordinator, peer_name, stopwatch):
    def time_route(route, send_request, *arguments, **fields):
        with stopwatch.measure_time(route):
            reply = send_request(*arguments, **fields)
        assert reply.status < 300, (route, reply)
        return reply.body

    with stopwatch.measure_time("register"):
        peer = hub.register_agent(peer_name)
    payload = build_payload(-1)
    run_id = time_route("start", hub.deliver_webhook, payload, definition=DEFINITION_ID)["runId"]
    time_route("read a run", coordinator.get, f"/workflows/{run_id}")
    time_route("list runs", coordinator.get, "/workflows?limit=10")
    time_route("read the inbox", coordinator.get, f"/agents/{coordinator.id}/inbox?limit=10")
    time_route("checkpoint", coordinator.post_checkpoint, run_id, STAGE_ID, "failed")
    time_route("wait", coordinator.post_wait, run_id, STAGE_ID)
    time_route("signal", hub.send_signal, run_id, status="failed", definition=DEFINITION_ID)
    entry = {"category": "plan", "area": "other", "summary": "A plan."}
    time_route("journal", coordinator.post, f"/workflows/{run_id}/journal", **entry)
    time_route("cancel a run", hub.request_as_admin, "POST", f"/v1/workflows/{run_id}/cancel")
    message_id = time_route("send", coordinator.send_message, peer_name)["message"]["id"]
    time_route("acknowledge", peer.post, f"/messages/{message_id}/ack")
    time_route("reply", peer.send_reply, message_id)
    time_route("heartbeat", peer.post, f"/agents/{peer.id}/heartbeat")
    time_route("list agents", peer.get, "/agents")
    time_route("report improvements", peer.get, "/improvements")
    time_route("unregister", peer.delete, f"/agents/{peer.id}")
    for path in ("health", "ready", "metrics"):
        time_route(path, hub.request_as_admin, "GET", f"/{path}")


def _build_row(name, idle_seconds, full_seconds):
    cells = f"{full_seconds * 1000:,.1f} ms", f"idle hub {idle_seconds * 1000:,.1f} ms"
    return ResultRow(name, *cells, f"{full_seconds / idle_seconds:.2f}x baseline", "", None)
