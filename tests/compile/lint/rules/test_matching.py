"""Events and filters that can never match."""

import pytest

from tests.compile.lint.helpers import (
    get_diagnostics,
    write_hub,
)


@pytest.mark.parametrize("source", ["generic", "github"])
@pytest.mark.parametrize("separator", [",", ", ", "|", ";", " ", " or ", " / "])
def test_a_list_of_events_matches_nothing(tmp_path, source, separator):
    path = write_hub(tmp_path, source=source, event=f"issues{separator}pull_request")
    (diagnostic,) = get_diagnostics(path, "event_unmatchable")
    assert '["issues", "pull_request"]' in diagnostic.help


@pytest.mark.parametrize(
    ("source", "event", "expected"),
    [
        ("github", "issues.opened", '"equals": "opened"'),
        ("github", "Pull-Request", '"pull_request"'),
        ("jira", "jira:*", "omit `event`"),
        ("jira", "jira:issue_updated", None),
        ("generic", "Push Hook", None),
        ("generic", "invoice.paid", None),
    ],
)
def test_an_event_is_checked_against_its_source(tmp_path, source, event, expected):
    diagnostics = get_diagnostics(
        write_hub(tmp_path, source=source, event=event), "event_unmatchable"
    )
    assert [expected in diagnostic.help for diagnostic in diagnostics] == (
        [True] if expected else []
    )


@pytest.mark.parametrize(
    ("equals", "count"), [("a|b", 1), ("a,b", 1), ("refs/heads/*", 1), ("In Progress", 0)]
)
def test_a_filter_is_not_a_pattern(tmp_path, equals, count):
    path = write_hub(tmp_path, filter={"path": "action", "equals": equals})
    assert len(get_diagnostics(path, "filter_unmatchable")) == count
