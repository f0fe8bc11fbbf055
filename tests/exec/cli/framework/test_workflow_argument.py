"""The WORKFLOW argument of `kxm graph`, `simulate` and `compile`."""

import json
import shutil

import pytest
from click.testing import CliRunner

from kxm_exec.cli.root import kxm as root_command
from tests.support import EXAMPLES, run_kxm


@pytest.mark.parametrize("command", ["graph", "simulate", "compile"])
def test_workflow_is_selected_by_id_path_or_default(repair_project, monkeypatch, command):
    def get_output(*arguments):
        format_options = ["--format", "mermaid"] if command == "graph" else []
        result = CliRunner().invoke(
            root_command, [command, *arguments, *format_options], prog_name="kxm"
        )
        assert result.exit_code == 0, result.output
        return result.stdout

    (repair_project / "reviewed").mkdir()
    assert get_output("reviewed") == get_output(".kxm/workflows/reviewed.yaml") != get_output()
    monkeypatch.chdir("reviewed")
    assert get_output() == get_output("../.kxm/workflows/default.yaml")
    assert (
        get_output("reviewed")
        == get_output("--id", "reviewed")
        == get_output("..", "--id", "reviewed")
    )


def test_file_takes_precedence_over_an_id(repair_project):
    shutil.copy(EXAMPLES / "webhook-workflows/jira-development.json", "reviewed")
    assert json.loads(run_kxm("compile", "reviewed").stdout)["plane"] == "hub"


def test_misspelled_id_gets_a_suggestion(repair_project):
    assert "did you mean `reviewed`?" in run_kxm("simulate", "reveiwed").stderr


def test_workflow_is_required_outside_a_project(working_directory):
    process = run_kxm("simulate", "--json")
    assert (process.returncode, json.loads(process.stdout)["error"]) == (2, "workflow_required")
