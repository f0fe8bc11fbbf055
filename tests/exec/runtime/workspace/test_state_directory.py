"""A run survives the move of its checkout and the deletion of its definition."""

import shutil
from pathlib import Path

import pytest

from kxm_compile import KxmError
from kxm_exec.runtime import Runtime
from kxm_exec.runtime.workspace.state_directory import StateDirectory
from tests.support import build_step, wait_until
from tests.support.projects import (
    GATE_TO_TERMINAL,
    PROJECT_ID,
    TO_TERMINAL,
    build_requirement,
    get_status_and_reason,
    list_outcomes,
)

STEPS = (
    build_step("a", {"passed": "ok"}),
    build_step("ok", {"passed": "b"}, "approval"),
    build_step("b", TO_TERMINAL),
)


def move_project(project, name="renamed é"):
    project.root = project.root.rename(project.root.with_name(name))


def copy_project(project):
    return shutil.copytree(project.root, project.root.with_name("copy"))


def list_run_ids(root):
    return [row.id for row, _ in Runtime(root).list_runs()]


def test_moved_checkout_lists_and_resumes_its_runs(project):
    run = project.run_workflow(*STEPS)
    move_project(project)
    assert f"approval  (from {run.project_root})" in project.run_kxm("runs", "list").stdout
    newer_run = project.start_run(trace="")
    assert list_run_ids(project.root) == [newer_run.id, run.id]
    assert project.run_kxm("runs", "approve", run.id).returncode == 0
    resumed_run = project.run_json("runs", "drive", run.id, "--wait")["run"]
    assert resumed_run["status"] == "completed"
    assert resumed_run["root"] == str(project.root)
    assert project.calls == ["a.1.writer", "b.1.writer"]
    assert [log["step"] for log in project.run_json("runs", "logs", run.id)["logs"]] == ["a", "b"]
    move_project(project, run.project_root.name)
    assert project.open_run(run.id).status == "completed"
    assert list_run_ids(project.root) == [newer_run.id, run.id]


def test_two_checkouts_never_share_a_run(project):
    run, copy_root = project.run_workflow(*STEPS), copy_project(project)
    assert list_run_ids(copy_root) == []
    move_project(project)
    for read_only_command in (["status"], ["logs"], ["approve", "--dry-run"]):
        assert project.run_kxm("runs", *read_only_command, run.id).returncode == 0
    assert list_run_ids(copy_root) == [run.id]
    assert project.open_run(run.id).status == "waiting"
    assert list_run_ids(copy_root) == []
    assert list_run_ids(project.root) == [run.id]


def test_corrupted_orphaned_store_does_not_affect_new_runs(project):
    project.write_workflow(build_step("ok", TO_TERMINAL, "approval"))
    old_run = project.run_json("run", exit_code=3)["run"]
    move_project(project)
    StateDirectory(Path(old_run["root"])).store_path.write_bytes(b"\xa5" * 8192)
    assert project.open_run(project.start_run().id).drive() == "waiting"


def test_different_project_id_sees_no_orphaned_runs(project):
    project.run_workflow(*STEPS)
    move_project(project)
    settings_path = project.root / ".kxm/project.yaml"
    settings = settings_path.read_text().replace(PROJECT_ID, f"{PROJECT_ID}2")
    settings_path.write_text(f"{settings}\n# {PROJECT_ID}")
    assert list_run_ids(project.root) == []


def test_move_during_a_step_loses_no_result(project):
    project.write_workflow(
        build_step("a", {"passed": "b"}, requiredEvidence=[build_requirement("plan")]),
        build_step("b", GATE_TO_TERMINAL, "gate"),
        agent_script="wait_for_marker go; print_evidence plan plan.md",
        files={"plan.md": "The plan."},
        planHash={"stageId": "a", "evidenceKey": "plan"},
        requirePlanHash=["b"],
    )
    driver = project.spawn_kxm("run")
    wait_until(lambda: project.calls)
    move_project(project)
    with pytest.raises(KxmError, match="owns this run"):
        project.open_run()
    project.create_marker("go")
    assert driver.wait() == 3
    run = project.open_run()
    assert get_status_and_reason(run) == ("paused", "checkout_moved")
    assert run.drive() == "completed"
    assert project.calls == ["a.1.writer", "b.1"]


def test_run_resumes_after_its_definition_is_deleted(project):
    run = project.run_workflow(*STEPS)
    shutil.rmtree(project.root / ".kxm")
    assert project.run_kxm("runs", "approve", run.id).returncode == 0
    assert run.drive(wait=True) == "completed"
    assert list_outcomes(run)[-1] == "b:passed"
    assert project.run_json("run", exit_code=2)["error"] == "project_required"
