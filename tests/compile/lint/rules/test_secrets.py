"""Inline and shared webhook secrets."""

import pytest

from kxm_compile.lint import lint
from tests.compile.lint.helpers import (
    build_two_stage_workflow,
    lint_files,
)
from tests.support import (
    write_files,
)


@pytest.mark.parametrize(
    ("other_fields", "is_shared"),
    [
        ({}, False),
        ({"project": "another"}, True),
        ({"secretEnv": "OTHER", "signalSecretEnv": "START_SECRET"}, True),
        ({"secretEnv": "OTHER", "project": "another"}, False),
    ],
)
def test_secrets_across_definitions(working_directory, other_fields, is_shared):
    findings = lint_files(
        working_directory,
        {
            "hub.json": [
                build_two_stage_workflow(),
                build_two_stage_workflow(id="other", **other_fields),
            ]
        },
    )
    assert findings == ([("secret_shared", "hub.json")] if is_shared else [])


def test_no_finding_contains_an_inline_secret(working_directory):
    definition = build_two_stage_workflow(
        secret="correct-horse-battery", signalSecret="correct-horse-battery"
    )
    del definition["secretEnv"]
    write_files(working_directory, {"hub.json": [definition]})
    findings = lint("hub.json").diagnostics
    assert [diagnostic.code for diagnostic in findings] == [
        "secret_inline",
        "secret_inline",
        "secret_shared",
    ]
    assert "horse" not in repr(findings)
