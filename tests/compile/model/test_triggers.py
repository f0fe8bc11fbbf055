"""Filters, subjects and schedules, from a definition to their results."""

from datetime import datetime

import pytest

from kxm_compile.lint import lint
from kxm_compile.model.schedules import get_latest_occurrence, get_next_occurrence
from kxm_compile.model.triggers import find_trigger_mismatch, render_subject
from kxm_compile.model.workflow import Schedule
from tests.support import EXAMPLES, build_hub_definition, build_stage, lower_definition, write_files

PAYLOAD = {
    "count": 1.0,
    "empty": None,
    "labels": ["bug", "agent"],
    "items": [{"field": "summary", "to": "Open"}, {"field": "status", "to": "Done"}],
}
MATCHING, FAILING = {"path": "count", "equals": "1"}, {"path": "count", "in": ["2", "3"]}


def build_transition_filter(status):
    tests = [{"path": "field", "equals": "status"}, {"path": "to", "equals": status}]
    return {"path": "items", "some": {"all": tests}}


def parse_ms(text):
    return int(datetime.fromisoformat(text).timestamp() * 1000)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"event": ["tag", "push"], "filter": MATCHING}, None),
        ({"event": ["tag", "Push"], "filter": FAILING}, ("event", "push")),
        ({"filter": {"all": [MATCHING, FAILING]}}, ("count", 1)),
        ({"filter": {"any": [FAILING, MATCHING]}}, None),
        ({"filter": {"any": [FAILING, {"not": MATCHING}]}}, ("count", 1)),
        ({"filter": {"not": FAILING}}, None),
        ({"filter": {"path": "empty", "exists": True}}, ("empty", None)),
        ({"filter": {"path": "absent.key", "exists": False}}, None),
        ({"filter": {"path": "labels", "some": {"equals": "agent"}}}, None),
        ({"filter": {"path": "count", "some": {"equals": "1"}}}, ("count", 1)),
        ({"filter": build_transition_filter("Done")}, None),
        ({"filter": build_transition_filter("Open")}, ("items[].to", "Done")),
    ],
)
def test_mismatch_has_the_path_and_the_value(fields, expected):
    trigger = lower_definition(build_hub_definition(build_stage("a"), **fields)).webhook.start_on
    mismatch = find_trigger_mismatch(trigger, PAYLOAD, "push")
    assert (mismatch and (mismatch.path, mismatch.value)) == expected


def test_distinct_payloads_never_share_a_subject():
    assert render_subject("PR-{{count}}", PAYLOAD) == "PR-1"
    assert render_subject("PR-{{absent}}", PAYLOAD) == ""
    subjects = {render_subject("{{key}}", {"key": "x" * 300 + suffix}) for suffix in "ab"}
    assert list(map(len, subjects)) == [200, 200]


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        ("2027-01-08T00:00Z", "2027-01-08T01:30Z"),
        ("2027-03-27T01:30Z", "2027-03-28T01:00Z"),  # 02:30 does not exist.
        ("2027-10-31T00:30Z", "2027-11-01T01:30Z"),  # 02:30 occurs twice.
    ],
)
def test_daily_schedule_fires_once_a_day(after, expected):
    schedule = Schedule("30 2 * * *", "Europe/Berlin")
    assert get_next_occurrence(schedule, parse_ms(after)) == parse_ms(expected)
    assert get_latest_occurrence(schedule, parse_ms(expected) + 500) == parse_ms(expected)


@pytest.mark.parametrize(
    ("fields", "expected_code"),
    [
        ({"filter": {**MATCHING, "exists": True}}, "filter_invalid"),
        ({"filter": {"all": [{"path": "a"}]}}, "filter_invalid"),
        ({"filter": {"path": "a", "not": MATCHING}}, "filter_invalid"),
        ({"filter": {"all": []}}, "schema_minItems"),
        ({"event": ["a", "b,c"]}, "event_unmatchable"),
        ({"cancelOn": {"event": "a"}}, "subject_required"),
        ({"subject": "{{items.0.key}}"}, "path_unresolvable"),
        ({"schedule": {"cron": "0 0 30 2 *"}}, "schedule_invalid"),
        ({"schedule": {"cron": "* * * * * *"}}, "schedule_invalid"),
        ({"schedule": {"cron": "@daily", "timeZone": "Europe/Berln"}}, "schedule_invalid"),
    ],
)
def test_invalid_trigger_is_reported(tmp_path, fields, expected_code):
    write_files(tmp_path, {"hub.json": [build_hub_definition(build_stage("a"), **fields)]})
    assert [finding.code for finding in lint(tmp_path / "hub.json").diagnostics] == [expected_code]


@pytest.mark.parametrize(
    ("action", "label", "expected_codes"),
    [("labeled", "agent", []), ("closed", "", []), ("labeled", "bug", ["payload_filter_mismatch"])],
)
def test_sample_payload_of_the_github_example(action, label, expected_codes):
    payload = {
        "action": action,
        "label": {"name": label},
        "issue": {"number": 7, "title": "A bug"},
        "repository": {"full_name": "org/shop"},
    }
    report = lint(EXAMPLES / "webhook-workflows/github-labeled.json", payload=payload)
    assert [finding.code for finding in report.diagnostics] == expected_codes
