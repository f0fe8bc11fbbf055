"""Each error produces one finding, and one pass reports all errors up to the limit."""

import pytest

from kxm_compile import validate
from tests.support import (
    COMPLETED,
    build_hub_definition,
    build_runtime_definition,
    build_stage,
    build_step,
    write_files,
)


def list_codes(directory, name, content, **options):
    report = validate(write_files(directory, {name: content}), **options)
    return [diagnostic.code for diagnostic in report.diagnostics]


def test_schema_error_does_not_hide_duplicate_id_or_unset_secret(working_directory):
    inline_secret_definition = build_hub_definition(build_stage("a"), secret="s" * 16)
    del inline_secret_definition["secretEnv"]
    definitions = [inline_secret_definition, build_hub_definition(build_stage("a"), ttlMs=1)]
    assert list_codes(working_directory, "hub.json", definitions, check_secrets=True) == [
        "workflow_id_duplicate",
        "secret_unset",
        "schema_minimum",
    ]


@pytest.mark.parametrize("value", [" ", 7, ["a"], {"a": 1}, "A" * 129])
def test_malformed_id_or_variable_produces_only_schema_errors(working_directory, value):
    definitions = [build_hub_definition(build_stage("a"), id=value, secretEnv=value)] * 2
    codes = list_codes(
        working_directory, "hub.json", [*definitions, "text", None], check_secrets=True
    )
    assert [code.partition("_")[0] for code in codes] == ["schema"] * 6


def test_invalid_outcome_named_like_a_field_causes_no_secondary_error(working_directory):
    steps = (
        build_step("a", {"passed": COMPLETED, "source": 1}),
        build_step("b", {"passed": COMPLETED}),
    )
    assert list_codes(working_directory, "flow.yaml", build_runtime_definition(*steps)) == [
        "schema_type"
    ]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (
            "flow.yaml",
            build_runtime_definition(*(build_step(f"s{n}", {"passed": 1}) for n in range(128))),
        ),
        (
            "flow.yaml",
            build_runtime_definition(*(build_step(f"s{n}", {"passed": "x"}) for n in range(128))),
        ),
        (
            "hub.json",
            [build_hub_definition(build_stage("a", on={f"k{n}": "x" for n in range(500)}))],
        ),
        ("hub.json", [build_hub_definition(build_stage("a"))] * 500),
    ],
    ids=["schema", "targets", "hub targets", "ids"],
)
def test_findings_are_truncated_at_the_error_limit(working_directory, name, content):
    codes = list_codes(working_directory, name, content)
    assert (len(codes), codes.count("too_many_findings")) == (101, 1)
    assert validate(name).workflows == ()
