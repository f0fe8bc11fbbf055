"""The `kxm run` and `kxm runs` commands."""

import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from kxm_compile import KxmError
from kxm_exec.cli.root import kxm
from kxm_exec.queries import routing
from kxm_exec.runtime import Runtime
from tests.exec.runtime.field_coverage import covers_fields
from tests.support import build_step, run_kxm, write_files
from tests.support.projects import GATE_TO_TERMINAL, TO_TERMINAL


def test_queries_and_dry_runs_store_nothing(project):
    project.write_workflow(build_step("a", TO_TERMINAL))
    assert "no run created" in project.run_kxm("run", "--dry-run").stdout
    assert project.run_kxm("runs", "list").stdout == "no runs\n"
    assert project.run_json("runs", "list")["runs"] == []
    assert project.run_json("runs", "status", "run_0", exit_code=1)["error"] == "run_not_found"
    assert project.calls == []
    assert list(Path(os.environ["KXM_STATE_HOME"]).iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        (["defualt"], "run_workflow_unknown"),
        (["default", "text", "--brief", "latin.md"], "brief_and_prompt"),
        (["--brief", "latin.md"], "invalid_utf8"),
        (["--brief", "wide.md"], "invalid_utf8"),
        (["default", "caf\udce9"], "invalid_utf8"),
        (["--brief", "blank.md"], "brief_empty"),
        (["--brief", "huge.md"], "brief_too_large"),
        (["--trace", "a:failed"], "usage_error"),
    ],
)
def test_invalid_arguments_exit_with_code_2(project, arguments, error):
    briefs = {"latin.md": b"caf\xe9", "huge.md": b"x" * 2**21, "blank.md": b"\r\n"}
    project.write_workflow(
        build_step("a", TO_TERMINAL), files=briefs | {"wide.md": "Fix it".encode("utf-16-le")}
    )
    assert project.run_json("run", *arguments, exit_code=2)["error"] == error


def test_run_outside_a_project_suggests_init(working_directory):
    result = run_kxm("run")
    assert result.returncode == 2
    assert "kxm init" in result.stderr
    assert routing.is_runtime_run("run_0") is False


def test_brief_with_bom_and_crlf_is_read_in_the_c_locale_from_a_subdirectory(project):
    project.write_workflow(
        build_step("a", TO_TERMINAL), files={"api/my brief.md": "\ufeffcafé\r\n😀".encode()}
    )
    c_locale = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    result = run_kxm("run", "--brief", "my brief.md", cwd=project.root / "api", env=c_locale)
    assert result.returncode == 0
    assert "\n> café\n> 😀\n" in project.read_prompt("a.1.writer")
    assert "caf" in project.run_kxm("runs", "logs", project.open_run().id, env=c_locale).stdout
    assert project.run_kxm("run", "default", "naïve", env=c_locale).returncode == 0
    assert "\n> naïve\n" in project.read_prompt("a.1.writer")


@covers_fields("description", "coordinator")
def test_status_and_logs_describe_the_run_and_escape_control_characters(project):
    reply = json.dumps({"outcome": "passed", "summary": "a\x1b[2J\nb", "cost": 1.5})
    project.write_workflow(
        build_step("code", {"passed": "check"}),
        build_step("check", GATE_TO_TERMINAL, "gate"),
        agent_script=f"printf '%s' '{reply}'",
        gate_script=r"printf 'test_total \033[31mFAILED\n'; exit 1",
        description="Codes and checks.",
        coordinator="alpha",
    )
    run_output = project.run_kxm("run", "default", "Fix", "it").stdout
    run = project.open_run()
    status, logs = (
        project.run_kxm("runs", command, run.id[4:12]).stdout for command in ("status", "logs")
    )
    assert status.startswith(f"run {run.id}: failed (workflow default, updated ")
    for part in ("Codes and checks.", "prompt: Fix it", "ends there on `implementation-failure`"):
        assert part in status
    for text in (run_output, status, logs):
        assert "a\\x1b[2J b" in text and "test_total \\x1b[31mFAILED" in text and "\x1b" not in text
    assert "1.50 USD" in status and "--- writer: prompt" in logs
    assert project.run_json("runs", "status", run.id)["run"]["coordinator"] == "alpha"
    (log,) = project.run_json("runs", "logs", run.id, "--step", "code")["logs"]
    assert log["prompt"] == project.read_prompt("code.1.writer")


def test_json_logs_are_streamed(project, monkeypatch, capsys):
    run = project.run_workflow(build_step("a", {"passed": "b"}), build_step("b", TO_TERMINAL))
    output_chunks = []

    def read_text(stream):
        output_chunks.append(capsys.readouterr().out)
        return f"<{stream.part} {len(output_chunks)}>"

    monkeypatch.chdir(project.root)
    monkeypatch.setattr("kxm_exec.queries.log_pages.LogStream.read_text", read_text)
    with pytest.raises(SystemExit):
        kxm.main(["runs", "logs", run.id, "--json"], prog_name="kxm")
    first_log, second_log = json.loads("".join(output_chunks) + capsys.readouterr().out)["logs"]
    assert first_log["step"] == "a"
    assert second_log["step"] == "b"
    assert first_log["reply"] in "".join(output_chunks)


def test_list_is_aligned_in_columns(project):
    project.write_workflow(build_step("a", TO_TERMINAL))
    runtime = Runtime(project.root)
    runtime.start(runtime.load_workflow(), trace="")
    runtime.start(runtime.load_workflow(), trace="").drive()
    completed_line, queued_line = project.run_kxm("runs", "list").stdout.splitlines()
    assert "  completed  default  " in completed_line and "  queued     default  " in queued_line


def test_list_filters_and_id_prefixes(project):
    project.write_workflow(build_step("a", TO_TERMINAL))
    runtime = Runtime(project.root)
    workflow = runtime.load_workflow()
    run_ids = [runtime.start(workflow, trace="").id for _ in range(17)]
    runtime.open(run_ids[3]).drive()
    output = project.run_json("runs", "list", "--limit", 5)
    assert [run["id"] for run in output["runs"]] == run_ids[::-1][:5]
    result = project.run_kxm("runs", "list", "--status", "completed")
    assert result.stdout.split()[:2] == [run_ids[3], "completed"]
    # 17 ids cannot all start with different hexadecimal digits.
    ((ambiguous_prefix, _),) = Counter(run_id[:5] for run_id in run_ids).most_common(1)
    with pytest.raises(KxmError, match="matches several ids"):
        runtime.open(ambiguous_prefix)
    assert not any(map(runtime.has_run, ["", "run_", "%", "\udc80"]))


def test_path_taken_uses_the_stored_definition(project, monkeypatch):
    run = project.run_workflow(
        build_step("first", {"passed": "ok"}), build_step("ok", TO_TERMINAL, "approval")
    )
    run.cancel()
    write_files(project.root, {".kxm/workflows/default.yaml": "invalid: ["})
    monkeypatch.chdir(project.root)
    workflow, transitions, state = routing.get_path_taken(run.id)
    assert workflow.graph.id == "default"
    assert list(map(str, transitions)) == ["first:passed"]
    assert state.step == "ok"
    assert state.status == "cancelled"
    assert routing.get_path_taken("run_x") is None


@pytest.mark.parametrize(
    ("command", "excluded_modules"),
    [
        ("run --simulated", "jinja2 lark psutil subprocess concurrent"),
        ("runs status RUN", "yaml networkx jsonschema_rs kxm_compile.model.graph subprocess"),
    ],
)
def test_fast_commands_avoid_heavy_imports(project, command, excluded_modules):
    run = project.run_workflow(build_step("a", TO_TERMINAL))
    arguments = command.replace("RUN", run.id).split()
    argv = [sys.executable, "-X", "importtime", "-m", "kxm_exec", *arguments]
    result = subprocess.run(argv, cwd=project.root, capture_output=True, text=True, check=True)
    imported_modules = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert imported_modules & set(excluded_modules.split()) == set()


WITHOUT_POSIX = """
import sys
sys.modules.update(fcntl=None, termios=None)
from kxm_exec.cli.root import kxm
from kxm_exec.runtime.api import runtime
runtime.IS_SUPPORTED = False
import runpy
runpy.run_module("kxm_exec", run_name="__main__")
"""


@pytest.mark.parametrize(
    ("command", "expected_output"),
    [
        ("gate signal run_1 ci passed green --dry-run", "would post signed signal"),
        ("gate degrade run_1 a --requirement k --reason text --dry-run", "would approve"),
        ("gate artifacts-exist --path .kxm/assets/plan.md", "artifact exists"),
        ("workflow wait run_1 a ci waiting --dry-run", "would"),
        ("run", "the Runtime needs a POSIX system"),
        ("runs list", "the Runtime needs a POSIX system"),
    ],
)
def test_without_posix_hub_commands_work_and_runtime_commands_report_an_error(
    project, command, expected_output
):
    project.write_workflow(build_step("a", TO_TERMINAL), files={".kxm/assets/plan.md": "The plan."})
    hub_variables = {
        "KXM_WORKFLOW_ID": "ship",
        "KXM_WORKFLOW_SIGNAL_SECRET": "s" * 32,
        "KXM_AUTH_TOKEN": "t",
    }
    argv = [sys.executable, "-c", WITHOUT_POSIX, *command.split()]
    result = subprocess.run(
        argv, cwd=project.root, env=os.environ | hub_variables, capture_output=True, text=True
    )
    (line,) = (result.stdout + result.stderr).splitlines()
    assert expected_output in line
