"""Starts real hubs for tests, each on a free loopback port.

`start_hub_process` runs `kxm hub start`. `start_hub_thread` runs the same server in a thread, which
starts faster and has an adjustable clock. Both are context managers that yield a `RunningHub`.
"""

import asyncio
import http.client
import json
import os
import subprocess
import threading
from concurrent.futures import Future
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

import uvloop

from kxm_compile.pipeline.loading import load_hub_workflows
from kxm_exec.base.clock import now_ms
from kxm_exec.base.hub_workspace import HubWorkspace
from kxm_exec.hub.http.server import HubServer
from kxm_exec.hub.services.context import HubContext
from kxm_exec.hub.services.event_log import EventLog
from kxm_exec.hub.services.tokens import resolve_unsaved_tokens
from kxm_exec.hub.store.opening import open_hub_store
from kxm_exec.signing import Scope, sign
from tests.support import KXM
from tests.support.waiting import MonitoredProcess

ADMIN_TOKEN = "the-admin-token-for-tests"
PROJECT_TOKEN = "the-product-token-for-tests"
OTHER_TOKEN = "the-other-token-for-tests"
START_SECRET = "the-start-secret-for-tests"
SIGNAL_SECRET = "the-signal-secret-for-tests"

_SECRETS_BY_FIELD = {"secretEnv": START_SECRET, "signalSecretEnv": SIGNAL_SECRET}
_delivery_numbers = count(1)


def build_hub_environment(definitions, **settings):
    """Return the variables for a hub that serves `definitions`, including their secrets."""
    secret_variables = {}
    project_tokens = {"product": PROJECT_TOKEN, "other": OTHER_TOKEN}
    for definition in definitions:
        project_tokens[definition["project"]] = PROJECT_TOKEN
        for field, secret in _SECRETS_BY_FIELD.items():
            if field in definition:
                secret_variables[definition[field]] = secret
    return {
        **secret_variables,
        "KXM_PORT": "0",
        "KXM_AUTH_TOKEN": ADMIN_TOKEN,
        "KXM_PROJECT_TOKENS": json.dumps(project_tokens),
        "KXM_WEBHOOK_WORKFLOWS": json.dumps(definitions),
        "KXM_RATE_LIMIT_MAX": "1000000000",
        **settings,
    }


class HttpReply(NamedTuple):
    status: int
    body: Any
    headers: Any

    @property
    def error(self):
        """The HTTP status and the body's error code."""
        return self.status, self.body.get("code")


class RunningHub:
    """A raw HTTP client for a hub. Unlike the product's client, it can send invalid requests."""

    def __init__(self, url, directory):
        self.url, self.directory = url, Path(directory)
        self.port = urlsplit(url).port
        self.skew_ms = 0

    def get_time_ms(self):
        return now_ms() + self.skew_ms

    def connect(self):
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)

    def request(self, method, path, body=None, headers=None):
        """Send a request and return an `HttpReply`. Headers whose value is None are omitted."""
        headers = {"content-type": "application/json"} | (headers or {})
        headers = {name: value for name, value in headers.items() if value is not None}
        with closing(self.connect()) as connection:
            connection.request(method, path, body and encode_body(body), headers)
            response = connection.getresponse()
            content = response.read()
        is_json = "json" in response.headers.get("content-type", "")
        response_body = json.loads(content) if is_json else content.decode()
        return HttpReply(response.status, response_body, response.headers)

    def request_as_admin(self, method, path, **fields):
        return self.request(method, path, fields or None, build_bearer_header(ADMIN_TOKEN))

    def register_agent(self, name="coordinator", project="product", token=PROJECT_TOKEN):
        fields = {"name": name, "project": project}
        reply = self.request("POST", "/v1/agents/register", fields, build_bearer_header(token))
        assert reply.status in (200, 201), reply
        return RegisteredAgent(self, reply.body["agent"]["id"], reply.body["agentKey"])

    def deliver_webhook(
        self, payload=None, *, definition="flow", delivery=None, secret=START_SECRET
    ):
        return self._post_signed(Scope(definition), payload or {"task": "it"}, delivery, secret)

    def start_run(self, payload=None, **options):
        """Deliver a webhook, assert that it starts a run and return the run's id."""
        reply = self.deliver_webhook(payload, **options)
        assert reply.status == 202, reply
        return reply.body["runId"]

    def send_signal(
        self,
        run_id,
        key="ci",
        status="passed",
        *,
        definition="flow",
        delivery=None,
        secret=SIGNAL_SECRET,
        body=None,
        **fields,
    ):
        """Send a signed signal. `body`, if set, replaces the body built from `fields`."""
        body = body or {"status": status, "summary": "From outside.", **fields}
        return self._post_signed(Scope(definition, run_id, key), body, delivery, secret)

    def _post_signed(self, scope, body, delivery_id, secret):
        definition_id, run_id, signal_key = (quote(field, safe="") for field in scope)
        path = f"/v1/webhooks/{definition_id}"
        if run_id:
            path += f"/runs/{run_id}/signals/{signal_key}"
        delivery_id = delivery_id or f"delivery-{next(_delivery_numbers)}"
        headers = sign(secret, scope, delivery_id, encode_body(body), self.get_time_ms())
        return self.request("POST", path, body, headers)


class RegisteredAgent:
    """Sends requests with an agent's credentials. Paths are relative to `/v1`."""

    def __init__(self, hub, agent_id, key):
        self.hub, self.id, self.key = hub, agent_id, key
        self.headers = {"x-kxm-agent-id": agent_id, "x-kxm-agent-key": key}

    def get(self, path):
        return self.hub.request("GET", f"/v1{path}", None, self.headers)

    def delete(self, path):
        return self.hub.request("DELETE", f"/v1{path}", None, self.headers)

    def post(self, path, /, **fields):
        return self.hub.request("POST", f"/v1{path}", fields, self.headers)

    def get_inbox(self):
        return self.get(f"/agents/{self.id}/inbox").body["messages"]

    def get_run(self, run_id):
        return self.get(f"/workflows/{run_id}").body["run"]

    def get_journal(self, run_id):
        return self.get(f"/workflows/{run_id}").body["journal"]

    def post_checkpoint(self, run_id, stage_id, status="passed", **fields):
        body = {"stageId": stage_id, "status": status, "summary": "Done."} | fields
        return self.post(f"/workflows/{run_id}/checkpoints", **body)

    def post_wait(self, run_id, stage_id, key="ci", **fields):
        body = {"stageId": stage_id, "signalKey": key, "summary": "Waiting."} | fields
        return self.post(f"/workflows/{run_id}/waits", **body)

    def send_message(self, target, content="Please review.", **fields):
        return self.post("/messages", target=target, content=content, **fields)

    def send_reply(self, message_id, content="Done."):
        return self.post(f"/messages/{message_id}/reply", content=content)


def build_bearer_header(token):
    return {"authorization": f"Bearer {token}"}


def encode_body(body):
    return body if isinstance(body, bytes) else json.dumps(body).encode()


@contextmanager
def start_hub_process(directory, definitions=(), program=KXM, **settings):
    """Run `kxm hub start` in `directory`, with stderr appended to `hub.log` there.

    The yielded hub also has `process` (its `Popen`) and `banner` (its first line of stdout).
    """
    environment = os.environ | build_hub_environment(definitions, **settings)
    with (
        Path(directory, "hub.log").open("ab") as log,
        MonitoredProcess(
            [program, "hub", "start"],
            cwd=directory,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=log,
            log_path=Path(log.name),
        ) as process,
    ):
        try:
            banner = process.stdout.readline().decode()
            assert "listening" in banner, banner + process.format_output()
            hub = RunningHub(banner.split()[4].rstrip(";"), directory)
            hub.process, hub.banner = process, banner
            yield hub
        finally:
            process.terminate()


class ThreadedHub(RunningHub):
    """A hub in this process. `server` is its `HubServer`, and `lines` its log records."""

    def __init__(self, directory):
        super().__init__("", directory)
        self.lines = []
        self.server = self.loop = None

    def advance_clock(self, milliseconds, *, sweep=True):
        """Move the hub's clock forward and, if `sweep`, process the deadlines that have passed."""
        self.skew_ms += milliseconds
        if sweep:
            asyncio.run_coroutine_threadsafe(self.server.sweep_until_idle(), self.loop).result()

    def dump_store(self):
        """Return the text of every row, except those that change with the uptime."""
        with closing(open_hub_store(self.server.hub.workspace, read_only=True)) as store:
            query = "SELECT name FROM sqlite_master WHERE type = 'table'"
            if store.is_shared:
                query = "SELECT tablename::text FROM pg_tables WHERE schemaname = 'kxm_hub'"
            execute = store.session.connection.execute
            tables = sorted({name for (name,) in execute(query)} - {"metadata", "heartbeats"})
            return repr([execute(f"SELECT * FROM {table}").fetchall() for table in tables])

    def read_stored_bytes(self):
        """Return the rows of the store, and the content of the files in the state directory."""
        paths = filter(Path.is_file, (self.directory / ".kxm/state").glob("*"))
        return self.dump_store().encode() + b"".join(map(Path.read_bytes, paths))

    def find_log_lines(self, event):
        return [line for line in self.lines if line["event"] == event]


@contextmanager
def start_hub_thread(directory, definitions=(), **settings):
    """Serve the workspace `directory/.kxm` from a thread, and yield a `ThreadedHub`."""
    environment = build_hub_environment(definitions, **settings)
    workspace = HubWorkspace(Path(directory, ".kxm"))
    hub = ThreadedHub(directory)
    started = Future()

    def record_log_line(line):
        hub.lines.append(line)
        event_log(line)

    async def run_server():
        hub.loop, stop_event = asyncio.get_running_loop(), asyncio.Event()
        try:
            async with hub.server.listen() as url:
                hub.url, hub.port = url, urlsplit(url).port
                started.set_result(stop_event)
                await stop_event.wait()
        except Exception as error:
            started.set_exception(error)

    with (
        Path(os.devnull).open("wb") as null_device,
        closing(EventLog(null_device.fileno())) as event_log,
        closing(open_hub_store(workspace)) as store,
    ):
        tokens = resolve_unsaved_tokens(environment)
        workflows = load_hub_workflows(environment)
        context = HubContext(
            store, workflows, environment, tokens, workspace, record_log_line, hub.get_time_ms
        )
        hub.server = HubServer(context, event_log.render_metrics)
        thread = threading.Thread(target=uvloop.run, args=(run_server(),))
        thread.start()
        stop_event = started.result()
        try:
            yield hub
        finally:
            hub.loop.call_soon_threadsafe(stop_event.set)
            thread.join()
