"""Hub definitions checked against a sample payload."""

from kxm_compile.lint import lint
from kxm_compile.model.template import MAX_PAYLOAD_BYTES
from tests.compile.lint.helpers import (
    build_two_stage_workflow,
    lint_files,
    write_hub,
)


def test_a_sample_is_checked_only_against_the_definitions_that_it_triggers(working_directory):
    files = {
        "hub.json": [
            build_two_stage_workflow(id="opened", event="opened", promptTemplate="{{title}}"),
            build_two_stage_workflow(id="closed", event="closed", promptTemplate="{{reason}}"),
        ]
    }
    assert lint_files(working_directory, files, payload={"event": "opened", "title": "A"}) == []
    findings = lint_files(
        working_directory, files, payload={"event": "edited", "title": "A", "reason": False}
    )
    assert findings == [("payload_event_mismatch", "hub.json")] * 2


def test_a_github_event_is_not_read_from_the_body(working_directory):
    payload_filter = {"path": "action", "equals": "opened"}
    files = {
        "hub.json": [
            build_two_stage_workflow(source="github", event="issues", filter=payload_filter)
        ]
    }
    findings = lint_files(
        working_directory, files, payload={"task": "A"}, ignore=["signal_secret_missing"]
    )
    assert findings == [("payload_filter_mismatch", "hub.json")]


def test_a_sample_over_the_body_limit_starts_no_run(tmp_path):
    payload = {"task": "a", "log": "a" * MAX_PAYLOAD_BYTES}
    (diagnostic,) = lint(write_hub(tmp_path), payload=payload).diagnostics
    assert (diagnostic.code, "25 MiB" in diagnostic.message) == ("payload_too_large", True)
