import json
import shlex
from pathlib import Path

import pytest

from kxm_exec.notifications.delivery import deliver_notification
from kxm_exec.notifications.payload import Notification
from kxm_exec.notifications.targets import NotificationTarget
from kxm_exec.queries.run_notifications import NotificationCursor
from kxm_exec.runtime.workspace.notification_outbox import list_outboxes
from tests.support import build_step, wait_until
from tests.support.mock_server import start_mock_server
from tests.support.projects import TO_TERMINAL, WRITE_ACCESS, commit_all

AGENT_STEP = build_step("code", TO_TERMINAL)
APPROVAL = build_step("review", TO_TERMINAL, "approval")
URL_TARGET = NotificationTarget(("failed",), url_variable="HOOK_URL")


def write_workflow(project, step, *targets, **options):
    settings = {"schema": "kxm.runtime.v1", "notify": list(targets)}
    project.write_workflow(step, files={".kxm/runtime.yaml": settings}, **options)


def build_command_target(project, condition="true", **fields):
    script = f"cd '{project.output_directory}' && {{ {condition}; }} && cat >> events"
    return {"argv": ["sh", "-c", script], **fields}


def read_events(project):
    path = project.output_directory / "events"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in lines]


def wait_for_delivery(project):
    state_path = project.open_run().journal.state_path
    wait_until(lambda: not list_outboxes(state_path))
    return read_events(project)


def test_a_waiting_run_sends_the_command_that_answers_it(project):
    write_workflow(project, APPROVAL, build_command_target(project))
    run_id = project.run_json("run", exit_code=3)["run"]["id"]
    (waiting,) = wait_for_delivery(project)
    assert (waiting["event"], waiting["runId"], waiting["step"]) == ("waiting", run_id, "review")
    assert waiting["command"] == f"kxm runs approve {run_id} --step review --attempt 1"
    assert project.run_kxm(*shlex.split(waiting["command"])[1:]).returncode == 0
    wait_until(lambda: len(read_events(project)) > 1)
    assert [event["event"] for event in wait_for_delivery(project)] == ["waiting", "completed"]


def test_an_approval_of_changed_files_sends_the_approve_command(project):
    writer = build_step("code", {"passed": "review"}, repositories=WRITE_ACCESS)
    settings = {"schema": "kxm.runtime.v1", "notify": [build_command_target(project)]}
    script, files = "touch new; print_outcome passed", {".kxm/runtime.yaml": settings}
    project.write_workflow(writer, APPROVAL, agent_script=script, files=files)
    commit_all(project.root)
    run_id = project.run_json("run", "--name", "login", exit_code=3)["run"]["id"]
    (waiting,) = wait_for_delivery(project)
    assert waiting["command"] == f"kxm runs approve {run_id} --step review --attempt 1"
    assert (waiting["subject"], waiting["actions"][0]["command"]) == (
        "login",
        "kxm runs diff login",
    )


def test_a_killed_driver_is_reported_once(project):
    script = "is_first_call && hang; print_outcome passed"
    write_workflow(project, AGENT_STEP, build_command_target(project), agent_script=script)
    driver = project.spawn_kxm("run")
    project.wait_for_grandchild("code", "writer")
    driver.kill()
    driver.wait()
    (blocked,) = wait_for_delivery(project)
    assert (blocked["event"], blocked["reason"]) == ("blocked", "interrupted")
    project.run_json(*shlex.split(blocked["command"])[1:])
    assert [event["event"] for event in wait_for_delivery(project)] == ["blocked", "completed"]


def test_a_decision_that_awaits_its_driver_is_no_interruption(project):
    run = project.run_workflow(APPROVAL)
    run.decide()
    cursor = NotificationCursor(run)
    assert [notification.event for notification in cursor.read_notifications()] == ["waiting"]
    assert (run.status, cursor.build_interruption()) == ("running", None)


def test_a_run_that_exceeds_its_duration_is_reported(project):
    target, limits = build_command_target(project), {"maxRunDurationMs": 1}
    write_workflow(project, AGENT_STEP, target, agent_script="hang", limits=limits)
    project.run_json("run", exit_code=1)
    (failed,) = wait_for_delivery(project)
    assert (failed["event"], failed["reason"]) == ("failed", "budget_run_duration")


def test_a_restored_run_reports_its_new_result(project):
    write_workflow(project, APPROVAL, build_command_target(project, on=["completed", "failed"]))
    run_id = project.run_json("run", exit_code=3)["run"]["id"]
    backup_path = project.run_json("backup")["path"]
    for outcome in ("failed", "passed"):
        wait_for_delivery(project)
        project.run_json("restore", backup_path)
        run = project.open_run(run_id)
        run.decide(outcome)
        run.drive()
    assert [event["event"] for event in wait_for_delivery(project)] == ["failed", "completed"]


def test_a_blocked_run_notifies_only_the_targets_that_select_it(project):
    targets = [build_command_target(project, on=[event]) for event in ("blocked", "completed")]
    write_workflow(project, AGENT_STEP, *targets, agent_script="echo no credit >&2; exit 1")
    project.run_json("run", exit_code=3)
    (blocked,) = wait_for_delivery(project)
    assert (blocked["event"], blocked["reason"]) == ("blocked", "harness_failed")
    assert "no credit" in blocked["detail"] and "--recover retry" in blocked["command"]


def test_a_hanging_target_delays_neither_the_run_nor_another_target(project):
    hanging_target = build_command_target(project, "until [ -e resume ]; do sleep 0.02; done")
    write_workflow(project, AGENT_STEP, hanging_target, build_command_target(project))
    assert project.run_json("run")["run"]["status"] == "completed"
    assert len(wait_until(lambda: read_events(project))) == 1
    project.create_marker("resume")
    first, second = wait_for_delivery(project)
    assert first == second


@pytest.mark.parametrize("next_command", ["drive", "run"])
def test_a_notification_survives_a_killed_notifier(project, next_command):
    # The first delivery kills its parent, which is the notifier.
    condition = "[ -e killed ] || { kill -9 $PPID; touch killed; false; }"
    write_workflow(project, AGENT_STEP, build_command_target(project, condition))
    run_id = project.run_json("run")["run"]["id"]
    wait_until((project.output_directory / "killed").exists)
    assert read_events(project) == []
    project.run_json(*(["runs", "drive", run_id] if next_command == "drive" else ["run"]))
    assert [event["runId"] for event in wait_for_delivery(project)].count(run_id) == 1


def test_a_url_is_retried_and_withheld_from_agents(project, monkeypatch):
    statuses = iter([503, 200])
    with start_mock_server(lambda _: (next(statuses), b"", {})) as server:
        monkeypatch.setenv("HOOK_URL", f"{server.url}/hooks/private-path?key=1")
        script = 'echo "url=[$HOOK_URL]"; print_outcome failed'
        write_workflow(project, AGENT_STEP, {"urlEnv": "HOOK_URL"}, agent_script=script)
        run_id = project.run_json("run", exit_code=1)["run"]["id"]
        wait_for_delivery(project)
    (path, headers, body), (_, _, retried_body) = server.requests
    assert (path, headers["content-type"]) == ("/hooks/private-path?key=1", "application/json")
    assert body == retried_body
    assert f"run {run_id} failed at code" in json.loads(body)["text"]
    logs = project.run_kxm("runs", "logs", run_id).stdout
    assert "url=[]" in logs and "HTTP status 503" in logs and "private-path" not in logs


def test_a_simulated_run_sends_nothing(project):
    write_workflow(project, AGENT_STEP, build_command_target(project))
    project.run_json("run", "--simulated")
    assert wait_for_delivery(project) == []


def test_an_unusable_target_is_a_note_and_the_run_completes(project):
    write_workflow(project, AGENT_STEP, {"urlEnv": "UNSET_HOOK_URL"})
    assert "UNSET_HOOK_URL is not set" in "".join(project.run_json("run")["run"]["notes"])


def test_slack_text_cannot_mention_or_leave_its_code_block():
    detail = "<!channel> & ``` <https://example.test|click>"
    payload = Notification("1", "failed", "run_1", "ship", "code", 1, 0, detail=detail).to_json()
    assert payload["detail"] == detail
    assert payload["text"] == (
        "ship: run run_1 failed at code\n"
        "```&lt;!channel&gt; &amp; ''' &lt;https://example.test|click&gt;```"
    )


def test_a_subject_stays_in_its_code_span():
    notification = Notification("1", "completed", "run_1", "ship", "code", 1, 0, subject="`\n<@U1>")
    assert notification.to_json()["text"] == "ship `' &lt;@U1&gt;`: run run_1 completed"


@pytest.mark.parametrize(
    "url", ["private", "http://127.0.0.1:private/", "http://127.0.0.1/a private"]
)
def test_an_invalid_url_is_not_quoted(url):
    error = deliver_notification(URL_TARGET, {}, Path.cwd(), {"HOOK_URL": url})
    assert "HOOK_URL must be an http(s) URL" in error and "private" not in error
