"""`kxm gate validate`."""

import json
import os
import subprocess
from operator import itemgetter

import pytest

from tests.exec.cli.examples import DEFAULT_WORKFLOW, JIRA_DEFINITION, replace_text
from tests.support import KXM, build_hub_definition, build_stage, run_kxm, write_files

SECRETS = {"JIRA_WEBHOOK_SECRET": "a" * 20, "WORKFLOW_SIGNAL_SECRET": "b" * 20}


def test_valid_file_prints_the_documented_summary():
    process = run_kxm("gate", "validate", "--file", JIRA_DEFINITION, env=SECRETS)
    assert (process.returncode, process.stdout, process.stderr) == (
        0,
        "validated 1 workflow(s) from file\n",
        "",
    )


@pytest.mark.parametrize(
    ("arguments", "environment", "exit_code"),
    [
        (["--file", JIRA_DEFINITION], {}, 1),
        ([], {"KXM_WEBHOOK_WORKFLOWS_FILE": str(JIRA_DEFINITION)}, 1),
        (["--check-secrets", JIRA_DEFINITION], {}, 1),
        (["--no-check-secrets", "--file", JIRA_DEFINITION], {}, 0),
        ([JIRA_DEFINITION], {}, 0),
    ],
)
def test_secrets_are_checked_except_for_path_arguments(arguments, environment, exit_code):
    process = run_kxm("gate", "validate", *arguments, env=environment)
    assert process.returncode == exit_code
    assert ("workflow.secret must be a string" in process.stdout) == bool(exit_code)


def test_environment_takes_precedence_over_the_project(repair_project):
    environment = {"KXM_WEBHOOK_WORKFLOWS": JIRA_DEFINITION.read_text(), **SECRETS}
    assert (
        run_kxm("gate", "validate", env=environment).stdout
        == "validated 1 workflow(s) from inline\n"
    )
    assert (
        "validated 2 workflow(s)"
        in run_kxm("gate", "validate", cwd=repair_project / ".kxm/agents").stdout
    )


def test_json_passed_as_a_path_is_not_printed(working_directory):
    text = json.dumps([build_hub_definition(build_stage("a"), secret="hunter2" * 3)])
    for process in (
        run_kxm("gate", "validate", env={"KXM_WEBHOOK_WORKFLOWS_FILE": text}),
        run_kxm("gate", "validate", "--file", text, "--json"),
        run_kxm("simulate", text),
    ):
        assert (process.returncode, "hunter2" in process.stdout + process.stderr) == (2, False)


@pytest.mark.parametrize(
    ("variable", "value", "expected_text"),
    [
        ("KXM_WEBHOOK_WORKFLOWS", "ops/hub.json", "set KXM_WEBHOOK_WORKFLOWS_FILE to the path"),
        ("KXM_WEBHOOK_WORKFLOWS_FILE", "~no-such-user/hub.json", "file_not_found"),
    ],
)
def test_invalid_source_variable_is_reported(working_directory, variable, value, expected_text):
    process = run_kxm("gate", "validate", env={variable: value})
    assert (process.returncode, expected_text in process.stdout, process.stderr) == (1, True, "")


def test_each_format_reports_the_same_finding(repair_project):
    replace_text(repair_project / DEFAULT_WORKFLOW, "passed: verify", "passed: verfy")
    outputs = {
        output_format: run_kxm("gate", "validate", "--format", output_format)
        for output_format in ("text", "json", "sarif", "github")
    }
    assert {process.returncode for process in outputs.values()} == {1}
    assert f"--> {DEFAULT_WORKFLOW}:23:15" in outputs["text"].stdout
    assert "did you mean `verify`?" in outputs["text"].stdout
    result = json.loads(outputs["json"].stdout)
    assert (result["schema"], result["command"]) == ("kxm.worker-result.v1", "validate")
    assert list(map(itemgetter("file", "line", "column", "step"), result["diagnostics"])) == [
        (DEFAULT_WORKFLOW, 23, 15, "implement")
    ]
    assert len(json.loads(outputs["sarif"].stdout)["runs"][0]["results"]) == 1
    assert outputs["github"].stdout.startswith(f"::error file={DEFAULT_WORKFLOW},line=23,")


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_non_utf8_locale_does_not_change_the_result(working_directory, encoding):
    write_files(
        working_directory,
        {"my flöw.json": [build_hub_definition(build_stage("界", on={"passed": "é界"}))]},
    )
    process = subprocess.run(
        [KXM, "gate", "validate", "."],
        env=os.environ | {"LC_ALL": "C", "PYTHONIOENCODING": encoding},
        capture_output=True,
    )
    assert (process.returncode, process.stderr) == (1, b"")
    assert b"transition_target_unknown" in process.stdout
