"""Selects the data that an agent's prompt is rendered from."""

from __future__ import annotations

from collections.abc import Iterator

from kxm_compile.model.graph import FAILED, PASSED
from kxm_exec.harness import FailedGate, PreviousResult, PromptContext
from kxm_exec.runtime.journal.history import Attempt, History
from kxm_exec.runtime.policy.execution_history import ExecutionHistory
from kxm_exec.runtime.policy.panel_slots import list_declared_outcomes
from kxm_exec.runtime.policy.route_assignment import PanelMember


def build_prompt_context(history: ExecutionHistory, member: PanelMember) -> PromptContext:
    """Return the context of the prompt for `member` in the current attempt."""
    node, validator = history.node, history.build_evidence_validator()
    assert history.project.settings
    repositories = history.project.settings.repositories
    outcomes = list_declared_outcomes(node)
    return PromptContext(
        agent=member.agent.id,
        step=node.id,
        attempt=history.journal.current_attempt.number,
        max_attempts=node.max_attempts,
        # An agent that has no failure outcome to choose reports a pass.
        outcomes=[PASSED, FAILED] if outcomes == [PASSED] else outcomes,
        writes=member.can_write,
        purpose=member.agent.purpose,
        agent_instructions=member.agent.instructions,
        instructions=node.instructions or node.description,
        request=history.prompt,
        parameters=history.parameters,
        repositories={
            repositories[repository_id].path or repository_id: access
            for repository_id, access in node.repositories.items()
        },
        evidence=validator.get_missing_evidence({}),
        locked_keys=validator.locked_keys,
        previous_results=list(_list_previous_results(history.journal)),
        failed_gate=_find_failed_gate(history.journal),
    )


def _list_previous_results(history: History) -> Iterator[PreviousResult]:
    for attempt in history.attempts:
        result = attempt.result
        if result is None:
            continue
        step, number = attempt.step, attempt.number
        if len(attempt.replies) > 1:
            for call in attempt.replies:
                outcome = call.outcome or "no outcome"
                yield PreviousResult(step, number, outcome, call.summary, author=call.agent)
        author = _get_author(attempt)
        yield PreviousResult(step, number, result.outcome, result.summary, result.evidence, author)


def _get_author(attempt: Attempt) -> str:
    if attempt.received_input:
        return attempt.received_input.user
    return attempt.replies[0].agent if len(attempt.replies) == 1 else ""


def _find_failed_gate(history: History) -> FailedGate | None:
    """Return the last gate that failed, unless it has passed since."""
    passed_steps = set()
    for attempt in reversed(history.attempts):
        if attempt.result is None:
            continue
        if attempt.result.outcome == PASSED:
            passed_steps.add(attempt.step)
        elif attempt.result.output and attempt.step not in passed_steps:
            return FailedGate(attempt.step, attempt.result.output)
    return None
