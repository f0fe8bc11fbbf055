"""What is particular to the Temporal engine, with a worker in the test's process."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from kxm_compile import KxmError
from kxm_exec.runtime import Runtime
from kxm_exec.runtime.temporal.payloads import MAX_INLINE_BYTES
from tests.support import build_step, write_files
from tests.support.clusters import RUNTIME_FILE, fetch_history, serve_in_thread
from tests.support.projects import (
    GATE_TO_TERMINAL,
    TO_TERMINAL,
    WRITE_ACCESS,
    build_panel,
    build_producer_requirement,
    get_status_and_reason,
    list_outcomes,
    run_git,
)

APPROVAL = build_step("review", TO_TERMINAL, "approval")
WRITER = build_step("write", TO_TERMINAL, repositories=WRITE_ACCESS)


def read_history_bytes(run):
    return b"".join(event.SerializeToString() for event in fetch_history(run).events)


def test_exactly_one_concurrent_decision_is_accepted(project):
    project.run_workflow(
        build_step("review", {"passed": "ci", "rejected": "ci"}, "approval"),
        build_step("ci", TO_TERMINAL, "wait"),
    )

    def try_decide(outcome):
        try:
            return project.open_run().decide(outcome) or outcome
        except KxmError as error:
            assert error.code in ("run_not_waiting", "not_awaited")

    with ThreadPoolExecutor(4) as threads:
        (accepted_outcome,) = filter(None, threads.map(try_decide, ["passed", "rejected"] * 2))
    run = project.open_run()
    run.drive()
    assert list_outcomes(run) == [f"review:{accepted_outcome}"]


def test_timer_ends_a_wait_that_nobody_follows(project):
    run = project.write_workflow(APPROVAL | {"timeoutMs": 50}).start_run()
    run.detach()
    assert run.journal.cluster.connection.await_result(run.id, 120)
    assert project.open_run().history.attempts[0].result.unhandled_reason == "step_timeout"


def test_cancellation_terminates_the_agent_and_keeps_its_work(project):
    run = project.write_workflow(WRITER, agent_script="echo half > work.txt; hang").start_run()
    run.detach()
    project.wait_for_grandchild("write", "writer")
    assert run.cancel()
    assert get_status_and_reason(run) == ("cancelled", "operator_cancel")
    assert project.list_live_grandchildren() == []
    assert "+half" in run.diff()


def test_temporals_own_cancellation_cancels_the_run(project, temporal_server):
    run = project.write_workflow(WRITER, agent_script="hang").start_run()
    run.detach()
    project.wait_for_grandchild("write", "writer")
    temporal_server.run_cli("workflow", "cancel", "--workflow-id", run.id)
    assert run.drive() == "cancelled"
    assert project.list_live_grandchildren() == []


def test_terminated_workflow_is_reported(project, temporal_server):
    run = project.run_workflow(APPROVAL)
    temporal_server.run_cli("workflow", "terminate", "--workflow-id", run.id)
    with pytest.raises(KxmError, match="was terminated in Temporal"):
        run.decide()


def test_worker_keeps_an_unrelated_branch_and_removes_its_old_worktree(project_without_worker):
    project = project_without_worker.write_workflow(WRITER | {"on": {"passed": "review"}}, APPROVAL)
    root, _ = project.create_clone("worker")
    run_git(root, "checkout", "-b", "kxm/fix")
    run_git(root, "commit", "--allow-empty", "-m", "Unrelated")
    run = project.start_run(name="fix")
    with serve_in_thread(root, project.task_queue) as first_worker:
        assert (run.drive(), run.reason) == ("paused", "worker_failed")
        run_git(root, "branch", "--move", "unrelated")
        assert run.drive() == "waiting"
    with serve_in_thread(project.root, project.task_queue):
        run.decide()
        assert run.drive() == "completed"
    worktree_path = Runtime(root).open(run.id).workspace.path
    assert worktree_path.exists()
    first_worker.remove_completed_worktrees()
    assert not worktree_path.exists()


def test_degradation_reaches_a_running_panel(project):
    evidence = [build_producer_requirement("ok", 2, ["alpha", "beta"], degraded_minimum=1)]
    join = {"strategy": "quorum", "minimumPassed": 1, "cancelRemaining": True}
    project.write_workflow(
        build_panel("vote", TO_TERMINAL, join=join, requiredEvidence=evidence),
        agent_script="[ $KXM_AGENT = alpha ] || hang; print_outcome passed",
    )
    run = project.start_run()
    run.drive(should_stop=lambda: bool(run.history.current_attempt.calls))
    run.degrade("vote", "ok", "slow")
    assert run.drive() == "completed"


@pytest.mark.parametrize(
    ("access", "status"), [({}, "completed"), (WRITE_ACCESS, "blocked_uncertain")]
)
def test_only_a_reader_is_repeated_after_its_worker_stops(project_without_worker, access, status):
    project = project_without_worker.write_workflow(
        build_step("work", TO_TERMINAL, repositories=access),
        agent_script="is_first_call && hang; print_outcome passed",
    )
    run = project.start_run()
    with serve_in_thread(project.root, project.task_queue):
        run.detach()
        project.wait_for_grandchild("work", "writer")
    with serve_in_thread(project.root, project.task_queue):
        assert run.drive() == status
    assert len(project.calls) == (2 if status == "completed" else 1)


def test_changed_plan_fails_the_run(project):
    run = project.run_workflow(
        build_step(
            "plan",
            {"passed": "edit"},
            repositories=WRITE_ACCESS,
            requiredEvidence=[{"key": "plan", "kind": "artifact"}],
        ),
        build_step("edit", {"passed": "write"}, repositories=WRITE_ACCESS),
        WRITER,
        agent_script="echo $KXM_STEP > plan.md; print_evidence plan plan.md",
        planHash={"stageId": "plan", "evidenceKey": "plan"},
        requirePlanHash=["edit", "write"],
    )
    assert get_status_and_reason(run) == ("failed", "plan_changed")


def test_missing_secret_pauses_the_run_and_no_secret_enters_the_history(project, monkeypatch):
    secret = "s3cr3t-0123456789abcdef"
    run = project.run_workflow(
        build_step("check", GATE_TO_TERMINAL, "gate", secrets=[{"ref": "deploy"}]),
        gate_script="echo key=$KXM_SECRET_DEPLOY | sed s/key/seen/",
    )
    assert get_status_and_reason(run) == ("paused", "prerequisites_missing")
    monkeypatch.setenv("KXM_SECRET_DEPLOY", secret)
    assert run.drive() == "completed"
    history_bytes = read_history_bytes(run)
    assert b"seen=" in history_bytes
    assert secret.encode() not in history_bytes


def test_temporal_credentials_are_withheld_from_agents(project, monkeypatch):
    project.write_workflow(WRITER, agent_script='env > "$OUT/environment"; print_outcome passed')
    run = project.start_run()
    monkeypatch.setenv("TEMPORAL_API_KEY", "0123456789abcdef")
    assert run.drive() == "completed"
    assert "TEMPORAL_API_KEY" not in (project.output_directory / "environment").read_text()


def test_large_prompts_and_results_stay_out_of_the_history(project):
    project.write_workflow(
        build_step("check", {"passed": "review", "implementation-failure": "review"}, "gate"),
        APPROVAL,
        gate_script="""printf 'report=%0900000d\\n' 0 > "$KXM_EVIDENCE" """,
    )
    run = project.start_run("p" * 1_000_000)
    assert run.drive() == "waiting"
    run.decide(reason="r" * 3_000_000)
    assert run.drive() == "completed"
    assert len(run.history.current_attempt.received_input.summary) == 3_000_000
    assert len(read_history_bytes(run)) < MAX_INLINE_BYTES


def test_retry_continues_from_the_parents_checkpoint(project):
    parent = project.run_workflow(
        WRITER | {"on": {"passed": "check"}},
        build_step("check", GATE_TO_TERMINAL, "gate"),
        agent_script="echo done > work.txt; print_outcome passed",
        gate_script="! is_first_call && grep done work.txt",
    )
    assert parent.status == "failed"
    retry = Runtime(project.root).retry(parent.id, "check")
    assert (retry.engine, retry.drive()) == ("temporal", "completed")
    assert project.calls == ["write.1.writer", "check.1", "check.1"]


@pytest.mark.parametrize(
    ("settings", "options", "code"),
    [
        ({}, {}, "remote_required"),
        ({"temporal": {"remote": "upstream"}}, {}, "remote_required"),
        ({"temporal": {"remote": "origin"}}, {"in_place": True}, "workspace_unsupported"),
        ({"temporal": {"remote": "origin"}}, {"trace": ""}, "usage_error"),
    ],
)
def test_unusable_request_stores_nothing(project_without_worker, settings, options, code):
    project = project_without_worker.write_workflow(WRITER)
    write_files(project.root, {RUNTIME_FILE: {"schema": "kxm.runtime.v1", **settings}})
    with pytest.raises(KxmError) as error:
        project.start_run(engine="temporal", **options)
    assert error.value.code == code
    assert Runtime(project.root).list_runs() == []
