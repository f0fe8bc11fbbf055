"""The dashboard's guards, lists and installation, over HTTP."""

import html
import re
import shutil
import subprocess
import sys
from contextlib import closing
from zipfile import ZipFile

import pytest

from kxm_exec.dashboard.guards import AccessGuard
from kxm_exec.dashboard.server import create_application
from kxm_exec.queries.planes import Planes
from tests.support import ROOT, build_hub_definition, build_stage, run_kxm, wait_until
from tests.support.dashboards import drive_new_run, start_dashboard, write_review_project
from tests.support.hubs import ADMIN_TOKEN, start_hub_thread
from tests.support.projects import ScriptedProject


@pytest.fixture
def project(tmp_path):
    with closing(write_review_project(ScriptedProject(tmp_path))) as project:
        yield project


def list_routes(project, run_id):
    """Yield the method and a path of each registered route."""
    planes = Planes(project.root, project.root / ".kxm")
    values = {"run_id": run_id, "plane": "runtime", "workflow_id": "default", "number": "1"}
    for route in create_application(planes, AccessGuard(planes, 0)).router.routes():
        pattern = route.resource.canonical.replace("/static", "/static/dashboard.js")
        yield route.method, re.sub(r"\{(\w+)\}", lambda match: values.get(match[1], "x"), pattern)


def list_run_ids(dashboard, path):
    """Return the run ids on the page at `path`, and on all older pages."""
    body = dashboard.request("GET", path).body
    run_ids = re.findall(r'<tr id="(run_\w+)"', body)
    if next_link := re.search(r'rel="next" href="(.*?)"', body):
        run_ids += list_run_ids(dashboard, html.unescape(next_link[1]))
    return run_ids


def test_every_route_rejects_a_missing_token_and_a_foreign_origin_or_host(project):
    run = drive_new_run(project)
    form = {"workflow": "default", "outcome": "passed", "step": "approve", "attempt": "1"}
    routes = list(list_routes(project, run.id))
    assert ("POST", f"/runs/{run.id}/decide") in routes
    with start_dashboard(project.root) as dashboard:
        cases = [
            ({"cookie": None}, 401),
            ({"cookie": dashboard.cookie[:-1]}, 401),
            ({"origin": "http://other.example"}, 403),
            ({"origin": f"http://127.0.0.1:{dashboard.port + 1}"}, 403),
            ({"origin": "null"}, 403),
            ({"host": "other.example", "origin": "http://other.example"}, 403),
            ({"host": f"other.example:{dashboard.port}", "origin": None}, 403),
        ]
        for method, path in routes:
            for headers, status in cases + ([({"origin": None}, 403)] if method == "POST" else []):
                reply = dashboard.request(method, path, form, **headers)
                assert reply.status == status, (method, path, headers)
                assert "default-src 'none'" in reply.headers["content-security-policy"]
    assert project.open_run().id == run.id
    assert project.open_run().history.current_attempt.received_input is None


def test_text_that_no_argument_can_hold_is_a_bad_request(project):
    run = drive_new_run(project)
    requests = [
        ("GET", f"/runs/{run.id}/patch?path=%00", None),
        ("GET", "/runs/%00", None),
        ("POST", "/start", {"workflow": "default", "prompt": "a\0b"}),
        ("POST", "/start", b"workflow=default&prompt=\xff"),
    ]
    with start_dashboard(project.root) as dashboard:
        statuses = [dashboard.request(*request).status for request in requests]
    assert statuses == [400] * len(requests)
    assert project.open_run().id == run.id


def test_the_token_becomes_a_cookie_and_expires_with_its_process(project):
    with start_dashboard(project.root) as first:
        headers = first.login_reply.headers
        assert headers["location"] == "/"
        assert {"HttpOnly", "SameSite=Strict"} <= set(headers["set-cookie"].split("; "))
        result = project.run_kxm("dash", "--no-open", "--port", first.port)
        assert "specify another --port" in result.stderr
    with start_dashboard(project.root, first.port) as second:
        old_path = first.login_url.removeprefix(first.url)
        assert second.request("GET", old_path, cookie=None).status == 401


def test_the_printed_url_is_opened(project, monkeypatch):
    project.write_scripts(browser='echo "$1" > "$OUT/part"; mv "$OUT/part" "$OUT/url"')
    monkeypatch.setenv("BROWSER", f"sh {project.output_directory}/browser.sh %s")
    line = project.spawn_kxm("dash", "--port", "0").stdout.readline()
    url_path = project.output_directory / "url"
    wait_until(url_path.exists)
    assert line == f"kxm dash is at {url_path.read_text()}"


def test_a_directory_without_a_project_or_a_hub_is_rejected(tmp_path):
    result = run_kxm("dash", "--no-open", "--port", "0", cwd=tmp_path)
    assert result.returncode == 2
    assert "kxm init" in result.stderr


def test_invalid_requests_get_an_error_that_names_the_cause(project):
    run = drive_new_run(project, name="fix")
    with start_dashboard(project.root) as dashboard:
        reply = dashboard.request("POST", f"/runs/{run.id}/decide", {"outcome": "passed"})
        assert (reply.status, reply.body["message"]) == (400, "`step` is required")
        for path, status, code in (
            ("/runs/missing", 404, "run_not_found"),
            (f"/runs/{run.id}?until=x", 400, "usage_error"),
            (f"/runs/{run.id}/logs/1/..%2F../output", 404, "log_not_found"),
            ("/workflows/runtime/missing", 404, "run_workflow_unknown"),
            ("/workflows/runtime/default/walk?trace=x:y", 400, "trace_invalid"),
        ):
            reply = dashboard.request("GET", path)
            assert (reply.status, code in reply.body) == (status, True), path
        reply = dashboard.request("GET", "/runs/fix/changes?step=implement")
        assert reply.headers["location"] == f"/runs/{run.id}/changes?step=implement"


@pytest.mark.parametrize("is_remote", [False, True])
def test_both_planes_are_paged_and_searched_together(project, is_remote):
    definition = build_hub_definition(build_stage("plan"), subject="{{task}}")
    with start_hub_thread(project.root, [definition]) as hub:
        hub.register_agent()
        runtime_ids, hub_ids = [], []
        for index in range(30):
            runtime_ids.append(project.start_run(f'Größe "{index}" 5%', trace="").id)
            hub_ids.append(hub.start_run({"task": f"SHOP-{index}"}))
        variables = {"KXM_SERVER_URL": hub.url, "KXM_AUTH_TOKEN": ADMIN_TOKEN} if is_remote else {}
        with start_dashboard(project.root, **variables) as dashboard:
            assert sorted(list_run_ids(dashboard, "/runs")) == sorted(runtime_ids + hub_ids)
            assert list_run_ids(dashboard, "/runs?plane=hub") == hub_ids[::-1]
            assert list_run_ids(dashboard, "/runs?workflow=default") == runtime_ids[::-1]
            assert list_run_ids(dashboard, "/runs?q=shop-17") == [hub_ids[17]]
            assert list_run_ids(dashboard, "/runs?q=gr%C3%B6%C3%9Fe+%227%22") == [runtime_ids[7]]
            assert list_run_ids(dashboard, "/runs?q=e%255") == []
            assert list_run_ids(dashboard, "/runs?q=currency") == []
            assert list_run_ids(dashboard, "/runs?status=failed") == []


def test_the_runtime_is_listed_when_the_hub_rejects_the_token(project):
    run = drive_new_run(project)
    with (
        start_hub_thread(project.root) as hub,
        start_dashboard(project.root, KXM_SERVER_URL=hub.url, KXM_AUTH_TOKEN="x" * 32) as dashboard,
    ):
        body = dashboard.request("GET", "/").body
    assert run.id in body
    assert "invalid_auth" in body


def test_the_dashboard_works_from_the_wheel(project, tmp_path):
    source_directory, site_directory = tmp_path / "source", tmp_path / "site"
    for name in ("kxm_compile", "kxm_exec", "grammar", "schemas"):
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / name, source_directory / name, ignore=ignored)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source_directory)
    command = [sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path]
    subprocess.run(command, cwd=source_directory, check=True, capture_output=True)
    ZipFile(next(tmp_path.glob("*.whl"))).extractall(site_directory)
    # Proves that the wheel's files are served, and not those of the editable install.
    (site_directory / "kxm_exec/dashboard/static/marker.txt").write_text("wheel")
    run = drive_new_run(project)
    options = {"program": (sys.executable, "-m", "kxm_exec"), "PYTHONPATH": str(site_directory)}
    with start_dashboard(project.root, **options) as dashboard:
        assert dashboard.request("GET", "/static/marker.txt").body == "wheel"
        assert "<svg" in dashboard.request("GET", f"/runs/{run.id}").body
        for path in (ROOT / "kxm_exec/dashboard/static").iterdir():
            assert dashboard.request("GET", f"/static/{path.name}").body == path.read_text()
