"""A directory that holds a user's files and state, and a `kxm` executable that runs in it.

This package imports neither the product nor the other test helpers, so no refactoring touches it.
"""

import hashlib
import http.client
import json
import os
import subprocess
import tarfile
import time
import zlib
from contextlib import ExitStack, closing
from pathlib import Path

DATA_DIRECTORY = Path(__file__).with_name("data")
STATE_ARCHIVE = DATA_DIRECTORY / "state.tar.gz"
ORIGINAL_ROOT = Path("/tmp/kxm-released")
ADMIN_TOKEN = "dummy-admin-token"
PROJECT_TOKEN = "dummy-project-token"
START_SECRET = "dummy-start-secret"
SIGNAL_SECRET = "dummy-signal-secret"
DAY_MS = 86_400_000
TIMEOUT_SECONDS = 120
# Each worker's `--session-isolation`. The release's default was `off`.
WORKER_ISOLATION = {"shared": "off", "isolated": "workflow"}


def read_json(path):
    return json.loads(path.read_bytes())


def compute_digest(text):
    return hashlib.sha256(text.encode()).hexdigest()[:32]


class Sandbox(ExitStack):
    """On exit, terminates the processes that it spawned."""

    def __init__(self, root, executable):
        super().__init__()
        self.root, self.executable = root.resolve(), str(executable)
        self.project_directory, self.hub_directory = self.root / "project", self.root / "hub"
        self.state_directory = self.root / "state/kxm-toolkit"
        self.manifest = {"runs": {}, "hubRuns": {}, "messages": {}, "agents": {}}
        self.environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.root),
            "LOGNAME": "operator",
            "PYTHONPATH": str(Path(__file__).with_name("clock")),
            "FIXTURE_ROOT": str(self.root),
            "KXM_STATE_HOME": str(self.root / "state"),
            # A command must never fall back to a hub on the default port.
            "KXM_SERVER_URL": "http://127.0.0.1:0",
        }
        self.hub_environment = {
            "KXM_WEBHOOK_WORKFLOWS_FILE": str(self.hub_directory / "workflows.json"),
            "START_SECRET": START_SECRET,
            "SIGNAL_SECRET": SIGNAL_SECRET,
        }

    def restore_state(self):
        """Unpack the released state, relocate it, and set the clock to just after it was saved."""
        with tarfile.open(STATE_ARCHIVE) as archive:
            archive.extractall(self.root, filter="tar")
        self.manifest = read_json(self.root / "manifest.json")
        self.set_clock(self.manifest["savedAtMs"] + 60_000)
        self.commit_project()
        (original_directory,) = (self.state_directory / "runtime").iterdir()
        root_bytes = os.fsencode(self.project_directory)
        name = f"project-{zlib.crc32(root_bytes):08x}{zlib.adler32(root_bytes):08x}"
        label_path = original_directory.rename(original_directory.with_name(name)) / "checkout.json"
        label = read_json(label_path) | {"root": str(self.project_directory)}
        label_path.write_text(json.dumps(label))

    def set_clock(self, timestamp_ms):
        offset_ms = timestamp_ms - time.time_ns() // 1_000_000
        self.environment["FIXTURE_CLOCK_OFFSET_MS"] = str(offset_ms)

    def commit_project(self):
        identity = ["-c", "user.name=operator", "-c", "user.email=operator@example.test"]
        for arguments in (["init"], ["add", "-A"], ["commit", "-m", "Add the project"]):
            subprocess.run(
                ["git", *identity, *arguments],
                cwd=self.project_directory,
                env=self.environment,
                check=True,
                capture_output=True,
            )

    def run_command(self, *arguments, cwd=None, **variables):
        return subprocess.run(
            [self.executable, *arguments],
            cwd=cwd or self.project_directory,
            env=self.environment | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            timeout=TIMEOUT_SECONDS,
        )

    def run_json(self, *arguments, exit_code=0, **options):
        result = self.run_command(*arguments, "--json", **options)
        assert result.returncode == exit_code, (arguments, result.stdout, result.stderr)
        return json.loads(result.stdout)

    def run_hub_json(self, *arguments, **options):
        return self.run_json(*arguments, cwd=self.hub_directory, **self.hub_environment, **options)

    def spawn_command(self, *arguments, cwd=None, **variables):
        """Return the `Popen`, with `stdout_path` and `stderr_path` added."""
        log_directory = self.root / "process-logs"
        log_directory.mkdir(exist_ok=True)
        index = len(list(log_directory.iterdir()))
        stdout_path, stderr_path = log_directory / f"{index}.out", log_directory / f"{index}.err"
        with stdout_path.open("wb") as stdout, stderr_path.open("wb") as stderr:
            process = subprocess.Popen(
                [self.executable, *arguments],
                cwd=cwd or self.project_directory,
                env=self.environment | variables,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
            )
        process.stdout_path, process.stderr_path = stdout_path, stderr_path
        self.callback(stop_process, process)
        return process

    def get_run(self, run_id):
        return self.run_json("runs", "status", run_id)["run"]

    def wait_for_driver(self, run_id):
        """Return the run once its background driver has exited."""
        wait_until(lambda: not self.get_run(run_id)["driven"])
        return self.get_run(run_id)

    def read_calls(self):
        """Return one line for each agent or gate that has started."""
        path = self.root / "calls.log"
        return path.read_text().splitlines() if path.exists() else []

    def start_hub(self, **variables):
        settings = self.hub_environment | {"KXM_PORT": "0"} | variables
        hub = self.spawn_command("hub", "start", "--json", cwd=self.hub_directory, **settings)
        self.environment["KXM_SERVER_URL"] = read_startup_json(hub)["url"]
        return hub

    def start_worker(self, name, *options, **variables):
        worker = self.spawn_command(
            *("agent", "worker", "--name", name, "--project", "product", "--harness", "script"),
            *("--json", *options),
            cwd=self.hub_directory,
            KXM_AUTH_TOKEN=PROJECT_TOKEN,
            **variables,
        )
        read_startup_json(worker)
        return worker

    def get_worker_directory(self, name, hub_url=None):
        owner = json.dumps([hub_url or self.environment["KXM_SERVER_URL"], "product", name])
        return self.state_directory / "workers/v1" / compute_digest(owner)

    def relocate_worker_state(self, name):
        """Rename the files whose names hash the hub's URL or the working directory."""
        directory = self.get_worker_directory(name)
        self.get_worker_directory(name, self.manifest["hubUrl"]).replace(directory)
        run_id = self.manifest["hubRuns"][name] if WORKER_ISOLATION[name] == "workflow" else ""
        original_name, new_name = (
            "conversation-" + compute_digest(f"script\n{root / 'hub'}\n{run_id}") + ".json"
            for root in (ORIGINAL_ROOT, self.root)
        )
        (directory / original_name).rename(directory / new_name)

    def send_request(self, method, path, body=None, *, agent=None, token=None):
        """Return the JSON body of a 2xx response. `agent` names saved credentials."""
        headers = {"content-type": "application/json"}
        if agent:
            credentials = self.manifest["agents"][agent]
            headers |= {"x-kxm-agent-id": credentials["id"], "x-kxm-agent-key": credentials["key"]}
        if token:
            headers["authorization"] = f"Bearer {token}"
        address = self.environment["KXM_SERVER_URL"].removeprefix("http://")
        with closing(http.client.HTTPConnection(address, timeout=TIMEOUT_SECONDS)) as connection:
            connection.request(method, path, body and json.dumps(body), headers)
            response = connection.getresponse()
            content = response.read()
        assert response.status < 300, (method, path, response.status, content)
        return json.loads(content)

    def register_agent(self, name, project="product", token=PROJECT_TOKEN):
        body = {"name": name, "project": project, "purpose": f"Acts as {name}."}
        response = self.send_request("POST", "/v1/agents/register", body, token=token)
        self.manifest["agents"][name] = {"id": response["agent"]["id"], "key": response["agentKey"]}

    def post_to_run(self, run_id, resource, **body):
        path = f"/v1/workflows/{run_id}/{resource}"
        return self.send_request("POST", path, body, agent="coordinator")

    def pass_stage(self, run_id, stage_id, **fields):
        fields |= {"stageId": stage_id, "status": "passed", "summary": f"Finished {stage_id}."}
        return self.post_to_run(run_id, "checkpoints", **fields)["run"]

    def get_message(self, message_id):
        return self.send_request("GET", f"/v1/messages/{message_id}", agent="coordinator")[
            "message"
        ]

    def start_hub_run(self, name, definition_id="flow"):
        payload = json.dumps({"task": f"the {name} ticket"})
        arguments = "--payload", payload, "--delivery-id", f"delivery-{name}"
        return self.run_hub_json("workflow", "start", definition_id, *arguments)

    def signal_hub_run(self, run_id, status, delivery_id, definition_id="flow"):
        arguments = run_id, "ci", status, f"CI {status}.", "build=17", "--delivery-id", delivery_id
        return self.run_hub_json("gate", "signal", *arguments, KXM_WORKFLOW_ID=definition_id)


def stop_process(process):
    process.terminate()
    process.wait(TIMEOUT_SECONDS)


def wait_until(predicate, process=None):
    """Return the first truthy result of `predicate`. Fail immediately if `process` exits first."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while True:
        exit_code = process and process.poll()
        if result := predicate():
            return result
        output = process and process.stdout_path.read_text() + process.stderr_path.read_text()
        assert exit_code is None, f"{process.args} exited with {exit_code}:\n{output}"
        assert time.monotonic() < deadline, f"timed out after {TIMEOUT_SECONDS} s:\n{output}"
        time.sleep(0.02)


def read_startup_json(process):
    wait_until(lambda: process.stdout_path.read_bytes().endswith(b"}\n"), process)
    return read_json(process.stdout_path)
