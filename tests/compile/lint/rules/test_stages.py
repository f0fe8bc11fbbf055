"""Self-edges and terminal transitions of hub stages."""

import pytest

from tests.compile.lint.helpers import (
    build_two_stage_workflow,
    lint_codes,
)


@pytest.mark.parametrize(
    ("transition", "fields", "is_reported"),
    [
        ("build", {}, True),
        ({"target": "build", "maxTransitions": 5}, {}, False),
        ({"target": "build", "maxTransitions": 5}, {"maxAttempts": 3}, True),
        ({"target": "build", "maxTransitions": 2}, {"maxAttempts": 3}, False),
        ({"target": "build", "maxTransitions": 2}, {"autoResumeLimit": 2}, True),
    ],
)
def test_a_self_edge_is_reported_when_it_bypasses_a_limit(transition, fields, is_reported):
    definition = build_two_stage_workflow(
        second_fields={"on": {"failed": transition}, **fields}, maxTransitions=20
    )
    assert ("self_edge_resets_attempts" in lint_codes(definition)) == is_reported


def test_a_warning_may_end_the_last_stage_only():
    stage_fields = {"on": {"warning": "$terminal"}}
    assert lint_codes(build_two_stage_workflow(second_fields=stage_fields)) == []
    assert lint_codes(build_two_stage_workflow(first_fields=stage_fields)) == [
        "terminal_on_failure"
    ]
