"""Settings that have no effect."""

import pytest

from tests.compile.lint.helpers import (
    GATE_TERMINAL_TRANSITIONS,
    build_single_step_workflow,
    build_two_stage_workflow,
    lint_codes,
)


@pytest.mark.parametrize(
    ("definition", "expected"),
    [
        (build_two_stage_workflow({"maxAttempts": 3, "autoResumeLimit": 3}), 1),
        (build_two_stage_workflow({"autoResumeLimit": 5}), 1),
        (build_two_stage_workflow({"autoResumeLimit": 2}), 0),
        (build_two_stage_workflow({"maxTransitions": 2}, maxTransitions=2), 2),
        (
            build_two_stage_workflow(
                {"maxTransitions": 2, "on": {"passed": "build"}}, maxTransitions=2
            ),
            0,
        ),
        (build_single_step_workflow(join={"strategy": "all", "minimumPassed": 1}), 1),
        (
            build_single_step_workflow(
                GATE_TERMINAL_TRANSITIONS,
                kind="gate",
                agent="a",
                signal="s",
                secrets=[{"ref": "r"}],
            ),
            2,
        ),
        (build_single_step_workflow(kind="wait", secrets=[{"ref": "r"}], timeoutMs=5), 1),
    ],
)
def test_settings_with_no_effect(definition, expected):
    assert lint_codes(definition).count("setting_no_effect") == expected


def test_a_zero_time_limit_is_reported_on_steps_and_runs():
    definition = build_single_step_workflow(timeoutMs=0) | {
        "limits": {"maxRunDurationMs": 0, "maxAgentTimeMs": 1}
    }
    assert lint_codes(definition) == ["time_limit_zero"] * 2


@pytest.mark.parametrize(("access", "expected"), [("read", []), ("write", ["attempts_unused"])])
def test_only_a_member_that_cannot_write_is_retried(access, expected):
    assignments = {"maxAttemptsPerAssignment": 2}
    assert (
        lint_codes(
            build_single_step_workflow(assignments=assignments, repositories={"control": access})
        )
        == expected
    )
