"""Validates the decisions, signals and degradations that are sent to a run."""

from __future__ import annotations

from kxm_compile.base.errors import KxmError
from kxm_compile.base.formatting import format_list, format_suggestion
from kxm_compile.machine.deduplication import classify_request
from kxm_compile.machine.degradation import classify_degradation, list_degradable_keys
from kxm_compile.model.graph import PASSED, Graph, Node
from kxm_compile.model.workflow import Workflow
from kxm_exec.base.clock import format_iso
from kxm_exec.runtime.journal.events import Event, InputReceived, QuorumDegraded, StatusChanged
from kxm_exec.runtime.journal.history import Attempt, History
from kxm_exec.runtime.policy.evidence import EvidenceValidator
from kxm_exec.runtime.policy.execution_state import ExecutionState
from kxm_exec.runtime.policy.targets import AttemptTarget, check_target, resolve_step


def build_waiting_status(validator: EvidenceValidator, now_ms: int) -> StatusChanged:
    """Return the status of a run that has reached an approval or a wait."""
    node = validator.node
    awaited_input = {
        "kind": node.kind,
        "signal": _get_signal(node),
        "outcomes": list(node.edges),
        "evidence": [requirement.key for requirement in validator.get_missing_evidence({})],
        "deadline": None if node.timeout_ms is None else now_ms + node.timeout_ms,
    }
    reason = "approval" if node.kind == "approval" else "signal"
    detail = "\n".join(filter(None, (node.description, node.instructions)))
    return StatusChanged("waiting", reason, detail, awaited_input)


def accept_input(
    graph: Graph,
    history: History,
    signal: str | None,
    received: InputReceived,
    target: AttemptTarget,
    now_ms: int,
) -> list[Event]:
    """Return the events for a signal, or for a decision if `signal` is None.

    Returns no events for a duplicate delivery. Raises `KxmError` if the input is rejected.
    """
    if _is_duplicate(graph, history, signal, received, target):
        return []
    validator = EvidenceValidator(graph, history, ExecutionState.from_history(graph, history))
    node, status = validator.node, history.current_status
    if status.status != "waiting" or history.cancelled_by:
        message = f"the run is not waiting for input: its status is {status.status}"
        raise KxmError("run_not_waiting", message)
    if signal != status.awaited_input["signal"]:
        expected = f"the signal `{node.signal}`" if node.kind == "wait" else "a user's decision"
        actual = f"the signal `{signal}`" if signal else "a decision"
        raise KxmError("not_awaited", f"`{node.id}` waits for {expected}, not for {actual}")
    check_target(target, history.current_attempt, _find_alternatives(graph, history, received))
    if history.is_overdue(now_ms):
        deadline = format_iso(status.awaited_input["deadline"])
        raise KxmError("deadline_passed", f"the deadline of `{node.id}` passed at {deadline}")
    if received.outcome not in node.edges:
        hint = format_suggestion(received.outcome, node.edges)
        message = f"`{node.id}` declares no outcome `{received.outcome}`; {hint}"
        raise KxmError("outcome_unknown", message)
    if received.outcome == PASSED:
        unmet = validator.find_unmet_requirements(validator.collect_evidence(received.evidence))
        if unmet:
            message = (
                f"a pass of `{node.id}` needs the evidence {validator.format_requirements(unmet)};"
                " add it as key=value"
            )
            raise KxmError("evidence_incomplete", message)
    return [received, StatusChanged("running")]


def accept_degradation(
    workflow: Workflow, history: History, target: AttemptTarget, key: str, reason: str, user: str
) -> list[QuorumDegraded]:
    """Return the event that degrades `key` for the current or next attempt of `target.step`.

    Returns no event if that attempt is already degraded. Raises `KxmError` if it is rejected.
    """
    assert target.step is not None
    node = resolve_step(workflow, target.step)
    _check_degradable(node, key)
    if not reason.strip():
        raise KxmError("reason_required", "the reason for the degradation is empty")
    if history.has_ended:
        raise KxmError("run_ended", f"the run is {history.current_status.status}")
    number = 1 + sum(
        bool(attempt.result) for attempt in history.own_attempts if attempt.step == node.id
    )
    location = f"a degradation of `{node.id}` now applies to attempt {number}"
    degraded_attempts = [
        degradation.attempt
        for degradation in history.degradations
        if (degradation.step, degradation.key) == (node.id, key)
    ]
    classification = classify_degradation(target.attempt, number, degraded_attempts)
    if classification == "attempt_mismatch":
        message = f"{location}, not to attempt {target.attempt}; nothing was recorded"
        raise KxmError("attempt_mismatch", message, step=node.id, attempt=number)
    if classification == "duplicate":
        return []
    if classification == "ambiguous":
        message = (
            f"{location}, but this request could refer to an earlier one;"
            f" to degrade `{key}` again, add --attempt {number}"
        )
        raise KxmError("step_required", message, step=node.id, attempt=number)
    return [QuorumDegraded(node.id, number, key, reason, user)]


def _check_degradable(node: Node, key: str) -> None:
    degradable_keys = list_degradable_keys(node)
    if key not in degradable_keys:
        subject = f"only {format_list(degradable_keys)}" if degradable_keys else "no key"
        message = f"`{node.id}` declares no `degradation` for `{key}`: {subject} can be degraded"
        raise KxmError("degradation_not_declared", message)


def _is_duplicate(
    graph: Graph,
    history: History,
    signal: str | None,
    received: InputReceived,
    target: AttemptTarget,
) -> bool:
    """Return whether the run has had this delivery. Raises if its id had other content."""
    if not received.delivery_id:
        return False
    previous_requests = (
        (
            _get_signal(graph.nodes_by_id[attempt.step]),
            _get_content(attempt.received_input),
            target.matches_attempt(attempt),
        )
        for attempt in history.own_attempts
        if attempt.received_input and attempt.received_input.delivery_id == received.delivery_id
    )
    classification = classify_request((signal, _get_content(received), True), previous_requests)
    if classification == "conflict":
        message = (
            f"the delivery id `{received.delivery_id}` was already used for a different signal or"
            " content; send this one with a new id"
        )
        raise KxmError("workflow_signal_delivery_conflict", message)
    return classification == "duplicate"


def _find_alternatives(graph: Graph, history: History, received: InputReceived) -> list[Attempt]:
    """Return the earlier attempts that `received` could be a late or repeated input for."""
    if received.delivery_id:
        return []  # A new delivery id declares a new result.
    node = graph.nodes_by_id[history.current_attempt.step]
    alternatives = []
    for attempt in history.own_attempts[:-1]:
        earlier_node, earlier_input = graph.nodes_by_id[attempt.step], attempt.received_input
        if (earlier_node.kind, _get_signal(earlier_node)) != (node.kind, _get_signal(node)):
            continue
        is_repeat = earlier_input and _get_content(earlier_input) == _get_content(received)
        # A user who changes their own decision on a step knows that the run has looped.
        is_revision = earlier_node is node and earlier_input and earlier_input.user == received.user
        if is_repeat or (node.kind == "approval" and not is_revision):
            alternatives.append(attempt)
    return alternatives


def _get_signal(node: Node) -> str | None:
    return node.signal if node.kind == "wait" else None


def _get_content(received: InputReceived) -> object:
    return received.outcome, received.summary, received.evidence
