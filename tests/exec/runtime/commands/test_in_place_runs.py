"""`kxm runs retry` and `prune` for runs that worked in the checkout."""

from datetime import timedelta

import pytest

from kxm_compile import KxmError
from kxm_exec.runtime import Runtime
from tests.exec.runtime.commands.repositories import WRITER_STEP, create_repository, read_git
from tests.support import build_step, write_files
from tests.support.projects import GATE_TO_TERMINAL, WRITE_ACCESS, commit_all, run_git


@pytest.fixture
def parent(project):
    """An in-place run whose gate has failed."""
    create_repository(
        project,
        build_step("write", {"passed": "test"}, repositories=WRITE_ACCESS),
        build_step("test", GATE_TO_TERMINAL, "gate"),
        agent_script="echo run >> work.txt; print_outcome passed",
        gate_script="false",
    )
    write_files(project.root, {"notes.txt": "private\n"})
    run = project.start_run(name="job", in_place=True)
    assert run.drive() == "failed"
    project.write_scripts(gate="[ -e work.txt ]")
    return run


def test_retry_continues_in_the_checkout(project, parent):
    status = read_git(project.root, "status", "-sb")
    result = project.run_json("runs", "retry", "job")["run"]
    assert (result["status"], result["workspace"]["mode"]) == ("completed", "in-place")
    assert project.calls == ["write.1.writer", "test.1", "test.1"]
    assert read_git(project.root, "status", "-sb") == status
    assert not read_git(project.root, "branch", "--list", "kxm/*")


def test_retry_from_an_earlier_step_never_resets_the_checkout(project, parent):
    result = project.run_json("runs", "retry", "job", "--from", "write", exit_code=1)
    assert result["error"] == "workspace_changed"
    project.run_json("runs", "retry", "job", "--from", "write", "--keep-changes")
    assert (project.root / "work.txt").read_text() == "run\nrun\n"


def test_retry_is_refused_in_a_checkout_that_lacks_the_work(project, parent):
    linked = project.root.with_name("linked")
    run_git(project.root, "worktree", "add", str(linked))
    with pytest.raises(KxmError, match="retry it from that checkout"):
        Runtime(linked).retry(parent.id)


def test_prune_keeps_the_only_copy_of_a_staged_version(project):
    script = "echo run > lines.txt; git add lines.txt; print_outcome passed"
    create_repository(project, WRITER_STEP, agent_script=script)
    write_files(project.root, {"lines.txt": "staged\n"})
    run_git(project.root, "add", "lines.txt")
    run_git(project.root, "restore", "--source=HEAD", "lines.txt")
    run = project.start_run(in_place=True)
    assert run.drive() == "completed"
    commit_all(project.root)
    assert "overwrote uncommitted work" in Runtime(project.root).prune(timedelta(0)).kept[run.id]
