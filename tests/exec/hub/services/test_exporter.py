"""Retrospectives and archives: written off the event loop, retried, and read back."""

import json
import threading

import pytest

from kxm_exec.base.hub_workspace import get_archive_path
from kxm_exec.hub.reports import retrospective
from tests.support import build_stage, run_kxm, wait_until

HOUR_MS = 3_600_000
WEEK_MS = 7 * 24 * HOUR_MS


def append_entry(agent, run_id, summary="Summary.", **fields):
    fields |= {"category": "decision", "area": "gates", "summary": summary}
    return agent.post(f"/workflows/{run_id}/journal", **fields).body["entry"]["id"]


def read_retrospective(hub, run_id):
    path = hub.directory / f".kxm/assets/retrospectives/{run_id}.json"
    return json.loads(path.read_bytes()) if path.exists() else {}


def read_metric(hub, name):
    lines = hub.request_as_admin("GET", "/metrics").body.splitlines()
    return float(dict(line.split() for line in lines if not line.startswith("#"))[name])


def purge_runs(hub):
    hub.advance_clock(WEEK_MS)
    wait_until(lambda: hub.find_log_lines("workflow_purged"))


def test_hub_responds_during_a_blocked_export_and_loses_no_entry(start_hub_with_run, monkeypatch):
    hub, agent, run_id = start_hub_with_run()
    export_started, export_released = threading.Event(), threading.Event()
    original_export = retrospective.export_retrospective

    def export_when_released(*arguments):
        export_started.set()
        assert export_released.wait(10)
        return original_export(*arguments)

    monkeypatch.setattr(retrospective, "export_retrospective", export_when_released)
    agent.post_checkpoint(run_id, "work")
    assert export_started.wait(60)
    append_entry(agent, run_id, "During the export.")
    assert hub.request("GET", "/health").status == 200
    export_released.set()
    wait_until(lambda: read_retrospective(hub, run_id).get("decisions"))
    assert not hub.find_log_lines("internal_error") and not hub.find_log_lines(
        "retrospective_failed"
    )


def test_append_does_not_read_the_journal(start_hub_with_run, monkeypatch):
    hub, agent, run_id = start_hub_with_run()
    entry_id = append_entry(agent, run_id)
    agent.post_checkpoint(run_id, "work")
    monkeypatch.setattr(hub.server.hub.store.journal, "read_journal", None)
    assert append_entry(agent, run_id, relatedEntryIds=[entry_id])


def test_retrospective_counts_the_entries_that_it_omits(start_hub_with_run):
    hub, agent, run_id = start_hub_with_run()
    for _ in range(503):
        append_entry(agent, run_id)
    agent.post_checkpoint(run_id, "work")
    assert wait_until(lambda: read_retrospective(hub, run_id))["omittedEntries"] == 3


@pytest.mark.parametrize("kind", ["retrospective", "archive"])
def test_failed_write_is_reported_and_delays_the_purge(start_hub, kind):
    hub = start_hub()
    agent, run_id = hub.register_agent(), hub.start_run()
    paths = {
        "retrospective": hub.directory / ".kxm/assets",
        "archive": get_archive_path(run_id).parent,
    }
    paths[kind].parent.mkdir(parents=True, exist_ok=True)
    paths[kind].write_text("not a directory")
    agent.post_checkpoint(run_id, "work")
    hub.advance_clock(WEEK_MS)
    wait_until(lambda: hub.find_log_lines(f"{kind}_failed"))
    assert read_metric(hub, f"kxm_{kind}_failures_total") >= 1

    agent.hub = hub = start_hub()
    hub.advance_clock(WEEK_MS + HOUR_MS)
    assert agent.get_run(run_id)["status"] == "completed"
    assert read_metric(hub, f"kxm_{kind}s_unwritten") == 1
    output = run_kxm("hub", "view", env={"KXM_SERVER_URL": hub.url}).stdout
    assert f"cannot write the {kind} of 1 run" in output

    paths[kind].unlink()
    purge_runs(hub)
    assert read_retrospective(hub, run_id)["status"] == "completed"
    assert read_metric(hub, f"kxm_{kind}s_unwritten") == 0
    assert "exportFailures" not in hub.request("GET", "/ready").body


@pytest.mark.parametrize("content", ['{"run": {"id": "ru', "", "[]", '{"run": {}, "journal": []}'])
def test_damaged_archive_error_names_the_file(start_hub_with_run, content):
    hub, agent, run_id = start_hub_with_run()
    agent.post_checkpoint(run_id, "work")
    purge_runs(hub)
    get_archive_path(run_id).write_text(content)
    for command in (["workflow", "get"], ["graph", "--run"]):
        result = run_kxm(*command, run_id, cwd=hub.directory)
        assert result.returncode == 1 and f"{get_archive_path(run_id)} is damaged" in result.stderr


@pytest.mark.parametrize("end_cause", ["completion", "cancellation", "timeout", "budget"])
def test_purged_run_has_the_same_diagram(start_hub_with_run, end_cause):
    back_edge = {"failed": {"target": "a", "maxTransitions": 1}}
    hub, agent, run_id = start_hub_with_run(
        build_stage("a"), build_stage("b", on=back_edge), maxTransitions=5
    )
    for attempt in [("a", "warning"), ("a", "passed"), ("b", "failed"), ("a", "passed")]:
        assert agent.post_checkpoint(run_id, *attempt).status == 200
    if end_cause == "cancellation":
        hub.request_as_admin("POST", f"/v1/workflows/{run_id}/cancel", reason="Duplicate.")
    elif end_cause == "timeout":
        agent.post_wait(run_id, "b", timeoutMs=1000)
        hub.advance_clock(HOUR_MS)
    else:
        agent.post_checkpoint(run_id, "b", "passed" if end_cause == "completion" else "failed")

    def draw_run():
        return run_kxm("graph", "--run", run_id, "--format", "dot", cwd=hub.directory).stdout

    expected = draw_run()
    purge_runs(hub)
    assert "digraph" in expected and draw_run() == expected
    content = json.loads(get_archive_path(run_id).read_bytes())
    del content["walk"]
    get_archive_path(run_id).write_text(json.dumps(content))
    assert draw_run() == expected
