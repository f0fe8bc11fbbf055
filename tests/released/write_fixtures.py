"""Writes `data/` with the `kxm` of commit f5437a6. Never run it with a later version.

python -m tests.released.write_fixtures PATH_TO_RELEASED_KXM
"""

import json
import os
import re
import shutil
import signal
import sys
import tarfile
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from tests.released import commands, views
from tests.released.sandbox import (
    ADMIN_TOKEN,
    DATA_DIRECTORY,
    DAY_MS,
    ORIGINAL_ROOT,
    PROJECT_TOKEN,
    STATE_ARCHIVE,
    WORKER_ISOLATION,
    Sandbox,
    stop_process,
    wait_until,
)
from tests.released.source_files import SOURCE_FILES

# Git's files are recreated by the tests. A worker rewrites `bin`, which names the interpreter.
EXCLUDED_NAMES = {".git", "bin", "process-logs", "calls.log", "agent.pid", "worker.prompt"}


def write_runtime_state(sandbox):
    runs = sandbox.manifest["runs"]

    def start_run(name, *options, exit_code=3, fault=""):
        arguments = "run", "default", f"Prompt of the {name} run: naïve ✓", *options
        output = sandbox.run_json(*arguments, exit_code=exit_code, FIXTURE_FAULT=fault)
        runs[name] = output["run"]["id"]
        return runs[name]

    def send_input(command, run_id, *arguments, fault=""):
        sandbox.run_json(*command.split(), run_id, *arguments, FIXTURE_FAULT=fault)
        sandbox.wait_for_driver(run_id)

    def start_approved_run(name, fault=""):
        run_id = start_run(name)
        send_input("runs approve", run_id, "ticket=7", "--reason", "Agreed.", fault=fault)
        return run_id

    def interrupt_driver(signal_number, fault, *arguments):
        pid_path = sandbox.root / "agent.pid"
        pid_path.unlink(missing_ok=True)
        driver = sandbox.spawn_command(*arguments, FIXTURE_FAULT=fault)
        agent_pid = int(wait_until(lambda: pid_path.exists() and pid_path.read_text(), driver))
        driver.send_signal(signal_number)
        driver.wait()
        if signal_number == signal.SIGKILL:
            os.kill(agent_pid, signal.SIGKILL)
        return re.search(r"run_\w+", driver.stdout_path.read_text())[0]

    send_input("runs reject", start_run("approval"), "--reason", "Too vague.")
    run_id = start_approved_run("signal")
    send_input("gate signal", run_id, "ci", "failed", "Red.", "--delivery-id", "ci-1")
    run_id = start_approved_run("completed", "code.writer:skip")
    send_input("gate signal", run_id, "ci", "passed", "Green.", "build=1", "build=2")
    start_approved_run("blocked", "code.writer:crash")
    start_approved_run("failed-gate", "verify:fail")
    start_run("failed-evidence", exit_code=1, fault="plan.writer:skip")
    run_id = start_approved_run("failed-recovery", "code.writer:crash")
    sandbox.run_json("runs", "drive", run_id, "--recover", "fail", exit_code=1)
    sandbox.run_json("runs", "cancel", start_run("cancelled"))
    start_run("simulated", "--simulated", "--trace", "sign-off:rejected", exit_code=0)
    runs["paused"] = interrupt_driver(signal.SIGTERM, "plan.writer:hang", "run", "default", "Go.")
    runs["panel"] = interrupt_driver(signal.SIGTERM, "review.critic-b:hang", "run", "panel", "Go.")
    options = "--requirement", "reviews", "--reason", "One critic is unavailable."
    sandbox.run_json("gate", "degrade", runs["panel"], "review", *options)
    arguments = "runs", "drive", start_approved_run("crashed", "code.writer:crash")
    interrupt_driver(signal.SIGKILL, "code.writer:hang", *arguments, "--recover", "retry")


def write_hub_state(sandbox):
    runs, messages = sandbox.manifest["hubRuns"], sandbox.manifest["messages"]

    def send_message(target, **fields):
        body = {"target": target, "content": f"Request to {target}.", "allowOffline": True}
        response = sandbox.send_request("POST", "/v1/messages", body | fields, agent="coordinator")
        return response["message"]["id"]

    def request_review(run_id, critic):
        context = {"runId": run_id, "stageId": "review", "requirementKey": "review", "attempt": 1}
        return send_message(critic, workflowContext=context, idempotencyKey=f"{run_id}-{critic}")

    def start_reviewed_run(name):
        """Stop at `review`, with one reply of two and a degradation that accepts it."""
        runs[name] = run_id = sandbox.start_hub_run(name)["runId"]
        sandbox.pass_stage(run_id, "plan", evidence={"plan": "A plan.", "reproduction": "A test."})
        entry = {"category": "lesson", "stageId": "plan", "summary": f"Lesson of {name}: naïve ✓"}
        entry["details"] = "Details of the lesson."
        sandbox.post_to_run(run_id, "journal", **entry, area="gates", evidence=["plan.md"])
        message_id = request_review(run_id, "critic-a")
        path = f"/v1/messages/{message_id}/reply"
        sandbox.send_request("POST", path, {"content": "Approved."}, agent="critic-a")
        body = {"stageId": "review", "requirementKey": "review", "reason": "One is unavailable."}
        sandbox.send_request(
            "POST", f"/v1/workflows/{run_id}/degradations", body, token=ADMIN_TOKEN
        )
        return run_id, message_id

    def wait_for_ci(run_id):
        sandbox.post_to_run(run_id, "waits", stageId="checks", signalKey="ci", summary="Pushed.")

    def start_waiting_run(name):
        run_id, message_id = start_reviewed_run(name)
        sandbox.pass_stage(run_id, "review", evidenceRefs={"review": {"messageIds": [message_id]}})
        wait_for_ci(run_id)
        return run_id

    def start_completed_run(name):
        run_id = start_waiting_run(name)
        sandbox.signal_hub_run(run_id, "passed", f"ci-{name}")
        sandbox.pass_stage(run_id, "report")
        retrospective = sandbox.hub_directory / f".kxm/assets/retrospectives/{run_id}.md"
        wait_until(retrospective.exists)

    # The hub keeps a saved admin token when it rewrites the file, so none is generated.
    tokens_path = sandbox.state_directory / "hub/tokens.json"
    tokens_path.parent.mkdir()
    tokens_path.write_text(json.dumps({"admin": ADMIN_TOKEN, "projects": {}}))

    sandbox.set_clock(time.time_ns() // 1_000_000 - 8 * DAY_MS)
    hub = sandbox.start_hub(KXM_PROJECT_TOKENS=json.dumps({"product": PROJECT_TOKEN}))
    for name in ("coordinator", "critic-a", "critic-b"):
        sandbox.register_agent(name)
    start_completed_run("purged")
    stop_process(hub)

    sandbox.set_clock(time.time_ns() // 1_000_000)
    hub = sandbox.start_hub()
    sandbox.manifest["hubUrl"] = sandbox.environment["KXM_SERVER_URL"]
    wait_until((sandbox.state_directory / f"hub/archive/{runs['purged']}.json").exists, hub)
    start_completed_run("completed")
    runs["cancelled"] = sandbox.start_hub_run("cancelled")["runId"]
    sandbox.run_hub_json("workflow", "cancel", runs["cancelled"], "--reason", "A duplicate.")
    sandbox.signal_hub_run(start_waiting_run("waiting"), "failed", "ci-1")
    wait_for_ci(runs["waiting"])
    _, messages["replied"] = start_reviewed_run("running")
    messages["queued"] = request_review(runs["running"], "critic-b")
    messages["cancelled"] = send_message("critic-b", delivery="steer", correlationId="topic")
    sandbox.send_request("DELETE", f"/v1/messages/{messages['cancelled']}", agent="coordinator")

    workers = {}
    for name in WORKER_ISOLATION:
        options = ["--session-isolation", "workflow"] if name == "isolated" else []
        workers[name] = worker = sandbox.start_worker(name, *options, FIXTURE_FAULT="block")
        runs[name] = sandbox.start_hub_run(name, name)["runId"]
        messages[f"to-{name}"] = send_message(name)
        call_count = 2 * len(workers)
        wait_until(lambda expected=call_count: len(sandbox.read_calls()) == expected, worker)
    # One worker dies in its turn, and the other with a reply that the hub has not received.
    workers["isolated"].kill()
    stop_process(hub)
    for name in workers:
        (sandbox.root / f"{name}.continue").touch()
    wait_until(lambda: list(sandbox.get_worker_directory("shared").glob("answer-*.json")))
    workers["shared"].kill()
    conversations = [line.split() for line in sandbox.read_calls()]
    sandbox.manifest["conversations"] = {
        name: conversation_id for name, _, conversation_id in reversed(conversations)
    }


def write_state_archive(executable):
    def normalize_member(member):
        member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
        is_excluded = Path(member.name).name in EXCLUDED_NAMES or member.name.endswith(".continue")
        return None if is_excluded else member

    ORIGINAL_ROOT.mkdir()
    try:
        with Sandbox(ORIGINAL_ROOT, executable) as sandbox:
            sandbox.environment["FIXTURE_HOSTNAME"] = "example-host"
            for name, content in SOURCE_FILES.items():
                path = sandbox.root / name
                path.parent.mkdir(parents=True, exist_ok=True)
                text = content if isinstance(content, str) else json.dumps(content, indent=2)
                path.write_text(text, encoding="utf-8")
            sandbox.run_json("graph", "panel", "--no-findings", "-o", "panel.svg")
            sandbox.run_json("graph", "default", "--trace", "ci:failed", "-o", "traced.svg")
            sandbox.commit_project()
            write_runtime_state(sandbox)
            (sandbox.root / "calls.log").unlink()
            write_hub_state(sandbox)
        sandbox.manifest["savedAtMs"] = time.time_ns() // 1_000_000
        (sandbox.root / "manifest.json").write_text(json.dumps(sandbox.manifest, indent=2))
        with tarfile.open(STATE_ARCHIVE, "w:gz") as archive:
            for path in sorted(sandbox.root.iterdir()):
                archive.add(path, path.name, filter=normalize_member)
    finally:
        shutil.rmtree(ORIGINAL_ROOT)


@contextmanager
def restore_sandbox(executable):
    with tempfile.TemporaryDirectory() as root, Sandbox(Path(root), executable) as sandbox:
        sandbox.restore_state()
        yield sandbox


def write_data_file(name, value):
    text = json.dumps(value, indent=1, ensure_ascii=False)
    (DATA_DIRECTORY / name).write_text(text + "\n", encoding="utf-8")


def list_commands(sandbox, *group):
    help_text = sandbox.run_command(*group, "--help").stdout
    names = re.findall(r"^  ([a-z-]+)  ", help_text.partition("\nCommands:\n")[2], re.MULTILINE)
    if not names:
        return [" ".join(group)]
    return [command for name in names for command in list_commands(sandbox, *group, name)]


def write_expected_output(executable):
    with restore_sandbox(executable) as sandbox:
        write_data_file("runtime.json", views.read_runtime_views(sandbox))
        write_data_file("hub_store.json", views.read_hub_store_views(sandbox))
        sandbox.start_hub()
        write_data_file("hub_http.json", views.read_hub_http_views(sandbox))
        write_data_file("command_names.json", list_commands(sandbox))
    for name, record_commands in commands.SCENARIOS.items():
        with restore_sandbox(executable) as sandbox:
            write_data_file(f"keys_{name}.json", record_commands(sandbox))


if __name__ == "__main__":
    released_executable = Path(sys.argv[1]).absolute()
    write_state_archive(released_executable)
    write_expected_output(released_executable)
