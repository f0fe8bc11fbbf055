"""Retried steps that have no write access."""

import pytest

from tests.compile.lint.helpers import (
    PROJECT,
    WORKFLOW_FILE,
    get_diagnostics,
)
from tests.support import (
    COMPLETED,
    build_runtime_definition,
    build_step,
    write_files,
)

BUILD = build_step("build", {"passed": "verify"})
PLAN = build_step("plan", {"passed": "build"}, agent="coordinator")


def build_retry_loop(*steps, target="build"):
    retry = {"target": target, "maxTransitions": 1}
    gate = build_step("verify", {"passed": COMPLETED, "implementation-failure": retry}, "gate")
    return build_runtime_definition(*steps, gate, limits={"maxTransitions": 9})


@pytest.mark.parametrize(
    ("definition", "expected"),
    [
        (build_retry_loop(BUILD), ["build"]),
        (build_retry_loop(BUILD | {"repositories": {}}), ["build"]),
        (build_retry_loop(PLAN, BUILD, target="plan"), ["build"]),
        (build_retry_loop(PLAN | {"agent": "writer"}, BUILD), ["build"]),
        (build_retry_loop(BUILD | {"repositories": {"control": "write"}}), []),
        (build_retry_loop(BUILD | {"repositories": {"control": "read"}}), []),
        (build_retry_loop(BUILD | {"agent": "coordinator"}), []),
    ],
)
def test_a_retried_step_without_repositories_is_read_only(tmp_path, definition, expected):
    write_files(tmp_path, PROJECT | {WORKFLOW_FILE: definition})
    assert [
        diagnostic.step for diagnostic in get_diagnostics(tmp_path, "step_read_only")
    ] == expected


def test_a_fix_step_after_its_gate_is_read_only(tmp_path):
    gate = build_step("verify", {"passed": COMPLETED, "implementation-failure": "fix"}, "gate")
    fix_step = build_step("fix", {"passed": {"target": "verify", "maxTransitions": 1}})
    definition = build_runtime_definition(gate, fix_step, limits={"maxTransitions": 9})
    write_files(tmp_path, PROJECT | {WORKFLOW_FILE: definition})
    assert [diagnostic.step for diagnostic in get_diagnostics(tmp_path, "step_read_only")] == [
        "fix"
    ]
