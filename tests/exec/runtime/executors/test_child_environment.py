"""No child inherits a binding to the caller's repository, directory or parent program."""

import subprocess

import pytest

from kxm_exec.process import build_child_environment
from tests.support import KXM, build_step, wait_until, write_files
from tests.support.projects import GATE_TO_TERMINAL, TO_TERMINAL, commit_all, run_git

BINDING_NAMES = """
    OLDPWD GIT_AUTHOR_DATE GIT_REFLOG_ACTION GIT_QUARANTINE_PATH GIT_LITERAL_PATHSPECS PRE_COMMIT
    PRE_COMMIT_FROM_REF MAKEFLAGS MAKELEVEL npm_package_json npm_lifecycle_event INIT_CWD
    npm_config_local_prefix CLAUDECODE CLAUDE_CODE_SESSION_ID CLAUDE_PROJECT_DIR CODEX_THREAD_ID
    CODEX_SANDBOX KXM_EVIDENCE
"""
USER_SETTING_NAMES = """
    GIT_AUTHOR_NAME GIT_COMMITTER_EMAIL GIT_SSH_COMMAND GIT_ASKPASS GIT_CONFIG_GLOBAL
    SSH_AUTH_SOCK PRE_COMMIT_HOME npm_config_registry CLAUDE_CODE_OAUTH_TOKEN CLAUDE_CONFIG_DIR
    CODEX_HOME PI_CODING_AGENT_DIR
"""


def read_git_output(directory, *arguments):
    return subprocess.check_output(["git", *arguments], cwd=directory, text=True)


def test_bindings_are_removed_and_user_settings_are_inherited(tmp_path):
    git_names = read_git_output(tmp_path, "rev-parse", "--local-env-vars").split()
    expected = dict.fromkeys(USER_SETTING_NAMES.split(), "1")
    inherited = dict.fromkeys([*git_names, *BINDING_NAMES.split()], "1") | expected
    assert build_child_environment({}, inherited) == expected


def test_git_config_entries_are_inherited_unless_they_select_a_repository():
    inherited = {"GIT_CONFIG_COUNT": "2", "GIT_CONFIG_KEY_0": "core.workTree"}
    inherited |= {"GIT_CONFIG_VALUE_0": "/repository"}
    inherited |= {"GIT_CONFIG_KEY_1": "credential.helper", "GIT_CONFIG_VALUE_1": "store"}
    assert build_child_environment({}, inherited) == {
        "GIT_CONFIG_COUNT": "1",
        "GIT_CONFIG_KEY_0": "credential.helper",
        "GIT_CONFIG_VALUE_0": "store",
    }


@pytest.mark.parametrize("option", ["", "--detach"])
def test_run_from_a_pre_push_hook_leaves_the_repository_unchanged(project, tmp_path, option):
    gate_script = """
        mkdir "$OUT/scratch"; cd "$OUT/scratch"; touch file; git init -q; git add -A
        git -c user.name=a -c user.email=a@example.test commit -qm scratch
    """
    project.write_workflow(
        build_step("a", {"passed": "b"}),
        build_step("b", GATE_TO_TERMINAL, "gate"),
        gate_script=gate_script,
    )
    commit_all(project.root)
    main_root, project.root = project.root, tmp_path / "linked"
    run_git(main_root, "worktree", "add", project.root)
    run_git(tmp_path, "init", "--bare", "remote")
    write_files(main_root, {".git/hooks/pre-push": f"#!/bin/sh\n'{KXM}' run {option}\n"})
    (main_root / ".git/hooks/pre-push").chmod(0o755)
    expected_head = read_git_output(project.root, "rev-parse", "HEAD")
    run_git(project.root, "push", tmp_path / "remote", "HEAD")
    wait_until(lambda: project.open_run().history.has_ended)
    assert read_git_output(project.root, "rev-parse", "HEAD") == expected_head
    assert read_git_output(main_root, "config", "core.bare") == "false\n"
    assert project.open_run().status == "completed"


def test_pwd_names_the_working_directory_of_the_child(project, monkeypatch, tmp_path):
    monkeypatch.setenv("PWD", str(tmp_path))
    harness = {"schema": "kxm.harnesses.v1", "harnesses": {"script": {"argv": ["env"]}}}
    run = project.run_workflow(build_step("a", TO_TERMINAL), files={".kxm/harnesses.yaml": harness})
    variables = min(run.journal.log_directory.rglob("reply.txt")).read_text().splitlines()
    assert f"PWD={project.root}" in variables
