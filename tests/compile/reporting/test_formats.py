"""The text, GitHub and SARIF output formats."""

import json

import pytest

from kxm_compile import validate
from kxm_compile.reporting.github import render_github
from kxm_compile.reporting.sarif import build_sarif_log
from kxm_compile.reporting.text import render_diagnostics
from tests.support import build_hub_definition, build_stage, write_files

SECRET = "s3cr3t-0123456789abcdef"


def validate_file(directory, name, content):
    write_files(directory, {name: content})
    return validate(name).diagnostics


@pytest.mark.parametrize(
    "text",
    [
        json.dumps([{"secret": SECRET} | build_hub_definition(build_stage("a"))]),
        json.dumps(
            [build_hub_definition(build_stage("a"), signalSecrte=SECRET, signalSercet=SECRET)]
        ),
        f'[{{"secret": "{SECRET}",}}]',
        f'[{{"secret":\n  "{SECRET}" "id": 1}}]',
        f'[{{"secret":\r\n  {SECRET}}}]',
        f'[{{"secret"\n  : "{SECRET}" "id": 1}}]',
        f'[{{"secret"\n  "{SECRET}"}}]',
        f'[{{"secret": [\n  "{SECRET}" "id": 1}}]',
        f'[{{"secret" "{SECRET}"}}]',
        f"[{{'secret': '{SECRET}'}}]",
        f'[{{"secret": {SECRET}}}]',
        f'[{{"secret": "{SECRET}\n}}]',
        f'[{{"secret": "a"{SECRET}"}}]',
        f'[{{"secretEnv": "{SECRET}", "id": 1,}}]',
        f'[{{"secret": "a" {SECRET}"}}]',
        f'[{{"secret" {SECRET}}}]',
        f'[{{"secret", "{SECRET}"}}]',
        f'[{{"signalSecret"; "{SECRET}"}}]',
        json.dumps([{"hmacKey": SECRET} | build_hub_definition(build_stage("a"))]),
        json.dumps([{"secrets": {"start": SECRET}} | build_hub_definition(build_stage("a"))]),
        json.dumps([build_hub_definition(build_stage("a")) | {f"signalSecret={SECRET}": ""}]),
        f"export JIRA_WEBHOOK_SECRET={SECRET}",
    ],
)
def test_no_excerpt_contains_a_secret(working_directory, text):
    output = render_diagnostics(validate_file(working_directory, "hub.json", text))
    assert "****" in output
    assert SECRET[8:] not in output


def test_a_variable_name_is_not_masked(working_directory):
    diagnostics = validate_file(
        working_directory, "hub.json", '[{"secretEnv": "JIRA_WEBHOOK_SECRET",}]'
    )
    assert "JIRA_WEBHOOK_SECRET" in render_diagnostics(diagnostics)


def test_the_underline_is_aligned_after_tabs_and_wide_characters(working_directory):
    text = '[{"id":\t"界é", "source": "jora"}]'
    diagnostic = next(
        candidate
        for candidate in validate_file(working_directory, "hub.json", text)
        if candidate.code == "schema_enum"
    )
    source_line, underline = render_diagnostics([diagnostic]).splitlines()[3:5]
    assert diagnostic.column == text.index('"jora"') + 1
    assert (
        underline.index("^") == source_line.index('"jora"') + 1
    )  # One character is two cells wide.


def test_a_long_line_is_truncated_around_the_location(working_directory):
    definition = build_hub_definition(
        build_stage("a", instructions="x" * 3000, on={"passed": "nowhere"})
    )
    output = render_diagnostics(
        validate_file(working_directory, "hub.json", json.dumps([definition]))
    )
    assert '"passed": "nowhere"' in output
    assert max(map(len, output.splitlines())) < 160


def test_user_text_is_escaped_in_every_format(working_directory):
    target = "\x1b[2J\n::error::100% [x](y) {0}"
    diagnostics = validate_file(
        working_directory,
        "a,b.json",
        [build_hub_definition(build_stage("a", on={"passed": target}))],
    )
    assert "\x1b" not in render_diagnostics(diagnostics)
    assert "\n::error" not in render_diagnostics(diagnostics)
    (annotation,) = render_github(diagnostics).splitlines()
    assert annotation.startswith("::error file=a%2Cb.json,line=")
    assert r"%0A\u003a:error::100%25" in annotation
    assert (
        r"\[x\](y) {{0}}"
        in build_sarif_log(diagnostics)["runs"][0]["results"][0]["message"]["text"]
    )


def test_sarif_locates_an_empty_file_by_a_relative_uri(working_directory):
    (run,) = build_sarif_log(validate_file(working_directory, "ops/my flow.yaml", ""))["runs"]
    (result,) = run["results"]
    assert run["tool"]["driver"]["rules"][result["ruleIndex"]]["id"] == result["ruleId"]
    assert result["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "ops/my%20flow.yaml"},
        "region": {"startLine": 1, "startColumn": 1, "endLine": 1, "endColumn": 1},
    }


def test_sarif_uses_an_absolute_uri_for_a_file_on_another_drive(working_directory, monkeypatch):
    def raise_cross_drive_error(path, start):
        raise ValueError("path is on mount 'D:', start on mount 'C:'")

    diagnostics = validate_file(working_directory, "my hub.json", "{")
    monkeypatch.setattr("os.path.relpath", raise_cross_drive_error)
    [location] = build_sarif_log(diagnostics)["runs"][0]["results"][0]["locations"]
    assert (
        location["physicalLocation"]["artifactLocation"]["uri"]
        == (working_directory / "my hub.json").as_uri()
    )
