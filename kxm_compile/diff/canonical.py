"""The canonical form of a definition: its fields with defaults applied and aliases resolved.

Each form starts from the source data, so a field that is added to a schema is always compared.
A field whose default is inherited is an `Inherited` value.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kxm_compile.base.hub_text import normalize_evidence_key
from kxm_compile.diff.matching import Side
from kxm_compile.model.graph import EvidenceLock, Node, Requirement, SecretGrant, ToolPolicy
from kxm_compile.model.project import RUNTIME_FILE, AgentDefinition, Model, Project, Role
from kxm_compile.schema_validation.registry import load_schema

Fields = dict[str, Any]
ALL_TOOLS = "every tool"


@dataclass(frozen=True, slots=True)
class Inherited:
    """A default that follows another field. Two are not compared, since that field is."""

    value: Any


def build_workflow_fields(side: Side) -> Fields:
    """Return the fields of the workflow, except its steps."""
    graph, raw = side.graph, side.get_source(side.graph)
    locks = {
        "planHash": _build_lock(side, graph.plan_lock),
        "reproOracle": _build_lock(side, graph.repro_lock),
    }
    if side.workflow.webhook:
        fields = _omit_keys(_select_hub_fields("definition", raw), "stages", "requirePlanHash")
        schedule = raw.get("schedule")
        return fields | locks | {"schedule": schedule and {"timeZone": "UTC"} | schedule}
    limits = {"maxTransitions": Inherited(graph.limits.max_transitions), "currency": "USD"}
    return {
        **_omit_keys(raw, "steps", "requirePlanHash"),
        **locks,
        "coordinator": side.get_new_id("agent", graph.coordinator),
        "limits": limits | raw.get("limits", {}),
    }


def build_step_fields(side: Side, node: Node) -> Fields:
    """Return the fields of a step or a stage, except its transitions' targets and its gate."""
    raw = side.get_source(node)
    common = {"maxAttempts": node.max_attempts, "requirePlanHash": node.requires_plan}
    if node.retry:
        policies = {
            normalize_evidence_key(key): _build_policy(policy, policy.get("eligibleAgents", ()))
            for key, policy in raw.get("evidencePolicies", {}).items()
        }
        return {
            **_omit_keys(_select_hub_fields("stage", raw), "id", "on"),
            **common,
            "label": node.label,
            "requiredEvidence": sorted(requirement.key for requirement in node.evidence),
            "evidencePolicies": policies,
        }
    agents = side.list_agents(node)
    return {
        **_omit_keys(raw, "id", "on"),
        **common,
        **_build_panel_fields(side, node),
        "agent": node.agent and side.get_new_id("agent", node.agent),
        "expect": raw.get("expect", "pass"),
        "model": _build_selector(side, raw.get("model")),
        "repositories": {
            name: level for name, level in node.repositories.items() if level != "none"
        },
        "requiredEvidence": {item.key: _build_requirement(side, item) for item in node.evidence},
        "secrets": _build_secrets(node.secrets),
        "timeoutMs": _get_timeout(side, node),
        "tools": _build_tools(node.tools)
        if node.tools
        else Inherited(_build_tools(agents[0].tools if agents else None)),
    }


def build_agent_fields(agent: AgentDefinition, repository_ids: Iterable[str]) -> Fields:
    """Return the fields of `agent`, with its access to each of `repository_ids`."""
    return _omit_keys(agent.document.data) | {
        "defaultRepositoryAccess": agent.default_access,
        "repositories": {
            name: agent.repositories.get(name) or Inherited(agent.default_access)
            for name in repository_ids
        },
        "secrets": _build_secrets(agent.secrets),
        "tools": _build_tools(agent.tools),
    }


def build_role_fields(side: Side, role: Role) -> Fields:
    """Return the fields of `role`. `roster` has the order, and `routes` each entry's settings."""
    raw = role.document.data
    routes = [(_resolve_model_id(side, entry["route"]), entry) for entry in raw["roster"]]
    policy = raw.get("policy", {})
    fallback = {"maxSwitches": 1, "revert": "next_run"} | policy.get("fallback", {})
    settings: dict[str, list[Fields]] = {}
    for name, entry in routes:
        settings.setdefault(name, []).append(_omit_keys(entry, "route"))
    return _omit_keys(raw, "id") | {
        "roster": [name for name, _ in routes],
        "routes": {
            name: entries[0] if len(entries) == 1 else entries for name, entries in settings.items()
        },
        "policy": policy | {"fallback": fallback},
    }


def build_model_fields(side: Side, project: Project, model: Model) -> Fields:
    """Return the fields of `model`. `admitted` combines its `status` and `routes.yaml`."""
    fallbacks = (match for selector in model.fallbacks for match in project.select_models(selector))
    return _omit_keys(model.document.data, "id", "status") | {
        "admitted": project.is_admitted(model),
        "fallbacks": [side.get_new_id("model", fallback.id) for fallback in fallbacks],
    }


def build_file_fields(path: str, data: Mapping[str, Any] | None) -> Fields:
    """Return the fields of the project file at `path`, which has no aliases to resolve."""
    fields = _omit_keys(data or {})
    if path == RUNTIME_FILE:
        fields["workspace"] = {"mode": "worktree"} | (fields.get("workspace") or {})
    return fields


def build_settings_fields(project: Project, data: Mapping[str, Any]) -> Fields:
    """Return the fields of `project.yaml`, except `defaultWorkflow`."""
    settings = project.settings
    assert settings
    limits = {
        "maxConcurrentRuns": Inherited(settings.max_concurrent_runs),
        "agentStepTimeoutMs": settings.agent_step_timeout_ms,
    }
    return _omit_keys(data, "defaultWorkflow") | {
        "defaultHarness": settings.default_harness,
        "limits": limits | data.get("limits", {}),
        "repositories": {entry["id"]: {"required": True} | entry for entry in data["repositories"]},
    }


def _omit_keys(data: Mapping[str, Any], *keys: str) -> Fields:
    return {key: value for key, value in data.items() if key not in ("schema", "aliases", *keys)}


def _select_hub_fields(definition_name: str, data: Mapping[str, Any]) -> Fields:
    """Return the schema's fields. The hub ignores any other, and it could contain a secret."""
    properties = load_schema("hub")["$defs"][definition_name]["properties"]
    return {name: data.get(name, schema.get("default")) for name, schema in properties.items()}


def _build_lock(side: Side, lock: EvidenceLock | None) -> Fields | None:
    if lock is None:
        return None
    return {"stageId": side.get_new_id("step", lock.step), "evidenceKey": lock.key}


def _build_panel_fields(side: Side, node: Node) -> Fields:
    raw, panel = side.get_source(node), node.panel
    assignments = raw.get("assignments", {})
    pool = [side.get_new_id("agent", name) for name in panel.pool]
    assignment_defaults = {
        "minimum": panel.minimum,
        "maxAttemptsPerAssignment": panel.max_member_attempts,
        "target": Inherited(panel.target),
        "maximum": Inherited(panel.maximum),
        "maxParallel": Inherited(panel.max_parallel),
    }
    join_defaults = {"strategy": panel.strategy, "minimumPassed": Inherited(panel.minimum)}
    return {
        "assignments": {
            **assignment_defaults,
            **assignments,
            "allowedAgents": pool if "allowedAgents" in assignments else Inherited(pool),
        },
        "join": join_defaults | raw.get("join", {}),
    }


def _build_requirement(side: Side, requirement: Requirement) -> Fields:
    raw = side.workflow.document.get(*requirement.key_path)
    fields = _omit_keys(raw, "key") | {"minimum": requirement.minimum}
    if requirement.quorum:
        eligible = [side.get_new_id("agent", name) for name in requirement.quorum.eligible]
        fields["producerPolicy"] = _build_policy(raw["producerPolicy"], eligible)
    return fields


def _build_policy(raw: Mapping[str, Any], eligible: Sequence[str]) -> Fields:
    # `acceptedStatuses` has only one valid value.
    fields = _omit_keys(raw, "acceptedStatuses")
    return fields | {"eligibleAgents": sorted(eligible)} if eligible else fields


def _build_selector(side: Side, raw: Mapping[str, Any] | None) -> Fields | None:
    if raw and "profile" in raw:
        return {**raw, "profile": _resolve_model_id(side, raw["profile"])}
    return dict(raw) if raw else None


def _resolve_model_id(side: Side, name: str) -> str:
    project = side.workflow.project
    return side.get_new_id("model", project.model_aliases.resolve_id(name) if project else name)


def _build_secrets(grants: Iterable[SecretGrant]) -> Fields:
    secrets: Fields = {}
    for grant in grants:
        entry = secrets.setdefault(grant.ref, {"as": [], "required": False})
        entry["as"] += [grant.variable] if grant.variable else []
        entry["required"] |= grant.required
    return secrets


def _build_tools(policy: ToolPolicy | None) -> Fields:
    policy = policy or ToolPolicy()
    allow = ALL_TOOLS if policy.allow is None else sorted(policy.allow)
    return {"preset": policy.preset, "allow": allow, "deny": sorted(policy.deny)}


def _get_timeout(side: Side, node: Node) -> int | Inherited | None:
    project = side.workflow.project
    if node.timeout_ms is not None:
        return node.timeout_ms
    if project and project.settings and node.runs_agents:
        return Inherited(project.settings.agent_step_timeout_ms)
    gate = (project.gates or {}).get(node.gate or "") if project else None
    return Inherited(gate.timeout_ms if gate else None)
