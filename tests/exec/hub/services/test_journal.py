"""Journal entries, and the retrospectives, reports and archives derived from them."""

import json

import pytest

from kxm_compile.base.errors import KxmError
from kxm_exec.base.hub_workspace import get_archive_path
from kxm_exec.hub.reports import retrospective
from kxm_exec.queries import hub_runs
from tests.support import build_stage, wait_until
from tests.support.hubs import ADMIN_TOKEN, OTHER_TOKEN, SIGNAL_SECRET

HOUR_MS = 3_600_000
WEEK_MS = 7 * 24 * HOUR_MS


def post_entry(agent, run_id, category, summary="Summary.", **fields):
    body = {"category": category, "summary": summary, "area": "gates"} | fields
    return agent.post(f"/workflows/{run_id}/journal", **body)


def read_retrospective(hub, run_id, suffix):
    path = hub.directory / f".kxm/assets/retrospectives/{run_id}.{suffix}"
    wait_until(path.exists)
    return path.read_text("utf-8")


def test_entry_is_validated_and_assigned_to_its_attempt(start_hub_with_run):
    hub, agent, run_id = start_hub_with_run(
        build_stage("a", area="security"), build_stage("b"), build_stage("c")
    )
    foreign_entry_id = post_entry(agent, hub.start_run(), "plan").body["entry"]["id"]
    for fields, code in [
        ({"category": "unknown"}, "invalid_journal_category"),
        ({"stageId": "z"}, "invalid_journal_relation"),
        ({"relatedEntryIds": [foreign_entry_id]}, "invalid_journal_relation"),
        ({"area": None, "stageId": "b"}, "invalid_improvement_area"),
        ({"severity": "unknown"}, "invalid_journal_severity"),
        ({"category": "lesson"}, "journal_evidence_required"),
    ]:
        assert post_entry(agent, run_id, **{"category": "plan"} | fields).error == (400, code)
    agent.post_checkpoint(run_id, "a")
    agent.post_checkpoint(run_id, "b", "failed")
    entries = [post_entry(agent, run_id, "plan", stageId=name).body["entry"] for name in "abc"]
    assert [entry.get("attempt") for entry in entries] == [1, 2, None]
    assert (
        post_entry(agent, run_id, "plan", stageId="a", area=None).body["entry"]["area"]
        == "security"
    )


def test_export_without_a_secret_list_contains_no_hub_credential(start_hub_with_run):
    hub, agent, run_id = start_hub_with_run()
    secret_text, masked_text = f"{ADMIN_TOKEN} and {SIGNAL_SECRET}", "[redacted] and [redacted]"
    post_entry(agent, run_id, "error", secret_text, evidence=[secret_text], details=secret_text)
    agent.post_checkpoint(
        run_id, "work", "failed", summary=secret_text, evidence={"log": secret_text}
    )
    stored = hub_runs.get_run(run_id, hub.directory / ".kxm")
    texts = "".join(retrospective.render_retrospective(*stored, "now"))
    assert ADMIN_TOKEN not in texts and SIGNAL_SECRET not in texts
    assert (stored[0]["stages"][0]["summary"], stored[1][0]["details"]) == (
        masked_text,
        masked_text,
    )


def test_retrospective_is_redacted_and_escapes_markup(start_hub_with_run):
    hub, agent, run_id = start_hub_with_run()
    resolved_id, unresolved_id = (
        post_entry(agent, run_id, "contradiction").body["entry"]["id"] for _ in range(2)
    )
    markup = "a | b\n# Heading <img src=x> [link](http://x) `code` *bold* [redacted](http://x)"
    post_entry(agent, run_id, "decision", markup, relatedEntryIds=[resolved_id], details="Private.")
    secret_text = f"ghp_{'a' * 30} and {SIGNAL_SECRET}"
    post_entry(
        agent, run_id, "error", secret_text, evidence=[f"class:flaky {secret_text}", secret_text]
    )
    agent.post_checkpoint(run_id, "work", summary=f"{markup} {secret_text}")
    text, markdown = read_retrospective(hub, run_id, "json"), read_retrospective(hub, run_id, "md")
    for secret in ("ghp_", SIGNAL_SECRET, "Private."):
        assert secret not in text + markdown
    content = json.loads(text)
    assert [entry["id"] for entry in content["openContradictions"]] == [unresolved_id]
    assert content["counts"]["byCategory"] == {"contradiction": 2, "decision": 1, "error": 1}
    assert content["proposedImprovements"][0]["summary"] == "[redacted] and [redacted]"
    assert (
        r"- In gates: a \| b # Heading &lt;img src=x&gt; \[link\](http://x) \`code\` \*bold\*"
        r" \[redacted\](http://x)"
    ) in markdown.splitlines()
    assert markdown.startswith(f"# Workflow retrospective {run_id}\n\n- Definition: flow\n")
    assert post_entry(agent, run_id, "lesson", "Late.", evidence=["e"]).status == 201
    wait_until(lambda: "Late." in read_retrospective(hub, run_id, "md"))


@pytest.mark.parametrize("run", [{}, [], {"id": "../x"}, {"id": "run_1", "stages": [1]}])
def test_malformed_snapshot_is_rejected(tmp_path, run):
    with pytest.raises(KxmError, match="not a run and its journal"):
        retrospective.export_retrospective(run, [], tmp_path, "now")
    assert list(tmp_path.iterdir()) == []


def test_failed_retrospective_write_is_retried(start_hub_with_run):
    hub, agent, run_id = start_hub_with_run()
    blocking_file = hub.directory / ".kxm/assets"
    blocking_file.parent.mkdir(exist_ok=True)
    blocking_file.write_text("not a directory")
    assert agent.post_checkpoint(run_id, "work").body["completed"]
    hub.advance_clock(1)
    wait_until(lambda: hub.find_log_lines("retrospective_failed"))
    blocking_file.unlink()
    hub.advance_clock(HOUR_MS)
    assert json.loads(read_retrospective(hub, run_id, "json"))["status"] == "completed"


def test_report_groups_and_ranks_a_projects_entries(start_hub_with_run):
    hub, agent, first_id = start_hub_with_run()
    for number, run_id in enumerate((first_id, hub.start_run())):
        agent.post_checkpoint(run_id, "work", "failed", evidence={"log": "red"})
        post_entry(agent, run_id, "error", f"Slow by {number} s in {run_id}", severity="warning")
    post_entry(
        agent, first_id, "lesson", f"Hide {SIGNAL_SECRET}", area="security", evidence=["class:leak"]
    )
    post_entry(agent, first_id, "plan")
    report = agent.get("/improvements").body
    assert [
        (signal["key"], signal["frequency"], signal["priority"]) for signal in report["signals"]
    ] == [
        ("lesson|class:leak", 1, 1),
        ("error|stage:flow/work", 2, 6),
        ("error|summary:slow by # s in #", 2, 2),
    ]
    totals = [(area["area"], area["total"], area["errors"]) for area in report["reports"]]
    assert totals == [("gates", 3, 2), ("workflow", 2, 2), ("security", 1, 0)]
    assert report["entries"] == 6 and SIGNAL_SECRET not in json.dumps(report)
    foreign_agent = hub.register_agent("outsider", "other", OTHER_TOKEN)
    assert foreign_agent.get("/improvements").body == {"reports": [], "signals": [], "entries": 0}


def test_run_is_purged_only_after_archiving_and_stays_deduplicated(start_hub):
    hub = start_hub(source="jira")
    agent, run_id, waiting_id = (
        hub.register_agent(),
        hub.start_run(delivery="d"),
        hub.start_run({"task": 2}),
    )
    agent.post_wait(waiting_id, "work", timeoutMs=2 * WEEK_MS)
    post_entry(agent, run_id, "plan", details="Full details.")
    agent.post_checkpoint(run_id, "work")
    original_response = agent.get(f"/workflows/{run_id}").body
    hub.advance_clock(WEEK_MS - HOUR_MS)
    get_archive_path(run_id).mkdir(parents=True)
    hub.advance_clock(HOUR_MS)
    wait_until(lambda: hub.find_log_lines("archive_failed"))
    assert agent.get(f"/workflows/{run_id}").body == original_response
    get_archive_path(run_id).rmdir()
    hub.advance_clock(HOUR_MS)
    wait_until(lambda: hub.find_log_lines("workflow_purged"))
    assert agent.get(f"/workflows/{run_id}").error == (404, "workflow_not_found")
    assert json.loads(get_archive_path(run_id).read_bytes()) == original_response | {
        "walk": [["work", "passed", True]]
    }
    assert get_archive_path(run_id).stat().st_mode & 0o077 == 0
    assert hub_runs.get_run(run_id, hub.directory / ".kxm") == (
        original_response["run"],
        original_response["journal"],
    )
    assert [run["id"] for run in hub_runs.list_runs(hub.directory / ".kxm")] == [waiting_id]
    assert hub.deliver_webhook(delivery="d").body == {
        "duplicate": True,
        "runId": run_id,
        "status": "completed",
    }
