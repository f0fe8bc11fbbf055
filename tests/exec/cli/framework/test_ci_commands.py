"""Text from users and agents is escaped, so a CI runner cannot parse it as a command."""

import json
import re

import pytest

from kxm_compile.base.terminal import escape_controls, escape_line
from tests.support import build_step, run_kxm, write_files
from tests.support.projects import TO_TERMINAL, ScriptedProject

COMMANDS = [
    "::set-output name=x::y",
    "\t\u00a0\u200b::add-mask::y",
    "text ##[error]y",
    "text ##vso[task.setvariable variable=x]y",
    "text ##teamcity[buildProblem description='y']",
    "\x1b[0Ksection_start:1:x\r\x1b[0Ky",
    "travis_fold:start:x",
]
SEPARATORS = ["\n", "\r\n", "\r", "\v", "\f", "\x1c", "\x85", "\u2028", "\u2029"]
RUNNER_PATTERN = re.compile(r"^[\s\u200b]*::\w|##\w*\[|section_start:|travis_fold:")


def find_commands(output):
    return [line for line in output.splitlines() if RUNNER_PATTERN.search(line)]


@pytest.mark.parametrize("escape", [escape_controls, escape_line])
@pytest.mark.parametrize("command", COMMANDS)
def test_commands_are_escaped_after_every_line_separator(escape, command):
    for prefix in ("", *(f"text{separator}" for separator in SEPARATORS)):
        assert find_commands(escape(prefix + command)) == []


def test_ordinary_text_is_unchanged():
    text = "## Plan\nstd::vector at [::1]:80\n### [a link](x)"
    assert escape_controls(text) == text


def test_run_commands_print_no_ci_command(tmp_path):
    project, text = ScriptedProject(tmp_path), "\n".join(["first line", *COMMANDS])
    reply = {"outcome": "passed", "summary": text, "evidence": {"note": text}}
    write_files(project.output_directory, {"reply.json": reply})
    steps = (
        build_step("a", {"passed": "ok"}),
        build_step("ok", TO_TERMINAL, "approval", description=text),
    )
    project.write_workflow(*steps, agent_script='cat "$OUT/reply.json"')
    outputs = [project.run_kxm("run", "default", text)]
    run_id = project.open_run().id
    for command in (["status"], ["logs"], ["approve", "--outcome", text], ["logs", "--step", text]):
        for options in ([], ["--json"]):
            outputs.append(project.run_kxm("runs", *command, run_id, *options))
    assert [find_commands(result.stdout + result.stderr) for result in outputs] == [[]] * 9
    assert json.loads(outputs[2].stdout)["run"]["prompt"] == text.replace("\r", "\n")


def test_usage_errors_and_diagnostics_print_no_ci_command(tmp_path):
    write_files(tmp_path, {"flow.json": '[{"id": "##[error]y", "##vso[x]": ##teamcity[x]}]'})
    for arguments in (["runs", "list", "a\n::error::y ##[error]y"], ["lint", "flow.json"]):
        result = run_kxm(*arguments, cwd=tmp_path)
        assert result.returncode != 0
        assert find_commands(result.stdout + result.stderr) == []
