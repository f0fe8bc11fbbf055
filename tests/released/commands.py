"""Runs each released command with `--json`, to succeed and to fail, and records the output keys.

Every scenario takes a sandbox with the released state, and returns one record for each call.
"""

import json
import shlex
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from tests.released.sandbox import PROJECT_TOKEN, read_json, read_startup_json

LOOPING_WORKFLOW = """\
schema: kxm.workflow.v1
limits: {maxTransitions: 9}
steps:
  - {id: code, kind: agent, agent: writer, repositories: {control: write}, on: {passed: verify}}
  - id: verify
    kind: gate
    gate: test
    on:
      passed: {target: $terminal, terminalStatus: completed}
      implementation-failure: {target: code, maxTransitions: 2}
"""
WORKFLOW_TEST = """\
schema: kxm.workflow-test.v1
workflow: default
cases:
  - {name: CI passes, trace: "ci:passed", status: %s}
always:
  - %s
"""


def list_key_paths(value, path=""):
    """Return paths such as `run.attempts[].step`. A list contributes those of all its items."""
    paths = set()
    if isinstance(value, dict):
        for key, child in value.items():
            child_path = f"{path}.{key}" if path else key
            paths |= {child_path, *list_key_paths(child, child_path)}
    elif isinstance(value, list):
        for child in value:
            paths |= list_key_paths(child, f"{path}[]")
    return paths


class Recorder:
    def __init__(self, sandbox, cwd, substitutions=None, **variables):
        self.sandbox, self.cwd, self.variables = sandbox, cwd, variables
        self.substitutions, self.records = substitutions or {}, {}

    def record_command(self, command_line, **variables):
        """Run `command_line`, where a word such as `$signal` is a key of `substitutions`."""
        arguments = [
            self.substitutions[word[1:]] if word.startswith("$") else word
            for word in shlex.split(command_line)
        ]
        variables = self.variables | variables
        result = self.sandbox.run_command(*arguments, "--json", cwd=self.cwd, **variables)
        assert result.stdout.startswith("{"), (command_line, result.stdout, result.stderr)
        output = json.loads(result.stdout)
        self.record_output(command_line, result.returncode, output)
        return output

    def record_output(self, command_line, exit_code, output):
        label = command_line
        while label in self.records:
            label += " (again)"
        self.records[label] = {"exitCode": exit_code, "keys": sorted(list_key_paths(output))}
        if "error" in output:
            self.records[label]["error"] = output["error"]


def record_authoring_commands(sandbox):
    project = sandbox.project_directory
    recorder = Recorder(sandbox, project)
    record = recorder.record_command
    record("gate validate")
    record("gate validate missing.json")
    record("gate validate --file ../hub/workflows.json", **sandbox.hub_environment)
    record("gate validate --file ../hub/workflows.json")
    record("lint --fail-on error")
    record("lint missing.json")
    record("explain")
    record("explain invalid_yaml")
    record("explain no_such_code")
    record("graph default --format dot")
    record("graph default -o new.svg")
    record("graph --refresh panel.svg")
    record("graph missing")
    record("simulate default --trace ci:failed")
    record("simulate default --trace ci:failed*2")
    record("compile default")
    record("compile panel")
    record("compile ../hub/workflows.json --id flow")
    record("compile missing")
    record("schema")
    record("schema missing")
    record("completion bash")
    record("completion missing")
    record("init")

    test_path = project / ".kxm/tests/default.yaml"
    test_path.parent.mkdir()
    test_path.write_text(WORKFLOW_TEST % ("completed", "plan before code"))
    record("test")
    test_path.write_text(WORKFLOW_TEST % ("failed", "code before plan"))
    record("test .kxm/tests/default.yaml")
    (project / ".kxm/workflows/loop.yaml").write_text(LOOPING_WORKFLOW)
    for options in ("", " --diff --unsafe-fixes", " --add-ignores --dry-run"):
        record(f"lint .kxm/workflows/loop.yaml{options}")
    record("lint .kxm/workflows/loop.yaml --fix --unsafe-fixes")
    (project / ".kxm/workflows/loop.yaml").write_text(LOOPING_WORKFLOW.replace("test", "tset"))
    record("gate validate .")
    record("compile loop")

    recorder.cwd = sandbox.hub_directory
    record("init --harness missing")
    record("init --harness script --dry-run")
    record("init --harness script")
    return recorder.records


def record_runtime_commands(sandbox):
    runs = sandbox.manifest["runs"]
    recorder = Recorder(sandbox, sandbox.project_directory, runs)
    record = recorder.record_command
    record("runs list")
    record("runs list --limit 0")
    for name in ("signal", "panel"):
        record(f"runs status ${name}")
    record("runs logs $completed")
    record("runs drive $completed")
    record("runs drive $failed-gate")
    record("runs drive $paused --dry-run")
    record("runs drive $paused")
    record("runs reject $paused --reason No --dry-run")
    record("runs reject $paused --reason No")
    sandbox.wait_for_driver(runs["paused"])
    record("runs approve $approval --dry-run")
    record("runs approve $approval")
    sandbox.wait_for_driver(runs["approval"])
    record("gate signal $signal other passed Green")
    record("gate signal $signal ci passed Green build=1 --dry-run")
    record("gate signal $signal ci passed Green build=1")
    sandbox.wait_for_driver(runs["signal"])
    record("gate degrade $panel review --requirement reviews --reason Again")
    record("gate degrade $panel review --requirement missing --reason Again")
    record("runs cancel $blocked --dry-run")
    record("runs cancel $blocked")
    for command in ("status", "logs", "drive", "cancel", "approve", "reject"):
        record(f"runs {command} run_ffff")
    record("run default Go --dry-run")
    record("run default Go --simulated")
    record("run default Go --simulated --trace code:failed")
    record("run default Go")
    sandbox.wait_for_driver(record("run default Go --simulated --detach")["run"]["id"])
    record("run missing Go")
    return recorder.records


class FakeGitHubHandler(BaseHTTPRequestHandler):
    """Serves one pull request whose only check, `ci`, has passed."""

    def do_GET(self):
        check = {"id": 1, "name": "ci", "status": "completed", "conclusion": "success"}
        responses = {
            "check-runs": {"total_count": 1, "check_runs": [check]},
            "status": {"total_count": 0, "statuses": []},
            "1": {"head": {"sha": "a" * 40}},
        }
        response = responses.get(self.path.partition("?")[0].rpartition("/")[2])
        self.send_response(200 if response else 404)
        self.end_headers()
        self.wfile.write(json.dumps(response or {"message": "Not Found"}).encode())

    def log_message(self, *_):
        pass


def start_fake_github(sandbox):
    server = sandbox.enter_context(HTTPServer(("127.0.0.1", 0), FakeGitHubHandler))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    sandbox.callback(server.shutdown)
    return f"http://127.0.0.1:{server.server_port}"


def record_operator_commands(sandbox):
    runs = dict(sandbox.manifest["hubRuns"])
    variables = sandbox.hub_environment | {"KXM_WORKFLOW_ID": "flow", "KXM_PORT": "0"}
    recorder = Recorder(sandbox, sandbox.hub_directory, runs, **variables)
    record = recorder.record_command
    record("hub start --dry-run")
    record("hub start", KXM_PORT="invalid")
    record("hub view")
    record("hub stop")
    hub = sandbox.start_hub()
    recorder.record_output("hub start", 0, read_json(hub.stdout_path))
    record("hub view")
    record("workflow list")
    record("workflow list --workspace missing")
    for name in ("waiting", "completed", "purged"):
        record(f"workflow get ${name}")
    record("workflow export $completed")
    record("graph --run $completed --format dot")
    runs["retrospective"] = f".kxm/assets/retrospectives/{runs['completed']}.md"
    record("gate artifacts-exist --path $retrospective")
    record("gate artifacts-exist --path .kxm/assets/missing.md")
    for options in (" --dry-run", "", ""):
        record(f"""workflow start flow --payload '{{"task": "x"}}' --delivery-id new{options}""")
    record("workflow start missing --payload {}")
    for command, name in (("gate", "shared"), ("workflow", "isolated")):
        record(f"{command} signal ${name} other passed Green", KXM_WORKFLOW_ID=name)
        record(f"{command} signal ${name} ci passed Green build=1 --dry-run", KXM_WORKFLOW_ID=name)
        record(f"{command} signal ${name} ci passed Green build=1", KXM_WORKFLOW_ID=name)
    record("gate degrade $running review --requirement review --reason 'One is unavailable.'")
    record("gate degrade $running review --requirement missing --reason Unavailable")
    record("workflow cancel $running --dry-run")
    record("workflow cancel $running")
    for command in ("get", "export", "cancel"):
        record(f"workflow {command} run_ffff")

    github = {"GITHUB_API_URL": start_fake_github(sandbox), "GITHUB_TOKEN": "dummy-github-token"}
    watch = "gate github watch --run-id $waiting --stage-id checks --signal-key ci --repo org/repo"
    record(f"{watch} --pr 2", **github)
    record(f"{watch} --pr 1 --required ci --dry-run", **github)
    record(f"{watch} --pr 1 --required absent --timeout-ms 0", **github)
    sandbox.post_to_run(
        runs["waiting"],
        "waits",
        stageId="checks",
        signalKey="ci",
        summary="Pushed.",
        evidence={"build": "1"},
    )
    record(f"{watch} --pr 1 --required ci --interval-ms 1", **github)

    worker = "agent worker --name new --project product --harness script"
    record(worker)
    record(f"{worker} --dry-run", KXM_AUTH_TOKEN=PROJECT_TOKEN)
    recorder.record_output(worker, 0, read_startup_json(sandbox.start_worker("new")))
    record("hub stop --dry-run")
    record("hub stop --wait-ms 30000")
    record("hub view")
    return recorder.records


def record_agent_commands(sandbox):
    def get_credentials(name):
        agent = sandbox.manifest["agents"][name]
        return {"KXM_AGENT_ID": agent["id"], "KXM_AGENT_KEY": agent["key"]}

    sandbox.start_hub()
    ids = sandbox.manifest["hubRuns"] | sandbox.manifest["messages"]
    ids["run"] = ids["running"]
    references = {"review": {"messageIds": [ids["replied"]]}}
    ids["references"] = json.dumps(references)
    recorder = Recorder(sandbox, sandbox.hub_directory, ids, **get_credentials("coordinator"))
    record, critic = recorder.record_command, get_credentials("critic-b")
    record("mcp --dry-run")
    record("mcp --unknown-option")
    record("workflow list")
    record("workflow get $run")
    record("peer inbox", **critic)
    record("peer list --include-offline")
    record("peer reply $queued Approved", **critic)
    record("peer get $queued")
    record("peer await $queued")
    ids["sent"] = record("peer send critic-b Question --allow-offline")["messageId"]
    record("peer cancel $sent")
    record("peer fanout --targets critic-b missing --content Question --timeout-ms 100")
    record("workflow record $run decision gates Decided")
    record("workflow report")
    record("workflow checkpoint $run review passed Done")
    record("workflow checkpoint $run review passed Done --evidence-refs $references")
    record("workflow wait $run checks ci Pushed")
    record("workflow wait $run report ci Pushed")
    record("workflow record $run lesson gates Unsupported")
    record("peer send missing Question")
    record("peer fanout --content Question")
    for command in ("get msg_ffff", "await msg_ffff", "cancel msg_ffff", "reply msg_ffff Text"):
        record(f"peer {command}")
    for command in ("peer list", "peer inbox", "workflow report", "workflow list"):
        record(command, KXM_AGENT_KEY="invalid")
    return recorder.records


SCENARIOS = {
    "authoring": record_authoring_commands,
    "runtime": record_runtime_commands,
    "operator": record_operator_commands,
    "agent": record_agent_commands,
}
