"""Validation of the environment variables that contain webhook secrets."""

import json

import pytest

from kxm_compile import validate
from kxm_compile.reporting.text import render_diagnostics
from kxm_compile.rules.webhooks import check_secrets
from tests.support import build_hub_definition, build_stage, lower_definition, write_files

HUB_DOCUMENT = lower_definition(
    build_hub_definition(build_stage("a"), signalSecretEnv="SIGNAL_SECRET")
).document


def test_each_unset_variable_is_named():
    assert [finding.message for finding in check_secrets(HUB_DOCUMENT, {})] == [
        "workflow.secret must be a string: `START_SECRET` is not set",
        "workflow.signalSecret must be a string: `SIGNAL_SECRET` is not set",
    ]


@pytest.mark.parametrize(
    ("value", "expected_message"),
    [
        ("x" * 16, None),
        (" " + "x" * 512 + "\n", None),
        ("\N{KEY}" * 8, None),
        (" \ufeff", "cannot be empty"),
        (" " + "x" * 15, "at least 16 characters"),
        ("x" * 511 + "\N{KEY}", "exceeds 512 characters"),
    ],
    ids=range(6),
)
def test_a_value_is_trimmed_and_measured_as_the_hub_does(value, expected_message):
    findings = list(check_secrets(HUB_DOCUMENT, {"START_SECRET": value, "SIGNAL_SECRET": "y" * 16}))
    assert [expected_message in finding.message for finding in findings] == (
        [True] if expected_message else []
    )
    assert not any("xxx" in finding.message + finding.help for finding in findings)


@pytest.mark.parametrize(
    "pasted_secret",
    ["9f86d081884c7d659a2feaa0c55ad015", "correct horse battery", "9F86D081884C7D659A2F"],
)
def test_a_secret_pasted_as_a_variable_name_is_never_printed(working_directory, pasted_secret):
    write_files(
        working_directory,
        {"hub.json": [build_hub_definition(build_stage("a"), secretEnv=pasted_secret)]},
    )
    (diagnostic,) = validate("hub.json", check_secrets=True).diagnostics
    output = render_diagnostics([diagnostic]) + json.dumps(diagnostic.to_json())
    assert "workflow.secret must be a string" in output
    assert "if this is the secret itself" in output
    assert pasted_secret not in output
