"""Compares the project files that a workflow refers to."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from kxm_compile.diff import canonical
from kxm_compile.diff.fields import FieldComparer, Subject
from kxm_compile.diff.matching import Side
from kxm_compile.diff.results import Change
from kxm_compile.model.aliases import AliasResolver
from kxm_compile.model.graph import Node
from kxm_compile.model.project import (
    GATES_FILE,
    HARNESSES_FILE,
    PROJECT_FILE,
    ROUTES_FILE,
    AgentDefinition,
    Model,
    Project,
    Role,
)

# These are compared by the parts that the workflow uses. Any other file is compared whole.
_PARTIALLY_USED_FILES = (
    *(PROJECT_FILE, GATES_FILE, HARNESSES_FILE, ROUTES_FILE),
    *(".kxm/agents/", ".kxm/roles/", ".kxm/models/"),
)


def get_gate_fields(side: Side, node: Node) -> Any:
    """Return the definition of the gate that `node` runs, or None if it is not known."""
    project = side.workflow.project
    registry = project.documents.get(GATES_FILE) if project else None
    gate = registry.get("gates", node.gate) if registry and node.gate else None
    # `cwd` has only one valid value.
    return gate and {key: value for key, value in gate.items() if key != "cwd"}


def compare_references(comparer: FieldComparer, old: Side, new: Side) -> Iterator[Change]:
    """Yield the changes to the agents, roles, models, harnesses and settings that `new` uses."""
    old_project, new_project = old.workflow.project, new.workflow.project
    if not (old_project and new_project) or old_project is new_project:
        return
    old_agents = {old.get_new_id("agent", name): item for name, item in old_project.agents.items()}
    roles: dict[str, Role] = {}
    for name in _list_agent_ids(new):
        old_agent, agent = old_agents.get(name), new_project.agents.get(name)
        if old_agent and agent:
            yield from _compare_agent(comparer, old, old_agent, new, agent)
        role = new_project.get_role(name)
        while role and role.id not in roles:
            roles[role.id] = role
            role = new_project.roles.get(str(role.document.get("extends")))
    for name, role in roles.items():
        if old_role := old_project.roles.get(name):
            yield from _compare_role(comparer, f"role `{name}`", old, old_role, new, role)
    old_models = {old.get_new_id("model", name): item for name, item in old_project.models.items()}
    models = _collect_models(new_project, list(roles.values()))
    for model in models:
        if old_model := old_models.get(model.id):
            yield from comparer.compare_fields(
                Subject("model", f"model `{model.id}`"),
                canonical.build_model_fields(old, old_project, old_model),
                canonical.build_model_fields(new, new_project, model),
            )
    for name in sorted({model.harness for model in models}):
        harnesses = _get_harness_fields(old_project, name), _get_harness_fields(new_project, name)
        yield from comparer.compare_fields(Subject("harness", f"harness `{name}`"), *harnesses)
    yield from _compare_settings(comparer, old_project, new_project)
    # Two different workflows of one project can be compared too.
    is_edited = old_project.get_file_data(PROJECT_FILE) != new_project.get_file_data(PROJECT_FILE)
    was_default = _is_default_workflow(old, old_project)
    if is_edited and _is_default_workflow(new, new_project) and not was_default:
        message = f"`{new.graph.id}` is now the project's default workflow"
        yield Change("trigger_changed", "weakens", new.graph.id, message, field="defaultWorkflow")


def _compare_agent(
    comparer: FieldComparer,
    old: Side,
    old_agent: AgentDefinition,
    new: Side,
    agent: AgentDefinition,
) -> Iterator[Change]:
    assert old.workflow.project
    assert new.workflow.project
    old_role = old.workflow.project.get_role(old_agent.id)
    role = new.workflow.project.get_role(agent.id)
    repository_ids = [*old_agent.repositories, *agent.repositories]
    for change in comparer.compare_fields(
        Subject("agent", f"agent `{agent.id}`"),
        canonical.build_agent_fields(old_agent, repository_ids),
        canonical.build_agent_fields(agent, repository_ids),
    ):
        if change.field == "role" and old_role and role:
            # What the two roles grant decides the effect, not their names.
            yield change._replace(kind="agent_changed", effect="neutral")
            yield from _compare_role(
                comparer, f"the role of `{agent.id}`", old, old_role, new, role
            )
        else:
            yield change


def _compare_role(
    comparer: FieldComparer, description: str, old: Side, old_role: Role, new: Side, role: Role
) -> Iterator[Change]:
    old_fields = canonical.build_role_fields(old, old_role)
    fields = canonical.build_role_fields(new, role)
    # The change to `roster` covers an added or removed route.
    old_fields["routes"] = fields["routes"] | old_fields["routes"]
    fields["routes"] = old_fields["routes"] | fields["routes"]
    yield from comparer.compare_fields(Subject("role", description), old_fields, fields)


def _list_agent_ids(side: Side) -> list[str]:
    names = [name for node in side.graph.nodes for name in (*node.members, *node.panel.pool)]
    return list(dict.fromkeys([*names, side.graph.coordinator]))


def _collect_models(project: Project, roles: list[Role]) -> list[Model]:
    """Return the models on the rosters of `roles`, and their fallbacks."""
    names = (entry.route for role in roles for entry in role.roster)
    models = list(
        filter(None, map(project.models.get, map(project.model_aliases.resolve_id, names)))
    )
    selectors = [selector for model in models for selector in model.fallbacks]
    models += [match for selector in selectors for match in project.select_models(selector)]
    return list({model.id: model for model in models}.values())


def _get_harness_fields(project: Project, name: str) -> Any:
    registry = project.documents.get(HARNESSES_FILE)
    harness = registry.get("harnesses", name) if registry else None
    return harness and {"output": "text"} | harness


def _compare_settings(comparer: FieldComparer, old: Project, new: Project) -> Iterator[Change]:
    yield from comparer.compare_fields(
        Subject("project", "the project"),
        canonical.build_settings_fields(old, old.get_file_data(PROJECT_FILE)),
        canonical.build_settings_fields(new, new.get_file_data(PROJECT_FILE)),
    )
    for path in sorted({*old.documents, *new.documents}):
        if not path.startswith(_PARTIALLY_USED_FILES):
            yield from comparer.compare_fields(
                Subject("file", f"`{path}`"),
                canonical.build_file_fields(path, old.get_file_data(path)),
                canonical.build_file_fields(path, new.get_file_data(path)),
            )


def _is_default_workflow(side: Side, project: Project) -> bool:
    assert project.settings
    aliases = {side.graph.id: side.workflow.document.get("aliases") or ()}
    name = project.settings.default_workflow
    return AliasResolver("workflow", aliases).resolve_id(name) == side.graph.id
