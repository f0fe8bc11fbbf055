"""A resume form or command, like a decision, applies only to the attempt that it showed."""

import re
from contextlib import closing

from tests.support import write_files
from tests.support.dashboards import drive_new_run, start_dashboard, write_review_project
from tests.support.projects import ScriptedProject


def edit_and_pause(run, filename):
    write_files(run.history.workspace.path, {filename: "edited\n"})
    run.decide("rejected", step="approve", attempt=run.history.current_attempt.number)
    assert run.drive() == "paused"


def read_resume_form(dashboard, run):
    body = dashboard.request("GET", f"/runs/{run.id}").body
    fields = re.findall(r'type="hidden" name="(step|attempt)" value="(\w+)"', body)
    return dict(fields, accept_changes="")


def test_the_printed_command_cannot_accept_later_edits(tmp_path):
    with closing(write_review_project(ScriptedProject(tmp_path))) as project:
        run = drive_new_run(project)
        edit_and_pause(run, "first.txt")
        status_text = project.run_kxm("runs", "status", run.id).stdout
        arguments = re.search(r"kxm (.*--accept-changes.*)", status_text)[1].split()
        assert project.run_kxm(*arguments).returncode == 3
        run.refresh()
        edit_and_pause(run, "second.txt")

        result = project.run_kxm(*arguments, "--json")
        run.refresh()
        assert (result.returncode, "attempt_mismatch" in result.stdout) == (1, True)
        assert [list(change.paths) for change in run.history.accepted_changes] == [["first.txt"]]


def test_a_stale_page_cannot_accept_later_edits(tmp_path):
    with closing(write_review_project(ScriptedProject(tmp_path))) as project:
        run = drive_new_run(project)
        path = f"/runs/{run.id}/resume"
        with start_dashboard(project.root) as dashboard:
            edit_and_pause(run, "first.txt")
            stale_form = read_resume_form(dashboard, run)
            assert run.drive(accept_changes=True) == "waiting"
            edit_and_pause(run, "second.txt")

            reply = dashboard.request("POST", path, stale_form)
            run.refresh()
            accepted_paths = [list(change.paths) for change in run.history.accepted_changes]
            assert accepted_paths == [["first.txt"]]
            assert (reply.status, reply.body["code"]) == (409, "attempt_mismatch")

            assert dashboard.request("POST", path, read_resume_form(dashboard, run)).status == 200
            run.refresh()
            assert len(run.history.accepted_changes) == 2
            run.cancel()
