"""A hub file that exceeds a work limit is reported as incomplete, and never as clean."""

import json

import pytest

from kxm_compile import validate
from kxm_compile.lint import lint, work_costs
from kxm_compile.lint.fixes import plan_fixes
from kxm_compile.lint.linter import Linter
from kxm_compile.pipeline.validation import find_sources
from kxm_compile.schema_validation.error_limit import MAX_WARNINGS
from kxm_compile.schema_validation.hub_limits import MAX_CRON_EXPRESSIONS, MAX_FILTER_CONDITIONS
from tests.support import build_hub_definition, build_stage, write_files


def write_definitions(directory, definitions):
    path = directory / "hub.json"
    numbered = [
        definition | {"id": f"flow-{index}"} for index, definition in enumerate(definitions)
    ]
    path.write_text(json.dumps(numbered, indent=1), encoding="utf-8")
    return path


@pytest.mark.parametrize("select", [(), ["event_unmatchable"]])
def test_warning_names_the_first_definition_that_is_not_linted(tmp_path, monkeypatch, select):
    path = write_definitions(tmp_path, [build_hub_definition(build_stage("a"), event="*")] * 50)
    assert [item.code for item in lint(path).diagnostics] == ["event_unmatchable"] * 50
    monkeypatch.setattr(work_costs, "get_work_limit", lambda _: 5_000)
    *linted, incomplete = lint(path, select=select).diagnostics
    assert {diagnostic.code for diagnostic in linted} == {"event_unmatchable"}
    assert (incomplete.code, incomplete.severity) == ("check_incomplete", "warning")
    assert f"at `flow-{len(linted)}`" in incomplete.message
    assert f"the last {50 - len(linted)} definitions" in incomplete.message


def test_incomplete_file_is_not_fixed_and_keeps_its_ignores(tmp_path, monkeypatch):
    definitions = [build_hub_definition(build_stage("a"), maxTransitions=5)] * 50
    path = write_definitions(tmp_path, [*definitions, definitions[0] | {"event": "*"}])
    ignores = {
        "schema": "kxm.lint.v1",
        "ignore": [{"code": "event_unmatchable", "path": path.name}],
    }
    write_files(tmp_path, {".kxm/lint.yaml": ignores})
    assert {item.code for item in lint(path).diagnostics} == {"setting_no_effect"}
    monkeypatch.setattr(work_costs, "get_work_limit", lambda _: 5_000)
    codes = {diagnostic.code for diagnostic in lint(path).diagnostics}
    assert codes == {"setting_no_effect", "check_incomplete"}
    (skipped_file,) = plan_fixes(Linter(), find_sources(path))
    assert "too large" in skipped_file.reason
    report = lint(path, ignore=["check_incomplete"])
    assert {diagnostic.code for diagnostic in report.diagnostics} == {"setting_no_effect"}
    assert plan_fixes(Linter(ignore=["check_incomplete"]), find_sources(path)) == [skipped_file]


def test_error_after_the_warning_limit_is_reported(tmp_path):
    unreachable = build_hub_definition(
        build_stage("a", on={"passed": "$terminal"}), build_stage("b")
    )
    invalid = build_hub_definition(build_stage("a", on={"passed": "missing"}))
    report = validate(write_definitions(tmp_path, [*[unreachable] * 400, invalid]))
    assert [diagnostic.code for diagnostic in report.diagnostics] == [
        "check_incomplete",
        *["step_unreachable"] * MAX_WARNINGS,
        "transition_target_unknown",
    ]


@pytest.mark.parametrize("excess_count", [0, 1])
def test_distinct_cron_expressions_are_limited(tmp_path, excess_count):
    definitions = [
        build_hub_definition(
            build_stage("a"), schedule={"cron": f"{index % 60} {index // 60} * * *"}
        )
        for index in range(MAX_CRON_EXPRESSIONS + excess_count)
    ]
    report = validate(write_definitions(tmp_path, definitions * 2))
    assert [item.code for item in report.diagnostics] == ["schedule_invalid"] * excess_count


@pytest.mark.parametrize("excess_count", [0, 1])
def test_filter_conditions_are_limited(tmp_path, excess_count):
    condition = {"all": [{"not": {"path": "a", "exists": True}}] * 12}
    definition = build_hub_definition(
        build_stage("a"), subject="{{a}}", filter=condition, cancelOn={"filter": condition}
    )
    definitions = [definition] * (MAX_FILTER_CONDITIONS // 50 + excess_count)
    report = validate(write_definitions(tmp_path, definitions))
    assert [item.code for item in report.diagnostics] == ["filter_invalid"] * excess_count
