"""Checks that referenced agents exist and that a step's primary agent is in its pool."""

from __future__ import annotations

from collections.abc import Iterator

from kxm_compile.base.formatting import find_closest_match, format_suggestion
from kxm_compile.diagnostics.document import Document, Location
from kxm_compile.diagnostics.findings import Finding, build_error
from kxm_compile.model.graph import Node
from kxm_compile.model.project import Project
from kxm_compile.model.workflow import Workflow
from kxm_compile.rules.common import locate_pool_member


def check_agents(workflow: Workflow) -> Iterator[Finding]:
    """Yield an error for each unknown agent and each `agent` missing from `allowedAgents`."""
    graph, document, project = workflow.graph, workflow.document, workflow.project
    if project and graph.coordinator not in project.agents:
        yield _build_unknown_coordinator_error(project, document, graph.coordinator)
    for node in graph.nodes:
        unknown_agent_errors = (
            list(_check_agent_references(project, document, node)) if project else []
        )
        yield from unknown_agent_errors or _check_primary_agent(document, node)


def build_unknown_agent_error(
    code: str, project: Project, name: str, location: Location, step: str | None = None
) -> Finding:
    """Return the error `code` for the unknown agent `name`, with a suggestion."""
    hint = format_suggestion(name, project.agents)
    if not find_closest_match(name, project.agents):
        hint = ", or ".join(filter(None, [f"add `.kxm/agents/{name}.yaml`", hint]))
    return build_error(code, f"unknown agent `{name}`", location, help=hint, step=step)


def _build_unknown_coordinator_error(project: Project, document: Document, name: str) -> Finding:
    if document.get("coordinator"):
        return build_unknown_agent_error(
            "coordinator_unknown", project, name, document.locate_value("coordinator")
        )
    return build_error(
        "coordinator_unknown",
        f"`coordinator` is not set, and the default agent `{name}` does not exist",
        document.locate_key("schema"),
        help=f"set `coordinator` to one of the project's agents, or add `.kxm/agents/{name}.yaml`",
    )


def _check_agent_references(project: Project, document: Document, node: Node) -> Iterator[Finding]:
    primary_agent = node.agent if node.runs_agents else None
    if primary_agent and primary_agent not in project.agents:
        location = document.locate_value(*node.key_path, "agent")
        yield build_unknown_agent_error("agent_unknown", project, primary_agent, location, node.id)
    for pool_index, name in enumerate(node.panel.pool):
        if name != primary_agent and name not in project.agents:
            location = locate_pool_member(document, node, pool_index)
            yield build_unknown_agent_error(
                "assignment_agent_unknown", project, name, location, node.id
            )


def _check_primary_agent(document: Document, node: Node) -> Iterator[Finding]:
    # Compares the source names: aliases are not resolved for this check.
    step = document.get(*node.key_path)
    agent, pool = step.get("agent"), step.get("assignments", {}).get("allowedAgents")
    if agent and pool and agent not in pool:
        pool_path = (*node.key_path, "assignments", "allowedAgents")
        is_alias_mismatch = node.agent in node.panel.pool
        yield build_error(
            "primary_agent_ineligible",
            f"`{agent}` is the `agent` of step `{node.id}` but is not in its `allowedAgents`",
            document.locate_value(*node.key_path, "agent"),
            help=f"use `{node.agent}` in both `agent` and `allowedAgents`"
            if is_alias_mismatch
            else f"add `{agent}` to `allowedAgents`, or set `agent` to one of its entries",
            related=(document.locate_key(*pool_path, label="the step's agent pool"),),
            step=node.id,
        )
