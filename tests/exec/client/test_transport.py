"""Client behavior when the server is not a working hub."""

import json

import pytest

from kxm_compile.base.errors import UsageError
from kxm_exec.client import Agent, Hub, HubError, Unreachable
from kxm_exec.signing import Scope
from tests.support.mock_server import start_mock_server


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
def test_redirect_is_not_followed(status):
    with (
        start_mock_server(lambda _: (200, {}, {})) as redirect_target,
        start_mock_server(lambda _: (status, b"", {"location": redirect_target.url})) as server,
        pytest.raises(HubError, match="redirects are not followed"),
    ):
        Agent(Hub(server.url, "the-token"), "agt_1", "key_1").runs()
    assert redirect_target.requests == []


@pytest.mark.parametrize("response", [(200, b"<html>", {}), (502, b"<html>", {}), (200, [], {})])
def test_non_hub_response_is_reported(response):
    with start_mock_server(lambda _: response) as server, pytest.raises(HubError) as caught:
        Hub(server.url).health()
    assert (caught.value.code, caught.value.status) == ("unexpected_answer", response[0])


def test_dropped_connection_raises_unreachable():
    with start_mock_server(lambda _: None) as server, pytest.raises(Unreachable, match=server.url):
        Hub(server.url).health()


def test_proxy_is_bypassed_only_for_loopback(monkeypatch):
    with (
        start_mock_server(lambda _: (200, {}, {})) as proxy,
        start_mock_server(lambda _: (200, {}, {})) as server,
    ):
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        Hub(server.url).health()
        Hub("http://hub.invalid").health()
    assert [path for path, *_ in server.requests] == ["/health"]
    assert [path for path, *_ in proxy.requests] == ["http://hub.invalid/health"]


def test_path_segments_are_escaped_and_signal_has_no_token():
    with start_mock_server(lambda _: (200, {}, {})) as server:
        scope = Scope("a/b c", "run?x", "é")
        Hub(server.url, "the-token").signal(scope, "passed", "\udcff", secret="s", delivery_id="d")
    [(path, headers, body)] = server.requests
    assert path == "/v1/webhooks/a%2Fb%20c/runs/run%3Fx/signals/%C3%A9"
    assert "authorization" not in headers
    assert json.loads(body)["summary"] == "\udcff"


def test_invalid_token_is_rejected_and_not_printed():
    with start_mock_server(lambda _: None) as server, pytest.raises(UsageError) as caught:
        Hub(server.url, "first\nsecond").health()
    assert "first" not in str(caught.value)
    assert "the-token" not in repr(Agent(Hub(token="the-token"), "agt_1", "the-token"))


@pytest.mark.parametrize(
    "url",
    ["localhost:7331", "file:///etc", "http://", "http://me:pw@host", "http://h:x", "http://["],
)
def test_invalid_url_is_usage_error(url):
    with pytest.raises(UsageError, match="KXM_SERVER_URL must look like"):
        Hub.from_environment({"KXM_SERVER_URL": url})


def test_proxy_failure_names_proxy_variable(monkeypatch):
    with (
        start_mock_server(lambda _: None) as proxy,
        pytest.raises(Unreachable, match="in HTTP_PROXY"),
    ):
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        Hub("http://hub.invalid").health()


@pytest.mark.parametrize("scheme", ["https", "HTTPS"])
def test_https_to_http_hub_raises_unreachable(hub, scheme):
    with pytest.raises(Unreachable, match="no response from https://"):
        Hub(hub.url.replace("http", scheme)).health()
