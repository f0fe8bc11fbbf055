"""`kxm init`."""

import pytest

from kxm_compile.lint.linter import lint
from kxm_compile.pipeline.loading import load_project_workflow
from tests.support import run_kxm, write_files
from tests.support.fake_agents import VENDORS, FakeAgents
from tests.support.hub_commands import invoke_command, invoke_json_command
from tests.support.projects import commit_all


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize("harness", VENDORS)
def test_starter_has_no_findings_and_passes_its_tests(working_directory, harness):
    write_files(working_directory, {"go.mod": ""})
    result = invoke_json_command("init", "--harness", harness)
    assert (result["action"], result["issues"]) == ("initialized", [])
    reported_paths = [working_directory / name for name in result["files"]]
    assert sorted(reported_paths) == sorted(read_files(working_directory / ".kxm"))
    assert lint([working_directory]).diagnostics == ()
    assert invoke_command("test").exit_code == 0
    test_gate = load_project_workflow(working_directory).project.gates["test"]
    assert test_gate.argv == ("go", "test", "./...")


def test_starter_retries_until_the_repository_tests_pass(tmp_path, monkeypatch):
    agent_script = """
if "`implement`, attempt 2" in prompt and "no answer yet" in prompt:
    open("answer.txt", "w").close()
print('{"outcome": "passed", "summary": "done"}')
"""
    fake_agents = FakeAgents.install(tmp_path / "bin", monkeypatch, agent_script)
    test_source = (
        "import os\ndef test_it():\n    assert os.path.exists('answer.txt'), 'no answer yet'\n"
    )
    root = write_files(tmp_path / "my café", {"test_it.py": test_source})
    commit_all(root)
    output = run_kxm("init", cwd=root).stdout
    assert output.startswith(f"initialized KXM project at {root}\n")
    assert "Agents run on claude" in output
    assert "kxm run --simulated" in output
    assert run_kxm("run", "--simulated", cwd=root).returncode == 0
    process = run_kxm("run", "default", "YOUR TASK", cwd=root)
    assert process.returncode == 0, process.stdout + process.stderr
    modes = [call["options"]["--permission-mode"] for call in fake_agents.read_calls()]
    assert modes == [["dontAsk"], ["acceptEdits"], ["acceptEdits"]]
    assert "--model" not in fake_agents.read_calls()[0]["options"]


def test_missing_harness_and_test_command_are_reported(working_directory):
    output = invoke_command("init").output
    assert "`pi` is not on PATH" in output
    assert "the test gate checks nothing" in output
    assert lint([working_directory]).diagnostics == ()


@pytest.mark.parametrize("name", ['a: "b" #c \\ {{ d }} 😀', "no", "1.0"])
def test_option_values_are_written_verbatim(working_directory, name):
    invoke_json_command(
        "init", "--name", name, "--project-id", "prj_payments", "--model", "openai/m"
    )
    project = load_project_workflow(working_directory).project
    assert (project.settings.name, project.settings.id) == (name, "prj_payments")
    model = project.models["primary"]
    assert (model.harness, model.vendor, model.name) == ("pi", "openai", "openai/m")


@pytest.mark.parametrize(
    "options",
    [
        ["--name", ""],
        ["--name", "x" * 121],
        ["--name", "two\nlines"],
        ["--project-id", "payments"],
        ["--harness", "grok"],
        ["--harness", "pi", "--model", "bare"],
    ],
)
def test_invalid_option_writes_nothing(working_directory, options):
    assert invoke_json_command("init", *options, code=2)["detail"]
    assert list(working_directory.iterdir()) == []


def test_dry_run_writes_nothing(working_directory):
    assert ".kxm/project.yaml" in invoke_json_command("init", "--dry-run")["files"]
    assert list(working_directory.iterdir()) == []


def test_existing_project_is_only_validated(working_directory, monkeypatch):
    first_result = invoke_json_command("init")
    with (working_directory / ".kxm/gates.yaml").open("a") as gates:
        gates.write("# A comment does not change the revision.\n")
    original_files = read_files(working_directory)
    (working_directory / "src").mkdir()
    monkeypatch.chdir(working_directory / "src")
    assert invoke_command("init", "--name", "other").output.startswith(
        f"validated KXM project at {working_directory}"
    )
    assert invoke_json_command("init")["configRevision"] == first_result["configRevision"]
    assert read_files(working_directory) == original_files


def test_invalid_project_is_reported_and_not_modified(working_directory):
    invoke_json_command("init")
    (working_directory / ".kxm/agents/writer.yaml").unlink()
    original_files = read_files(working_directory)
    issues = invoke_json_command("init", code=1)["issues"]
    assert "agent_unknown" in [issue["code"] for issue in issues]
    assert read_files(working_directory) == original_files


def test_interrupted_init_writes_only_the_missing_files(working_directory):
    invoke_json_command("init")
    (working_directory / ".kxm/project.yaml").unlink()
    original_files = read_files(working_directory)
    assert invoke_json_command("init", "--harness", "codex")["files"] == [".kxm/project.yaml"]
    assert original_files.items() <= read_files(working_directory).items()


def test_nothing_is_written_through_a_symlink(working_directory):
    (working_directory / "target").mkdir()
    (working_directory / ".kxm").symlink_to("target")
    assert invoke_json_command("init", code=1)["error"] == "resource_directory_invalid"
    assert read_files(working_directory / "target") == {}
