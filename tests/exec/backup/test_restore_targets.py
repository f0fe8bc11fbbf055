"""Which checkout receives each Runtime store of a backup."""

import json
import shutil
import subprocess

import pytest

from kxm_exec.runtime.workspace.state_directory import StateDirectory
from tests.support import run_kxm


def run_json(directory, *arguments):
    return json.loads(run_kxm(*arguments, "--json", cwd=directory).stdout)


def run_git(directory, *arguments):
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    subprocess.run(["git", *identity, *arguments], cwd=directory, check=True, capture_output=True)


def create_project(root):
    root.mkdir()
    run_git(root, "init")
    assert run_json(root, "init", "--harness", "claude")["ok"]
    run_git(root, "add", ".")
    run_git(root, "commit", "-m", "Create the project")
    assert run_json(root, "run", "--simulated")["ok"]
    return root


def list_run_ids(root):
    return {run["id"] for run in run_json(root, "runs", "list")["runs"]}


@pytest.fixture
def main_root(tmp_path):
    return create_project(tmp_path / "main")


def test_each_store_returns_to_its_worktree_on_a_new_disk(main_root, tmp_path):
    linked_root, backup = tmp_path / "linked", tmp_path / "backup"
    run_git(main_root, "worktree", "add", linked_root)
    run_json(linked_root, "run", "--simulated")
    expected_ids = list_run_ids(main_root)
    assert len(expected_ids) == 2
    run_json(linked_root, "backup", "--out", backup)
    state_directories = [StateDirectory(root.resolve()) for root in (linked_root, main_root)]
    for state_directory in state_directories:
        shutil.rmtree(state_directory.path)
    paths = [store["path"] for store in run_json(main_root, "restore", backup)["stores"]]
    assert paths == [str(state_directory.store_path) for state_directory in state_directories]
    assert list_run_ids(main_root) == list_run_ids(linked_root) == expected_ids


def test_only_a_checkout_of_the_same_project_accepts_a_backup(main_root, tmp_path):
    backup, other_root = tmp_path / "backup", create_project(tmp_path / "other")
    run_json(main_root, "backup", "--out", backup)
    other_ids = list_run_ids(other_root)
    assert run_json(other_root, "restore", backup)["error"] == "backup_project_mismatch"
    assert list_run_ids(other_root) == other_ids
    run_git(tmp_path, "clone", main_root, "clone")
    assert run_json(tmp_path / "clone", "restore", backup)["ok"]
    assert list_run_ids(tmp_path / "clone") == list_run_ids(main_root)
