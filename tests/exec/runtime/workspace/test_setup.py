"""`workspace.setup` provides the gates' dependencies, and a failed one loses no edit."""

import json
import shlex

import pytest

from kxm_compile import KxmError
from kxm_exec.runtime import Runtime
from tests.exec.runtime.workspace.test_worktrees import (
    TEST,
    WRITE,
    create_repository,
    drive_new_run,
    read_git,
)
from tests.support import write_files
from tests.support.projects import build_gate_registry, commit_all, get_status_and_reason

DIRECT_URL = ".venv/lib/python3/site-packages/app.dist-info/direct_url.json"


def create_project(project, setup_script, gate_command="true", files=None):
    gate = {"kind": "command", "argv": shlex.split(gate_command), "timeoutMs": 60_000}
    files = {".kxm/gates.yaml": build_gate_registry(test=gate), **(files or {})}
    workspace = {"setup": ["sh", "-c", setup_script]}
    create_repository(project, WRITE, TEST, workspace=workspace, files=files)


@pytest.mark.parametrize("command", ["env tools/check", "sh tools/check"])
def test_a_gate_may_need_what_only_the_setup_installs(project, command):
    script = "mkdir tools; echo '#!/bin/sh' > tools/check; chmod +x tools/check"
    create_project(project, script, command)
    assert drive_new_run(project).status == "completed"
    with pytest.raises(KxmError, match="tools/check"):
        project.start_run(in_place=True)


def test_a_dependency_that_the_setup_omits_blocks_before_any_agent(project):
    create_project(project, "true", "env absent-tool")
    run = drive_new_run(project)
    assert (run.reason, project.calls) == ("setup_failed", [])
    assert "`absent-tool`" in run.history.current_status.detail


def test_a_missing_setup_program_is_refused(project):
    create_repository(project, WRITE, TEST, workspace={"setup": ["absent-tool"]})
    with pytest.raises(KxmError, match=r"`workspace\.setup` needs the program `absent-tool`"):
        project.start_run()


@pytest.mark.parametrize("is_editable", [None, False, True])
def test_the_setup_must_replace_an_installed_copy_with_an_editable_one(project, is_editable):
    def format_origin(path, is_editable):
        return json.dumps({"url": f"file://{path}", "dir_info": {"editable": is_editable}})

    origin = format_origin("$PWD", is_editable).replace('"', '\\"')
    script = f'mkdir -p $(dirname {DIRECT_URL}); echo "{origin}" > {DIRECT_URL}'
    files = {".gitignore": ".venv\n", ".venv/pyvenv.cfg": "", "src/app.py": ""}
    files[DIRECT_URL] = format_origin(project.root, False)
    create_project(project, "true" if is_editable is None else script, files=files)
    run = drive_new_run(project)
    assert run.reason == ("" if is_editable else "setup_failed")
    assert ("has a copy of the package" in run.history.current_status.detail) != bool(is_editable)


def test_edits_after_a_failed_setup_are_kept_under_a_ref(project):
    create_project(project, "false")
    run = drive_new_run(project)
    write_files(run.working_directory, {"fix.txt": "manual"})
    run.drive(recover="retry")
    ref = read_git(project.root, "for-each-ref", "--format=%(refname)", "refs/kxm/*/partial/*")
    assert read_git(project.root, "show", f"{ref}:fix.txt") == "manual"
    assert any(ref in note for note in run.history.notes)


@pytest.mark.parametrize("is_committed", [False, True])
def test_a_failed_setup_can_be_fixed_in_the_worktree(project, is_committed):
    create_project(project, "[ -e fix.txt ]")
    run = drive_new_run(project, name="fix")
    assert get_status_and_reason(run) == ("blocked_uncertain", "setup_failed")
    write_files(run.working_directory, {"fix.txt": "manual"})
    if is_committed:
        commit_all(run.working_directory)
    assert run.drive(recover="retry", accept_changes=True) == "completed"
    assert read_git(project.root, "show", "kxm/fix:fix.txt") == "manual"


def test_a_tracked_file_that_the_setup_rewrites_is_not_the_runs_work(project):
    create_project(project, "echo new > lock.txt", files={"lock.txt": "old\n"})
    run = drive_new_run(project)
    assert "lock.txt" not in run.diff()
    assert project.run_json("runs", "prune", "--older-than", "0s")["removed"] == [run.id]
    assert Runtime(project.root).list_runs() == []
