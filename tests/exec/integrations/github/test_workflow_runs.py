"""The watch command's verdict on re-runs, late checks and skipped checks."""

import json
from urllib.parse import urlsplit

import pytest

from tests.support.hub_commands import invoke_command, invoke_json_command, start_run_at_checks
from tests.support.mock_server import start_mock_server

WATCH_COMMAND = ["gate", "github", "watch", "--stage-id", "checks", "--signal-key", "ci"]
WATCH_COMMAND += ["--repo", "org/repo", "--pr", "42", "--interval-ms", "1"]
SINGLE_POLL = ("--required", "build", "--timeout-ms", "0")
TIMEOUT = "github_watch_timeout"
PASSED, FAILED = "required GitHub checks passed", "required GitHub checks failed"


def build_check(check_id, suite_id, conclusion, name="build", **fields):
    status = "completed" if conclusion else "in_progress"
    owner = {"app": {"id": 1}, "check_suite": suite_id and {"id": suite_id}}
    return {
        "id": check_id,
        "name": name,
        "status": status,
        "conclusion": conclusion,
        **owner,
        **fields,
    }


def build_run(suite_id, workflow_id, status="completed", **fields):
    ids = {"id": suite_id, "check_suite_id": suite_id, "workflow_id": workflow_id}
    return {
        **ids,
        "name": "CI",
        "status": status,
        "event": "pull_request",
        "run_attempt": 1,
        **fields,
    }


class FakeActionsApi:
    """`resources` maps a path's last segment to its items, or to an HTTP error status."""

    def __init__(self):
        self.resources = {"check-runs": [], "status": [], "runs": [], "check-suites": []}
        self.updates_by_poll, self.poll_count = {}, 0

    def respond(self, target):
        resource = urlsplit(target).path.rpartition("/")[2]
        if resource == "42":
            return 200, {"head": {"sha": "aaa"}}, {}
        items = self.resources[resource]
        if resource == "status":  # The last request of each poll.
            self.poll_count += 1
            self.resources |= self.updates_by_poll.get(self.poll_count, {})
        if isinstance(items, int):
            return items, {"message": "Unavailable"}, {}
        key = {"status": "statuses", "runs": "workflow_runs"}.get(resource, resource)
        return 200, {"total_count": len(items), key.replace("-", "_"): items}, {}


@pytest.fixture
def github(hub, monkeypatch):
    fake = FakeActionsApi()
    with start_mock_server(fake.respond) as server:
        monkeypatch.setenv("GITHUB_API_URL", server.url)
        monkeypatch.setenv("GITHUB_TOKEN", "the-github-token")
        yield fake


def get_summary(*options):
    result = invoke_command("--json", *WATCH_COMMAND, "--run-id", "run_1", "--dry-run", *options)
    return json.loads(result.stdout)["summary"].removeprefix("would post: ")


@pytest.mark.parametrize(("conclusion", "expected"), [("failure", FAILED), (None, TIMEOUT)])
@pytest.mark.parametrize(
    "workflow_runs",
    [
        [build_run(1, 1), build_run(2, 2)],
        [build_run(1, 1, event="push"), build_run(2, 1)],
        403,
        404,
        501,
    ],
    ids=["two workflows", "two events", "403", "404", "501"],
)
def test_a_different_job_with_the_same_name_counts(github, workflow_runs, conclusion, expected):
    checks = [build_check(1, 1, conclusion), build_check(2, 2, "success")]
    github.resources |= {"check-runs": checks, "runs": workflow_runs}
    assert get_summary(*SINGLE_POLL) == expected


@pytest.mark.parametrize(
    ("suite_ids", "workflow_runs", "newer_fields", "expected"),
    [
        ((1, 1), [build_run(1, 1, run_attempt=2, conclusion="success")], {}, PASSED),
        ((1, 1), [build_run(1, 1, run_attempt=2, conclusion="failure")], {}, FAILED),
        ((1, 2), [build_run(1, 1), build_run(2, 1)], {}, PASSED),
        ((1, 1), 403, {"started_at": "2027-01-01T00:06:00Z"}, PASSED),
        ((1, 1), 403, {"started_at": "2027-01-01T00:01:00Z"}, FAILED),
        ((1, 1), [build_run(1, 1)], {}, FAILED),
        ((None, None), [], {}, FAILED),
        ((1, 2), [build_run(1, 1), build_run(2, 1)], {"conclusion": "skipped"}, FAILED),
        ((1, 2), 403, {"status": "in_progress"}, TIMEOUT),
    ],
    ids=[
        "new attempt",
        "failed attempt",
        "new run",
        "sequential",
        "concurrent",
        "first attempt",
        "no suite",
        "skipped",
        "running",
    ],
)
def test_only_a_rerun_replaces_a_failure(github, suite_ids, workflow_runs, newer_fields, expected):
    older = build_check(1, suite_ids[0], "failure", completed_at="2027-01-01T00:05:00Z")
    newer = build_check(2, suite_ids[1], "success") | newer_fields
    github.resources |= {"check-runs": [older, newer], "runs": workflow_runs}
    assert get_summary(*SINGLE_POLL) == expected


@pytest.mark.parametrize("source", ["runs", "check-suites"])
@pytest.mark.parametrize("status", ["queued", "in_progress"])
def test_an_unfinished_workflow_run_delays_the_result(github, source, status):
    def build_resource(run_status):
        suite = {"id": 2, "status": run_status, "app": {"slug": "github-actions"}}
        return {source: [build_run(2, 2, run_status) if source == "runs" else suite]}

    checks = [build_check(1, 1, "success"), build_check(2, 2, "failure", "slow")]
    github.resources |= {"check-runs": checks[:1], "runs": 403} | build_resource(status)
    github.updates_by_poll[8] = {"check-runs": checks} | build_resource("completed")
    assert get_summary() == FAILED


def test_a_late_commit_status_counts(github):
    github.resources["check-runs"] = [build_check(1, 1, "success")]
    github.updates_by_poll[2] = {"status": [{"context": "external", "state": "failure"}]}
    assert get_summary() == FAILED


@pytest.mark.parametrize("suites", [[{"id": 9, "status": "queued", "app": {"slug": "bot"}}], 404])
def test_an_idle_app_or_a_missing_endpoint_does_not_block(github, suites):
    checks = [build_check(1, 1, "success")]
    github.resources |= {"check-runs": checks, "runs": 404, "check-suites": suites}
    assert get_summary() == PASSED


def test_a_workflow_that_failed_before_creating_a_check_fails(github):
    workflow_runs = [build_run(1, 1), build_run(2, 2, conclusion="startup_failure")]
    github.resources |= {"check-runs": [build_check(1, 1, "success")], "runs": workflow_runs}
    assert get_summary() == FAILED


@pytest.mark.parametrize("conclusion", ["failure", "cancelled"])
def test_failed_workflow_run_fails_although_its_checks_passed(github, conclusion):
    workflow_runs = [build_run(1, 1, conclusion=conclusion)]
    github.resources |= {"check-runs": [build_check(1, 1, "success")], "runs": workflow_runs}
    assert get_summary() == FAILED
    workflow_runs.append(build_run(2, 1, conclusion="success"))
    github.resources["check-runs"].append(build_check(2, 2, "success"))
    assert get_summary() == PASSED


@pytest.mark.parametrize(("workflow_id", "expected"), [(1, FAILED), (2, PASSED)])
def test_required_check_fails_on_newer_startup_failure_of_its_workflow(
    github, workflow_id, expected
):
    workflow_runs = [build_run(1, 1), build_run(2, workflow_id, conclusion="startup_failure")]
    github.resources |= {"check-runs": [build_check(1, 1, "success")], "runs": workflow_runs}
    assert get_summary(*SINGLE_POLL) == expected


@pytest.mark.parametrize(
    ("other_run", "conclusion", "expected"),
    [
        (build_run(2, 1, "queued"), "success", TIMEOUT),
        (build_run(2, 1, "waiting"), "success", TIMEOUT),
        (build_run(2, 2, "queued"), "success", TIMEOUT),
        (build_run(2, 2, "in_progress"), "success", TIMEOUT),
        (build_run(2, 2, "in_progress"), "failure", FAILED),
        (build_run(2, 2, "waiting"), "success", PASSED),
        (build_run(77, 2, "in_progress"), "success", PASSED),
    ],
)
def test_required_check_waits_for_runs_that_may_create_its_name(
    github, monkeypatch, other_run, conclusion, expected
):
    monkeypatch.setenv("GITHUB_RUN_ID", "77")
    workflow_runs = [build_run(1, 1), other_run]
    github.resources |= {"check-runs": [build_check(1, 1, conclusion)], "runs": workflow_runs}
    assert get_summary(*SINGLE_POLL) == expected


@pytest.mark.parametrize(("own_run_id", "expected"), [("77", PASSED), ("78", TIMEOUT)])
def test_own_run_is_recognized_without_access_to_workflow_runs(
    github, monkeypatch, own_run_id, expected
):
    monkeypatch.setenv("GITHUB_RUN_ID", own_run_id)
    watcher = build_check(2, 2, None, "watch", html_url="https://ci.example/actions/runs/77/job/2")
    suite = {"id": 2, "status": "in_progress", "app": {"slug": "github-actions"}}
    checks = [build_check(1, 1, "success"), watcher]
    github.resources |= {"check-runs": checks, "runs": 403, "check-suites": [suite]}
    assert get_summary(*SINGLE_POLL) == expected


@pytest.mark.parametrize("conclusion", ["skipped", "neutral"])
def test_a_skipped_check_is_named_twice_or_allowed(hub, github, conclusion):
    running = [build_check(index, 1, None, f"job {index}") for index in range(6)]
    skipped = build_check(9, 1, conclusion, "deploy")
    github.resources["check-runs"] = [*running, skipped]
    result = invoke_command(
        "--json", *WATCH_COMMAND, "--run-id", start_run_at_checks(hub), "--timeout-ms", 0
    )
    first_line, last_line = result.stderr.splitlines()
    assert result.exit_code == 4
    assert f"deploy ({conclusion})" in first_line and "--allow-skipped" in first_line
    assert last_line == f"timed out after 0 s: {first_line}"
    assert json.loads(result.stdout)["pendingReason"] == first_line

    github.resources["check-runs"] = [build_check(1, 1, "success", "ci"), skipped]
    run_id = start_run_at_checks(hub)
    assert (
        invoke_json_command(*WATCH_COMMAND, "--run-id", run_id, "--allow-skipped")["status"]
        == "passed"
    )
    assert hub.coordinator.get_run(run_id)["status"] == "completed"


@pytest.mark.parametrize(
    ("conclusion", "timeout_ms", "exit_code"), [("success", 60_000, 0), (None, 0, 4)]
)
def test_a_signal_survives_a_hub_outage(github, conclusion, timeout_ms, exit_code):
    github.resources["check-runs"] = [build_check(1, 1, conclusion)]
    responses = [None, None, None, (202, {}, {})]
    options = ["--run-id", "run_1", "--required", "build", "--timeout-ms", timeout_ms]
    with start_mock_server(lambda _: responses.pop(0)) as server:
        result = invoke_json_command(
            *WATCH_COMMAND, *options, code=exit_code, KXM_SERVER_URL=server.url
        )
    assert result["posted"]
    assert len({headers["x-kxm-delivery-id"] for _, headers, _ in server.requests}) == 1
