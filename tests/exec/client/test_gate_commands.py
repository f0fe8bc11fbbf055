"""Gate commands on Runtime runs and on local files."""

import os

import pytest

from tests.support import build_step, wait_until, write_files
from tests.support.hub_commands import (
    build_registration_environment,
    invoke_command,
    invoke_json_command,
    start_run_at_checks,
)
from tests.support.projects import (
    TO_TERMINAL,
    ScriptedProject,
    build_panel,
    build_producer_requirement,
)


@pytest.fixture
def project(hub, tmp_path, monkeypatch):
    project = ScriptedProject(tmp_path)
    quorum = build_producer_requirement("review", 2, ["alpha", "beta"], degraded_minimum=1)
    project.write_workflow(
        build_step("hold", {**TO_TERMINAL, "passed": "review"}, "wait"),
        build_panel("review", TO_TERMINAL, agents=("alpha", "beta"), requiredEvidence=[quorum]),
    )
    monkeypatch.chdir(project.root)
    return project


def test_gate_command_selects_plane_by_run_id(hub, project):
    run = project.start_run()
    run.drive()
    signal_command = ["gate", "signal", "--dry-run"]
    assert invoke_command(*signal_command, run.id, "ci", "failed", "Failed").stdout.startswith(
        "would post signal to KXM run"
    )
    hub_result = invoke_command(*signal_command, start_run_at_checks(hub), "ci", "failed", "Failed")
    assert hub_result.stdout == "would post signed signal\n"
    failure = invoke_json_command(
        "workflow",
        "wait",
        run.id,
        "hold",
        "ci",
        "CI",
        code=2,
        **build_registration_environment("alpha"),
    )
    assert "wait automatically" in failure["detail"]
    degrade_command = [
        "gate",
        "degrade",
        run.id,
        "review",
        "--requirement",
        "review",
        "--reason",
        "Away",
    ]
    assert [invoke_json_command(*degrade_command)["duplicate"] for _ in range(2)] == [False, True]
    assert project.run_kxm("gate", "signal", run.id, "ci", "failed", "Failed").returncode == 0
    wait_until(lambda: project.open_run(run.id).status == "failed")


def test_artifact_must_be_nonempty_file_inside_assets(working_directory):
    assets = write_files(
        working_directory / ".kxm/assets", {"the plan.md": "Plan", "empty": "", "directory/x": "x"}
    )
    write_files(working_directory, {"outside": "text"})
    (assets / "out").symlink_to(working_directory / "outside")
    (assets / "in").symlink_to("the plan.md")
    os.mkfifo(assets / "pipe")
    check_command = ["gate", "artifacts-exist", "--path"]
    for name in "the plan.md", "in":
        result = invoke_json_command(*check_command, f".kxm/assets/{name}")
        assert result["path"] == str(assets / "the plan.md")
        assert result["bytes"] == 4
    for name, error in {
        "absent": "missing",
        "x" * 300: "missing",
        "empty": "empty",
        "directory": "not_file",
        "pipe": "not_file",
        "out": "outside_workspace_assets",
        "../../outside": "outside_workspace_assets",
    }.items():
        failure = invoke_json_command(*check_command, f".kxm/assets/{name}", code=1)
        assert failure["error"] == f"artifact_{error}"
