"""Runtime projects whose agents and gates are short shell scripts."""

import json
import os
import signal
import subprocess
from contextlib import ExitStack
from pathlib import Path
from textwrap import dedent

import psutil

from kxm_exec.process import identify_process
from kxm_exec.runtime import Runtime
from tests.support import (
    COMPLETED,
    FAILED,
    KXM,
    build_runtime_definition,
    build_step,
    run_kxm,
    wait_until,
    write_files,
)
from tests.support.waiting import MonitoredProcess, register_monitor

PROJECT_ID = "prj_01TESTPROJECT"
AGENTS = ("coordinator", "writer", "alpha", "beta", "gamma")
TO_TERMINAL = {"passed": COMPLETED, "failed": FAILED}
GATE_TO_TERMINAL = {"passed": COMPLETED, "implementation-failure": FAILED}
WRITE_ACCESS = {"control": "write"}

# $OUT is outside the project, so a script can write there without modifying a repository.
_SCRIPT_PRELUDE = r"""
call_id=$KXM_STEP.$KXM_ATTEMPT${KXM_AGENT:+.$KXM_AGENT}
echo $call_id >> "$OUT/calls"
cat > "$OUT/$call_id.prompt"

# print_outcome OUTCOME [JSON_FIELDS]
print_outcome() {
    printf '{"outcome": "%s", "summary": "%s by %s"%s}\n' $1 $1 $call_id "${2:+, $2}"
}
# print_evidence KEY VALUE: the outcome is `passed`.
print_evidence() { print_outcome passed "\"evidence\": {\"$1\": \"$2\"}"; }
is_first_call() { mkdir "$OUT/$call_id.called" 2> /dev/null; }
wait_for_marker() { until [ -e "$OUT/$1" ]; do sleep 0.02; done; }
spawn_grandchild() {
    sleep 600 &
    echo $! > "$OUT/$$"
    mv "$OUT/$$" "$OUT/$KXM_STEP$KXM_AGENT.pid"
}
hang() { spawn_grandchild; wait; }
"""


def build_panel(
    step_id, on, *, join=None, agents=("alpha", "beta", "gamma"), assignments=None, **fields
):
    assignments = {"allowedAgents": list(agents), "target": len(agents), **(assignments or {})}
    if join:
        fields["join"] = join
    return build_step(step_id, on, "moa", agent=agents[0], assignments=assignments, **fields)


def build_requirement(key, kind="artifact", **fields):
    return {"key": key, "kind": kind, **fields}


def build_producer_requirement(key, minimum, eligible_agents, degraded_minimum=None, **fields):
    policy = {
        "minimumProducers": minimum,
        "eligibleAgents": eligible_agents,
        "acceptedStatuses": ["passed"],
    }
    if degraded_minimum:
        policy["degradation"] = {"minimumProducers": degraded_minimum}
    return build_requirement(key, "assignment-result", producerPolicy=policy, **fields)


def build_back_edge(target, max_transitions=3):
    return {"target": target, "maxTransitions": max_transitions}


def build_model(name, vendor, **fields):
    return {
        "schema": "kxm.model.v2",
        "harness": "script",
        "model": name,
        "vendor": vendor,
        "status": "admitted",
        "permissions": ["edit"],
        **fields,
    }


def build_agent(**fields):
    defaults = {"purpose": "Works.", "role": "writer", "defaultRepositoryAccess": "write"}
    return {"schema": "kxm.agent.v1", **defaults, **fields}


def build_harnesses(**fields):
    harness = {"argv": ["sh", "../out/agent.sh"], **fields}
    return {"schema": "kxm.harnesses.v1", "harnesses": {"script": harness}}


def build_gate_registry(**gates):
    test_gate = {"kind": "command", "argv": ["sh", "../out/gate.sh"], "timeoutMs": 600_000}
    return {"schema": "kxm.gate-registry.v1", "gates": {"test": test_gate, **gates}}


def _build_project_files(project_limits):
    members = [{"id": name, "role": "member", "pathHint": name} for name in ("api", "web")]
    settings = {"schema": "kxm.project.v1", "id": PROJECT_ID, "name": "Test"}
    settings["repositories"] = [{"id": "control", "role": "control"}, *members]
    if project_limits:
        settings["limits"] = project_limits
    role = {"schema": "kxm.role.v2", "purpose": "writer", "permission": "edit"}
    role |= {"description": "Works.", "roster": [{"route": name} for name in "abc"]}
    repository = {"schema": "kxm.repository.v1", "projectId": PROJECT_ID}
    return {
        ".kxm/project.yaml": settings,
        ".kxm/repo/repo.yaml": repository | {"repositoryId": "control"},
        "api/.kxm/repo/repo.yaml": repository | {"repositoryId": "api"},
        "web/.kxm/repo/repo.yaml": repository | {"repositoryId": "web"},
        ".kxm/runtime.yaml": {"schema": "kxm.runtime.v1", "workspace": {"mode": "in-place"}},
        ".kxm/gates.yaml": build_gate_registry(),
        ".kxm/harnesses.yaml": build_harnesses(),
        ".kxm/roles/writer.yaml": role,
        ".kxm/models/a.yaml": build_model("small", "north"),
        ".kxm/models/b.yaml": build_model("large", "north", tags=["deep"]),
        ".kxm/models/c.yaml": build_model("other", "south"),
        **{f".kxm/agents/{name}.yaml": build_agent() for name in AGENTS},
    }


def run_git(directory, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.test"]
    subprocess.run(["git", *identity, *arguments], cwd=directory, check=True, capture_output=True)


def commit_all(directory):
    for arguments in (["init"], ["add", "-A"], ["commit", "--allow-empty", "-m", "Start"]):
        run_git(directory, *arguments)


def get_status_and_reason(run):
    return run.status, run.reason


def list_outcomes(run):
    """Return `step:outcome` for each finished attempt."""
    finished_attempts = [attempt for attempt in run.history.attempts if attempt.result]
    return [f"{attempt.step}:{attempt.result.outcome}" for attempt in finished_attempts]


class ScriptedProject:
    """A project in `root`. Its scripts and their output files are in `output_directory`."""

    def __init__(self, directory):
        self.root, self.output_directory = directory / "my project", directory / "out"
        self.output_directory.mkdir()
        self.processes = []
        self._monitors = ExitStack()

    def monitor_drivers(self):
        """Until `close`, make `wait_until` fail when every driver has exited unexpectedly."""
        self._monitors.enter_context(register_monitor(self._has_lost_drivers, self._format_output))

    def _has_lost_drivers(self):
        drivers = [process for process in self.processes if process.is_expected_to_run()]
        if drivers:
            return all(driver.has_exited_unexpectedly() for driver in drivers)
        return bool(_read_background_errors())

    def _format_output(self):
        outputs = [process.format_output() for process in self.processes]
        return "\n".join([*outputs, *_read_background_errors()])

    def write_workflow(
        self,
        *steps,
        agent_script="print_outcome passed",
        gate_script="true",
        project_limits=None,
        files=None,
        **fields,
    ):
        """Write the project with `steps` and `fields` as its default workflow, and return `self`.

        Every agent runs `agent_script`. `files` adds to or replaces the project's files.
        """
        fields["limits"] = {"maxTransitions": 50, **fields.get("limits", {})}
        workflow_file = {".kxm/workflows/default.yaml": build_runtime_definition(*steps, **fields)}
        write_files(self.root, _build_project_files(project_limits) | workflow_file | (files or {}))
        self.write_scripts(agent=agent_script, gate=gate_script)
        return self

    def write_scripts(self, **scripts):
        for name, script in scripts.items():
            text = f"OUT='{self.output_directory}'{_SCRIPT_PRELUDE}{dedent(script)}\n"
            write_files(self.output_directory, {f"{name}.sh": text})

    def start_run(self, prompt="", **options):
        return Runtime(self.root).start(None, prompt, **options)

    def run_workflow(self, *steps, **options):
        """Write the workflow, start a run, drive it until it stops and return it."""
        self.write_workflow(*steps, **options)
        run = self.start_run()
        run.drive()
        return run

    def open_run(self, run_id=None):
        """Return the run `run_id` as it is stored now. The default is the newest run."""
        runtime = Runtime(self.root)
        return runtime.open(run_id or wait_until(runtime.list_runs)[0].row.id)

    def run_kxm(self, *arguments, **options):
        return run_kxm(*arguments, cwd=self.root, **options)

    def run_json(self, *arguments, exit_code=0, **options):
        """Run `kxm --json`, assert that it exits with `exit_code` and return the parsed output."""
        result = self.run_kxm(*arguments, "--json", **options)
        assert result.returncode == exit_code, result.stdout + result.stderr
        return json.loads(result.stdout)

    def spawn_kxm(self, *arguments, **options):
        """Start `kxm` in the background and return the process, which `close` terminates."""
        streams = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
        }
        process = MonitoredProcess([KXM, *arguments], cwd=self.root, text=True, **streams | options)
        self.processes.append(process)
        return process

    @property
    def calls(self):
        """The id of each call so far: `step.attempt.agent`, or `step.attempt` for a gate."""
        log_path = self.output_directory / "calls"
        return log_path.read_text().split() if log_path.exists() else []

    def read_prompt(self, call_id):
        return (self.output_directory / f"{call_id}.prompt").read_text(encoding="utf-8")

    def create_marker(self, name):
        """Unblock the scripts that called `wait_for_marker` with `name`."""
        (self.output_directory / name).touch()

    def wait_for_grandchild(self, step_id, agent=""):
        """Block until a script calls `spawn_grandchild`, and return that process's identity."""
        pid_path = self.output_directory / f"{step_id}{agent}.pid"
        wait_until(pid_path.exists)
        return identify_process(int(pid_path.read_text()))

    def list_live_grandchildren(self):
        pids = [int(path.read_text()) for path in self.output_directory.glob("*.pid")]
        return [pid for pid in pids if _is_live_grandchild(pid)]

    def close(self):
        self._monitors.close()
        for process in self.processes:
            with process:
                process.terminate()
        for pid in self.list_live_grandchildren():
            os.kill(pid, signal.SIGKILL)


def _read_background_errors():
    """Return the nonempty logs of background drivers, which write only fatal errors."""
    paths = Path(os.environ["KXM_STATE_HOME"]).glob("kxm-toolkit/runtime/*/logs/*/driver.txt")
    return [f"{path}:\n{path.read_text()}" for path in paths if path.stat().st_size]


def _is_live_grandchild(pid):
    # The command line guards against a reused PID.
    return identify_process(pid) and psutil.Process(pid).cmdline() == ["sleep", "600"]
