from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kxm_compile.machine.joins import Vote, join_votes
from tests.support import COMPLETED, build_runtime_definition, build_step, lower_definition

AGENTS = ["agent-a", "agent-b", "agent-c", "agent-d"]
POLICY = {"minimumProducers": 2, "eligibleAgents": ["agent-a", "agent-b"]}
POLICY["degradation"] = {"minimumProducers": 1}


def build_panel(strategy, minimum_passed=None, slot_count=3, has_policy=False):
    join = {"strategy": strategy} | ({"minimumPassed": minimum_passed} if minimum_passed else {})
    evidence = [{"key": "review", "kind": "assignment-result", "producerPolicy": POLICY}]
    node = build_step(
        "review",
        dict.fromkeys(["passed", "rework", "blocked"], COMPLETED),
        assignments={"allowedAgents": AGENTS[:slot_count], "target": slot_count},
        join=join,
        requiredEvidence=evidence if has_policy else [],
    )
    return lower_definition(build_runtime_definition(node)).graph.nodes[0]


def compute_outcome(node, votes, **options):
    """Return the outcome. `votes` has a token per slot: `-` is no vote, and `?` is pending."""
    slots = list(zip(AGENTS, votes.split(), strict=False))
    finished = [
        Vote(agent, None if token == "-" else token) for agent, token in slots if token != "?"
    ]
    pending = [agent for agent, token in slots if token == "?"]
    result = join_votes(node, finished, pending, **options)
    return result and (result.outcome or result.unhandled_reason)


@pytest.mark.parametrize(
    ("strategy", "minimum_passed", "votes", "expected"),
    [
        ("all", None, "passed passed passed", "passed"),
        ("all", None, "rework rework rework", "rework"),
        ("all", None, "passed passed ?", None),
        ("all", None, "passed rework ?", "join_conflict"),
        ("all", None, "passed passed -", "failed"),
        ("all", None, "- failed -", "failed"),
        ("all", None, "passed banana passed", "banana"),
        ("all-settled", None, "rework rework passed", "passed"),
        ("all-settled", 2, "passed - passed", "passed"),
        ("all-settled", 2, "rework passed rework", "rework"),
        ("all-settled", 2, "rework passed -", "quorum-not-met"),
        ("all-settled", 1, "blocked rework -", "rework"),
        ("quorum", 2, "passed ? passed", "passed"),
        ("quorum", 2, "passed rework ?", None),
        ("quorum", 2, "rework rework ?", "rework"),
        ("quorum", 3, "rework blocked ?", "quorum-not-met"),
        ("first-success", None, "failed passed ?", "passed"),
        ("first-success", None, "rework rework ?", None),
        ("first-success", None, "rework rework -", "failed"),
    ],
)
def test_join_strategies(strategy, minimum_passed, votes, expected):
    assert compute_outcome(build_panel(strategy, minimum_passed), votes) == expected


def test_pass_requires_eligible_producers():
    node = build_panel("all-settled", 2, has_policy=True)
    assert compute_outcome(node, "passed passed rework") == "passed"
    assert compute_outcome(node, "passed rework passed") == "quorum-not-met"
    assert compute_outcome(node, "passed ? passed") is None
    assert (
        compute_outcome(node, "passed rework passed", reusable_producers={"review": ["agent-b"]})
        == "passed"
    )


@pytest.mark.parametrize("strategy", ["all", "all-settled", "quorum"])
def test_degradation_lowers_the_producer_policy_and_the_join(strategy):
    node = build_panel(strategy, 2, has_policy=True)
    assert compute_outcome(node, "passed - -") != "passed"
    assert compute_outcome(node, "passed - -", degraded={"review"}) == "passed"
    assert compute_outcome(node, "- - passed", degraded={"review"}) != "passed"


VOTE_TOKENS = ["passed", "rework", "blocked", "failed", "-"]


@settings(max_examples=300)
@given(
    st.sampled_from(["all", "all-settled", "quorum", "first-success"]),
    st.integers(1, 4),
    st.booleans(),
    st.lists(st.sampled_from([*VOTE_TOKENS, "?", "?"]), min_size=2, max_size=4),
)
def test_later_votes_never_change_an_early_result(strategy, minimum_passed, has_policy, tokens):
    node = build_panel(strategy, minimum_passed, len(tokens), has_policy)
    completions = product(*(VOTE_TOKENS if token == "?" else [token] for token in tokens))
    final_outcomes = {compute_outcome(node, " ".join(completion)) for completion in completions}
    early_outcome = compute_outcome(node, " ".join(tokens))
    assert None not in final_outcomes
    assert early_outcome is None or final_outcomes == {early_outcome}


def build_looping_panel():
    back_edge = {"target": "review", "maxTransitions": 1}
    transitions = {"passed": COMPLETED, "rework": back_edge, "blocked": COMPLETED}
    assignments = {"allowedAgents": AGENTS[:3], "target": 3}
    definition = build_runtime_definition(
        build_step("review", transitions, assignments=assignments)
    )
    return lower_definition(definition).graph.nodes[0]


@pytest.mark.parametrize(
    ("votes", "expected"),
    [
        ("passed passed failed", "failed"),
        ("passed rework passed", "rework"),
        ("passed rework ?", None),
        ("passed rework failed", "join_conflict"),
        ("passed rework -", "join_conflict"),
        ("rework failed ?", "join_conflict"),
        ("passed blocked passed", "join_conflict"),
    ],
)
def test_one_failure_or_back_edge_overrides_passes_under_all(votes, expected):
    assert compute_outcome(build_looping_panel(), votes) == expected


def test_later_votes_never_change_an_early_result_with_a_back_edge():
    node = build_looping_panel()
    for first, second, last in product(VOTE_TOKENS, repeat=3):
        assert compute_outcome(node, f"{first} {second} ?") in (
            None,
            compute_outcome(node, f"{first} {second} {last}"),
        )
