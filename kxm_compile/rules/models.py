"""Checks that model selectors resolve and leave every agent at least one route."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

from kxm_compile.base.formatting import format_count, format_list, format_suggestion
from kxm_compile.diagnostics.document import Document, KeyPath
from kxm_compile.diagnostics.findings import Finding, build_error, has_errors
from kxm_compile.model.aliases import AliasUse
from kxm_compile.model.graph import ModelSelector, Node
from kxm_compile.model.project import Model, Project, Role
from kxm_compile.model.workflow import Workflow
from kxm_compile.rules.aliases import build_deprecated_alias_warning
from kxm_compile.rules.panels import has_ordered_bounds, locate_panel_bound

DIMENSIONS: Mapping[str, Callable[[Model], str]] = {
    "provider": lambda model: model.vendor,
    "model": lambda model: f"{model.vendor}/{model.name}",
    "profile": lambda model: model.id,
}
"""Maps each `distinctBy` value to the function that returns a model's comparison key."""


def check_step_models(workflow: Workflow) -> Iterator[Finding]:
    """Yield findings for each step's `model` and `distinctBy`. Yields none without a project."""
    document, project = workflow.document, workflow.project
    if not project:
        return
    for node in workflow.graph.nodes:
        findings: list[Finding] = []
        if node.model:
            findings += _check_selector(
                project, document, (*node.key_path, "model"), node.model, node.id
            )
            if node.runs_agents and not has_errors(findings):
                findings += _check_selected_routes(project, document, node)
        if node.panel.distinct_by and not has_errors(findings):
            findings += _check_model_diversity(project, document, node)
        yield from findings


def check_model_references(project: Project) -> Iterator[Finding]:
    """Yield findings for the model references in rosters and `fallbacks`."""
    for role in filter(None, project.roles.values()):
        yield from _check_roster(project, role)
    for model in filter(None, project.models.values()):
        for index, selector in enumerate(model.fallbacks):
            yield from _check_selector(project, model.document, ("fallbacks", index), selector)
    yield from _check_fallback_cycles(project)


def _check_roster(project: Project, role: Role) -> Iterator[Finding]:
    for index, entry in enumerate(role.roster):
        key_path = ("roster", index, "route")
        yield from _check_model_reference(
            "roster_model_unreadable", project, role.document, key_path, entry.route
        )


def _check_model_reference(
    code: str,
    project: Project,
    document: Document,
    key_path: KeyPath,
    name: str,
    step: str | None = None,
) -> Iterator[Finding]:
    resolved_id = project.model_aliases.resolve_id(name)
    if resolved_id not in project.models:
        yield build_error(
            code,
            f"unknown model `{name}`",
            document.locate_value(*key_path),
            help=format_suggestion(name, project.models) or f"add `.kxm/models/{name}.yaml`",
            step=step,
        )
    elif resolved_id != name:
        yield build_deprecated_alias_warning(
            document, AliasUse("model", name, resolved_id, key_path)
        )


def _check_selector(
    project: Project,
    document: Document,
    key_path: KeyPath,
    selector: ModelSelector,
    step: str | None = None,
) -> Iterator[Finding]:
    if name := selector.profile:
        yield from _check_model_reference(
            "model_profile_unknown", project, document, (*key_path, "profile"), name, step
        )
    # An invalid model file may contain the tag.
    elif selector.tag and all(project.models.values()) and not project.select_models(selector):
        tags = sorted({tag for model in project.models.values() if model for tag in model.tags})
        message, field = f"no model has the tag `{selector.tag}`", "tag"
        hint = format_suggestion(selector.tag, tags) or "add it to the `tags` of a model"
        if selector.tag in tags:
            message = f"no model tagged `{selector.tag}` has {format_list(selector.capabilities)}"
            field, hint = "capabilities", "require fewer `capabilities`, or add them to a model"
        location = document.locate_value(*key_path, field)
        yield build_error("model_tag_unresolved", message, location, help=hint, step=step)


def _has_valid_roster_files(project: Project, agent_id: str) -> bool:
    """Return whether the agent's file is valid, and its role and model files if it has a role."""
    agent = project.agents.get(agent_id)
    if not agent or not agent.role or agent.role not in project.roles:
        return agent is not None
    role = project.roles[agent.role]
    return role is not None and all(
        project.models.get(project.model_aliases.resolve_id(entry.route)) for entry in role.roster
    )


def _check_selected_routes(project: Project, document: Document, node: Node) -> Iterator[Finding]:
    pool = dict.fromkeys(node.panel.pool)
    unroutable_ids = [
        agent_id
        for agent_id in pool
        if _has_valid_roster_files(project, agent_id)
        and not project.get_roster(agent_id, node.model)
    ]
    if not unroutable_ids:
        return
    agent = project.agents[unroutable_ids[0]]
    assert agent
    role = project.roles.get(agent.role or "")
    routes = [route.model.id for route in project.get_roster(agent.id)]
    label = f"`{agent.id}` runs on {format_list(routes, 'or')}"
    yield build_error(
        "model_selector_incompatible",
        f"`model` matches no route of {format_list(unroutable_ids)}",
        document.locate_key(*node.key_path, "model"),
        help=f"select a model on the roster of `{role.id}`, or add one to that roster"
        if role
        else f"set the `role` of `{agent.id}` to one in `.kxm/roles/`: "
        "`model` only filters its roster",
        related=(role.document.locate_key("roster", label=label),) if role else (),
        step=node.id,
    )


def _check_model_diversity(project: Project, document: Document, node: Node) -> Iterator[Finding]:
    panel = node.panel
    if not has_ordered_bounds(panel) or not all(
        _has_valid_roster_files(project, agent) for agent in panel.pool
    ):
        return
    if node.model and not project.select_models(node.model):
        return
    models = [
        route.model for agent in panel.pool for route in project.get_roster(agent, node.model)
    ]
    for index, dimension in enumerate(panel.distinct_by):
        values = sorted(set(map(DIMENSIONS[dimension], models)))
        if len(values) < panel.target:
            yield build_error(
                "model_diversity_impossible",
                f"`{node.id}` requires {format_count(panel.target, f'distinct {dimension}')}, "
                f"but its agents' rosters have {'only ' if values else ''}{format_list(values)}",
                document.locate_value(*node.key_path, "assignments", "distinctBy", index),
                help=f"add a route with another {dimension} to a roster, "
                "or lower `assignments.target`",
                related=locate_panel_bound(
                    document, node, "target", "the number of members that must differ"
                ),
                step=node.id,
            )
            return


def _check_fallback_cycles(project: Project) -> Iterator[Finding]:
    models = {model.id: model for model in project.models.values() if model}
    index_by_arc = {
        (model.id, project.model_aliases.resolve_id(selector.profile)): index
        for model in models.values()
        for index, selector in enumerate(model.fallbacks)
        if selector.profile
    }
    if not index_by_arc:
        return
    import networkx as nx

    fallbacks: nx.DiGraph[str] = nx.DiGraph(list(index_by_arc))
    for component in sorted(map(sorted, nx.strongly_connected_components(fallbacks))):
        if len(component) > 1 or fallbacks.has_edge(component[0], component[0]):
            cycle = nx.find_cycle(fallbacks.subgraph(component), component[0])
            names = [source for source, _ in (*cycle, cycle[0])]
            yield build_error(
                "model_fallback_cycle",
                f"fallbacks form a cycle: `{' -> '.join(names)}`",
                models[names[-2]].document.locate_value(
                    "fallbacks", index_by_arc[cycle[-1]], "profile"
                ),
                help="remove one of these fallbacks",
            )
