"""The part of `get_next_command` for agent steps. A single agent is a panel of one."""

from __future__ import annotations

from collections.abc import Sequence

from kxm_compile.model.graph import Node
from kxm_exec.harness import HarnessCall
from kxm_exec.runtime.journal.events import AttemptFinished, StatusChanged
from kxm_exec.runtime.policy.commands import (
    AwaitProcesses,
    CallAgent,
    CheckChanges,
    Command,
    StopProcesses,
    StopRun,
)
from kxm_exec.runtime.policy.execution_history import ExecutionHistory, Instant
from kxm_exec.runtime.policy.panel_results import PanelTally
from kxm_exec.runtime.policy.panel_slots import PanelSlot, list_declared_outcomes
from kxm_exec.runtime.policy.prompt_context import build_prompt_context
from kxm_exec.runtime.policy.route_assignment import PanelMember
from kxm_exec.runtime.policy.route_recovery import get_panel_members, get_recovery_command


def get_panel_command(history: ExecutionHistory, now: Instant) -> Command | AttemptFinished:
    """Return the next command for the current agent step, or the step's result."""
    activity = history.activity
    if not activity.running_calls and not activity.are_changes_checked:
        checks = history.journal.current_attempt.change_checks
        log_name = activity.assigned_call.log_name if activity.assigned_call else None
        return CheckChanges([check.log_name for check in checks], log_name)
    tally = PanelTally(history)
    decision = tally.find_write_violation() or _decide_panel(history, tally, now)
    if isinstance(decision, AttemptFinished) and activity.running_calls:
        return StopProcesses()
    return decision


def get_max_parallel_calls(node: Node) -> int:
    """Return how many calls of the agent step `node` may run at once."""
    # A writer has exclusive use of the checkout, within a panel too.
    return 1 if node.has_write_access else min(node.panel.max_parallel, len(node.members))


def _decide_panel(
    history: ExecutionHistory, tally: PanelTally, now: Instant
) -> Command | AttemptFinished:
    node, running_calls = history.node, history.activity.running_calls
    if tally.failed_slots and node.has_write_access:
        return _handle_failures(history, tally.failed_slots, now)
    startable_slots = [slot for slot in tally.pending_slots if slot.slot_index not in running_calls]
    result = tally.compute_result()
    ends_early = node.panel.cancel_remaining or node.panel.strategy in ("quorum", "first-success")
    # Whoever assigned a call has decided that it starts, and also stops it.
    ends_early = ends_early and not history.activity.assigned_call
    if result and ends_early and not tally.can_gain_evidence(result):
        if node.panel.cancel_remaining:
            return result
        startable_slots = []
    if not startable_slots and not running_calls:
        return result or _handle_failures(history, tally.failed_slots, now)

    assert history.project.settings and history.activity.acquired_monotonic_ms is not None
    timeout_ms = node.timeout_ms
    if timeout_ms is None:
        timeout_ms = history.project.settings.agent_step_timeout_ms
    if now.monotonic_ms - history.activity.acquired_monotonic_ms >= timeout_ms:
        result = tally.compute_timeout_result(timeout_ms)
        # A timeout while a program retries its provider says nothing about the agent's work.
        if result.unhandled_reason == "step_timeout" and tally.retrying_slots:
            return _handle_failures(history, tally.retrying_slots, now)
        return result
    if command := _get_call_command(history, startable_slots):
        return command
    running_ms = sum(
        now.monotonic_ms - call.started_monotonic_ms for call in running_calls.values()
    )
    status = history.limits.check_agent_time(history.journal, running_ms)
    return StopRun(status) if status else AwaitProcesses()


def _get_call_command(history: ExecutionHistory, slots: Sequence[PanelSlot]) -> Command | None:
    """Return the command for the first of `slots`, or None if no call can start yet."""
    limits, running_calls = history.limits, history.activity.running_calls
    max_parallel = get_max_parallel_calls(history.node)
    assigned_call = history.activity.assigned_call
    if assigned_call:
        slots = [slot for slot in slots if slot.slot_index == assigned_call.slot_index]
    if not slots or len(running_calls) >= max_parallel:
        return None
    members = get_panel_members(history)
    priced_slots = [
        slot for slot in slots if members[slot.slot_index].can_price_in(limits.currency)
    ]
    budget = None
    if assigned_call:
        budget = assigned_call.budget
    elif slots[0] in priced_slots:
        reserved = sum(call.reserved_budget for call in running_calls.values())
        share_count = len(priced_slots) if max_parallel > 1 else 1
        budget = limits.divide_budget(history.journal, reserved, share_count)
    if budget == 0 and running_calls:
        return None  # The running calls may return part of their shares.
    if status := limits.check_spending(history.journal):
        return StopRun(status)
    return _build_call(history, slots[0], members[slots[0].slot_index], budget)


def _build_call(
    history: ExecutionHistory, slot: PanelSlot, member: PanelMember, budget: float | None
) -> CallAgent:
    model = member.route.model
    default_effort = "low" if history.journal.current_attempt.number == 1 else "medium"
    return CallAgent(
        slot_index=slot.slot_index,
        model_id=model.id,
        harness_name=member.harness.name,
        call=HarnessCall(
            model=model.name,
            vendor=model.vendor,
            effort=member.route.effort or default_effort,
            writes=member.can_write,
            policy=member.tools,
            remaining_budget=budget,
        ),
        prompt_context=build_prompt_context(history, member),
        declared_outcomes=list_declared_outcomes(history.node),
        is_priced=member.can_price_in(history.limits.currency),
        invalid_call=slot.last_call if slot.state == "invalid_reply" else None,
    )


def _handle_failures(
    history: ExecutionHistory, slots: Sequence[PanelSlot], now: Instant
) -> Command:
    if history.activity.running_calls:
        return StopProcesses()
    # A harness that is given the remaining budget fails when it reaches it.
    if status := history.limits.check_spending(history.journal):
        return StopRun(status)
    errors = [f"`{slot.agent}`: {slot.last_call.summary}" for slot in slots if slot.last_call]
    blocked = StatusChanged("blocked_uncertain", "harness_failed", "\n".join(errors))
    return get_recovery_command(history, slots, now.wall_ms) or StopRun(blocked)
