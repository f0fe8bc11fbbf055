"""Lint results on the corpus. A changed count is a new false positive or a new detection."""

import json
from collections import Counter

from kxm_compile.lint import lint


def test_finding_count_per_rule(corpus):
    assert Counter(diagnostic.code for diagnostic in lint(corpus).diagnostics) == {
        "attempts_unused": 9,
        "failure_unhandled": 8,
        "gate_outcome_impossible": 2,
        "gate_reserved": 2,
        "limit_overridden": 2,
        "loop_limit_unusable": 18,
        "outcome_never_produced": 2,
        "outcome_unused": 3,
        "producer_degradation_single": 2,
        "self_edge_resets_attempts": 1,
        "setting_not_enforced": 1,
        "signal_policy_missing": 2,
        "status_without_transition": 2,
        "terminal_on_failure": 1,
    }


def test_the_same_finding_in_thirteen_stages_is_merged(corpus):
    path = corpus / "hub" / "fix.json"
    stages = [stage["id"] for stage in json.loads(path.read_bytes())[0]["stages"]]
    (diagnostic,) = lint(path, select=["terminal_on_failure"]).diagnostics
    assert (diagnostic.step, diagnostic.outcome, diagnostic.data) == (
        "intake",
        "blocked",
        {"steps": stages},
    )


def test_the_jira_example_matches_its_payload(corpus):
    payload = json.loads((corpus / "jira-payload.json").read_bytes())
    report = lint(corpus / "hub" / "jira-development.json", payload=payload)
    codes = [diagnostic.code for diagnostic in report.diagnostics]
    assert codes == ["status_without_transition", "signal_policy_missing"]
