"""Unused agents, and unsatisfiable joins and evidence."""

import json

import pytest

from kxm_compile.lint import lint
from kxm_compile.machine.joins import Vote, join_votes
from tests.compile.lint.helpers import (
    GATE_TERMINAL_TRANSITIONS,
    TERMINAL_TRANSITIONS,
    apply_fixes,
    build_single_step_workflow,
    get_diagnostics,
    lint_codes,
    write_workflow,
)
from tests.support import (
    FAILED,
    build_runtime_definition,
    build_step,
    lower_definition,
)


@pytest.mark.parametrize("target", [1, 2, 3])
@pytest.mark.parametrize("minimum_passed", [None, 1, 2, 3])
@pytest.mark.parametrize("producers", [0, 1, 2])
def test_a_panel_is_reported_exactly_when_unanimous_passes_fail_the_join(
    target, minimum_passed, producers
):
    policy = {"minimumProducers": producers, "eligibleAgents": ["b", "c"]}
    requirement = {"key": "review", "kind": "assignment-result", "producerPolicy": policy}
    definition = build_single_step_workflow(
        TERMINAL_TRANSITIONS | {"quorum-not-met": FAILED},
        agent="a",
        assignments={"allowedAgents": ["a", "b", "c"], "target": target, "maximum": 3},
        join={"strategy": "all-settled", "minimumPassed": minimum_passed},
        requiredEvidence=[requirement] if producers else [],
    )
    node = lower_definition(definition).graph.nodes[0]
    has_passed = join_votes(node, [Vote(agent, "passed") for agent in node.members]).passed
    assert has_passed == (set(lint_codes(definition)) <= {"panel_agent_unused"})


@pytest.mark.parametrize(
    ("kind", "requirement", "is_obtainable"),
    [
        ("agent", {"kind": "assignment-result"}, True),
        ("agent", {"kind": "assignment-result", "minimum": 2}, False),
        (
            "agent",
            {"kind": "assignment-result", "minimum": 2, "reusableAcrossAttempts": True},
            True,
        ),
        ("agent", {"kind": "approval"}, False),
        ("agent", {"kind": "gate"}, False),
        ("agent", {"kind": "gate", "reusableAcrossAttempts": True}, True),
        ("agent", {"kind": "approval", "reusableAcrossAttempts": True}, False),
        ("approval", {"kind": "approval"}, True),
        ("approval", {"kind": "approval", "minimum": 2}, False),
        ("wait", {"kind": "receipt", "minimum": 3}, True),
        ("wait", {"kind": "assignment-result"}, False),
    ],
)
def test_evidence_must_be_producible_by_the_step(kind, requirement, is_obtainable):
    gate_evidence = [{"key": "proof", "kind": "gate"}]
    definition = build_runtime_definition(
        build_step(
            "test",
            GATE_TERMINAL_TRANSITIONS | {"passed": "last"},
            "gate",
            requiredEvidence=gate_evidence,
        ),
        build_step(
            "last", TERMINAL_TRANSITIONS, kind, requiredEvidence=[{"key": "proof", **requirement}]
        ),
    )
    assert lint_codes(definition) == ([] if is_obtainable else ["evidence_unobtainable"])


@pytest.mark.parametrize(
    "bounds", [{}, {"minimum": 2}, {"maximum": 2}, {"target": 1, "maximum": 3}]
)
def test_an_allowed_agent_that_never_runs_is_reported_and_fixed(tmp_path, bounds):
    assignments = {"allowedAgents": ["writer", "security", "style"], **bounds}
    path = write_workflow(
        tmp_path, build_step("review", TERMINAL_TRANSITIONS, assignments=assignments)
    )
    (diagnostic,) = get_diagnostics(path, "panel_agent_unused")
    assert (diagnostic.severity, diagnostic.fix) == ("warning", "unsafe")
    assert "`style`" in diagnostic.message
    apply_fixes(path, "--unsafe-fixes")
    assert json.loads(path.read_text())["steps"][0]["assignments"]["target"] == 3
    assert lint(path).diagnostics == ()


@pytest.mark.parametrize(
    ("outcome", "target", "count"),
    [
        ("failed", "next", 0),
        ("rework", {"target": "review", "maxTransitions": 1}, 0),
        ("skip", "next", 1),
    ],
)
def test_only_an_outcome_that_can_conflict_needs_unanimity(tmp_path, outcome, target, count):
    transitions = {**TERMINAL_TRANSITIONS, "passed": "next", outcome: target}
    review = build_step("review", transitions, assignments={"target": 2})
    path = write_workflow(
        tmp_path, review, build_step("next", TERMINAL_TRANSITIONS), limits={"maxTransitions": 9}
    )
    assert len(get_diagnostics(path, "join_needs_unanimity")) == count
