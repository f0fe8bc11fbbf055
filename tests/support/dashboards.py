"""Starts `kxm dash` on a free loopback port, and builds the projects that it shows."""

import http.client
import json
import os
import subprocess
from contextlib import closing, contextmanager
from urllib.parse import urlencode, urlsplit

from tests.support import COMPLETED, FAILED, KXM, build_step
from tests.support.hubs import HttpReply
from tests.support.projects import WRITE_ACCESS, build_back_edge, commit_all
from tests.support.waiting import MonitoredProcess


class RunningDashboard:
    """A raw HTTP client with a session. `login_url` has the token."""

    def __init__(self, login_url):
        address = urlsplit(login_url)
        self.login_url, self.port, self.cookie = login_url, address.port, None
        self.url = f"http://{address.netloc}"
        self.login_reply = self.request("GET", f"/?{address.query}")
        self.cookie = self.login_reply.headers["set-cookie"].partition(";")[0]

    def request(self, method, path, form=None, **headers):
        """Return an `HttpReply`. Headers whose value is None are omitted."""
        defaults = {"cookie": self.cookie, "origin": self.url}
        defaults["content-type"] = "application/x-www-form-urlencoded"
        headers = {name: value for name, value in (defaults | headers).items() if value}
        body = urlencode(form) if isinstance(form, dict) else form
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            text = response.read().decode()
        is_json = "json" in response.headers.get("content-type", "")
        return HttpReply(response.status, json.loads(text) if is_json else text, response.headers)


@contextmanager
def start_dashboard(directory, port=0, program=(KXM,), **variables):
    """Run `kxm dash` in `directory`, and yield a `RunningDashboard`."""
    command = [*program, "dash", "--no-open", "--port", str(port), "--json"]
    options = {"cwd": directory, "env": os.environ | variables, "stdout": subprocess.PIPE}
    with MonitoredProcess(command, **options) as process:
        try:
            yield RunningDashboard(json.loads(process.stdout.readline())["url"])
        finally:
            process.terminate()


def write_review_project(project, agent_script="print_outcome passed", **options):
    """Commit a project whose runs use worktrees: `implement`, an approval and a wait for `ci`."""
    runtime_settings = {"schema": "kxm.runtime.v1", "workspace": {"mode": "worktree"}}
    implement = build_step(
        "implement",
        {"passed": "approve", "failed": FAILED},
        maxAttempts=3,
        repositories=WRITE_ACCESS,
    )
    outcomes = {"passed": "ci", "rejected": build_back_edge("implement", 2)}
    project.write_workflow(
        implement,
        build_step("approve", outcomes, "approval", maxAttempts=3),
        build_step("ci", {"passed": COMPLETED, "failed": FAILED}, "wait"),
        agent_script=agent_script,
        files={".kxm/runtime.yaml": runtime_settings},
        **options,
    )
    harnesses_path = project.root / ".kxm/harnesses.yaml"
    script_directory = str(project.output_directory)
    harnesses_path.write_text(harnesses_path.read_text().replace("../out", script_directory))
    commit_all(project.root)
    return project


def drive_new_run(project, prompt="", **options):
    """Start a run, drive it until it stops and return it."""
    run = project.start_run(prompt, **options)
    run.drive()
    return run
