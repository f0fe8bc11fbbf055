"""The examples and commands of docs/formats.md."""

import json
import re

from kxm_compile import validate
from tests.support import write_files
from tests.support.manual import read_code_blocks, read_page, run_shell

PAGE = read_page("formats.md")


def test_documented_examples_validate_without_findings(working_directory):
    files = dict(re.findall(r"(?m)^`(\S+)`.*\n\n```(?:yaml|json)\n((?s:.*?))```", PAGE))
    assert len(files) == len(re.findall("```(?:yaml|json)", PAGE))
    report = validate(write_files(working_directory, files))
    assert report.diagnostics == ()
    assert {workflow.id for workflow in report.workflows} == {"default", "triage"}


def test_documented_commands_write_the_schema(working_directory):
    [script] = read_code_blocks("formats.md", "sh")
    run_shell(script)
    assert json.loads((working_directory / "workflow.schema.json").read_bytes())["title"]
