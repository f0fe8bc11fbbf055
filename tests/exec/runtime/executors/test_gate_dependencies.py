"""The dependency check rejects only the gates that cannot work."""

import sys

import pytest

from kxm_compile import KxmError
from tests.support import COMPLETED, build_step
from tests.support.projects import (
    WRITE_ACCESS,
    build_back_edge,
    build_gate_registry,
    get_status_and_reason,
    list_outcomes,
)


def write_repair_loop(project, argv, agent_script="print_outcome passed", files=None):
    gate = {"kind": "command", "argv": argv, "timeoutMs": 60_000}
    transitions = {"passed": COMPLETED, "implementation-failure": build_back_edge("fix", 1)}
    project.write_workflow(
        build_step("fix", {"passed": "check"}, repositories=WRITE_ACCESS, maxAttempts=2),
        build_step("check", transitions, "gate", maxAttempts=2),
        agent_script=agent_script,
        files={".kxm/gates.yaml": build_gate_registry(test=gate), **(files or {})},
    )


@pytest.mark.parametrize(
    "script",
    [
        "[ -x ./extra.sh ] && ./extra.sh; true",
        "which absent-tool >/dev/null && absent-tool run; true",
        "absent-tool --version && echo found || echo fallback",
        "mapfile -t lines < /dev/null; true",
        "echo pass > generated.py && python3 -m generated",
    ],
)
def test_a_guarded_or_generated_dependency_is_accepted(project, script):
    write_repair_loop(project, ["bash", "-c", script])
    assert project.start_run().drive() == "completed"


def test_a_missing_module_after_an_export_is_rejected(project):
    write_repair_loop(project, ["sh", "-c", "export A=1; python3 -m absent_module"])
    with pytest.raises(KxmError, match="module `absent_module`"):
        project.start_run()


def test_a_missing_module_after_a_sourced_file_blocks_the_run(project):
    argv = ["sh", "-c", ". ./activate && python3 -m absent_module"]
    write_repair_loop(project, argv, files={"activate": ""})
    run = project.start_run()
    run.drive()
    assert get_status_and_reason(run) == ("blocked_uncertain", "gate_start_failed")
    assert list_outcomes(run) == ["fix:passed"]


def test_a_module_that_the_prompt_names_may_be_absent(project):
    write_repair_loop(
        project, [sys.executable, "-m", "calc"], "touch calc.py; print_outcome passed"
    )
    assert project.start_run("Create calc.py").drive() == "completed"


def test_a_script_that_the_agent_deletes_fails_the_gate(project):
    agent_script = "rm check.py 2>/dev/null || touch check.py; print_outcome passed"
    write_repair_loop(project, [sys.executable, "check.py"], agent_script, {"check.py": ""})
    run = project.start_run()
    assert run.drive() == "completed"
    assert list_outcomes(run)[1] == "check:implementation-failure"
