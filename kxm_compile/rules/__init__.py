"""Load rules: the checks beyond the schema that a definition must pass. One module per family.

Each error produces one finding: a rule skips conditions that follow from another rule's finding or
that depend on an invalid file.
"""

from __future__ import annotations

from kxm_compile.diagnostics.findings import Finding
from kxm_compile.model.project import Project
from kxm_compile.model.workflow import Workflow
from kxm_compile.rules import (
    agents,
    aliases,
    evidence,
    gates,
    locks,
    models,
    panels,
    paths,
    repositories,
    scopes,
    transitions,
    triggers,
)
from kxm_compile.schema_validation.error_limit import limit_findings

__all__ = ["check_project", "check_workflow"]

_SHARED_RULES = (
    transitions.check_transitions,
    paths.check_paths,
    evidence.check_evidence,
    locks.check_locks,
)
_WORKFLOW_RULES = {
    "hub": (*_SHARED_RULES, triggers.check_triggers),
    "runtime": (
        *_SHARED_RULES,
        agents.check_agents,
        gates.check_gate_steps,
        panels.check_panel_bounds,
        scopes.check_step_scopes,
        models.check_step_models,
        aliases.check_alias_uses,
    ),
}
_PROJECT_RULES = (
    repositories.check_repositories,
    gates.check_gate_registry,
    scopes.check_agent_scopes,
    models.check_model_references,
)


def check_workflow(workflow: Workflow, *, check_paths: bool = True) -> list[Finding]:
    """Return the findings for `workflow`. Rules that need a project are skipped if it has none.

    Unset `check_paths` to skip the path rules, which report only warnings on the hub.
    """
    rules = _WORKFLOW_RULES[workflow.graph.plane]
    findings = (
        finding
        for rule in rules
        if check_paths or rule is not paths.check_paths
        for finding in rule(workflow)
    )
    return limit_findings(findings, workflow.document.locate_value(*workflow.graph.key_path))


def check_project(project: Project) -> list[Finding]:
    """Return the findings for all files of `project` except its workflows."""
    return [finding for rule in _PROJECT_RULES for finding in rule(project)]
