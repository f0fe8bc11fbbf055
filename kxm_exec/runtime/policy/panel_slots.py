"""The state of each slot of a panel, computed from the attempt's calls."""

from __future__ import annotations

from typing import Literal, NamedTuple

from kxm_compile.machine.joins import Vote
from kxm_compile.model.graph import Node
from kxm_exec.runtime.journal.events import AgentCallFinished
from kxm_exec.runtime.journal.history import Attempt

SlotState = Literal["pending", "invalid_reply", "finished", "harness_failed"]


class PanelSlot(NamedTuple):
    slot_index: int
    agent: str
    state: SlotState
    last_call: AgentCallFinished | None

    def get_vote(self, node: Node) -> Vote:
        """Return the slot's vote. An undeclared outcome counts only under `join: all`."""
        outcome = self.last_call.outcome if self.last_call and self.state == "finished" else None
        is_counted = outcome in node.outcomes or node.panel.strategy == "all"
        return Vote(self.agent, outcome if is_counted else None)


def get_panel_slots(node: Node, attempt: Attempt) -> list[PanelSlot]:
    """Return one slot for each member of `node`. Stopped and recovered calls do not count."""
    calls_by_slot: list[list[AgentCallFinished]] = [[] for _ in node.members]
    for index, call in enumerate(attempt.calls):
        is_unrecovered = call.exit_kind == "failed" and not attempt.is_failure_recovered(index)
        is_reply = call.exit_kind == "replied" and index >= attempt.discarded_call_count
        if is_reply or is_unrecovered:
            calls_by_slot[call.slot_index].append(call)
    return [
        PanelSlot(index, agent, _get_slot_state(node, calls), calls[-1] if calls else None)
        for index, (agent, calls) in enumerate(zip(node.members, calls_by_slot, strict=True))
    ]


def list_declared_outcomes(node: Node) -> list[str]:
    """Return the declared outcomes that an agent can give. Only a join gives the other."""
    return [outcome for outcome in node.edges if outcome != "quorum-not-met"]


def _get_slot_state(node: Node, calls: list[AgentCallFinished]) -> SlotState:
    if not calls:
        return "pending"
    last_call = calls[-1]
    if last_call.validation_error and not last_call.is_reminder:
        return "invalid_reply"
    if last_call.exit_kind == "failed" and last_call.error_class not in (None, "unknown"):
        return "harness_failed"  # `route_recovery` decides about a provider's failure.
    call_count = sum(not call.is_reminder for call in calls)
    # A writer may have done part of its work, so only a user can restart it.
    can_retry = call_count < node.panel.max_member_attempts and not node.has_write_access
    if last_call.outcome not in node.outcomes and can_retry:
        return "pending"
    return "harness_failed" if last_call.exit_kind == "failed" else "finished"
