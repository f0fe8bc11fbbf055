"""Serializes a workflow for `kxm compile`. `docs/analysis.md` describes each key."""

from __future__ import annotations

from typing import Any

from kxm_compile.analysis import SearchLimitError
from kxm_compile.analysis.budgets import BudgetAnalyzer
from kxm_compile.analysis.upper_bounds import compute_upper_bounds
from kxm_compile.diagnostics.document import Document
from kxm_compile.model.graph import Edge, EvidenceLock, Graph, Node, Requirement
from kxm_compile.model.workflow import SecretSource, Webhook, Workflow
from kxm_compile.parsing.masking import is_variable_name
from kxm_compile.reporting.project_json import (
    serialize_project,
    serialize_secrets,
    serialize_selector,
    serialize_tools,
)

GRAPH_SCHEMA = "kxm.graph.v1"

Json = dict[str, Any]


def serialize_workflow(workflow: Workflow) -> Json:
    """Return the JSON object for `workflow`, with its shortest run and upper bounds."""
    graph, limits = workflow.graph, workflow.graph.limits
    upper_bounds = compute_upper_bounds(workflow)
    return {
        "id": graph.id,
        "plane": graph.plane,
        "file": workflow.document.name,
        "description": graph.description,
        "aliases": workflow.document.get("aliases") or [],
        "coordinator": graph.coordinator,
        "entry": graph.nodes[0].id,
        "limits": {
            "maxTransitions": limits.max_transitions,
            "maxRunDurationMs": limits.max_run_duration_ms,
            "maxAgentTimeMs": limits.max_agent_time_ms,
            "maxModelCost": limits.max_model_cost,
            "currency": limits.currency,
        },
        "planHash": _serialize_lock(graph.plan_lock),
        "reproOracle": _serialize_lock(graph.repro_lock),
        "webhook": workflow.webhook and _serialize_webhook(workflow.webhook),
        "nodes": [_serialize_node(node, workflow.document) for node in graph.nodes],
        "edges": list(map(_serialize_edge, graph.edges)),
        "project": workflow.project and serialize_project(workflow.project, graph),
        "shortestRun": _serialize_shortest_run(graph),
        "longestRun": {
            "attempts": upper_bounds.attempts,
            "agentCalls": upper_bounds.agent_calls,
            "workMs": upper_bounds.work_ms,
            "durationMs": upper_bounds.duration_ms,
        },
    }


def _serialize_shortest_run(graph: Graph) -> Json | None:
    try:
        run = BudgetAnalyzer(graph).find_shortest_run()
    except SearchLimitError:
        return {"undecided": True}
    if run is None:
        return None
    path = [entry.step for entry in run.walk]
    agent_call_count = sum(len(graph.nodes_by_id[step].members) for step in path)
    return {
        "path": path,
        "trace": run.trace,
        "attempts": len(path),
        "transitions": sum(run.state.edge_counts),
        "agentCalls": agent_call_count if graph.plane == "runtime" else None,
    }


def _serialize_node(node: Node, document: Document) -> Json:
    fields = {
        "id": node.id,
        "kind": node.kind,
        "label": node.label,
        "instructions": node.instructions,
        "outcomes": list(node.outcomes),
        "maxAttempts": node.max_attempts,
        "requiredEvidence": list(map(_serialize_requirement, node.evidence)),
        "requiresPlanHash": node.requires_plan,
    }
    if node.retry:
        return fields | {
            "maxTransitions": node.max_transitions,
            "autoResumeLimit": node.retry.escalate_after,
            "area": node.area,
        }
    fields |= {
        "description": node.description,
        "aliases": document.get(*node.key_path, "aliases") or [],
        "repositories": dict(node.repositories),
        "timeoutMs": node.timeout_ms,
    }
    if node.runs_agents:
        join = {"strategy": node.panel.strategy, "minimumPassed": node.panel.minimum_passed}
        return fields | {
            "agent": node.agent,
            "members": list(node.members),
            "model": serialize_selector(node.model),
            "tools": serialize_tools(node.tools),
            "secrets": serialize_secrets(node.secrets),
            "safeSpeculation": node.safe_speculation,
            "allowedAgents": list(node.panel.pool),
            "minimum": node.panel.minimum,
            "target": node.panel.target,
            "maximum": node.panel.maximum,
            "distinctBy": list(node.panel.distinct_by),
            "maxWriteRepositories": node.panel.max_write_repositories,
            "maxParallel": node.panel.max_parallel,
            "maxAttemptsPerAssignment": node.panel.max_member_attempts,
            "join": join | {"cancelRemaining": node.panel.cancel_remaining},
        }
    if node.kind == "gate":
        return fields | {
            "gate": node.gate,
            "expect": "fail" if node.expects_failure else "pass",
            "secrets": serialize_secrets(node.secrets),
        }
    return fields | {"signal": node.signal} if node.kind == "wait" else fields


def _serialize_requirement(requirement: Requirement) -> Json:
    quorum = requirement.quorum
    return {
        "key": requirement.key,
        "kind": requirement.kind,
        "minimum": requirement.minimum,
        "reusable": requirement.reusable,
        "signalOnly": requirement.is_signal_only,
        "producers": quorum
        and {
            "minimum": quorum.minimum,
            "eligible": list(quorum.eligible),
            "degradedMinimum": quorum.degraded_minimum,
        },
    }


def _serialize_edge(edge: Edge) -> Json:
    return {
        "source": edge.source,
        "outcome": edge.outcome,
        "target": edge.target,
        "terminalStatus": edge.terminal_status,
        "maxTransitions": edge.limit,
        "back": edge.is_back_edge,
    }


def _serialize_lock(lock: EvidenceLock | None) -> Json | None:
    return {"step": lock.step, "evidenceKey": lock.key} if lock else None


def _serialize_webhook(webhook: Webhook) -> Json:
    return {
        "source": webhook.source,
        "project": webhook.project,
        **webhook.start_on.to_json(),
        "subject": webhook.subject,
        "onConflict": webhook.on_conflict if webhook.subject else None,
        "cancelOn": webhook.cancel_on and webhook.cancel_on.to_json(),
        "schedule": webhook.schedule and webhook.schedule.to_json(),
        "delivery": webhook.delivery,
        "ttlMs": webhook.ttl_ms,
        "promptTemplate": webhook.prompt_template,
        "secretFrom": _get_secret_origin(webhook.secret),
        "signalSecretFrom": _get_secret_origin(webhook.signal_secret),
        "secretEnv": _get_variable_name(webhook.secret),
        "signalSecretEnv": _get_variable_name(webhook.signal_secret),
        "previousSecretEnv": _get_variable_name(webhook.previous_secret),
        "previousSignalSecretEnv": _get_variable_name(webhook.previous_signal_secret),
    }


def _get_secret_origin(secret: SecretSource | None) -> str | None:
    if secret is None:
        return None
    return "environment" if secret.variable else "definition"


def _get_variable_name(secret: SecretSource | None) -> str | None:
    if secret is None or secret.variable is None:
        return None
    # The field may contain a pasted secret instead of a variable name.
    return secret.variable if is_variable_name(secret.variable) else "[redacted]"
