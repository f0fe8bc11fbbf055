"""A waiting run whose worktree was removed meanwhile."""

import pytest

from tests.exec.runtime.commands.repositories import create_repository, read_git
from tests.support import build_step
from tests.support.projects import (
    TO_TERMINAL,
    WRITE_ACCESS,
    get_status_and_reason,
    run_git,
)

BLOCKED = ("blocked_uncertain", "workspace_failed")


@pytest.fixture
def run(project):
    create_repository(
        project,
        build_step("first", {"passed": "review"}, repositories=WRITE_ACCESS),
        build_step("review", {"passed": "second"}, "approval"),
        build_step("second", TO_TERMINAL, repositories=WRITE_ACCESS),
        agent_script="echo work > $KXM_STEP; print_outcome passed",
    )
    waiting_run = project.start_run(name="job")
    assert waiting_run.drive() == "waiting"
    waiting_run.decide()
    return waiting_run


def test_a_branch_that_the_user_has_checked_out_is_not_moved(project, run):
    run_git(project.root, "worktree", "remove", "--force", str(run.workspace.path))
    run_git(project.root, "checkout", "kxm/job")
    run.drive()
    assert get_status_and_reason(run) == BLOCKED
    assert read_git(project.root, "status", "--short") == ""
    run_git(project.root, "checkout", "--detach")
    assert run.drive(recover="retry") == "completed"
