"""Shell completion of workflows, steps and runs."""

import shutil
from pathlib import Path

from click.shell_completion import ShellComplete

from kxm_exec.cli.root import kxm
from kxm_exec.runtime import Runtime
from tests.support.projects import commit_all

EXAMPLE = Path(__file__).parents[3] / "examples" / "repair"


def list_completions(command_line):
    *arguments, prefix = command_line.split(" ")
    items = ShellComplete(kxm, {}, "kxm", "_KXM_COMPLETE").get_completions(arguments, prefix)
    return [item.value for item in items]


def test_workflows_steps_and_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(EXAMPLE, tmp_path / "project"))
    commit_all(Path.cwd())
    assert list_completions("run ") == ["default", "reviewed"]
    assert list_completions("simulate rev") == ["reviewed"]
    assert list_completions("runs status ") == []
    run = Runtime().start("reviewed", prompt="Repair it.", trace="")
    assert list_completions("runs status ") == [run.id]
    assert list_completions(f"runs logs {run.id} --step ap") == ["approve"]
    assert list_completions("workflow get ") == []
    assert list_completions("runs logs unknown --step ") == []


def test_nothing_is_offered_outside_a_project():
    assert list_completions("run ") == list_completions("runs status ") == []
