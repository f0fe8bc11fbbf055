"""The output conventions that all commands share."""

import json
import os
import pty
import subprocess

import pytest

from tests.support import KXM, run_kxm


@pytest.mark.parametrize(
    ("arguments", "environment", "error_code"),
    [
        ([], {}, "workflow_source_required"),
        (["."], {}, "workflow_source_required"),
        (["--nope"], {}, "usage_error"),
        (["--file", ""], {}, "usage_error"),
        (
            [],
            {"KXM_WEBHOOK_WORKFLOWS": "[]", "KXM_WEBHOOK_WORKFLOWS_FILE": "x"},
            "ambiguous_workflow_source",
        ),
    ],
)
def test_usage_error_prints_one_json_object_and_exits_2(
    working_directory, arguments, environment, error_code
):
    process = run_kxm("--json", "gate", "validate", *arguments, env=environment)
    result = json.loads(process.stdout)
    assert (process.returncode, result["ok"], result["error"]) == (2, False, error_code)


@pytest.mark.parametrize("format_arguments", [["--format", "json"], ["--format=json"]])
def test_format_json_applies_to_a_usage_error(format_arguments):
    assert (
        json.loads(run_kxm("gate", "validate", *format_arguments, "--nope").stdout)["error"]
        == "usage_error"
    )


@pytest.mark.parametrize(("environment", "is_colored"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_terminal_output_is_colored_unless_disabled(working_directory, environment, is_colored):
    master_fd, slave_fd = pty.openpty()
    command = [KXM, "gate", "validate", "gone.json"]
    subprocess.run(
        command, stdout=slave_fd, env=os.environ | {"TERM": "xterm"} | environment, check=False
    )
    assert (b"\x1b[" in os.read(master_fd, 4096)) == is_colored
    os.close(master_fd)
    os.close(slave_fd)
