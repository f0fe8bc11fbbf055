"""Rules for a single step or stage that need no project."""

import pytest

from tests.compile.rules.helpers import COMPLETE_ON_PASS, check_definition, get_codes
from tests.support import (
    COMPLETED,
    FAILED,
    build_hub_definition,
    build_runtime_definition,
    build_stage,
    build_step,
)


def check_single_step(kind="agent", on=COMPLETE_ON_PASS, **fields):
    return check_definition(build_runtime_definition(build_step("only", on, kind, **fields)))


def build_producer_evidence(minimum, *eligible, **fields):
    policy = {"minimumProducers": minimum, "eligibleAgents": eligible, **fields}
    return [{"key": "review", "kind": "assignment-result", "producerPolicy": policy}]


@pytest.mark.parametrize(
    ("expect", "outcomes", "expected"),
    [
        ("pass", "passed", []),
        ("pass", "passed implementation-failure blocked", []),
        ("pass", "passed failed", ["gate_outcome_impossible"]),
        ("pass", "passed repro-missing", ["gate_outcome_impossible"]),
        ("pass", "passed implementation_failure blocked", ["gate_outcome_renamed"]),
        ("fail", "passed repro-missing implementation-failure", []),
        ("fail", "passed implementation-failure", ["gate_outcome_impossible"]),
        ("fail", "passed repro_missing", ["gate_outcome_renamed"]),
    ],
)
def test_gate_outcomes(expect, outcomes, expected):
    on = dict.fromkeys(outcomes.split(), FAILED) | COMPLETE_ON_PASS
    assert get_codes(check_single_step("gate", on, expect=expect)) == expected


def test_the_reported_outcome_is_the_closest_match_to_the_missing_one():
    (finding,) = check_single_step(
        "gate", {"passed": COMPLETED, "blocked": FAILED, "failure": FAILED}
    )
    assert finding.outcome == "failure"


def test_unordered_bounds_suppress_dependent_findings():
    findings = check_single_step(
        "moa",
        assignments={"target": 3, "maximum": 2, "maxParallel": 3},
        join={"strategy": "quorum", "minimumPassed": 3},
    )
    assert get_codes(findings) == ["assignment_bounds_invalid"]


def test_only_a_moa_step_requires_one_agent_per_panel_slot():
    assert check_single_step("agent", assignments={"target": 2}) == []
    assert get_codes(check_single_step("moa", assignments={"target": 2})) == [
        "assignment_pool_too_small"
    ]


@pytest.mark.parametrize(
    ("target", "evidence", "expected"),
    [
        (2, build_producer_evidence(2, "writer", "tester"), []),
        (1, build_producer_evidence(2, "writer", "tester"), ["producer_minimum_impossible"]),
        (1, build_producer_evidence(3, "writer", "tester"), ["producer_minimum_impossible"]),
        (2, build_producer_evidence(2, "writer", "other"), ["producer_agent_ineligible"]),
        (
            2,
            build_producer_evidence(2, "writer", "tester", degradation={"minimumProducers": 1}),
            [],
        ),
        (
            2,
            build_producer_evidence(2, "writer", "tester", degradation={"minimumProducers": 2}),
            ["producer_degradation_invalid"],
        ),
        (1, build_producer_evidence(1, "writer") * 2, ["evidence_key_duplicate"]),
    ],
)
def test_producer_policies(target, evidence, expected):
    assignments = {"allowedAgents": ["writer", "tester"], "target": target}
    assert (
        get_codes(check_single_step(assignments=assignments, requiredEvidence=evidence)) == expected
    )


def test_a_step_with_no_pool_may_name_any_producer():
    assert (
        check_single_step("approval", requiredEvidence=build_producer_evidence(1, "anyone")) == []
    )


def test_hub_policies_use_normalized_keys():
    policy = {"kind": "peer-reply", "minProducers": 1, "eligibleAgents": ["critic"]}

    def check_policy_keys(*keys):
        policies = dict.fromkeys(keys, policy)
        stage = build_stage("a", requiredEvidence=["plan review"], evidencePolicies=policies)
        return get_codes(check_definition(build_hub_definition(stage)))

    assert check_policy_keys(" Plan \t Review") == []
    assert check_policy_keys("plan review", "Plan Review") == ["evidence_key_duplicate"]


def test_hub_locks_need_no_plan_hash_or_required_evidence():
    lock = {"stageId": "a", "evidenceKey": "unlisted"}
    assert (
        check_definition(
            build_hub_definition(build_stage("a"), requirePlanHash=["a"], reproOracle=lock)
        )
        == []
    )


def check_plan_workflow(guarded_ids):
    plan_step = build_step(
        "plan", {"passed": "build"}, requiredEvidence=[{"key": "plan", "kind": "artifact"}]
    )
    writer_step = build_step(
        "build", COMPLETE_ON_PASS, aliases=["make"], repositories={"api": "write"}
    )
    lock = {"stageId": "plan", "evidenceKey": "plan"}
    return check_definition(
        build_runtime_definition(plan_step, writer_step, planHash=lock, requirePlanHash=guarded_ids)
    )


def test_a_misspelled_guarded_step_is_not_also_reported_as_missing():
    assert get_codes(check_plan_workflow(["biuld"])) == ["plan_hash_stage_unknown"]
    assert get_codes(check_plan_workflow([])) == ["mutation_missing_plan_hash"]


def test_an_alias_guards_its_step_and_has_a_safe_fix(monkeypatch):
    monkeypatch.setenv("KXM_QUIET_ALIASES", "1")
    (finding,) = check_plan_workflow(["make"])
    (edit,) = finding.fix.edits
    assert (finding.severity, finding.code, finding.fix.safe) == (
        "warning",
        "deprecated_alias",
        True,
    )
    assert (edit.location.key_path, edit.value) == (("requirePlanHash", 0), "build")


def test_no_fix_creates_a_duplicate_list_item():
    (finding,) = check_plan_workflow(["make", "build"])
    assert (finding.code, finding.fix) == ("deprecated_alias", None)


def test_each_use_of_an_alias_is_a_warning():
    on = {"passed": "implement", "failed": {"target": "implement"}}
    findings = check_definition(
        build_runtime_definition(build_step("plan", on), build_step("writer", COMPLETE_ON_PASS))
    )
    assert [(finding.code, finding.step, finding.outcome) for finding in findings] == [
        ("deprecated_alias", "plan", "passed"),
        ("deprecated_alias", "plan", "failed"),
    ]
