"""The hooks check exactly the files that the commit will contain."""

import json
import os
import shutil
import subprocess

import pytest
import yaml

from kxm_exec.integrations.git_export import export_definitions
from tests.exec.cli.examples import DEFAULT_WORKFLOW, replace_text
from tests.support import (
    BIN,
    EXAMPLES,
    ROOT,
    build_hub_definition,
    build_stage,
    run_kxm,
    write_files,
)

HOOKS = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text(encoding="utf-8"))
INVALID_HUB = [build_hub_definition(build_stage("plan", on={"passed": "missing"}))]
VALID_HUB = [build_hub_definition(build_stage("plan"))]


def run_git(*arguments, check=True):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    process = subprocess.run(
        ["git", *identity, *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    assert process.returncode == 0 or not check, process.stdout
    return process


def run_commit(*arguments):
    return run_git("commit", "-m", "Change", *arguments, check=False)


def assert_rejected(process, expected_text, hook_count=1):
    assert process.returncode == 1, process.stdout
    assert process.stdout.count(expected_text) >= hook_count, process.stdout


@pytest.fixture
def repository(tmp_path, monkeypatch):
    directory = shutil.copytree(EXAMPLES / "repair", tmp_path / "project")
    monkeypatch.chdir(directory)
    monkeypatch.setenv("PRE_COMMIT_HOME", str(tmp_path / "cache"))
    # The published hooks, with the `kxm` under test instead of an installed copy.
    hooks = [hook | {"language": "system"} for hook in HOOKS]
    write_files(
        directory, {".pre-commit-config.yaml": {"repos": [{"repo": "local", "hooks": hooks}]}}
    )
    run_git("init", "-q")
    run_git("add", "-A")
    run_git("commit", "-qm", "Start")
    return directory


@pytest.fixture
def hooked_repository(repository):
    subprocess.run([BIN / "pre-commit", "install"], check=True, capture_output=True)
    return repository


def test_file_removed_from_the_index_is_missing(hooked_repository):
    run_git("rm", "--cached", ".kxm/gates.yaml")
    assert_rejected(run_commit(), "error[gate_registry_missing]", hook_count=2)


def test_untracked_and_intent_to_add_files_are_not_checked(hooked_repository):
    stamp = "<!-- kxm-graph source=missing.json&id=a&sha256=0 -->"
    write_files(
        ".", {"hub.json": INVALID_HUB, ".kxm/workflows/draft.yaml": "{", "draft.svg": stamp}
    )
    for arguments in ([], ["--all-files"]):
        process = subprocess.run([BIN / "pre-commit", "run", *arguments], capture_output=True)
        assert process.returncode == 0, process.stdout
    run_git("add", "-N", ".kxm/workflows/draft.yaml")
    assert run_kxm("lint", "--staged").returncode == 0


def test_force_added_file_is_checked(hooked_repository):
    write_files(".", {".gitignore": "build/\n", "build/hub.json": INVALID_HUB})
    run_git("add", "-f", ".gitignore", "build/hub.json")
    assert_rejected(run_commit(), "--> build/hub.json:", hook_count=2)


def test_commit_with_all_or_a_path_uses_its_own_index(hooked_repository):
    write_files(
        ".",
        {".kxm/agents/second.yaml": (hooked_repository / ".kxm/agents/writer.yaml").read_text()},
    )
    replace_text(hooked_repository / DEFAULT_WORKFLOW, "agent: writer", "agent: second")
    assert_rejected(run_commit("-a"), "error[agent_unknown]")
    run_git("add", "-A")
    assert_rejected(run_commit(DEFAULT_WORKFLOW), "error[agent_unknown]")


def test_linked_worktree_uses_its_own_index(hooked_repository, tmp_path, monkeypatch):
    run_git("worktree", "add", tmp_path / "linked")
    monkeypatch.chdir(tmp_path / "linked")
    run_git("rm", "--cached", ".kxm/agents/writer.yaml")
    assert_rejected(run_commit(), "error[agent_unknown]")


def test_commit_may_delete_every_definition(hooked_repository):
    run_git("rm", "-rq", ".kxm")
    process = run_commit()
    assert process.returncode == 0, process.stdout


def test_hooks_run_at_the_pre_commit_stage_only(repository):
    command = [BIN / "pre-commit", "run", "--all-files", "--hook-stage", "pre-push"]
    assert subprocess.run(command, capture_output=True, check=True).stdout == b""


def test_diagrams_are_compared_with_staged_workflows(repository):
    write_files(".", {"ops/hub.conf": VALID_HUB})
    run_kxm("graph", DEFAULT_WORKFLOW, "-o", "docs/default.svg")
    run_kxm("graph", "ops/hub.conf", "-o", "docs/hub.svg")
    run_git("add", "-A")
    replace_text(repository / DEFAULT_WORKFLOW, "maxTransitions: 7", "maxTransitions: 8")
    assert run_kxm("graph", "--refresh", "--staged").returncode == 0
    run_git("add", DEFAULT_WORKFLOW)
    assert_rejected(run_kxm("graph", "--refresh", "--staged"), "redrew docs/default.svg")
    assert run_kxm("graph", "--refresh").returncode == 0
    write_files(".", {"docs/default.svg": "unstaged"})
    assert_rejected(run_kxm("graph", "--refresh", "--staged"), "has unstaged changes")
    assert (repository / "docs/default.svg").read_text() == "unstaged"
    run_git("rm", "-qf", "--cached", "ops/hub.conf")
    assert "ops/hub.conf" in run_kxm("graph", "--refresh", "--staged").stderr


def test_diagram_of_another_repository_is_skipped(repository):
    write_files(".", {"vendor/hub.json": VALID_HUB})
    run_git("init", "-q", "vendor")
    run_kxm("graph", "vendor/hub.json", "-o", "hub.svg")
    run_git("add", "hub.svg")
    os.utime(DEFAULT_WORKFLOW, (0, 0))
    process = run_kxm("graph", "--refresh", "--staged")
    assert (process.returncode, process.stderr) == (0, "")


def test_staged_content_is_checked_from_a_subdirectory(repository):
    write_files(".", {"ops/hub.json": INVALID_HUB})
    run_git("add", "ops")
    write_files(".", {"ops/hub.json": "{}"})
    index_bytes = (repository / ".git/index").read_bytes()
    process = run_kxm("gate", "validate", "--staged", "hub.json", "--json", cwd="ops")
    result = json.loads(process.stdout)
    assert [diagnostic["file"] for diagnostic in result["diagnostics"]] == ["ops/hub.json"]
    assert result["file"] == str(repository / "ops/hub.json")
    assert "unstaged changes to ops/hub.json" in process.stderr
    assert (repository / ".git/index").read_bytes() == index_bytes


def test_symlink_is_checked_through_its_staged_target(repository):
    write_files(".", {"shared/hub.txt": INVALID_HUB})
    (repository / "hub.json").symlink_to("shared/hub.txt")
    run_git("add", "-A")
    assert_rejected(run_kxm("lint", "--staged"), "--> hub.json:")


def test_fixes_are_written_to_the_working_tree(repository):
    original = (repository / DEFAULT_WORKFLOW).read_text()
    replace_text(repository / DEFAULT_WORKFLOW, "kind: gate\n", "kind: gate\n    signal: built\n")
    run_git("add", "-A")
    assert_rejected(run_kxm("lint", "--staged", "--fix"), f"fixed 2 findings in {DEFAULT_WORKFLOW}")
    assert (repository / DEFAULT_WORKFLOW).read_text() == original


def test_member_repository_is_read_from_its_own_checkout(repository):
    project = yaml.safe_load((repository / ".kxm/project.yaml").read_text())
    project["repositories"].append({"id": "api", "role": "member", "pathHint": "api"})
    member = {"schema": "kxm.repository.v1", "projectId": project["id"], "repositoryId": "api"}
    write_files(".", {".kxm/project.yaml": project, "api/.kxm/repo/repo.yaml": member})
    run_git("add", ".kxm")
    assert_rejected(run_kxm("gate", "validate", "--staged"), "repository_definition_missing")
    run_git("init", "-q", "api")
    process = run_kxm("gate", "validate", "--staged")
    assert process.returncode == 0, process.stdout


def test_revision_is_exported_without_unrelated_files(repository):
    expected = (repository / DEFAULT_WORKFLOW).read_text()
    run_git("rm", "-q", DEFAULT_WORKFLOW)
    with export_definitions(repository, "HEAD") as export:
        assert (export.directory / DEFAULT_WORKFLOW).read_text() == expected
        assert sorted(path.name for path in export.directory.iterdir()) == [".git", ".kxm"]
    assert not export.directory.exists()


@pytest.mark.parametrize("variables", [{}, {"GIT_LITERAL_PATHSPECS": "1"}])
def test_cached_exclusion_applies_only_to_the_blob_that_was_read(
    repository, monkeypatch, variables
):
    def validate_index():
        return run_kxm("gate", "validate", "--staged")

    for name, value in {"KXM_NO_CACHE": "0", **variables}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("XDG_CACHE_HOME", str(repository.parent / "results"))
    write_files(".", {"ops/Hub.JSON": "[]"})
    run_git("add", "-A")
    assert validate_index().returncode == 0
    write_files(".", {"ops/Hub.JSON": json.dumps(INVALID_HUB)})
    assert validate_index().returncode == 0
    run_git("add", "-A")
    # The working tree copy is now no definition, but the staged blob is one.
    write_files(".", {"ops/Hub.JSON": "[]"})
    for _ in range(2):
        assert_rejected(validate_index(), "transition_target_unknown")
