"""`kxm lint`, its manual page and the GitHub Action."""

import json
import os
import re
import subprocess
from operator import itemgetter

import pytest
import yaml
from click.testing import CliRunner

from kxm_compile.diagnostics.diagnostic import Report
from kxm_compile.lint import lint
from kxm_compile.reporting.markdown import render_markdown
from kxm_exec.cli.root import kxm as root_command
from tests.support import BIN, ROOT, build_hub_definition, build_stage, run_kxm, write_files
from tests.support.manual import read_code_blocks, replay_transcript

BLOCKED_DEFINITIONS = [build_hub_definition(build_stage("plan", on={"blocked": "$terminal"}))]
REVIEW_WORKFLOW, IGNORE_COMMENT, IGNORE_FILE, CI_WORKFLOW = read_code_blocks("lint.md", "yaml")
ACTION = yaml.safe_load((ROOT / "action.yml").read_text(encoding="utf-8"))


@pytest.fixture
def review_path(working_directory):
    return write_files(working_directory, {"review.yaml": REVIEW_WORKFLOW}) / "review.yaml"


def invoke_lint(*arguments, **options):
    return CliRunner().invoke(root_command, ["lint", *arguments], catch_exceptions=False, **options)


@pytest.mark.parametrize(
    "transcript", read_code_blocks("lint.md", "console"), ids=lambda text: text.split()[4]
)
def test_manual_transcript_matches(review_path, transcript):
    replay_transcript(transcript)


def test_manual_suppressions_silence_every_finding(review_path, working_directory):
    commented_workflow = REVIEW_WORKFLOW.replace("  - id: build\n", IGNORE_COMMENT)
    write_files(
        working_directory, {"review.yaml": commented_workflow, ".kxm/lint.yaml": IGNORE_FILE}
    )
    assert invoke_lint(".").output == "linted 1 workflow: clean\n"


def test_manual_python_example_runs(review_path):
    (example,) = read_code_blocks("lint.md", "python")
    exec(example)


@pytest.mark.parametrize(
    ("arguments", "exit_code"),
    [
        ([], 1),
        (["--fail-on", "error"], 0),
        (["--fail-on", "error", "missing.yaml"], 1),
        (["--ignore", "setting_no_effect, loop_limit_unusable"], 0),
        (["--select", "secret_inline", "--select", "setting_no_effect"], 1),
        (["--select", "setting_no_efect"], 2),
        (["--unsafe-fixes"], 2),
        (["--diff"], 1),
        (["--diff", "--select", "secret_inline"], 0),
        (["--fix", "--dry-run"], 1),
        (["--add-ignores", "--dry-run"], 1),
    ],
)
def test_exit_code_of_read_only_invocations(review_path, arguments, exit_code):
    assert invoke_lint("review.yaml", *arguments).exit_code == exit_code
    assert list(review_path.parent.iterdir()) == [review_path]
    assert review_path.read_text(encoding="utf-8") == REVIEW_WORKFLOW


def test_patch_keeps_file_name_bytes_in_an_ascii_locale(working_directory):
    write_files(working_directory, {"café/review.yaml": REVIEW_WORKFLOW})
    ascii_environment = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert run_kxm("lint", ".", "--diff", env=ascii_environment).stdout.startswith(
        "--- a/café/review.yaml\n"
    )


def test_note_does_not_fail_the_check(working_directory):
    write_files(
        working_directory, {"hub.json": [build_hub_definition(build_stage("plan"), source="jira")]}
    )
    result = invoke_lint("hub.json")
    summary = "linted 1 workflow: 1 note; `--show-notes` prints the notes\n"
    assert (result.exit_code, result.output) == (0, summary)
    assert "note[signal_secret_missing]" in invoke_lint("hub.json", "--show-notes").output


def test_counted_notes_equal_printed_notes(working_directory):
    definitions = [
        build_hub_definition(build_stage("plan"), id=name, source="jira") for name in ("a", "b")
    ]
    write_files(working_directory, {"first.json": definitions, "second.json": definitions})
    printed_output = invoke_lint(".", "--show-notes").output
    assert printed_output.count("note[signal_secret_missing]") == 4
    assert f"{printed_output.count('note[')} notes;" in invoke_lint(".").output


def test_json_lists_fixed_files_and_remaining_findings(review_path):
    result = invoke_lint("review.yaml", "--fix", "--json")
    output = json.loads(result.stdout)
    assert (result.exit_code, output["ok"], output["command"]) == (1, False, "lint")
    assert output["fixed"] == [{"file": "review.yaml", "findings": 1}]
    assert list(map(itemgetter("code", "fix"), output["diagnostics"])) == [
        ("loop_limit_unusable", "unsafe")
    ]
    assert (
        "+    maxAttempts: 3"
        in json.loads(invoke_lint(".", "--diff", "--unsafe-fixes", "--json").stdout)["diff"]
    )


def test_fixed_finding_is_not_recorded_as_ignored(review_path, working_directory):
    assert invoke_lint(".", "--fix", "--add-ignores").exit_code == 0
    ignore_entries = yaml.safe_load((working_directory / ".kxm/lint.yaml").read_bytes())["ignore"]
    assert [entry["code"] for entry in ignore_entries] == ["loop_limit_unusable"]


def test_inline_definitions_are_linted_but_not_fixed(working_directory):
    definitions = json.dumps([build_hub_definition(build_stage("plan", autoResumeLimit=3))])
    environment = {"KXM_WEBHOOK_WORKFLOWS": definitions, "START_SECRET": "s" * 16}
    assert "setting_no_effect" in invoke_lint(env=environment).output
    result = invoke_lint("--fix", env=environment)
    assert (result.exit_code, list(working_directory.iterdir())) == (2, [])


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (None, "No such file"),
        (b"{", "line 1 column 2"),
        (b'{"a": NaN}', "JSON has no NaN"),
        (b"[]", "JSON object"),
        (b'{"a": "\xe9"}', "byte 8 of sample.json is not UTF-8"),
    ],
)
def test_invalid_payload_is_a_usage_error(working_directory, content, expected_message):
    write_files(
        working_directory,
        {"hub.json": BLOCKED_DEFINITIONS} | ({"sample.json": content} if content else {}),
    )
    result = invoke_lint("hub.json", "--payload", "sample.json")
    assert result.exit_code == 2
    assert expected_message in result.stderr


def test_payload_file_may_have_a_bom_and_an_at_prefix(working_directory):
    write_files(
        working_directory, {"hub.json": BLOCKED_DEFINITIONS, "sample.json": '\ufeff{"tsak": "é"}'}
    )
    assert "did you mean `tsak`?" in invoke_lint("hub.json", "--payload", "@sample.json").output


def test_linting_a_runtime_file_imports_no_slow_library(review_path):
    import_log = run_kxm("lint", review_path, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert re.findall(r"\| +(lark|jinja2|jsonschema|graphviz)$", import_log, re.MULTILINE) == []


def test_summary_escapes_user_text(working_directory):
    name = "`</code>|<img src=x>\n# [a](b) @c _d_ :tada:"
    write_files(
        working_directory,
        {"hub.json": [build_hub_definition(build_stage(name, on={"blocked": "$terminal"}))]},
    )
    row = render_markdown(lint("."), "").splitlines()[-1]
    assert row.count("|") == 5
    assert "terminal_on_failure" in row
    assert row.count("<code>") == row.count("</code>")
    assert "_d_" not in row and ":tada:" not in row
    assert not set("<>[]@`").intersection(re.sub("</?code>|<br>", "", row))


def test_summary_is_truncated_to_the_github_size_limit(working_directory):
    write_files(working_directory, {"hub.json": BLOCKED_DEFINITIONS})
    text = render_markdown(Report(lint(".").diagnostics * 5000), "")
    assert len(text.encode()) < 1 << 20
    assert text.endswith("more findings.\n")


def run_action(directory, **inputs):
    """Run the action's lint step as a runner does, using this checkout's `kxm-toolkit`."""
    step = next(step for step in ACTION["runs"]["steps"] if "INPUT_SELECT" in step.get("env", {}))
    values = {name: inputs.get(name, spec["default"]) for name, spec in ACTION["inputs"].items()}
    environment = {
        variable: values[re.fullmatch(r"\$\{\{ inputs\.(\S+) }}", expression)[1]]
        for variable, expression in step["env"].items()
    }
    bin_directory = directory / "temp" / "kxm-toolkit" / "bin"
    bin_directory.mkdir(parents=True)
    (bin_directory / "kxm-toolkit").symlink_to(BIN / "kxm-toolkit")
    environment |= {"RUNNER_TEMP": str(directory / "temp"), "GITHUB_STEP_SUMMARY": "summary.md"}
    return subprocess.run(
        ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]],
        env=os.environ | environment,
        capture_output=True,
        encoding="utf-8",
    )


def test_action_writes_annotations_and_a_summary_and_fails(review_path, working_directory):
    process = run_action(working_directory)
    assert process.returncode == 1, process.stderr
    assert process.stdout.count("::warning file=review.yaml,line=") == 2
    summary = (working_directory / "summary.md").read_text(encoding="utf-8")
    assert summary.count("| warning | <code>review.yaml") == 2


def test_manual_ci_workflow_passes_with_warnings(working_directory):
    write_files(
        working_directory,
        {".kxm/workflows/review.yaml": REVIEW_WORKFLOW, "ops/kxm/hub.json": BLOCKED_DEFINITIONS},
    )
    inputs = yaml.safe_load(CI_WORKFLOW)["jobs"]["lint"]["steps"][-1]["with"]
    process = run_action(working_directory, **inputs)
    assert (process.returncode, process.stdout.count("::warning")) == (0, 3), process.stderr


def test_action_inputs_are_not_evaluated_by_the_shell(working_directory):
    assert not any("${{" in step.get("run", "") for step in ACTION["runs"]["steps"])
    name = "-my $(touch ran) *.json"
    write_files(working_directory, {name: BLOCKED_DEFINITIONS})
    process = run_action(working_directory, paths=f"{name}\n\n", select="terminal_on_failure")
    assert f"::warning file={name}," in process.stdout, process.stderr
    assert not (working_directory / "ran").exists()
