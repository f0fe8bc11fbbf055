"""Plan locks on both planes."""

import pytest

from tests.compile.lint.helpers import (
    PEER_POLICY,
    TERMINAL_TRANSITIONS,
    build_two_stage_workflow,
    lint_codes,
)
from tests.support import (
    FAILED,
    build_runtime_definition,
    build_step,
)


@pytest.mark.parametrize(
    ("plan_stage", "first_fields", "expected"),
    [
        ("plan", {"requiredEvidence": ["The  Plan"]}, []),
        ("plan", {"requiredEvidence": ["notes"]}, ["lock_key_not_required"]),
        (
            "plan",
            {"requiredEvidence": ["the plan"], "evidencePolicies": {"the plan": PEER_POLICY}},
            ["lock_key_not_required"],
        ),
        ("build", {}, ["plan_lock_never_opens"]),
    ],
)
def test_hub_plan_lock(plan_stage, first_fields, expected):
    lock = {"stageId": plan_stage, "evidenceKey": "the plan"}
    second_fields = {"requiredEvidence": ["the plan"]}
    assert (
        lint_codes(
            build_two_stage_workflow(
                first_fields, second_fields, planHash=lock, requirePlanHash=["build"]
            )
        )
        == expected
    )


@pytest.mark.parametrize(
    ("on_failure", "expected"), [(FAILED, []), ("build", ["plan_lock_bypassed"])]
)
def test_a_runtime_step_reachable_after_a_failed_plan_bypasses_the_lock(on_failure, expected):
    plan = [{"key": "plan", "kind": "artifact"}]
    definition = build_runtime_definition(
        build_step("plan", {"passed": "build", "failed": on_failure}, requiredEvidence=plan),
        build_step("build", TERMINAL_TRANSITIONS),
        planHash={"stageId": "plan", "evidenceKey": "plan"},
        requirePlanHash=["build"],
    )
    assert lint_codes(definition) == expected
