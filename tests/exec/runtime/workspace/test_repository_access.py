"""Each step's repository access is enforced by comparing the checkout before and after it."""

import shutil

import pytest

from kxm_compile import KxmError
from kxm_exec.runtime.workspace import changes
from tests.exec.runtime.field_coverage import covers_fields
from tests.support import COMPLETED, build_step, write_files
from tests.support.projects import (
    TO_TERMINAL,
    WRITE_ACCESS,
    commit_all,
    run_git,
)

API_WRITER = {"repositories": {"control": "read", "api": "write"}}
API_AND_WEB_WRITER = {"repositories": {"api": "write", "web": "write"}}
COMMIT = "git add -A; git -c user.name=a -c user.email=a@example.test commit -qm x"
FILES = {"api/kept": "1", "top": "1", ".gitignore": "*.tmp"}


def run_with_change(project, fields, change, set_up=lambda root: None):
    step = build_step("a", {"passed": COMPLETED}, **fields)
    project.write_workflow(step, agent_script=f"{change}; print_outcome passed", files=FILES)
    commit_all(project.root)
    write_files(project.root, {"untracked": "1"})
    set_up(project.root)
    run = project.start_run()
    run.drive()
    return run


@covers_fields("repositories")
@pytest.mark.parametrize(
    ("fields", "change", "reason"),
    [
        ({}, "touch top untracked x.tmp", ""),
        ({}, "mkdir -p api/__pycache__ .tox/x; touch api/__pycache__/m .tox/x/y .coverage", ""),
        ({}, "mkdir my__pycache__; touch my__pycache__/m", "repository_not_writable"),
        ({}, f"{COMMIT} --allow-empty", "repository_not_writable"),
        ({}, "echo 2 > top", "repository_not_writable"),
        ({}, "echo 2 > untracked", "repository_not_writable"),
        ({}, "rm top", "repository_not_writable"),
        ({}, "chmod +x top", "repository_not_writable"),
        (API_WRITER, "echo 2 > 'api/new é file'; mv api/kept api/moved", ""),
        (API_WRITER, f"echo 2 > api/kept; {COMMIT.replace('-A', 'api')}", ""),
        (API_WRITER, f"echo 2 > web/new; {COMMIT.replace('-A', 'web')}", "repository_not_writable"),
        (API_WRITER, "echo 2 > api-notes", "repository_not_writable"),
        ({"repositories": WRITE_ACCESS}, "echo 2 > api/kept", "repository_not_writable"),
    ],
)
def test_agent_may_modify_only_writable_repositories(project, fields, change, reason):
    assert run_with_change(project, fields, change).reason == reason


@covers_fields("assignments.maxWriteRepositories")
@pytest.mark.parametrize(("max_count", "reason"), [(1, "too_many_repositories"), (2, "")])
def test_number_of_modified_repositories_is_limited(project, max_count, reason):
    fields = API_AND_WEB_WRITER | {"assignments": {"maxWriteRepositories": max_count}}
    assert run_with_change(project, fields, "touch api/x web/x").reason == reason


def test_member_with_a_separate_git_repository_is_checked(project):
    def split_repositories(root):
        shutil.rmtree(root / ".git")
        run_git(root / "web", "init")

    run = run_with_change(project, API_WRITER, f"cd web; touch x; {COMMIT}", split_repositories)
    assert run.reason == "repository_not_writable"
    assert "repository `web` was modified" in run.history.current_status.detail
    assert "`web/x` changed" in run.history.current_status.detail


@pytest.mark.parametrize("is_submodule", [False, True])
@pytest.mark.parametrize(
    ("change", "expected_paths"),
    [
        ("mkdir __pycache__; touch __pycache__/m", {}),
        ("echo 2 > file", {"control": ["vendor/file"]}),
        (f"echo 2 > file; {COMMIT}", {"control": ["vendor"]}),
    ],
)
def test_nested_repository_belongs_to_its_parent(project, is_submodule, change, expected_paths):
    def add_nested_repository(root):
        commit_all(write_files(root / "vendor", {"file": "1"}))
        if is_submodule:
            commit_all(root)

    run = run_with_change(project, {}, f"cd vendor; {change}", add_nested_repository)
    assert run.history.current_attempt.calls[0].changed_paths == expected_paths


def test_changes_in_a_nested_worktree_are_ignored(project):
    def add_worktree(root):
        run_git(root, "worktree", "add", "linked")

    change = f"cd linked; echo 2 > top; {COMMIT}; touch new"
    assert run_with_change(project, {}, change, add_worktree).reason == ""


def test_newly_ignored_file_is_not_a_change(project):
    def add_build_output(root):
        write_files(root, {"api/build.out": "1"})

    run = run_with_change(
        project, {"repositories": WRITE_ACCESS}, "echo '*.out' >> .gitignore", add_build_output
    )
    assert run.reason == ""
    assert run.history.current_attempt.calls[0].changed_paths == {"control": [".gitignore"]}


@pytest.mark.parametrize(
    ("change", "reason"), [(":", ""), ("echo 22 > untracked", "repository_not_writable")]
)
def test_files_over_the_hash_limit_are_still_compared(project, monkeypatch, change, reason):
    monkeypatch.setattr(changes, "MAX_HASHED_FILES", 0)
    assert run_with_change(project, {}, change).reason == reason


@pytest.mark.parametrize(("mode", "reason"), [("a", ""), ("r", "repository_not_writable")])
def test_file_open_for_writing_in_another_process_is_ignored(project, mode, reason):
    project.write_workflow(
        build_step("a", {"passed": COMPLETED}),
        agent_script="echo 2 >> log; print_outcome passed",
        files={"log": ""},
    )
    run_git(project.root, "init")
    with (project.root / "log").open(mode):
        assert project.run_json("run", exit_code=1 if reason else 0)["run"]["reason"] == reason


def test_writer_that_changes_nothing_gets_a_note(project):
    run = run_with_change(project, API_WRITER, "true")
    assert run.status == "completed"
    assert run.history.notes[-1] == "`a` #1 passed without changing a file"


def test_changes_are_not_checked_outside_git(project):
    run = project.run_workflow(
        build_step("a", TO_TERMINAL), agent_script="touch new; print_outcome passed"
    )
    assert run.status == "completed"
    assert run.history.notes == []


def test_unreadable_git_repository_prevents_run_creation(project):
    project.write_workflow(build_step("a", TO_TERMINAL), files={".git": "not a repository"})
    with pytest.raises(KxmError, match="invalid gitfile format"):
        project.start_run()


def test_driver_output_and_state_directory_are_ignored(project, monkeypatch):
    monkeypatch.setenv("KXM_STATE_HOME", str(project.root / "state"))
    project.write_workflow(
        build_step("a", TO_TERMINAL), agent_script="echo more >> run.log; print_outcome passed"
    )
    commit_all(project.root)
    with (project.root / "run.log").open("a") as log:
        assert project.spawn_kxm("run", stdout=log).wait() == 0
