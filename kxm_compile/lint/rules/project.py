"""Reports agents and gates that load but cannot run as the workflow specifies."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache

from kxm_compile.base.formatting import format_list
from kxm_compile.diagnostics.findings import Finding, build_note, build_warning
from kxm_compile.model.graph import ModelSelector, Node
from kxm_compile.model.project import GATES_FILE, ROUTES_FILE, AgentDefinition, Project
from kxm_compile.model.workflow import Workflow
from kxm_compile.rules.commands import find_destructive_command
from kxm_compile.rules.common import locate_pool_member

_UNENFORCED_SETTINGS = {
    "network": ("host", "agent processes have the user's network access"),
    "executor": ("local", "every agent runs on this machine"),
}


def check_steps(workflow: Workflow) -> Iterator[Finding]:
    """Yield warnings for reserved gates and for agents without a route."""
    project, document = workflow.project, workflow.document
    if project is None:
        return
    for node in workflow.graph.nodes:
        for name in dict.fromkeys(node.members):
            if agent := project.agents.get(name):
                yield from _check_agent_route(workflow, project, node, agent)
        gate = (project.gates or {}).get(node.gate or "") if node.kind == "gate" else None
        if gate and gate.kind == "reserved" and (registry := project.documents[GATES_FILE]):
            yield build_warning(
                "gate_reserved",
                f"`{gate.id}` is reserved and runs nothing in `{node.id}`, "
                "so `kxm run` rejects this workflow",
                document.locate_value(*node.key_path, "gate"),
                help="set its `kind` to `command`",
                related=(registry.locate_value("gates", gate.id, "kind", label="declared here"),),
                step=node.id,
            )


def _check_agent_route(
    workflow: Workflow, project: Project, node: Node, agent: AgentDefinition
) -> Iterator[Finding]:
    if agent.role in project.roles and not _is_route_missing(
        project, agent.id, node.model, agent.can_write(node)
    ):
        return
    if missing_route := project.diagnose_missing_route(agent, node):
        pool = node.panel.pool
        pool_index = pool.index(agent.id) if agent.id in pool else len(pool)
        yield build_warning(
            missing_route.code,
            f"agent `{agent.id}` cannot run in `{node.id}`: {missing_route.reason}",
            locate_pool_member(workflow.document, node, pool_index),
            help=missing_route.hint,
            related=(agent.document.locate_value("role", label="the agent"),),
            step=node.id,
        )


@lru_cache(maxsize=256)
def _is_route_missing(
    project: Project, agent_id: str, selector: ModelSelector | None, requires_write: bool
) -> bool:
    """Return whether the agent has no eligible route although its files are valid."""
    role = project.get_role(agent_id)
    is_routes_file_invalid = ROUTES_FILE in project.documents and not project.documents[ROUTES_FILE]
    if (
        is_routes_file_invalid
        or role is None
        or len(project.get_roster(agent_id)) < len(role.roster)
    ):
        return False  # The invalid or missing file has its own finding.
    return not project.get_eligible_routes(agent_id, selector, requires_write)


def check_project_files(project: Project) -> Iterator[Finding]:
    """Yield findings for unenforced agent settings and destructive gate commands."""
    agents = list(filter(None, project.agents.values()))
    for field, (effective_value, reason) in _UNENFORCED_SETTINGS.items():
        enforced_values = (None, effective_value)
        affected_agents = [
            agent for agent in agents if agent.document.get(field) not in enforced_values
        ]
        if affected_agents:
            yield build_note(
                "setting_not_enforced",
                f"`{field}` is not enforced for "
                f"{format_list(agent.id for agent in affected_agents)}: {reason}",
                affected_agents[0].document.locate_key(field),
                help="to enforce it, start the run in a container or on a restricted host",
            )
    if registry := project.documents.get(GATES_FILE):
        for gate in (project.gates or {}).values():
            if command := find_destructive_command(gate.argv):
                yield build_warning(
                    "gate_discards_work",
                    f"gate `{gate.id}` runs `{command}`, which can discard the agents' changes",
                    registry.locate_key("gates", gate.id, "argv"),
                    help="use a command that does not modify the checkout",
                )
