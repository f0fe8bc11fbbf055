"""An unusable gate, prompt or state directory is rejected before the run is created."""

import json
import os
import shlex
import sys

import pytest

from kxm_compile import KxmError
from tests.support import FAILED, build_step, write_files
from tests.support.projects import (
    GATE_TO_TERMINAL,
    TO_TERMINAL,
    WRITE_ACCESS,
    build_gate_registry,
    build_harnesses,
    get_status_and_reason,
    list_outcomes,
)

PYTHON = f"env {shlex.quote(sys.executable)}"
PROMPT_HARNESS = {".kxm/harnesses.yaml": build_harnesses(readArgv=["{prompt}"])}


@pytest.fixture(autouse=True)
def fake_npm(private_environment, tmp_path, monkeypatch):
    """The check only needs `npm` on PATH, and never starts it."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/npm").touch(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")


def build_gate(command):
    return {"kind": "command", "argv": shlex.split(command), "timeoutMs": 60_000}


def write_gated_workflow(project, command, package=None, **writer_fields):
    files = {".kxm/gates.yaml": build_gate_registry(test=build_gate(command)), "sub/present.sh": ""}
    if package is not None:
        files["package.json"] = json.dumps(package)
    writer = build_step("a", {"passed": "b"}, repositories=WRITE_ACCESS, **writer_fields)
    project.write_workflow(
        writer,
        build_step("b", GATE_TO_TERMINAL, "gate"),
        agent_script="touch new.sh; print_outcome passed",
        files=files,
    )


@pytest.mark.parametrize(
    ("command", "package", "expected"),
    [
        (f"{PYTHON} -m absent_module", None, "module `absent_module`"),
        (f"{PYTHON} -u -W error -m absent_module.cli", None, "module `absent_module`"),
        (f"{PYTHON} absent.py", None, "script `absent.py`"),
        ("sh -e absent.sh", None, "script `absent.sh`"),
        ("env CI=1 absent-tool", None, "program `absent-tool`"),
        ("env .venv/bin/python -m pytest", None, "program `.venv/bin/python`"),
        ("sh -c 'set -e; cd sub && CI=1 absent-tool -q 2>&1'", None, "program `absent-tool`"),
        (f'sh -ec "ls && {PYTHON} -m absent_module"', None, "module `absent_module`"),
        ("npm test", {}, "script `test`"),
        ("npm run lint", {"scripts": {"test": "true"}}, "script `lint`"),
        ("npm test", {"scripts": {"test": "x"}, "devDependencies": {"x": "1"}}, "`node_modules`"),
        ("npm test", {"scripts": {"test": "absent-tool"}}, "program `absent-tool`"),
        ("sh -c 'git reset --hard'", None, "`git reset --hard`"),
        ("env A=1 sh -ec 'if true; then git clean -fd; fi'", None, "`git clean -f`"),
    ],
)
def test_unusable_gate_is_rejected(project, command, package, expected):
    write_gated_workflow(project, command, package)
    with pytest.raises(KxmError, match=expected) as error:
        project.start_run()
    assert error.value.code == "run_prerequisites_missing"


@pytest.mark.parametrize(
    ("command", "package"),
    [
        (f"{PYTHON} -m unittest", None),
        (f"{PYTHON} -c pass", None),
        ("sh -c 'cd sub && sh present.sh'", None),
        ("sh -c 'absent-tool || true'", None),
        ("sh -c '. ./activate; absent-tool'", None),
        ("sh -c 'PATH=$PWD/bin absent-tool'", None),
        ("sh -c 'touch built.sh && sh built.sh'", None),
        ("sh -c 'rm -rf build; echo \"a; git reset --hard\" # absent-tool'", None),
        ("sh -c 'npm ci && npm test'", {"scripts": {"test": "x"}, "dependencies": {"x": "1"}}),
        ("npm test --workspaces", {}),
        ("npm test", {"scripts": {"test": "npm test"}}),
    ],
)
def test_gate_that_may_be_usable_is_accepted(project, command, package):
    write_gated_workflow(project, command, package)
    assert project.start_run().history.notes == []


@pytest.mark.parametrize(
    ("script", "files", "is_refused"),
    [
        (
            "node --test",
            {"a.test.js": 'require("node:test"); // x', "x.config.js": 'import "x"'},
            False,
        ),
        ("node --test", {"test/a.js": "const x = require('x');"}, True),
        ("node --test", {"src/a.mjs": 'import { y } from "x/y";'}, True),
        ("node --import x --test", {}, True),
        ("node --test && lint", {}, True),
    ],
)
def test_node_modules_is_required_only_if_a_package_is_used(
    project, tmp_path, script, files, is_refused
):
    (tmp_path / "bin/node").touch(0o755)
    package = {"scripts": {"test": script}, "devDependencies": {"x": "1"}}
    write_gated_workflow(project, "npm test", package)
    write_files(project.root, files)
    if is_refused:
        with pytest.raises(KxmError, match="`node_modules`"):
            project.start_run()
    else:
        assert project.start_run().history.notes == []


def test_script_that_an_agent_is_instructed_to_write_may_be_absent(project):
    write_gated_workflow(project, "sh new.sh", instructions="Write new.sh.")
    run = project.start_run()
    assert "script `new.sh`" in run.history.notes[0]
    assert run.drive() == "completed"


@pytest.mark.parametrize("command", ["sh -c 'git reset --hard'", "env git reset --hard"])
def test_lint_and_the_dry_run_agree_on_a_destructive_gate(project, command):
    write_gated_workflow(project, command)
    assert "gate_discards_work" in project.run_kxm("lint").stdout
    assert project.run_json("run", "--dry-run", exit_code=1)["error"] == "run_prerequisites_missing"


@pytest.mark.parametrize("exit_code", [126, 127])
@pytest.mark.parametrize(("expect", "retry_exit_code"), [("pass", 0), ("fail", 1)])
def test_gate_that_cannot_execute_blocks_without_using_an_attempt(
    project, exit_code, expect, retry_exit_code
):
    transitions = GATE_TO_TERMINAL | ({"repro-missing": FAILED} if expect == "fail" else {})
    gate_script = f"is_first_call && exit {exit_code}; exit {retry_exit_code}"
    run = project.run_workflow(
        build_step("a", transitions, "gate", expect=expect), gate_script=gate_script
    )
    assert get_status_and_reason(run) == ("blocked_uncertain", "gate_start_failed")
    assert list_outcomes(run) == []
    assert run.drive(recover="retry") == "completed"
    assert project.calls == ["a.1", "a.1"]


@pytest.mark.parametrize("options", [[], ["--dry-run"]])
def test_prompt_too_large_for_an_argument_is_rejected(project, options):
    project.write_workflow(build_step("a", TO_TERMINAL), files=PROMPT_HARNESS)
    (project.output_directory / "brief").write_text("é" * 500_000, encoding="utf-8")
    error = project.run_json(
        "run", "--brief", str(project.output_directory / "brief"), *options, exit_code=1
    )
    assert "`{prompt}` argument" in error["prerequisites"][0]["message"]


def test_prompt_that_exceeds_the_argument_limit_later_is_passed_as_a_file(project, monkeypatch):
    agent_script = 'printf %s "$1" > "$OUT/argument"; print_outcome passed'
    project.write_workflow(
        build_step("a", TO_TERMINAL), agent_script=agent_script, files=PROMPT_HARNESS
    )
    run = project.start_run()
    monkeypatch.setattr("kxm_exec.harness.definition.MAX_ARGUMENT_BYTES", 100)
    assert run.drive() == "completed"
    assert (
        str(next(run.journal.log_directory.rglob("prompt.txt")))
        in (project.output_directory / "argument").read_text()
    )


@pytest.mark.parametrize("options", [[], ["--dry-run"], ["--dry-run", "--simulated"]])
@pytest.mark.parametrize("is_directory", [True, False])
def test_unwritable_state_directory_is_rejected(project, monkeypatch, options, is_directory):
    state_path = project.output_directory / "state"
    if not is_directory:
        state_path.touch()
    elif os.geteuid() == 0:
        pytest.skip("root can write to a read-only directory")
    else:
        state_path.mkdir(0o500)
    monkeypatch.setenv("KXM_STATE_HOME", str(state_path))
    project.write_workflow(build_step("a", TO_TERMINAL))
    error = project.run_json("run", *options, exit_code=1)
    assert error["error"] == "store_unavailable"


def test_driver_that_cannot_mask_an_earlier_secret_pauses_the_run(project, monkeypatch):
    monkeypatch.setenv("KXM_SECRET_KEY", "secret-value")
    run = project.run_workflow(
        build_step("a", {"passed": "ok"}, "gate", secrets=[{"ref": "key"}]),
        build_step("ok", {"passed": "b"}, "approval"),
        build_step("b", TO_TERMINAL),
    )
    monkeypatch.delenv("KXM_SECRET_KEY")
    run.decide()
    run.drive()
    assert get_status_and_reason(run) == ("paused", "prerequisites_missing")
    assert project.calls == ["a.1"]
    monkeypatch.setenv("KXM_SECRET_KEY", "secret-value")
    assert run.drive() == "completed"
