"""Remotes, line endings, nested repositories and Git LFS in a run's worktree."""

import shutil
from datetime import timedelta

import pytest

from kxm_exec.runtime import Runtime
from kxm_exec.runtime.workspace import worktree
from tests.exec.runtime.workspace.test_worktrees import (
    APPROVE,
    EDIT_SCRIPT,
    TEST,
    WRITE,
    create_repository,
    drive_new_run,
    read_git,
)
from tests.support import COMPLETED, build_step, write_files
from tests.support.projects import commit_all, run_git

GIT_LFS = shutil.which("git-lfs")
COMMIT = "git -c user.name=a -c user.email=a@example.test commit -q"
PLAN = build_step("plan", {"passed": COMPLETED})


@pytest.mark.parametrize("url", ["../re mote.git", ".git/backup.git"])
def test_an_agent_pushes_to_a_remote_with_a_relative_path(project, url):
    script = (
        f"echo run > code.txt; {COMMIT} -am Mine; git push -q origin HEAD && print_outcome passed"
    )
    create_repository(project, WRITE, TEST, agent_script=script)
    run_git(project.root, "init", "--bare", url)
    run_git(project.root, "remote", "add", "origin", url)
    assert drive_new_run(project, name="fix").status == "completed"
    assert read_git(project.root / url, "show", "kxm/fix:code.txt") == "run"


@pytest.mark.parametrize(
    ("script", "reason"), [("true", ""), ("echo BASE > code.txt", "repository_not_writable")]
)
def test_a_first_step_is_blamed_only_for_files_that_it_wrote(project, script, reason):
    files = {"windows.txt": "line\r\n"}
    create_repository(project, PLAN, files=files, agent_script=f"{script}; print_outcome passed")
    # From here on, Git reports `windows.txt` as modified in any new checkout.
    write_files(project.root, {".git/info/attributes": "*.txt text\n"})
    run = drive_new_run(project, base="HEAD")
    assert run.reason == reason
    assert "windows.txt" not in run.history.current_status.detail


def test_a_branch_commit_that_head_lacks_is_kept(project):
    create_repository(project, APPROVE, WRITE, TEST)
    run = drive_new_run(project)
    write_files(run.working_directory, {"manual.txt": "manual"})
    commit_all(run.working_directory)
    commit = read_git(run.working_directory, "rev-parse", "HEAD")
    run_git(run.working_directory, "checkout", "--detach", "HEAD^")
    run.decide()
    assert run.drive(accept_changes=True) == "completed"
    assert "/partial/" in read_git(project.root, "for-each-ref", "--contains", commit)


@pytest.mark.parametrize("command", ["true", f"git add -A; {COMMIT} -m Mine"])
def test_a_nested_repository_survives_completion_and_prune(project, command):
    script = f"git init -q lib; cd lib; echo work > file; {command}; print_outcome passed"
    create_repository(project, WRITE, TEST, agent_script=script)
    run = drive_new_run(project)
    assert run.status == "completed"
    assert "nested repository" in Runtime(project.root).prune(timedelta(0)).kept[run.id]
    assert (run.working_directory / "lib/file").exists()


def test_a_note_names_the_ignored_files_that_are_not_kept(project, monkeypatch):
    monkeypatch.setattr(worktree, "MAX_IGNORED_BYTES", 3)
    script = f"echo a > small.log; echo abcd > large.log; {EDIT_SCRIPT}"
    create_repository(project, WRITE, TEST, files={".gitignore": "*.log\n"}, agent_script=script)
    saved_note, removed_note = drive_new_run(project).history.notes
    assert "`small.log`" in saved_note and "`large.log`" in removed_note


@pytest.mark.skipif(not GIT_LFS, reason="Git LFS is not installed")
@pytest.mark.parametrize("in_place", [False, True])
def test_lfs_files_have_content_in_the_worktree_and_pointers_in_commits(
    project, monkeypatch, in_place
):
    (project.output_directory / "git-lfs").symlink_to(GIT_LFS)
    monkeypatch.setenv("PATH", str(project.output_directory), prepend=":")
    script = "echo run >> model.bin; echo new > new.bin; print_outcome passed"
    create_repository(project, WRITE, TEST, agent_script=script)
    run_git(project.root, "lfs", "install", "--local")
    run_git(project.root, "lfs", "track", "*.bin")
    write_files(project.root, {"model.bin": "base\n"})
    commit_all(project.root)
    write_files(project.root, {"model.bin": "base\nuser\n"})

    run = drive_new_run(project, in_place=in_place)

    assert run.status == "completed"
    commits = run.workspace.snapshot_commit, run.workspace.head_commit
    assert read_git(project.root, "diff", "--name-only", *commits) == "model.bin\nnew.bin"
    assert "oid sha256:" in read_git(project.root, "show", f"{commits[1]}:new.bin")
    assert run.apply() == ([] if in_place else ["model.bin", "new.bin"])
    assert (project.root / "model.bin").read_text() == "base\nuser\nrun\n"
    assert read_git(project.root, "status", "-s") == "M model.bin\n?? new.bin"
    assert not (project.root / "dev").exists()
