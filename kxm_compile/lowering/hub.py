"""Lowers a hub definition. Schema validation has already trimmed strings and removed nulls."""

from __future__ import annotations

from typing import Any

from kxm_compile.base.hub_text import normalize_evidence_key
from kxm_compile.diagnostics.document import Document, KeyPath
from kxm_compile.lowering.shared import index_by_id
from kxm_compile.model.graph import (
    CHECKPOINT_STATUSES,
    PASSED,
    TERMINAL,
    Edge,
    EvidenceLock,
    Graph,
    Node,
    Quorum,
    Requirement,
    RetryPolicy,
    TerminalStatus,
    WorkflowLimits,
)
from kxm_compile.model.workflow import (
    FILTER_OPERATORS,
    FilterOperator,
    PayloadFilter,
    Schedule,
    SecretSource,
    Trigger,
    Webhook,
    Workflow,
)


def lower_hub(document: Document, index: int) -> Workflow:
    """Return the workflow for the definition at `index` of a hub file."""
    raw = document.data[index]
    edges: list[Edge] = []
    stage_indexes = index_by_id(raw["stages"])
    nodes = tuple(
        _lower_stage(raw, index, stage_index, stage_indexes, edges)
        for stage_index in range(len(raw["stages"]))
    )
    graph = Graph(
        id=raw["id"],
        plane="hub",
        key_path=(index,),
        nodes=nodes,
        edges=tuple(edges),
        nodes_by_id={node.id: nodes[stage_indexes[node.id]] for node in nodes},
        limits=WorkflowLimits(raw.get("maxTransitions")),
        budget_key_path=(index, "maxTransitions"),
        coordinator=raw["target"],
        plan_lock=_lower_lock(raw, index, "planHash"),
        repro_lock=_lower_lock(raw, index, "reproOracle"),
    )
    return Workflow(graph, document, webhook=_lower_webhook(raw, (index,)))


def _lower_stage(
    definition: Any,
    definition_index: int,
    index: int,
    stage_indexes: dict[str, int],
    edges: list[Edge],
) -> Node:
    """Return the node for the stage at `index`, and append its transitions to `edges`."""
    raw, key_path = definition["stages"][index], (definition_index, "stages", index)
    is_last_stage = index == len(definition["stages"]) - 1
    stage_edges = {}
    for outcome, transition in raw.get("on", {}).items():
        if isinstance(transition, str):
            target, limit = transition, None
        else:
            target, limit = transition["target"], transition.get("maxTransitions")
        status = _get_terminal_status(outcome, is_last_stage) if target == TERMINAL else None
        stage_edges[outcome] = Edge(
            source=raw["id"],
            outcome=outcome,
            target=target,
            terminal_status=status,
            limit=limit,
            is_back_edge=not status and stage_indexes.get(target, index + 1) <= index,
            index=len(edges),
            key_path=(*key_path, "on", outcome),
        )
        edges.append(stage_edges[outcome])
    return Node(
        id=raw["id"],
        kind="stage",
        index=index,
        key_path=key_path,
        edges=stage_edges,
        outcomes=tuple(dict.fromkeys([*CHECKPOINT_STATUSES, *stage_edges])),
        max_attempts=raw.get("maxAttempts", 3),
        max_transitions=raw.get("maxTransitions"),
        retry=RetryPolicy(raw.get("autoResumeLimit")),
        evidence=_lower_requirements(raw, key_path),
        requires_plan=raw["id"] in definition.get("requirePlanHash", ()),
        label=raw.get("label", raw["id"]),
        instructions=raw["instructions"],
        area=raw.get("area"),
    )


def _get_terminal_status(outcome: str, is_last_stage: bool) -> TerminalStatus:
    return (
        "completed" if outcome == PASSED or (is_last_stage and outcome == "warning") else "failed"
    )


def _lower_requirements(stage: Any, key_path: KeyPath) -> tuple[Requirement, ...]:
    policies = {
        normalize_evidence_key(key): policy
        for key, policy in stage.get("evidencePolicies", {}).items()
    }
    return tuple(
        _lower_requirement(key, (*key_path, "requiredEvidence", index), policies.get(key))
        for index, key in enumerate(map(normalize_evidence_key, stage.get("requiredEvidence", ())))
    )


def _lower_requirement(key: str, key_path: KeyPath, policy: Any) -> Requirement:
    if policy is None or policy.get("kind") == "signal":
        return Requirement(key, key_path, is_signal_only=policy is not None)
    degraded_minimum = policy.get("degradation", {}).get("minProducers")
    quorum = Quorum(policy["minProducers"], tuple(policy["eligibleAgents"]), degraded_minimum)
    return Requirement(key, key_path, quorum=quorum)


def _lower_lock(definition: Any, index: int, field: str) -> EvidenceLock | None:
    raw = definition.get(field)
    return (
        EvidenceLock(raw["stageId"], normalize_evidence_key(raw["evidenceKey"]), (index, field))
        if raw
        else None
    )


def _lower_webhook(raw: Any, key_path: KeyPath) -> Webhook:
    cancel_on, schedule = raw.get("cancelOn"), raw.get("schedule")
    return Webhook(
        source=raw.get("source", "generic"),
        project=raw["project"],
        secret=_lower_secret(raw, "secret"),
        signal_secret=_lower_secret(raw, "signalSecret"),
        previous_secret=_lower_previous_secret(raw.get("previousSecretEnv")),
        previous_signal_secret=_lower_previous_secret(raw.get("previousSignalSecretEnv")),
        start_on=_lower_trigger(raw, key_path),
        cancel_on=_lower_trigger(cancel_on, (*key_path, "cancelOn")) if cancel_on else None,
        subject=raw.get("subject"),
        on_conflict=raw.get("onConflict", "ignore"),
        schedule=Schedule(schedule["cron"], schedule.get("timeZone", "UTC")) if schedule else None,
        delivery=raw.get("delivery", "followUp"),
        ttl_ms=raw.get("ttlMs"),
        prompt_template=raw["promptTemplate"],
    )


def _lower_secret(raw: Any, field: str) -> SecretSource | None:
    variable, literal = raw.get(f"{field}Env"), raw.get(field)
    return SecretSource(variable, literal) if variable or literal else None


def _lower_previous_secret(variable: str | None) -> SecretSource | None:
    return SecretSource(variable, None) if variable else None


def _lower_trigger(raw: Any, key_path: KeyPath) -> Trigger:
    event = raw.get("event", ())
    events = (event,) if isinstance(event, str) else tuple(dict.fromkeys(event))
    condition = _lower_filter(raw["filter"], (*key_path, "filter")) if "filter" in raw else None
    return Trigger(events, condition, key_path)


def _lower_filter(raw: Any, key_path: KeyPath) -> PayloadFilter:
    """A filter without exactly one operator is lowered too, so that a rule can report it."""
    operator: FilterOperator = next(filter(raw.__contains__, FILTER_OPERATORS), "exists")
    argument, path = raw.get(operator, True), raw.get("path", "")
    match operator:
        case "equals":
            return PayloadFilter(operator, path, values=(argument,), key_path=key_path)
        case "in":
            return PayloadFilter(operator, path, values=tuple(argument), key_path=key_path)
        case "exists":
            return PayloadFilter(operator, path, should_exist=argument, key_path=key_path)
        case "some" | "not":
            operands = [_lower_filter(argument, (*key_path, operator))]
        case "all" | "any":
            operands = [
                _lower_filter(operand, (*key_path, operator, index))
                for index, operand in enumerate(argument)
            ]
    return PayloadFilter(operator, path, operands=tuple(operands), key_path=key_path)
