"""Runs the load rules on a definition with schema errors, so that one pass reports every finding.

The invalid fields are removed and the remainder is lowered. A rule's finding is kept only if the
removal cannot have caused it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from kxm_compile.diagnostics.document import Document, KeyPath
from kxm_compile.diagnostics.findings import Finding

# After these errors, part of the definition has not been validated.
_UNRECOVERABLE_CODES = ("schema_identity_mismatch", "too_many_findings")
# The deepest collection that loses a field is `on`: definition, step list, step, `on`.
_REMOVAL_DEPTH = 4
# Values for missing required fields, keyed by the name of the format's step list.
_DEFINITION_PLACEHOLDERS = {
    "steps": {},
    "stages": dict.fromkeys(("id", "project", "target", "promptTemplate"), "?"),
}
_STEP_PLACEHOLDERS = {"steps": {"kind": "agent"}, "stages": {"instructions": "?"}}
_FIELDS_UNUSED_BY_RULES = frozenset(
    (
        *("description", "instructions", "label", "maxAttempts", "timeoutMs", "area"),
        *("autoResumeLimit", "source", "project", "event", "delivery", "ttlMs", "promptTemplate"),
    )
)
# These concern a single name, so other errors do not affect them.
_NAME_ERROR_CODES = frozenset(
    (
        *("transition_target_unknown", "step_id_duplicate", "agent_unknown", "gate_unknown"),
        *("assignment_agent_unknown", "repository_unknown", "coordinator_unknown"),
        *("oracle_stage_unknown", "plan_hash_stage_unknown", "producer_agent_unknown"),
    )
)
# These are reported at one step, but depend on the other steps.
_GRAPH_ERROR_CODES = frozenset(
    (
        *("step_unreachable", "step_cannot_terminate", "required_step_bypass"),
        *("verify_must_precede_ready", "workflow_cycle_unbounded", "run_cannot_complete"),
        *("mutation_missing_plan_hash", "plan_hash_missing"),
    )
)


def check_partial_document(
    document: Document,
    root_path: KeyPath,
    schema_errors: Sequence[Finding],
    check_rules: Callable[[Document], list[Finding]],
) -> list[Finding]:
    """Return the findings of `check_rules` for the valid part of the definition at `root_path`."""
    if any(error.code in _UNRECOVERABLE_CODES for error in schema_errors):
        return []
    steps_key = "stages" if root_path else "steps"
    invalid_paths = [
        _get_field_path(error.location.key_path[len(root_path) :], steps_key)
        for error in schema_errors
    ]
    definition = _copy_collections(document.get(*root_path), _REMOVAL_DEPTH)
    if not _remove_invalid_fields(definition, invalid_paths, steps_key):
        return []
    data = {root_path[0]: definition} if root_path else definition
    findings = check_rules(replace(document, data=data))
    if all(map(_is_unused_by_rules, invalid_paths)):
        return findings
    invalid_step_paths = {key_path[:2] for key_path in invalid_paths}

    def is_reliable(finding: Finding) -> bool:
        uses_default = finding.code == "coordinator_unknown" and "coordinator" not in definition
        if finding.code in _NAME_ERROR_CODES and not uses_default:
            return True
        step_path = finding.location.key_path[len(root_path) :][:2]
        is_in_valid_step = step_path[:1] == (steps_key,) and step_path not in invalid_step_paths
        return is_in_valid_step and finding.code not in _GRAPH_ERROR_CODES

    return list(filter(is_reliable, findings))


def _copy_collections(value: Any, depth: int) -> Any:
    """Return a copy of the outer `depth` levels of `value`, which shares the deeper levels."""
    if depth == 1 and isinstance(value, dict | list):
        return value.copy()
    if isinstance(value, dict):
        return {key: _copy_collections(item, depth - 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_copy_collections(item, depth - 1) for item in value]
    return value


def _get_field_path(key_path: KeyPath, steps_key: str) -> KeyPath:
    """Return the path of the definition field, step field or transition containing `key_path`."""
    if key_path[:1] != (steps_key,):
        return key_path[:1]
    return key_path[:4] if key_path[2:3] == ("on",) else key_path[:3]


def _is_unused_by_rules(key_path: KeyPath) -> bool:
    # An outcome under `on` can have the same name as a field.
    return bool(key_path) and key_path[-1] in _FIELDS_UNUSED_BY_RULES and "on" not in key_path


def _remove_invalid_fields(definition: Any, key_paths: Sequence[KeyPath], steps_key: str) -> bool:
    """Remove `key_paths` from `definition` in place, and fill in missing required fields.

    Return False if the steps cannot be identified.
    """
    steps = definition.get(steps_key) if isinstance(definition, dict) else None
    if not isinstance(steps, list) or (steps_key,) in key_paths:
        return False
    if not all(isinstance(step, dict) and isinstance(step.get("id"), str) for step in steps):
        return False
    document = Document("", "json", data=definition)
    for key_path in key_paths:
        if key_path[2:] in (("id",), ("aliases",)):
            return False
        parent = document.get(*key_path[:-1])
        if key_path and isinstance(parent, dict):
            parent.pop(key_path[-1], None)
    definition.update(_DEFINITION_PLACEHOLDERS[steps_key] | definition)
    for step in steps:
        step.update(_STEP_PLACEHOLDERS[steps_key] | step)
    return True
