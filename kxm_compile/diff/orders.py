"""The kind of change that each field produces, and the order that decides its effect.

A field without a rule has no order, so any change to it weakens: a reviewer has to judge it.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from math import inf
from typing import Any, NamedTuple

from kxm_compile.diff.canonical import ALL_TOOLS
from kxm_compile.diff.results import Effect

Order = Callable[[Any, Any], Effect]
"""Returns the effect of replacing the first value with the second. An absent value is None."""


def _build_rank_order(get_rank: Callable[[Any], float]) -> Order:
    """Return the order in which a higher rank is more permissive."""

    def get_effect(old: Any, new: Any) -> Effect:
        if get_rank(old) == get_rank(new):
            return "neutral"
        return "weakens" if get_rank(new) > get_rank(old) else "strengthens"

    return get_effect


def _build_enum_order(*values: str | None) -> Order:
    """Return the order of `values`, from least to most permissive. Any other value is unordered."""
    rank_order = _build_rank_order(values.index)
    return lambda old, new: rank_order(old, new) if old in values and new in values else "weakens"


def _compare_grants(old: Any, new: Any) -> Effect:
    if ALL_TOOLS in (old, new):
        return "weakens" if new == ALL_TOOLS else "strengthens"
    return "strengthens" if set(new or ()) < set(old or ()) else "weakens"


def _compare_restrictions(old: Any, new: Any) -> Effect:
    return "strengthens" if set(new or ()) > set(old or ()) else "weakens"


def _compare_unordered(_old: Any, _new: Any) -> Effect:
    return "weakens"


def _compare_neutral(_old: Any, _new: Any) -> Effect:
    return "neutral"


def _compare_optional_grant(_old: Any, new: Any) -> Effect:
    return "weakens" if new else "strengthens"


def _compare_optional_restriction(old: Any, _new: Any) -> Effect:
    return "weakens" if old else "strengthens"


def _compare_presets(_old: Any, new: Any) -> Effect:
    return "strengthens" if new == "read-only" else "weakens"


_MAXIMUM = _build_rank_order(lambda value: inf if value is None else value)
_MINIMUM = _build_rank_order(lambda value: -(value or 0))
_ACCESS = _build_enum_order(None, "none", "read", "write")
_NETWORK = _build_enum_order("none", "provider-only", "restricted", "host")
_STRATEGY = _build_rank_order(lambda name: {"all": 0, "first-success": 2}.get(name, 1))
_SNAPSHOT = _build_enum_order("tracked-only", "ask", "bounded")


class FieldRule(NamedTuple):
    kind: str
    order: Order = _compare_unordered
    is_set: bool = False
    """Whether the order of a list's items is irrelevant."""
    is_text: bool = False
    """Whether the change is shown as a text diff."""
    is_filter: bool = False
    """Whether the value is a payload filter, which is compared whole."""


def _build_quorum_rules(prefix: str, minimum_key: str) -> dict[str, FieldRule]:
    return {
        prefix: FieldRule("quorum_changed", _compare_optional_restriction),
        f"{prefix}.{minimum_key}": FieldRule("quorum_changed", _MINIMUM),
        f"{prefix}.eligibleAgents": FieldRule("quorum_changed", _compare_grants, is_set=True),
        f"{prefix}.degradation": FieldRule("quorum_changed", _compare_optional_grant),
        f"{prefix}.degradation.{minimum_key}": FieldRule("quorum_changed", _MINIMUM),
    }


def _share_rule(rule: FieldRule, patterns: str) -> dict[str, FieldRule]:
    return dict.fromkeys(patterns.split(), rule)


# A pattern is the subject and a field path, where `*` matches any one name.
_RULES = {
    **_share_rule(
        FieldRule("instructions_changed", _compare_neutral, is_text=True),
        "*.instructions workflow.promptTemplate agent.purpose",
    ),
    **_share_rule(
        FieldRule("description_changed", _compare_neutral, is_text=True),
        "*.description step.label step.area project.name",
    ),
    **_share_rule(
        FieldRule("limit_changed", _MAXIMUM),
        "*.limits.* *.maxTransitions *.timeoutMs step.maxAttempts step.autoResumeLimit"
        " step.assignments.maximum step.assignments.maxParallel"
        " step.assignments.maxAttemptsPerAssignment step.assignments.maxWriteRepositories"
        " role.policy.fallback.maxSwitches workflow.ttlMs"
        " project.workspace.dirtySnapshot.maxUntrackedFileBytes"
        " project.workspace.dirtySnapshot.maxUntrackedTotalBytes",
    ),
    **_share_rule(FieldRule("limit_changed"), "workflow.limits.currency model.limits.*"),
    **_share_rule(
        FieldRule("permission_changed", _ACCESS),
        "step.repositories.* agent.repositories.* agent.defaultRepositoryAccess file.defaultAccess",
    ),
    "agent.network": FieldRule("permission_changed", _NETWORK),
    "role.permission": FieldRule("permission_changed", _build_enum_order("read-only", "edit")),
    "model.permissions": FieldRule("permission_changed", _compare_grants, is_set=True),
    "project.workspace.dirtySnapshot.untracked": FieldRule("permission_changed", _SNAPSHOT),
    "*.tools": FieldRule("tools_changed"),
    "*.tools.preset": FieldRule("tools_changed", _compare_presets),
    "*.tools.allow": FieldRule("tools_changed", _compare_grants, is_set=True),
    "*.tools.deny": FieldRule("tools_changed", _compare_restrictions, is_set=True),
    "*.secrets.*": FieldRule("secrets_changed", _compare_optional_grant),
    "*.secrets.*.as": FieldRule("secrets_changed", is_set=True),
    "*.secrets.*.required": FieldRule("secrets_changed", _compare_optional_restriction),
    **_share_rule(
        FieldRule("secrets_changed"),
        "workflow.secret workflow.secretEnv workflow.signalSecret",
    ),
    "workflow.signalSecretEnv": FieldRule("secrets_changed", _compare_optional_restriction),
    **_share_rule(
        FieldRule("secrets_changed", _compare_optional_grant),
        "workflow.previousSecretEnv workflow.previousSignalSecretEnv",
    ),
    "step.requiredEvidence": FieldRule("evidence_changed", _compare_restrictions, is_set=True),
    "step.requiredEvidence.*": FieldRule("evidence_changed", _compare_optional_restriction),
    "step.requiredEvidence.*.minimum": FieldRule("evidence_changed", _MINIMUM),
    "step.requiredEvidence.*.reusableAcrossAttempts": FieldRule(
        "evidence_changed", _compare_optional_grant
    ),
    **_build_quorum_rules("step.requiredEvidence.*.producerPolicy", "minimumProducers"),
    **_build_quorum_rules("step.evidencePolicies.*", "minProducers"),
    "step.evidencePolicies.*": FieldRule("evidence_changed", _compare_optional_restriction),
    **_share_rule(
        FieldRule("quorum_changed", _MINIMUM),
        "step.assignments.minimum step.assignments.target step.join.minimumPassed",
    ),
    "step.assignments.distinctBy": FieldRule("quorum_changed", _compare_restrictions, is_set=True),
    "step.join.strategy": FieldRule("quorum_changed", _STRATEGY),
    "step.join.cancelRemaining": FieldRule("quorum_changed", _compare_neutral),
    **_share_rule(
        FieldRule("lock_changed", _compare_optional_restriction),
        "workflow.planHash workflow.reproOracle step.requirePlanHash",
    ),
    **_share_rule(FieldRule("gate_command_changed"), "gate step.gate step.expect"),
    "gate.paths": FieldRule("gate_command_changed", _compare_restrictions, is_set=True),
    **_share_rule(
        FieldRule("agent_changed"),
        "agent step.agent step.assignments.allowedAgents workflow.coordinator workflow.target",
    ),
    **_share_rule(FieldRule("model_changed"), "model role step.model agent.role agent.effort"),
    **_share_rule(
        FieldRule("model_changed", is_set=True),
        "model.tags model.capabilities step.model.capabilities role.policy.fallback.onError",
    ),
    **_share_rule(FieldRule("harness_changed"), "harness model.harness project.defaultHarness"),
    **_share_rule(
        FieldRule("trigger_changed"),
        "workflow.id workflow.source workflow.project workflow.delivery"
        " workflow.subject workflow.onConflict workflow.cancelOn workflow.schedule step.signal",
    ),
    **_share_rule(
        FieldRule("trigger_changed", is_set=True), "workflow.event workflow.cancelOn.event"
    ),
    **_share_rule(
        FieldRule("trigger_changed", is_filter=True), "workflow.filter workflow.cancelOn.filter"
    ),
    "file.workspace.mode": FieldRule(
        "permission_changed", _build_enum_order("worktree", "in-place")
    ),
    "file.workspace.copy": FieldRule("permission_changed", _compare_grants, is_set=True),
}


@cache
def _get_patterns() -> list[tuple[list[str], FieldRule]]:
    """Return the split patterns, from most to least specific."""
    patterns = [(pattern.split("."), rule) for pattern, rule in _RULES.items()]
    return sorted(patterns, key=lambda item: (-len(item[0]), item[0].count("*")))


def find_rule(path: tuple[str, ...]) -> FieldRule:
    """Return the rule for a subject and field path. A nested field inherits only the kind."""
    for pattern, rule in _get_patterns():
        is_prefix = all(name in ("*", key) for name, key in zip(pattern, path, strict=False))
        if is_prefix and len(pattern) <= len(path):
            return rule if len(pattern) == len(path) else FieldRule(rule.kind)
    return FieldRule("setting_changed")
