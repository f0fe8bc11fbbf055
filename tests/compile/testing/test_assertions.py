"""Assertion verdicts agree with a brute-force enumeration of every run."""

from itertools import product

import pytest

from kxm_compile.analysis.budgets import BudgetAnalyzer
from kxm_compile.machine.simulation import simulate
from kxm_compile.testing.assertions import find_counterexample
from kxm_compile.testing.errors import InvalidTestError
from tests.compile.analysis.oracle import (
    SEEDS,
    SMALL_GENERATORS,
    StateSpace,
    generate_large_hub,
    generate_large_runtime,
)
from tests.support import build_hub_definition, build_stage, lower_definition


def refute_assertion(workflow, text):
    return find_counterexample(
        BudgetAnalyzer(workflow.graph), text, workflow.document.locate_value()
    )


def is_violation(walk, status, form, subject, operand):
    """Return whether a finished run violates an assertion, by the assertion's definition."""
    entries = [index for index, entry in enumerate(walk) if entry.step == operand]
    passes = [
        index for index, entry in enumerate(walk) if entry.step == subject and entry.result.passed
    ]
    if form == "before":
        return bool(entries) and not any(index < entries[0] for index in passes)
    return (
        status == "completed" and bool(entries) and not any(index > entries[-1] for index in passes)
    )


def has_violating_run(state_space, form, subject, operand):
    if form == "before":
        reachable = state_space.fold_runs(
            False,
            lambda has_passed, step, result: has_passed or (step == subject and result.passed),
        )
        return any(
            state.is_running and state.step == operand and not has_passed
            for state, has_passed in reachable
        )
    reachable = state_space.fold_runs(
        False,
        lambda is_pending, step, result: (
            step == operand or (is_pending and not (step == subject and result.passed))
        ),
    )
    return any(state.status == "completed" and is_pending for state, is_pending in reachable)


@pytest.mark.parametrize("plane", SMALL_GENERATORS)
def test_before_and_after_match_the_oracle(plane):
    verdicts = set()
    for seed in SEEDS[::3]:
        workflow = lower_definition(SMALL_GENERATORS[plane](seed))
        state_space, ids = StateSpace(workflow.graph), list(workflow.graph.nodes_by_id)[-3:]
        for form, subject, operand in product(("before", "after"), ids, ids):
            counterexample = refute_assertion(workflow, f"{subject} {form} {operand}")
            assert bool(counterexample) == has_violating_run(state_space, form, subject, operand), (
                seed,
                subject,
                form,
                operand,
            )
            verdicts.add((form, bool(counterexample)))
            if counterexample:
                run = simulate(workflow, counterexample.run.trace)
                assert is_violation(run.walk, run.status, form, subject, operand), (
                    seed,
                    subject,
                    form,
                    operand,
                )
    assert len(verdicts) == 4


@pytest.mark.parametrize("plane", SMALL_GENERATORS)
def test_at_most_matches_the_oracle(plane):
    for seed in SEEDS[::2]:
        workflow = lower_definition(SMALL_GENERATORS[plane](seed))
        state_space = StateSpace(workflow.graph)
        for name in workflow.graph.nodes_by_id:
            max_attempts = max(
                count
                for _, count in state_space.fold_runs(
                    0, lambda count, step, _, name=name: count + (step == name)
                )
            )
            assert refute_assertion(workflow, f"{name} at most {max_attempts} times") is None, (
                seed,
                name,
            )
            if max_attempts:
                trace = refute_assertion(
                    workflow, f"{name} at most {max_attempts - 1} times"
                ).run.trace
                assert simulate(workflow, trace).path.count(name) >= max_attempts, (seed, name)


@pytest.mark.parametrize(
    "definition", [generate_large_runtime(1), generate_large_hub(1)], ids=["runtime", "hub"]
)
def test_largest_workflows_are_decided(definition):
    workflow = lower_definition(definition)
    last_step = workflow.graph.nodes[-1].id
    assert refute_assertion(workflow, f"s0 before {last_step}") is None
    assert refute_assertion(workflow, f"{last_step} after s9") is None
    assert refute_assertion(workflow, f"s0 after {last_step}")
    assert refute_assertion(workflow, "s20 at most once")


SPECIAL_ID_WORKFLOW = lower_definition(
    build_hub_definition(*map(build_stage, ["after", "code review", "ci:linux", "once"]))
)


@pytest.mark.parametrize(
    ("text", "holds"),
    [
        ('after before "code review"', True),
        ('"code review" before after', False),
        ("ci:linux after after", True),
        ('"ci:\\u006cinux"   at  most 3 times', True),
        ("once at most twice", False),
        ("once at most 1 time", False),
    ],
)
def test_ids_can_be_keywords_or_quoted(text, holds):
    assert (refute_assertion(SPECIAL_ID_WORKFLOW, text) is None) == holds


@pytest.mark.parametrize(
    ("text", "message", "hint"),
    [
        ("once befor after", "at `befor`", "did you mean `before`?"),
        ("once beforeafter", "at `beforeafter`", "before"),
        ("once at mots 2 times", "at `at mots`", "did you mean `at most`?"),
        ("once at most two times", "at `two`", "`A at most N times`"),
        ("once at most 2", "is incomplete", "`A at most N times`"),
        ("code review before once", "at `review`", "quote an id"),
        ('"code review before once', 'at `"code`', "quote an id"),
        (" ", "is incomplete", "`A before B`"),
        ("onse before after", "no step `onse`", "did you mean `once`?"),
    ],
)
def test_invalid_assertion_has_a_message_and_a_hint(text, message, hint):
    with pytest.raises(InvalidTestError) as caught:
        refute_assertion(SPECIAL_ID_WORKFLOW, text)
    assert message in caught.value.finding.message
    assert hint in caught.value.finding.help
