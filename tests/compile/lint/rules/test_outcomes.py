"""Misspelled, impossible and unhandled outcomes."""

import pytest

from kxm_compile.lint.checks import run_local_rules
from tests.compile.lint.helpers import (
    GATE_TERMINAL_TRANSITIONS,
    TERMINAL_TRANSITIONS,
    build_rework_workflow,
    build_single_step_workflow,
    lint_codes,
)
from tests.support import (
    COMPLETED,
    FAILED,
    lower_definition,
)


@pytest.mark.parametrize(
    ("key", "suggestion"),
    [
        *((key, "passed") for key in ("pased", "Passed", "pass", "passde", "passedd")),
        *((key, "failed") for key in ("faild", "FAILED", "fail", "fialed")),
        *((key, "warning") for key in ("warn", "warnings")),
        *((key, None) for key in ("paused", "bypassed", "parsed", "failure", "waiting", "rework")),
    ],
)
def test_a_typo_is_distinguished_from_a_different_word(key, suggestion):
    findings = run_local_rules(lower_definition(build_rework_workflow(key)))
    assert [(finding.code, finding.help) for finding in findings] == (
        [("outcome_misspelt", f"did you mean `{suggestion}`?")] if suggestion else []
    )


def test_a_key_that_is_quoted_or_declared_with_the_standard_one_is_not_a_typo():
    assert (
        lint_codes(build_rework_workflow("fail", instructions="On an error, report 'fail'.")) == []
    )
    assert lint_codes(build_single_step_workflow(TERMINAL_TRANSITIONS | {"fail": FAILED})) == []
    assert (
        lint_codes(build_single_step_workflow(TERMINAL_TRANSITIONS | {"warn": FAILED})) == []
    )  # Only the hub has `warning`.


def test_a_typo_is_not_also_reported_as_a_missing_outcome():
    assert lint_codes(build_single_step_workflow({"pased": COMPLETED, "failed": FAILED})) == [
        "outcome_misspelt"
    ]


def test_failed_on_a_gate_gets_the_failure_outcome_as_help():
    [finding] = run_local_rules(
        lower_definition(
            build_single_step_workflow(
                GATE_TERMINAL_TRANSITIONS | {"failed": COMPLETED}, kind="gate"
            )
        )
    )
    assert finding.code == "outcome_never_produced"
    assert finding.help.startswith("remove it: `implementation-failure` is the failure outcome")


def test_a_hub_outcome_with_surrounding_whitespace_is_never_produced():
    assert lint_codes(build_rework_workflow("rework ")) == ["outcome_never_produced"]


@pytest.mark.parametrize(
    ("fields", "on", "missing"),
    [
        ({"kind": "gate"}, {}, "implementation-failure"),
        ({"kind": "gate", "expect": "fail"}, {"implementation-failure": FAILED}, "repro-missing"),
        ({"kind": "approval"}, {"rejected": FAILED}, None),
        ({"kind": "approval"}, {"failed": FAILED}, None),
        ({"kind": "approval"}, {}, "rejected"),
        ({"join": {"strategy": "all-settled"}}, {"failed": FAILED}, "quorum-not-met"),
        ({"join": {"strategy": "first-success"}}, {"failed": FAILED}, None),
    ],
)
def test_the_failure_outcome_depends_on_the_step_kind(fields, on, missing):
    findings = run_local_rules(
        lower_definition(build_single_step_workflow({"passed": COMPLETED, **on}, **fields))
    )
    assert [(finding.code, finding.outcome) for finding in findings] == (
        [("failure_unhandled", missing)] if missing else []
    )
