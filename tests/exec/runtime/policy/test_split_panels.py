"""A panel under `join: all` whose members disagree."""

import pytest

from tests.support import COMPLETED, FAILED, build_step
from tests.support.projects import (
    build_back_edge,
    build_panel,
    get_status_and_reason,
    list_outcomes,
)

REVIEWERS = ("alpha", "beta")


def run_review(project, transitions, objection, objector="beta", **fields):
    """Run a plan and a review in which `objector` gives `objection` at the first attempt."""
    script = (
        f"[ $call_id = review.1.{objector} ] && print_outcome {objection} || print_outcome passed"
    )
    transitions = {"passed": COMPLETED, **transitions}
    return project.run_workflow(
        build_step("plan", {"passed": "review"}, maxAttempts=2),
        build_panel("review", transitions, agents=REVIEWERS, maxAttempts=2, **fields),
        agent_script=script,
    )


@pytest.mark.parametrize("objector", REVIEWERS)
@pytest.mark.parametrize("objection", ["failed", "changes-requested"])
def test_split_vote_takes_the_back_edge_and_the_next_prompt_includes_the_objection(
    project, objection, objector
):
    run = run_review(project, {objection: build_back_edge("plan", 1)}, objection, objector)
    assert get_status_and_reason(run) == ("completed", "")
    assert list_outcomes(run) == [
        "plan:passed",
        f"review:{objection}",
        "plan:passed",
        "review:passed",
    ]
    assert f"{objection} by review.1.{objector}" in project.read_prompt("plan.2.writer")


def test_split_vote_takes_a_terminal_failure_transition(project):
    run = run_review(project, {"failed": FAILED}, "failed")
    assert get_status_and_reason(run) == ("failed", "")
    assert list_outcomes(run)[-1] == "review:failed"


def test_split_vote_with_a_forward_outcome_is_a_conflict(project):
    run = run_review(project, {"obsolete": COMPLETED}, "obsolete")
    assert get_status_and_reason(run) == ("failed", "join_conflict")
