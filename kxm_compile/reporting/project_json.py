"""Serializes the project files that a workflow uses, for `kxm compile`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from kxm_compile.diagnostics.document import Document
from kxm_compile.model.graph import Graph, ModelSelector, SecretGrant, ToolPolicy
from kxm_compile.model.project import (
    HARNESSES_FILE,
    AgentDefinition,
    Gate,
    Model,
    Project,
    ProjectSettings,
)

Json = dict[str, Any]


def serialize_project(project: Project, graph: Graph) -> Json:
    """Return the settings, and the gates, agents, roles, models and harnesses that `graph` uses."""
    agent_ids = {graph.coordinator}.union(*(node.members for node in graph.nodes))
    agents = [agent for agent in project.agents.values() if agent and agent.id in agent_ids]
    roles = filter(None, (project.get_role(agent.id) for agent in agents))
    models = _collect_models(project, agents)
    gate_ids = {node.gate for node in graph.nodes if node.kind == "gate"}
    gates = [gate for gate in (project.gates or {}).values() if gate.id in gate_ids]
    harness_names = {model.harness for model in models}
    harnesses = (project.get_file_data(HARNESSES_FILE) or {}).get("harnesses", {})
    return {
        "settings": project.settings and _serialize_settings(project.settings),
        "gates": {gate.id: _serialize_gate(gate) for gate in gates},
        "agents": {agent.id: _serialize_agent(agent) for agent in agents},
        "roles": {role.id: _get_fields(role.document) for role in roles},
        "models": {model.id: _serialize_model(project, model) for model in models},
        "harnesses": {name: harnesses.get(name) for name in sorted(harness_names)},
    }


def serialize_selector(selector: ModelSelector | None) -> Json | None:
    """Return a step's `model` with every key present, or None if it has none."""
    if selector is None:
        return None
    return {
        "profile": selector.profile,
        "tag": selector.tag,
        "capabilities": list(selector.capabilities),
        "provider": selector.provider,
        "model": selector.model,
    }


def serialize_tools(policy: ToolPolicy | None) -> Json | None:
    """Return a tool policy with every key present, or None if there is none."""
    if policy is None:
        return None
    allow = None if policy.allow is None else list(policy.allow)
    return {"preset": policy.preset, "allow": allow, "deny": list(policy.deny)}


def serialize_secrets(grants: Iterable[SecretGrant]) -> list[Json]:
    """Return the grants, which contain secret names but no values."""
    return [
        {"ref": grant.ref, "as": grant.variable, "required": grant.required} for grant in grants
    ]


def _collect_models(project: Project, agents: Iterable[AgentDefinition]) -> list[Model]:
    """Return the models on the agents' rosters and, transitively, their `fallbacks`."""
    pending = [route.model for agent in agents for route in project.get_roster(agent.id)]
    models: dict[str, Model] = {}
    while pending:
        model = pending.pop()
        if model.id not in models:
            models[model.id] = model
            for selector in model.fallbacks:
                pending += project.select_models(selector)
    return [models[model_id] for model_id in sorted(models)]


def _get_fields(document: Document) -> Json:
    """Return every field of a file, so that one added to its schema is never omitted."""
    return {key: value for key, value in sorted(document.data.items()) if key != "schema"}


def _serialize_settings(settings: ProjectSettings) -> Json:
    return {
        "id": settings.id,
        "defaultHarness": settings.default_harness,
        "repositories": {
            repository.id: {
                "role": "control" if repository.control else "member",
                "required": repository.required,
                "pathHint": repository.path,
            }
            for repository in settings.repositories.values()
        },
        "limits": {
            "maxConcurrentRuns": settings.max_concurrent_runs,
            "maxRunDurationMs": settings.max_run_duration_ms,
            "maxAgentTimeMs": settings.max_agent_time_ms,
            "agentStepTimeoutMs": settings.agent_step_timeout_ms,
        },
    }


def _serialize_gate(gate: Gate) -> Json:
    return {
        "kind": gate.kind,
        "argv": list(gate.argv),
        "timeoutMs": gate.timeout_ms,
        "paths": list(gate.paths),
    }


def _serialize_agent(agent: AgentDefinition) -> Json:
    fields = _get_fields(agent.document) | {
        "instructions": agent.instructions,
        "role": agent.role,
        "defaultRepositoryAccess": agent.default_access,
        "repositories": dict(agent.repositories),
        "tools": serialize_tools(agent.tools),
        "secrets": serialize_secrets(agent.secrets),
    }
    return dict(sorted(fields.items()))


def _serialize_model(project: Project, model: Model) -> Json:
    return _get_fields(model.document) | {"admitted": project.is_admitted(model)}
