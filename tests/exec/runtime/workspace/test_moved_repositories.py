"""Runs whose repository or linked checkout was moved, replaced or removed, through real Git."""

import json
import shutil
from datetime import timedelta

import pytest

from kxm_compile import KxmError
from kxm_exec.runtime import Runtime
from tests.exec.runtime.workspace.test_state_directory import move_project
from tests.exec.runtime.workspace.test_worktrees import (
    APPROVE,
    TEST,
    WRITE,
    create_repository,
    drive_new_run,
    read_git,
)
from tests.support import write_files
from tests.support.projects import commit_all, get_status_and_reason, run_git


def test_prune_removes_a_failed_run_after_a_move(project):
    create_repository(project, WRITE, TEST, gate_script="false")
    run = drive_new_run(project, name="fix")
    move_project(project)
    write_files(run.working_directory, {"manual.txt": ""})
    assert "manual.txt" in Runtime(project.root).prune(timedelta(0)).kept[run.id]
    (run.working_directory / "manual.txt").unlink()
    assert Runtime(project.root).prune(timedelta(0)) == ([run.id], {}, ["kxm/fix"])
    assert not (run.workspace.path.exists() or run.project_root.exists())
    assert len(read_git(project.root, "worktree", "list").splitlines()) == 1


@pytest.mark.parametrize("in_place", [False, True])
def test_a_retry_keeps_changes_after_a_move(project, in_place):
    create_repository(project, WRITE, TEST, gate_script="[ -e manual.txt ]")
    run = drive_new_run(project, in_place=in_place)
    write_files(run.working_directory, {"manual.txt": ""})
    move_project(project)
    if in_place:
        with pytest.raises(KxmError, match=r"manual\.txt"):
            Runtime(project.root).retry(run.id)
    assert Runtime(project.root).retry(run.id, keep_changes=True).drive() == "completed"
    assert not run.project_root.exists()


def test_a_worktree_survives_the_replacement_of_its_repository(project):
    create_repository(project, APPROVE, WRITE, TEST)
    run = drive_new_run(project)
    write_files(run.working_directory, {"manual.txt": "the only copy"})
    shutil.rmtree(project.root / ".git")
    commit_all(project.root)
    other_run = drive_new_run(project)  # Git gives its worktree the same name.
    run.decide()
    run.drive()
    assert get_status_and_reason(run) == ("blocked_uncertain", "workspace_failed")
    assert "no longer links" in run.history.current_status.detail
    assert (run.working_directory / "manual.txt").exists()
    other_run.decide()
    assert other_run.drive() == "completed"


def test_a_version_1_run_from_a_removed_worktree_needs_confirmation(project):
    create_repository(project, APPROVE, WRITE, TEST)
    linked = project.root.with_name("linked")
    run_git(project.root, "worktree", "add", str(linked))
    # Version 1 recorded no workspace, like a run outside Git, and no worktree in its label.
    git_link = (linked / ".git").rename(project.output_directory / "git-link")
    run = Runtime(linked).start()
    run.drive()
    git_link.rename(linked / ".git")
    label_path = run.journal.state_path / "checkout.json"
    label = json.loads(label_path.read_text())
    label_path.write_text(json.dumps({key: label[key] for key in ("root", "project")}))
    run_git(project.root, "worktree", "remove", str(linked))

    project.open_run(run.id).decide()
    for _ in range(2):
        result = project.run_json("runs", "drive", run.id, exit_code=3)["run"]
        assert (result["status"], result["reason"]) == ("paused", "workspace_changed")
    assert not (project.calls or read_git(project.root, "status", "-s"))
    run = project.open_run(run.id)
    assert str(linked) in run.history.current_status.detail
    assert run.drive(accept_changes=True) == "completed"
    assert len(run.history.accepted_changes) == 1
