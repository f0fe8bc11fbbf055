"""The watcher, with a fake GitHub API and a real hub."""

from urllib.parse import parse_qs, urlsplit

import pytest

from kxm_exec.client import Hub, HubError, Unreachable
from kxm_exec.integrations.github.api import GitHubError, PullRequest
from kxm_exec.integrations.github.watch import CheckWatcher
from kxm_exec.signing import Scope
from tests.support.hub_commands import invoke_command, invoke_json_command, start_run_at_checks
from tests.support.hubs import SIGNAL_SECRET
from tests.support.mock_server import ScriptedClock, start_mock_server

TOKEN = "the-github-token"
FIRST_RESPONSES = [(200, {"head": {"sha": "aaa"}}, {}), (200, {"workflow_runs": []}, {})]


def build_check(conclusion, name="ci", **fields):
    status = "completed" if conclusion else "queued"
    return {"id": 1, "name": name, "status": status, "conclusion": conclusion, **fields}


class FakeGitHubApi:
    """Serves `queued_responses` first. Serves `head_shas` in order, repeating the last one."""

    def __init__(self):
        self.head_shas, self.queued_responses, self.link_origin = ["aaa"], [], ""
        self.runs, self.statuses = {"aaa": [build_check("success")]}, {}
        self.statuses_error = None

    def respond(self, target):
        if self.queued_responses:
            return self.queued_responses.pop(0)
        _, _, path, query, _ = urlsplit(target)
        if path.endswith("/pulls/42"):
            head = self.head_shas.pop(0) if self.head_shas[1:] else self.head_shas[0]
            return 200, {"head": {"sha": head}}, {}
        sha, resource = path.split("/")[-2:]
        if resource == "runs":
            return 200, {"total_count": 0, "workflow_runs": []}, {}
        if resource == "status" and self.statuses_error:
            return self.statuses_error, {"message": "Resource not accessible"}, {}
        key, items_by_sha = (
            ("statuses", self.statuses) if resource == "status" else ("check_runs", self.runs)
        )
        items, page = items_by_sha.get(sha, []), int(parse_qs(query)["page"][0])
        headers = {}
        if items[page * 100 :] and self.link_origin is not None:
            headers["link"] = f'<{self.link_origin}{path}?page={page + 1}&linked=1>; rel="next"'
        return 200, {"total_count": len(items), key: items[page * 100 - 100 : page * 100]}, headers


@pytest.fixture
def github(monkeypatch):
    fake_github = FakeGitHubApi()
    with start_mock_server(fake_github.respond) as server:
        fake_github.url, fake_github.requests = server.url, server.requests
        monkeypatch.setenv("GITHUB_API_URL", server.url)
        monkeypatch.setenv("GITHUB_TOKEN", TOKEN)
        yield fake_github


@pytest.fixture
def clock():
    return ScriptedClock()


@pytest.fixture
def watch_checks(github, clock):
    """Return a function that runs a watcher. Without a hub, it computes the signal only."""

    def run_watcher(hub=None, run_id="run_1", *, required=("ci",), key="ci", timeout=1800):
        pull_request = PullRequest(github.url, TOKEN, "org/repo", 42, clock)
        client, scope = hub and Hub(hub.url), Scope("flow", run_id, key)
        watcher = CheckWatcher(
            pull_request, client, SIGNAL_SECRET, scope, "checks", required, clock, print
        )
        return watcher.watch_checks(15, timeout)

    return run_watcher


def test_watcher_waits_for_checks_and_completes_run(hub, github, clock, watch_checks):
    run_id = start_run_at_checks(hub)
    completed_check = build_check(
        "success", html_url="https://ci.example/7", completed_at="2027-01-02T03:04:05Z"
    )
    github.runs = {}
    clock.events = [
        lambda check_run=check_run: github.runs.update(aaa=[check_run])
        for check_run in (build_check(None), completed_check)
    ]
    signal = watch_checks(hub, run_id)
    assert clock.sleeps == [15, 15]
    assert signal.evidence == {
        "workflow.run": run_id,
        "workflow.stage": "checks",
        "workflow.signal": "ci",
        "github.check:ci": "conclusion:success url:https://ci.example/7 at:2027-01-02T03:04:05Z",
    }
    assert signal.delivery_id.startswith("github-watch:") and signal.delivery_id.endswith(":aaa")
    assert hub.coordinator.get_run(run_id)["status"] == "completed"


@pytest.mark.parametrize("link_origin", ["", None], ids=["link header", "total count"])
def test_failure_on_second_page_is_found(github, watch_checks, link_origin):
    github.link_origin = link_origin
    github.runs["aaa"] = [build_check("success", f"job {index}") for index in range(100)] + [
        build_check("failure")
    ]
    signal = watch_checks(required=())
    assert (signal.status, signal.evidence["github.check:ci"]) == ("failed", "conclusion:failure")
    assert any("linked=1" in path for path, *_ in github.requests) == (link_origin == "")


def test_list_that_shrinks_during_pagination_is_read_again(github, clock, watch_checks):
    pages = [{"total_count": 2, "check_runs": runs} for runs in ([build_check("failure")], [])]
    github.queued_responses = [*FIRST_RESPONSES, *((200, page, {}) for page in pages)]
    assert (watch_checks().status, clock.sleeps) == ("passed", [15])


def test_commit_status_counts_on_any_page(github, watch_checks):
    states = [(f"other {index}", "success") for index in range(100)] + [("ci", "failure")]
    github.statuses["aaa"] = [{"context": name, "state": state} for name, state in states]
    assert watch_checks().status == "failed"


@pytest.mark.parametrize("error_status", [403, 404])
def test_token_without_status_permission_is_sufficient(github, watch_checks, capsys, error_status):
    github.statuses_error = error_status
    assert watch_checks().status == "passed"
    assert "only check runs count" in capsys.readouterr().out
    assert watch_checks(required=("ci", "a status"), timeout=40).summary == "github_watch_timeout"


def test_pending_status_that_becomes_unreadable_raises(github, clock, watch_checks):
    github.statuses["aaa"] = [{"context": "ci", "state": "pending"}]
    clock.events = [lambda: setattr(github, "statuses_error", 403)]
    with pytest.raises(GitHubError, match="may read commit statuses"):
        watch_checks()


def test_token_is_not_sent_to_other_hosts(github, watch_checks):
    with start_mock_server(lambda _: (200, {}, {})) as other_server:
        github.link_origin = other_server.url
        github.runs["aaa"] = [build_check("success", f"job {index}") for index in range(100)] + [
            build_check("failure")
        ]
        assert watch_checks().status == "failed"
        github.queued_responses = [
            (301, {}, {"location": f"{other_server.url}/repos/org/repo/pulls/42"})
        ]
        with pytest.raises(GitHubError, match="301"):
            watch_checks()
    assert other_server.requests == []
    assert {headers["authorization"] for _, headers, _ in github.requests} == {f"Bearer {TOKEN}"}


def test_renamed_repository_redirect_is_followed(github, watch_checks):
    github.queued_responses = [(301, {}, {"location": f"{github.url}/repositories/7/pulls/42"})]
    assert watch_checks().status == "passed"


def test_commit_pushed_during_poll_discards_result(github, watch_checks):
    github.head_shas, github.runs["bbb"] = ["aaa", "bbb"], [build_check("failure")]
    signal = watch_checks()
    assert (signal.status, signal.delivery_id[-4:]) == ("failed", ":bbb")


def test_late_check_counts_without_required_list(github, clock, watch_checks):
    clock.events = [lambda: github.runs["aaa"].append(build_check("failure", "slow"))]
    assert watch_checks(required=()).status == "failed"


@pytest.mark.parametrize(
    ("status", "body", "headers", "expected_delay"),
    [
        (403, {}, {"retry-after": "90"}, 90),
        (429, {}, {"retry-after": "1"}, 15),
        (403, {}, {"x-ratelimit-remaining": "0", "x-ratelimit-reset": "1700000300"}, 300),
        (403, {"message": "You have exceeded a secondary rate limit"}, {}, 60),
        (429, {}, {}, 60),
    ],
)
def test_rate_limit_delay_is_honored(
    github, clock, watch_checks, status, body, headers, expected_delay
):
    github.queued_responses = [(status, body, headers)]
    assert (watch_checks().status, clock.sleeps) == ("passed", [expected_delay])


def test_rate_limit_past_deadline_ends_in_timeout(github, clock, watch_checks):
    github.queued_responses = [(429, {}, {"retry-after": "3600"})]
    assert (watch_checks().summary, clock.sleeps, len(github.requests)) == (
        "github_watch_timeout",
        [1800],
        1,
    )


@pytest.mark.parametrize("error_response", [(502, b"", {}), None], ids=["502", "connection closed"])
def test_outage_after_first_poll_is_retried(github, clock, watch_checks, error_response):
    github.head_shas = ["new", "aaa"]
    clock.events = [lambda: github.queued_responses.extend([error_response] * 4)]
    assert (watch_checks().status, clock.sleeps) == ("passed", [15, 0.25, 0.5, 15, 0.25])


@pytest.mark.parametrize(
    ("queued_responses", "code"),
    [
        ([(404, {"message": "Not Found"}, {})], "github_pr_unavailable"),
        ([(500, b"", {})] * 3, "github_pr_unavailable"),
        ([(200, {"head": {"sha": "../x"}}, {})], "github_head_unavailable"),
        ([*FIRST_RESPONSES, (403, {}, {})], "github_checks_unavailable"),
        ([*FIRST_RESPONSES, (200, b"<html>", {})], "github_checks_unavailable"),
    ],
)
def test_permanent_error_on_first_poll_raises(github, watch_checks, queued_responses, code):
    github.queued_responses = queued_responses
    with pytest.raises(GitHubError) as caught:
        watch_checks()
    assert caught.value.code == code


def test_watcher_retries_until_run_waits_and_uses_latest_head(hub, github, clock, watch_checks):
    run_id = start_run_at_checks(hub, waiting=False)
    github.runs = {"aaa": [build_check("failure")], "bbb": [build_check("success")]}

    def push_and_wait():
        github.head_shas = ["bbb"]
        hub.coordinator.post_wait(run_id, "checks")

    clock.events = [lambda: None, push_and_wait]
    assert watch_checks(hub, run_id).status == "passed"
    assert hub.coordinator.get_run(run_id)["stages"][1]["attempts"] == 1


def test_passed_checks_are_never_reported_as_timeout(hub, clock, watch_checks):
    with pytest.raises(HubError, match="not waiting"):
        watch_checks(hub, start_run_at_checks(hub, waiting=False), timeout=40)
    assert clock.sleeps == [15, 15, 10]


def test_finished_run_or_wrong_key_raises_immediately(hub, clock, watch_checks):
    run_id = start_run_at_checks(hub)
    with pytest.raises(HubError, match="signal key does not match"):
        watch_checks(hub, run_id, key="wrong")
    watch_checks(hub, run_id)
    with pytest.raises(HubError, match="workflow is completed"):
        watch_checks(hub, run_id)
    assert clock.sleeps == []


def test_signal_is_retried_with_same_delivery_id_until_timeout(clock, watch_checks):
    responses = [None, (429, {}, {"retry-after": "7"}), (404, b"no backend", {}), (502, b"", {})]
    responses += [None] * 3 + [(200, {}, {})]
    with start_mock_server(lambda _: responses.pop(0) if responses else None) as flaky_hub:
        signal = watch_checks(flaky_hub)
        assert {headers["x-kxm-delivery-id"] for _, headers, _ in flaky_hub.requests} == {
            signal.delivery_id
        }
        assert len({body for *_, body in flaky_hub.requests}) == 1
        assert clock.sleeps == [0.25, 7, 1, 2, 2, 2, 2]
        start_time = clock.now()
        with pytest.raises(Unreachable):
            watch_checks(flaky_hub, timeout=60)
    assert 58 <= clock.now() - start_time <= 60


def build_watch_command(run_id, *options):
    command_line = "gate github watch --stage-id checks --signal-key ci --repo org/repo --pr 42"
    return [*command_line.split(), "--required", "ci", "--run-id", run_id, *options]


def test_command_exits_0_after_posting_failure(hub, github):
    run_id, github.runs["aaa"] = start_run_at_checks(hub), [build_check("failure")]
    assert invoke_command(*build_watch_command(run_id, "--dry-run")).stdout.startswith(
        "would post: required GitHub"
    )
    assert hub.coordinator.get_run(run_id)["status"] == "waiting"
    result = invoke_json_command(*build_watch_command(run_id, "--delivery-id", "custom-id"))
    expected = {"command": "github watch", "summary": "required GitHub checks failed", "ok": True}
    expected |= {"posted": True, "status": "failed", "deliveryId": "custom-id", "skipped": False}
    assert result.items() >= expected.items()
    failure = invoke_json_command(*build_watch_command(run_id, "--timeout-ms", 0), code=1)
    assert (failure["error"], failure["posted"]) == ("workflow_not_waiting", False)


def test_command_exits_4_after_posting_timeout(hub, github):
    run_id, github.runs["aaa"] = start_run_at_checks(hub), [build_check("skipped")]
    result = invoke_command(*build_watch_command(run_id, "--timeout-ms", 0))
    assert (result.exit_code, result.stdout) == (4, "github_watch_timeout\n")
    assert "waiting for ci (skipped)" in result.stderr
    assert hub.coordinator.get_run(run_id)["stages"][1]["summary"] == "github_watch_timeout"


def test_command_requires_github_token_or_gh_token(hub, github):
    run_id = start_run_at_checks(hub)
    failure = invoke_json_command(*build_watch_command(run_id), code=1, GITHUB_TOKEN="")
    assert (failure["error"], failure["skipped"]) == ("github_auth_unavailable", True)
    assert invoke_json_command(*build_watch_command(run_id), GITHUB_TOKEN="", GH_TOKEN=TOKEN)[
        "posted"
    ]
