"""A program that a launcher cannot find. The outputs are those of uv 0.14 and Poetry 2.5."""

import pytest

from tests.support import build_step
from tests.support.projects import GATE_TO_TERMINAL, build_gate_registry


@pytest.mark.parametrize(
    ("output", "expected_reason"),
    [
        (
            "error: Failed to spawn: pytest\n  cause: No such file or directory (os error 2)",
            "gate_start_failed",
        ),
        ("Command not found: pytest", "gate_start_failed"),
        ("Command not found: a-program-under-test", ""),
    ],
)
def test_only_the_gates_own_missing_program_blocks_the_run(project, output, expected_reason):
    gate = {
        "kind": "command",
        "argv": ["sh", "../out/gate.sh", "run", "pytest"],
        "timeoutMs": 60_000,
    }
    run = project.run_workflow(
        build_step("verify", GATE_TO_TERMINAL, "gate"),
        gate_script=f"echo '{output}' >&2; exit 2",
        files={".kxm/gates.yaml": build_gate_registry(test=gate)},
    )
    assert run.reason == expected_reason
