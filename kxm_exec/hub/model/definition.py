"""A hub workflow with its hash and the API fields that all of its runs share."""

from __future__ import annotations

from functools import cached_property
from hashlib import sha256
from typing import TYPE_CHECKING

import orjson

from kxm_compile.machine import State
from kxm_compile.model.graph import EvidenceLock, Node, Quorum
from kxm_compile.model.workflow import Workflow
from kxm_exec.hub.model.records import Json, omit_none

if TYPE_CHECKING:
    from kxm_compile.model.coordinator_prompt import CoordinatorPrompt
    from kxm_exec.hub.model.payloads import PayloadMatcher


class HubDefinition:
    def __init__(self, workflow: Workflow) -> None:
        assert workflow.webhook
        self.workflow = workflow
        self.graph = graph = workflow.graph
        self.webhook = workflow.webhook
        self.initial_state = State.create_initial(graph)
        self.stage_views = [_serialize_stage(node) for node in graph.nodes]
        self.quorums = {
            (node.id, requirement.key): requirement.quorum
            for node in graph.nodes
            for requirement in node.evidence
            if requirement.quorum
        }
        self.rule_fields: Json = omit_none(
            maxTransitions=graph.limits.max_transitions,
            reproOracle=_serialize_lock(graph.repro_lock),
            planHashConfig=_serialize_lock(graph.plan_lock),
            requirePlanHash=sorted(node.id for node in graph.nodes if node.requires_plan) or None,
        )

    @cached_property
    def prompt(self) -> CoordinatorPrompt:
        from kxm_compile.model.coordinator_prompt import CoordinatorPrompt

        return CoordinatorPrompt(self.workflow)

    @cached_property
    def matcher(self) -> PayloadMatcher:
        from kxm_exec.hub.model.payloads import PayloadMatcher

        return PayloadMatcher(self.webhook)

    @cached_property
    def hash(self) -> str:
        """The SHA-256 of the normalized definition: defaults included, secrets excluded."""
        webhook, rule_fields = self.webhook, dict(self.rule_fields)

        normalized = omit_none(
            id=self.graph.id,
            source=webhook.source,
            project=webhook.project,
            target=self.graph.coordinator,
            **webhook.start_on.to_json(),
            subject=webhook.subject,
            onConflict=webhook.on_conflict if webhook.subject else None,
            cancelOn=webhook.cancel_on and webhook.cancel_on.to_json(),
            schedule=webhook.schedule and webhook.schedule.to_json(),
            delivery=webhook.delivery,
            ttlMs=webhook.ttl_ms,
            promptTemplate=webhook.prompt_template,
            stages=self.stage_views,
            planHash=rule_fields.pop("planHashConfig", None),
        )
        return sha256(
            orjson.dumps(normalized | rule_fields, option=orjson.OPT_SORT_KEYS)
        ).hexdigest()


def serialize_policy(quorum: Quorum, **agent_fields: object) -> Json:
    """Return the API form of `quorum`, with `agent_fields` listing its eligible agents."""
    policy = {
        "kind": "peer-reply",
        "minProducers": quorum.minimum,
        **agent_fields,
        "acceptedStatuses": ["replied"],
    }
    if quorum.degraded_minimum:
        policy["degradation"] = {"minProducers": quorum.degraded_minimum}
    return policy


def _serialize_stage(node: Node) -> Json:
    policies = {
        requirement.key: serialize_policy(
            requirement.quorum, eligibleAgents=requirement.quorum.eligible
        )
        for requirement in node.evidence
        if requirement.quorum
    }
    for requirement in node.evidence:
        if requirement.is_signal_only:
            policies[requirement.key] = {"kind": "signal"}
    edges = {
        outcome: omit_none(target=edge.target, maxTransitions=edge.limit)
        for outcome, edge in node.edges.items()
    }
    return omit_none(
        id=node.id,
        label=node.label,
        instructions=node.instructions,
        requiredEvidence=[requirement.key for requirement in node.evidence],
        maxAttempts=node.max_attempts,
        area=node.area,
        evidencePolicies=policies or None,
        on=edges or None,
        maxTransitions=node.max_transitions,
        autoResumeLimit=node.retry and node.retry.escalate_after,
    )


def _serialize_lock(lock: EvidenceLock | None) -> Json | None:
    return {"stageId": lock.step, "evidenceKey": lock.key} if lock else None
