"""A run keeps the user's files and its own, and tests its own code, through real Git."""

import sys
import venv

import pytest
import yaml

from kxm_compile.base.errors import KxmError
from tests.exec.runtime.workspace.test_worktrees import (
    TEST,
    WRITE,
    create_repository,
    drive_new_run,
    read_git,
)
from tests.support import write_files
from tests.support.projects import build_harnesses, run_git

FINDER = """
import sys, importlib.util
class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        return importlib.util.spec_from_file_location(name, {!r}) if name == "app" else None
sys.meta_path.append(Finder)
"""


@pytest.mark.parametrize("style", ["path", "finder"])
def test_a_gate_script_imports_the_worktree_through_an_external_environment(project, style):
    environment = project.output_directory / "environment"
    create_repository(
        project,
        WRITE,
        TEST,
        files={"src/app/__init__.py": "VALUE = 1\n"},
        agent_script="echo VALUE = 22 > src/app/__init__.py; print_outcome passed",
        gate_script=f"'{environment}/bin/python' -c 'import app; assert app.VALUE == 22'",
    )
    venv.create(environment, symlinks=True)
    files = {"app.pth": f"{project.root}/src\n"}
    if style == "finder":
        source = FINDER.format(f"{project.root}/src/app/__init__.py")
        files = {"app.pth": "import app_finder\n", "app_finder.py": source}
    write_files(environment / "lib/python{}.{}/site-packages".format(*sys.version_info), files)
    assert drive_new_run(project).status == "completed"


def test_a_harness_may_have_an_optional_argument_group(project):
    harnesses = build_harnesses(argv=["sh", "../out/agent.sh", ["--model", "{model}"]])
    create_repository(project, WRITE, TEST, files={".kxm/harnesses.yaml": harnesses})
    assert drive_new_run(project).status == "completed"


def test_untracked_files_survive_git_clean_and_ignored_files_survive_completion(project):
    script = "git clean -fdxq; mkdir lib; echo new > lib/new.py; print_outcome passed"
    create_repository(project, WRITE, TEST, files={".gitignore": "lib/\n"}, agent_script=script)
    write_files(project.root, {"notes.txt": "private\n"})
    run = drive_new_run(project)
    assert run.apply() == []
    assert (project.root / "notes.txt").exists()
    assert read_git(project.root, "show", f"refs/kxm/{run.id}/ignored:lib/new.py") == "new"


def test_the_branch_keeps_files_that_only_the_base_tracks(project):
    create_repository(project, WRITE, TEST)
    run_git(project.root, "rm", "-r", "--cached", ".kxm")
    run_git(project.root, "commit", "-m", "Untrack")
    drive_new_run(project, name="fix", base="HEAD^")
    assert read_git(project.root, "diff", "--name-only", "HEAD^", "kxm/fix") == "code.txt"


@pytest.mark.parametrize("flag", ["--assume-unchanged", "--skip-worktree"])
def test_an_in_place_run_saves_staged_and_hidden_edits(project, flag):
    create_repository(project, WRITE, TEST, files={"local.conf": "base\n"})
    run_git(project.root, "update-index", flag, "local.conf")
    write_files(project.root, {"code.txt": "staged\n", "local.conf": "hidden\n"})
    run_git(project.root, "add", "code.txt")
    write_files(project.root, {"code.txt": "unstaged\n"})
    prefix = f"refs/kxm/{drive_new_run(project, in_place=True).id}"
    names = [f"{prefix}/{name}" for name in ("index:code.txt", "snapshot:local.conf")]
    assert read_git(project.root, "show", *names) == "staged\nhidden"


@pytest.mark.parametrize("value", ["yes", "{untracked: none}", "{maxUntrackedFileBytes: 5MB}"])
def test_malformed_snapshot_limits_are_refused_by_name(project, value):
    create_repository(project, WRITE, TEST)
    with (project.root / ".kxm/project.yaml").open() as file:
        settings = yaml.safe_load(file)
    settings["workspace"] = {"dirtySnapshot": yaml.safe_load(value)}
    write_files(project.root, {".kxm/project.yaml": settings})
    with pytest.raises(KxmError, match=r"`workspace\.dirtySnapshot.*expected"):
        project.start_run()


def test_an_empty_git_directory_in_an_ancestor_is_not_a_repository(project):
    project.write_workflow(WRITE, TEST)
    (project.root.parent / ".git").mkdir()
    assert drive_new_run(project).status == "completed"
