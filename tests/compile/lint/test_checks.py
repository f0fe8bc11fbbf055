"""Interaction of load errors, local rules and the run analysis."""

import pytest

from kxm_compile.lint import lint
from tests.compile.lint.helpers import (
    HARNESSES,
    PROJECT,
    TERMINAL_TRANSITIONS,
    WORKFLOW_FILE,
    build_rework_workflow,
    build_two_stage_workflow,
    lint_files,
)
from tests.support import (
    build_runtime_definition,
    build_step,
    write_files,
)


def test_a_problem_that_two_rules_detect_is_reported_once(working_directory):
    over_budget = build_runtime_definition(
        build_step("a", TERMINAL_TRANSITIONS | {"passed": "b"}),
        build_step("b", TERMINAL_TRANSITIONS),
        limits={"maxTransitions": 1},
    )
    files = {
        "short.yaml": over_budget,
        "hub.json": [build_rework_workflow("failed", maxAttempts=1)],
    }
    assert lint_files(working_directory, files) == [
        ("loop_limit_unusable", "hub.json"),
        ("run_cannot_complete", "short.yaml"),
    ]


def test_only_definitions_that_load_are_linted(working_directory):
    invalid = build_two_stage_workflow({"on": {"failed": "$terminal", "passed": "nowhere"}})
    valid = build_two_stage_workflow({"on": {"failed": "$terminal"}}, id="valid")
    findings = lint_files(working_directory, {"hub.json": [invalid, valid]})
    assert [code for code, _ in findings] == ["transition_target_unknown", "terminal_on_failure"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        *((name, text + "<<: {a: 1}\n") for name, text in PROJECT.items()),
        (WORKFLOW_FILE, PROJECT[WORKFLOW_FILE].replace("passed: verify", "<<: {passed: verify}")),
        (WORKFLOW_FILE, PROJECT[WORKFLOW_FILE].replace("{target", "{<<: [{a: 1}, {b: 2}], target")),
        (".kxm/harnesses.yaml", HARNESSES + "    <<: *base\n"),
        (".kxm/routes.yaml", "schema: kxm.routes.v2\n<<: {admitted: []}\n"),
        (".kxm/lint.yaml", "schema: kxm.lint.v1\nignore:\n  - <<: {code: a}\n"),
    ],
)
def test_a_merge_key_is_one_error(tmp_path, name, text):
    write_files(tmp_path, PROJECT | {name: text})
    errors = [
        diagnostic for diagnostic in lint(tmp_path).diagnostics if diagnostic.severity == "error"
    ]
    assert [(diagnostic.code, diagnostic.source_range.excerpt[1]) for diagnostic in errors] == [
        ("merge_key_forbidden", "<<")
    ]
