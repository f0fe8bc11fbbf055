"""Change detection is independent of Git's configuration, and survives a driver crash."""

import subprocess

import pytest

from tests.support import COMPLETED, build_step
from tests.support.projects import WRITE_ACCESS, commit_all, get_status_and_reason

VIOLATION = ("failed", "repository_not_writable")
SUCCESS = ("completed", "")
BLOCKED = ("blocked_uncertain", "change_check_failed")
ADD_SUBMODULE = """
    git init -q sub; echo 1 > sub/file; git -C sub add -A; git -C sub commit -qm x
    git submodule -q add ./sub sub; git config -f .gitmodules submodule.sub.ignore all
    git add -A; git commit -qm x
"""
ADD_WORKTREE = "git worktree add -q ../linked"


@pytest.fixture(autouse=True)
def git_identity(private_environment, monkeypatch):
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "test")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "test@example.test")


def set_up_repository(project, agent_script, setup_script="", **step_fields):
    only_step = build_step("a", {"passed": COMPLETED}, **step_fields)
    project.write_workflow(
        only_step,
        agent_script=f"{agent_script}; print_outcome passed",
        files={"top": "1", "api/kept": "1"},
    )
    commit_all(project.root)
    subprocess.run(["sh", "-ec", setup_script], cwd=project.root, check=True, capture_output=True)


def drive_new_run(project):
    run = project.start_run()
    run.drive()
    return run


@pytest.mark.parametrize(
    ("setup_script", "agent_script"),
    [
        ("git update-index --skip-worktree top", "echo 2 > top"),
        ("git update-index --assume-unchanged top", "echo 2 > top"),
        ("", "git update-index --skip-worktree top; rm top"),
        ("git config status.showUntrackedFiles no", "touch new"),
        ("git config core.fileMode false", "chmod +x top"),
        (ADD_SUBMODULE, "echo 2 > sub/file"),
        (ADD_SUBMODULE, "git -C sub commit -qm y --allow-empty"),
        ("", "echo new >> .git/info/exclude; touch new"),
        ("", 'echo new > "$OUT/ignore"; git config core.excludesFile "$OUT/ignore"; touch new'),
        ("", "mkdir new; echo '*' > new/.gitignore; touch new/file"),
        ("", "git checkout -qb other"),
        ("", "git checkout -q --detach"),
        ("git branch other", "git branch -D other"),
        ("", "echo 2 > top; git stash -q"),
        (ADD_WORKTREE, "echo 2 > top; git stash -q"),
        ("echo 2 > top; git stash", "git stash clear"),
        ("echo 2 > top", "git add top"),
        ("", "echo 2 > top; rm -rf .git"),
    ],
)
def test_read_only_agent_cannot_hide_a_change(project, setup_script, agent_script):
    set_up_repository(project, agent_script, setup_script)
    assert get_status_and_reason(drive_new_run(project)) == VIOLATION


@pytest.mark.parametrize(
    ("setup_script", "agent_script"),
    [
        ("git update-index --skip-worktree top; echo 2 > top", "touch top"),
        ("git config core.fileMode false; chmod +x top", "git status"),
        ("echo new >> .git/info/exclude", "touch new"),
        ("echo new > ../ignore; git config core.excludesFile ../ignore", "touch new"),
        ("echo 2 > top", "git stash -q; git stash pop -q"),
        (ADD_SUBMODULE, "git status"),
        (ADD_WORKTREE, "cd ../linked; git checkout -qb other; echo 2 > top; git stash -q"),
    ],
)
def test_unchanged_checkout_is_not_a_violation(project, setup_script, agent_script):
    set_up_repository(project, agent_script, setup_script)
    assert get_status_and_reason(drive_new_run(project)) == SUCCESS


def test_writer_may_create_a_branch(project):
    set_up_repository(project, "git checkout -qb other", repositories={"api": "write"})
    assert get_status_and_reason(drive_new_run(project)) == SUCCESS


@pytest.mark.parametrize(("change", "expected"), [("echo 2 > top", VIOLATION), (":", SUCCESS)])
@pytest.mark.parametrize("is_moved", [False, True])
def test_baseline_survives_sigkill(project, change, expected, is_moved):
    set_up_repository(project, f"is_first_call && {{ {change}; hang; }}")
    driver = project.spawn_kxm("run")
    project.wait_for_grandchild("a", "writer")
    driver.kill()
    driver.wait()
    if is_moved:
        project.root = project.root.rename(project.root.with_name("moved"))
    run = project.open_run()
    run.drive()
    assert get_status_and_reason(run) == expected
    assert not list(run.journal.log_directory.rglob("baseline.json"))


@pytest.mark.parametrize(("change", "expected"), [("echo 2 > top", VIOLATION), (":", SUCCESS)])
def test_failed_change_check_blocks_the_run_until_it_succeeds(project, change, expected):
    set_up_repository(project, f"{change}; mv .git/HEAD .git/HEAD.saved")
    run = drive_new_run(project)
    assert get_status_and_reason(run) == BLOCKED
    run.drive(recover="retry")
    assert get_status_and_reason(run) == BLOCKED
    (project.root / ".git/HEAD.saved").rename(project.root / ".git/HEAD")
    run.drive(recover="retry")
    assert get_status_and_reason(run) == expected
    assert len(project.calls) == 1


def test_writer_that_removes_the_git_directory_blocks_the_run(project):
    set_up_repository(project, "rm -rf .git", repositories=WRITE_ACCESS)
    assert get_status_and_reason(drive_new_run(project)) == BLOCKED
