import os
from types import SimpleNamespace

import psutil
import pytest

from kxm_exec.runtime import Runtime
from kxm_exec.runtime.api.health_checks import run_health_checks
from tests.support import build_step
from tests.support.projects import GATE_TO_TERMINAL, TO_TERMINAL, build_gate_registry, build_model

AGENT_STEP = build_step("code", TO_TERMINAL)
CLAUDE_MODEL = {".kxm/models/a.yaml": build_model("small", "anthropic", harness="claude")}


def install_fake_claude(project, monkeypatch, script):
    program = project.output_directory / "claude"
    program.write_text(f'#!/bin/sh\necho "$@" >> "{project.output_directory}/calls"\n{script}\n')
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{project.output_directory}{os.pathsep}{os.environ['PATH']}")


def list_messages(result, status):
    checks = [check for check in result["checks"] if check["status"] == status]
    return "\n".join(f"{check['subject']}: {check['message']}" for check in checks)


def test_a_vendors_program_is_run_only_for_its_version(project, monkeypatch):
    install_fake_claude(project, monkeypatch, "echo '9.9.9 (Claude Code)'")
    project.write_workflow(AGENT_STEP, files=CLAUDE_MODEL)
    messages = list_messages(project.run_json("doctor"), "ok")
    assert "harness `claude`: 9.9.9 (Claude Code)" in messages and "git: git version" in messages
    assert project.calls == ["--version"]
    assert not Runtime(project.root).state_directory.store_path.exists()


def test_a_broken_program_is_an_error(project, monkeypatch):
    install_fake_claude(project, monkeypatch, "echo 'node: not found' >&2; exit 127")
    project.write_workflow(AGENT_STEP, files=CLAUDE_MODEL)
    errors = list_messages(project.run_json("doctor", exit_code=1), "error")
    assert "`claude --version` exited with code 127: node: not found" in errors


def test_any_other_harness_is_never_run(project):
    project.write_workflow(AGENT_STEP)
    assert "(version not checked)" in project.run_kxm("doctor").stdout
    assert project.calls == []


def test_all_missing_prerequisites_are_listed(project):
    gates = build_gate_registry(lint={"kind": "command", "argv": ["no-linter"], "timeoutMs": 1000})
    project.write_workflow(
        build_step("code", {"passed": "check"}),
        build_step(
            "check",
            GATE_TO_TERMINAL,
            "gate",
            gate="lint",
            secrets=[{"ref": "deploy", "required": True}],
        ),
        files={".kxm/gates.yaml": gates, **CLAUDE_MODEL},
    )
    errors = list_messages(project.run_json("doctor", exit_code=1), "error")
    assert all(name in errors for name in ("`claude`", "`no-linter`", "KXM_SECRET_DEPLOY"))


def test_a_variable_that_contains_a_secret_is_named_before_a_run(project, monkeypatch):
    monkeypatch.setenv("KXM_SECRET_MODEL", "dummy-key-0123456789")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy-key-0123456789")
    project.write_workflow(AGENT_STEP)
    for command in ("doctor", "run"):
        output = project.run_kxm(command).stdout
        assert "ANTHROPIC_API_KEY is withheld from agents and gates" in output
        assert "KXM_SECRET_MODEL" in output and "dummy-key" not in output


@pytest.mark.parametrize(("file_system", "expected"), [("nfs4", "error"), ("ext4", "ok")])
def test_the_innermost_mount_decides_the_store_check(
    working_directory, monkeypatch, file_system, expected
):
    mounts = [
        SimpleNamespace(mountpoint=os.environ["KXM_STATE_HOME"], fstype=file_system),
        SimpleNamespace(mountpoint="/", fstype="tmpfs"),
    ]
    monkeypatch.setattr(psutil, "disk_partitions", lambda _: mounts)
    statuses = {result.subject: result.status for result in run_health_checks()}
    assert (statuses["store"], statuses["project"]) == (expected, "warning")
