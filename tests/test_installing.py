"""Installation: the wheel, the pre-commit hooks and the demo script."""

import os
import shutil
import subprocess
import sys
from zipfile import ZipFile

import pytest

from tests.support import BIN, EXAMPLES, ROOT, write_files
from tests.support.manual import read_code_blocks

IDENTITY = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]


def run_command(*command, cwd, check=True, env=None):
    process = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=os.environ | (env or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert process.returncode == 0 or not check, process.stdout
    return process


def commit_changes(directory, check=True):
    run_command("git", "add", "-A", cwd=directory)
    return run_command("git", *IDENTITY, "commit", "-qm", "Change", cwd=directory, check=check)


@pytest.fixture
def clone(tmp_path):
    """A copy of the working tree, as a new Git repository."""
    ignored_patterns = shutil.ignore_patterns(
        ".git",
        ".venv",
        ".bench",
        ".vendors",
        ".*_cache",
        ".hypothesis",
        "build",
        "tests",
        "*.egg-info",
        "*.pyc",
    )
    shutil.copytree(ROOT, tmp_path / "toolkit", ignore=ignored_patterns)
    run_command("git", "init", "-q", cwd=tmp_path / "toolkit")
    commit_changes(tmp_path / "toolkit")
    return tmp_path / "toolkit"


@pytest.fixture
def project(tmp_path):
    directory = shutil.copytree(EXAMPLES / "repair", tmp_path / "my project")
    shutil.copytree(EXAMPLES / "webhook-workflows", directory / "ops")
    return directory


def test_wheel_contains_every_package_file(clone, tmp_path):
    source_names = {
        path.relative_to(clone).as_posix()
        for directory in ("kxm_compile", "kxm_exec", "schemas", "grammar")
        for path in (clone / directory).rglob("*")
        if path.is_file()
    }
    run_command(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, cwd=clone)
    wheel_names = set(ZipFile(next(tmp_path.glob("*.whl"))).namelist())
    # The wheel has the schemas and the grammar inside `kxm_compile`.
    expected = {name if name.startswith("kxm_") else f"kxm_compile/{name}" for name in source_names}
    assert expected <= wheel_names


def test_hooks_run_under_pre_commit(clone, project, tmp_path, monkeypatch):
    monkeypatch.setenv("PRE_COMMIT_HOME", str(tmp_path / "cache"))
    revision = run_command("git", "rev-parse", "HEAD", cwd=clone).stdout.strip()
    (config,) = read_code_blocks("integrations.md", "yaml")
    config = config.replace("REPOSITORY", str(clone)).replace("REVISION", f'"{revision}"')
    write_files(project, {".pre-commit-config.yaml": config})
    run_command("git", "init", "-q", cwd=project)
    run_command(BIN / "pre-commit", "install", "--install-hooks", cwd=project)
    (installed_kxm,) = (tmp_path / "cache").glob("repo*/py_env*/bin/kxm")
    workflow_path = project / ".kxm/workflows/default.yaml"
    run_command(installed_kxm, "graph", workflow_path, "-o", "default.svg", cwd=project)
    commit_changes(project)  # Passes with a payload next to a hub file, and no secret set.

    def get_commit_rejection():
        """Assert that a hook rejects the commit, reset the checkout and return the output."""
        process = commit_changes(project, check=False)
        run_command("git", "reset", "-q", "--hard", cwd=project)
        assert process.returncode == 1
        return process.stdout

    def edit_workflow(old, new):
        workflow_path.write_text(workflow_path.read_text().replace(old, new))

    edit_workflow("passed: verify", "passed: verfy")
    assert "transition_target_unknown" in get_commit_rejection()
    (project / ".kxm/gates.yaml").unlink()
    assert "gate_registry_missing" in get_commit_rejection()
    (project / ".kxm/agents/writer.yaml").unlink()
    assert "agent_unknown" in get_commit_rejection()
    edit_workflow("maxTransitions: 2", "maxTransitions: 3")
    assert "loop_limit_unusable" in get_commit_rejection()
    edit_workflow("maxTransitions: 7", "maxTransitions: 8")
    assert "redrew default.svg" in get_commit_rejection()
    assert "completed" in run_command(installed_kxm, "run", cwd=project).stdout


def test_demo_script_runs(tmp_path):
    output = run_command("sh", EXAMPLES / "demo.sh", cwd=tmp_path).stdout
    assert "allows 3 retries, but only 2 can finish" in output
    assert "$ kxm runs apply repair\napplied 1 file" in output
    assert output.rstrip().endswith("OK")
    assert (tmp_path / "build/demo/reviewed.svg").is_file()
