"""Validates the replies of a panel's members, and combines them into the step's result."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from kxm_compile.base.formatting import format_list
from kxm_compile.machine import build_error_result
from kxm_compile.machine.evidence import merge_evidence
from kxm_compile.machine.joins import join_votes
from kxm_compile.model.graph import PASSED
from kxm_exec.base.units import format_duration
from kxm_exec.runtime.journal.events import AgentCallFinished, AttemptFinished
from kxm_exec.runtime.policy.commands import AgentCallResult
from kxm_exec.runtime.policy.execution_history import ExecutionHistory
from kxm_exec.runtime.policy.execution_state import build_attempt_result
from kxm_exec.runtime.policy.panel_slots import PanelSlot, get_panel_slots, list_declared_outcomes

MAX_QUOTED_OUTCOME_LENGTH = 100


def validate_call(history: ExecutionHistory, result: AgentCallResult) -> AgentCallFinished:
    """Return the event for `result`, with `validation_error` set if its reply is invalid."""
    if result.call.exit_kind != "replied":
        return result.call
    return result.call._replace(validation_error=_find_reply_error(history, result))


def _find_reply_error(history: ExecutionHistory, result: AgentCallResult) -> str:
    node, call = history.node, result.call
    if not result.has_reply_object:
        return "the reply did not end in a JSON object"
    if call.outcome not in node.outcomes:
        actual = f"`{call.outcome[:MAX_QUOTED_OUTCOME_LENGTH]}`" if call.outcome else "missing"
        expected = format_list(list_declared_outcomes(node), "or")
        return f"the outcome was {actual}, and must be {expected}"
    if call.outcome != PASSED:
        return ""
    validator = history.build_evidence_validator()
    missing = validator.get_missing_evidence(call.evidence)
    if len(node.members) > 1:
        # The members of a panel may each supply some of a key's values.
        missing = [requirement for requirement in missing if requirement.key not in call.evidence]
    if missing:
        return f"the reply lacked the evidence {validator.format_requirements(missing)}"
    return ""


class PanelTally:
    """The slots of the current attempt, and the result that their votes yield."""

    def __init__(self, history: ExecutionHistory) -> None:
        self._node = history.node
        self._project = history.project
        self._attempt = history.journal.current_attempt
        self._validator = history.build_evidence_validator()
        self._slots = get_panel_slots(self._node, self._attempt)
        self.pending_slots = [
            slot for slot in self._slots if slot.state in ("pending", "invalid_reply")
        ]
        self.failed_slots = [slot for slot in self._slots if slot.state == "harness_failed"]

    @property
    def retrying_slots(self) -> list[PanelSlot]:
        """The pending slots whose last call was stopped while it retried a provider's error."""
        last_calls = {
            call.slot_index: call
            for index, call in enumerate(self._attempt.calls)
            if not self._attempt.is_failure_recovered(index)
        }
        slots = []
        for slot in self.pending_slots:
            call = last_calls.get(slot.slot_index)
            if call and call.exit_kind == "stopped" and call.error_class not in (None, "unknown"):
                slots.append(slot._replace(last_call=call))
        return slots

    def compute_result(self) -> AttemptFinished | None:
        """Return the result, or None while a pending or failed slot could still change it."""
        finished_slots = [slot for slot in self._slots if slot.state == "finished"]
        if self._node.panel.strategy == "first-success":
            # Evidence from the slots that finished after the first success does not count.
            order = {call.slot_index: index for index, call in enumerate(self._attempt.calls)}
            finished_slots.sort(key=lambda slot: order[slot.slot_index])
            for slot_count in range(1, len(finished_slots)):
                result = self._join_slots(finished_slots[:slot_count])
                if result and not self._is_missing_evidence(result):
                    return result
        return self._join_slots(finished_slots)

    def can_gain_evidence(self, result: AttemptFinished) -> bool:
        """Return whether `result` is a pass that lacks evidence which a pending slot could add."""
        return bool(self.pending_slots) and self._is_missing_evidence(result)

    def compute_timeout_result(self, timeout_ms: int) -> AttemptFinished:
        """Return the result of the votes cast before the timeout, or else `step_timeout`."""
        result = self.compute_result() or self._join_slots(self._slots)
        voted_outcomes = {slot.get_vote(self._node).outcome for slot in self._slots}
        if result and result.outcome in voted_outcomes:
            return result
        summary = f"`{self._node.id}` timed out after {format_duration(timeout_ms)}"
        return build_attempt_result(build_error_result(self._node, "step_timeout"), summary)

    def find_write_violation(self) -> AttemptFinished | None:
        """Return the step's failure if an agent modified a repository without write access."""
        node, checks = self._node, self._attempt.change_checks
        for check in checks:
            agent = self._project.agents[check.agent]
            access = node.repositories if agent and agent.can_write(node) else {}
            for repository_id, paths in check.changed_paths.items():
                if access.get(repository_id) != "write":
                    summary = (
                        f"repository `{repository_id}` was modified while `{check.agent}` had no"
                        f" write access to it: {format_list(paths)} changed"
                    )
                    error = build_error_result(node, "repository_not_writable")
                    return build_attempt_result(error, summary)
        changed_ids = sorted({name for check in checks for name in check.changed_paths})
        max_count = node.panel.max_write_repositories
        if max_count and len(changed_ids) > max_count:
            summary = (
                f"{format_list(changed_ids)} changed, and `maxWriteRepositories` is {max_count}"
            )
            return build_attempt_result(build_error_result(node, "too_many_repositories"), summary)
        return None

    def _is_missing_evidence(self, result: AttemptFinished) -> bool:
        is_pass = result.outcome == PASSED
        return is_pass and bool(self._validator.find_unmet_requirements(result.evidence))

    def _join_slots(self, slots: Sequence[PanelSlot]) -> AttemptFinished | None:
        node, validator = self._node, self._validator
        votes = [slot.get_vote(node) for slot in slots]
        pending_agents = [slot.agent for slot in self._slots if slot not in slots]
        reusable_evidence = validator.collect_evidence({})
        result = join_votes(node, votes, pending_agents, validator.degraded_keys, reusable_evidence)
        if result is None:
            return None
        replies = [slot.last_call for slot in slots if slot.last_call and slot.state == "finished"]
        evidence = validator.collect_evidence(
            merge_evidence(*(call.evidence for call in replies if call.outcome == result.outcome)),
            passing_calls=[call for call in replies if call.outcome == PASSED],
        )
        if len(self._slots) > 1:
            counts = Counter(vote.outcome or "without a vote" for vote in votes)
            summary = ", ".join(f"{count} {outcome}" for outcome, count in counts.items())
        elif not replies:
            summary = ""
        elif result.passed:
            summary = replies[0].summary
        else:
            summary = replies[0].validation_error or replies[0].summary
        return build_attempt_result(result, summary, evidence)
