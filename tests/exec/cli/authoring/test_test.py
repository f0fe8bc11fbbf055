"""`kxm test`, and the examples on its manual page."""

import json
import shlex
from xml.etree import ElementTree

from kxm_compile.catalog import load_bases
from tests.support import run_kxm, write_files
from tests.support.manual import read_code_blocks


def test_manual_transcript_matches(manual_example):
    [transcript] = read_code_blocks("testing.md", "console")
    command, expected_output = transcript.split("\n", 1)
    process = run_kxm(*shlex.split(command)[2:])
    assert (process.stdout, process.returncode) == (expected_output, 1)
    totals = ElementTree.parse("results.xml").getroot().attrib
    assert (totals["tests"], totals["failures"]) == ("5", "1")


def test_manual_python_example_runs(manual_example, capsys):
    exec(*read_code_blocks("testing.md", "python"))
    assert capsys.readouterr().out == "implement at most 2 times verify:implementation-failure*2\n"


def test_dry_run_in_a_subdirectory_prints_json_and_writes_nothing(working_directory):
    load_bases()["project"].write_files(working_directory)
    tests = {"schema": "kxm.workflow-test.v1", "workflow": "default", "cases": [{"name": "green"}]}
    write_files(working_directory, {".kxm/tests/default.yaml": tests, "src/keep": ""})
    process = run_kxm(
        "test",
        "--json",
        "--dry-run",
        "--junit",
        working_directory / "out.xml",
        cwd=working_directory / "src",
    )
    result = json.loads(process.stdout)
    assert (process.returncode, result["ok"], result["passed"], result["failed"]) == (0, True, 1, 0)
    assert result["tests"][0]["name"] == "green"
    uncovered_transition = {"step": "build", "outcome": "failed", "trace": "build:failed"}
    assert result["coverage"][0]["uncovered"][0] == uncovered_transition
    assert not (working_directory / "out.xml").exists()


def test_junit_option_does_not_overwrite_a_test_file(manual_example):
    original_content = (manual_example / "flow.test.yaml").read_bytes()
    assert run_kxm("test", "--junit", "flow.test.yaml").returncode == 2
    assert (manual_example / "flow.test.yaml").read_bytes() == original_content
