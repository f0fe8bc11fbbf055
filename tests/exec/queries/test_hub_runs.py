"""The hub adapter."""

from kxm_exec.queries import routing
from kxm_exec.queries.hub_runs import get_run_detail, list_run_summaries
from tests.support.hub_commands import start_run_at_checks


def test_summary_has_the_header_and_the_current_stage(hub):
    run_id = start_run_at_checks(hub, waiting=False)
    [summary] = list_run_summaries(None, finished_limit=10).runs
    assert summary.header[:5] == ("hub", run_id, "flow", "running", "")
    assert (summary.current_stage.id, summary.awaited_input) == ("checks", None)


def test_detail_of_a_waiting_run_has_the_awaited_input(hub):
    run_id = start_run_at_checks(hub)
    detail = routing.get_run_detail(run_id)
    record = detail.to_json()["run"]
    assert (detail.header.plane, detail.header.status) == ("hub", "waiting")
    assert detail.awaited_input.signal == record["waiting"]["signalKey"]
    assert detail.awaited_input.evidence_keys == ("github.check:ci",)


def test_secrets_are_redacted_from_summaries_and_details(hub, monkeypatch):
    secret = "correct-horse-battery-staple"
    run_id = hub.start_run()
    hub.coordinator.post_checkpoint(run_id, "build", evidence={"changed files": secret})
    assert secret in repr(get_run_detail(run_id))
    monkeypatch.setenv("DEPLOY_TOKEN", secret)
    assert secret not in repr([get_run_detail(run_id), list_run_summaries(None, 10)])
