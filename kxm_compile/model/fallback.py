"""A role's fallback policy, and the routes that an agent can fall back to."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from kxm_compile.model.graph import Node
from kxm_compile.model.project import AgentDefinition, Model, Project, Role, Route

_ALL_ERROR_CLASSES = ("rate_limit", "transport", "provider_unavailable", "context_overflow")


class FallbackPolicy(NamedTuple):
    """The defaults apply to a model's `fallbacks` in a role without `policy.fallback`."""

    error_classes: Collection[str] = _ALL_ERROR_CLASSES
    max_switches: int = 1
    outlasts_run: bool = False
    """Whether later runs keep a switched route too, under `revert: never`."""

    def allows_switch(self, error_class: str | None, switch_count: int) -> bool:
        """Return whether `error_class` switches the route, after `switch_count` switches."""
        effective_class = "rate_limit" if error_class == "quota" else error_class
        return effective_class in self.error_classes and switch_count < self.max_switches


def get_fallback_policy(role: Role) -> FallbackPolicy:
    """Return the role's `policy.fallback`, or the default."""
    fields: dict[str, Any] | None = role.document.get("policy", "fallback")
    if fields is None:
        return FallbackPolicy()
    is_permanent = fields.get("revert") == "never"
    return FallbackPolicy(
        fields.get("onError", ()), int(fields.get("maxSwitches", 1)), is_permanent
    )


def list_fallback_routes(
    project: Project, agent: AgentDefinition, node: Node, first_route: Route
) -> list[Route]:
    """Return the usable routes of the agent's fallback chain, in order and without duplicates.

    Each route of the roster, then of the roster of `extends`, is followed by its model's
    `fallbacks`. Without `policy.fallback`, only the `fallbacks` of `first_route` count.
    """
    role = project.get_role(agent.id)
    assert role
    has_policy = role.document.get("policy", "fallback") is not None
    roster_routes = list(_list_roster_routes(project, role)) if has_policy else [first_route]
    excluded_vendors = _list_critic_vendors(project, role)
    routes_by_id: dict[str, Route] = {}
    for route in roster_routes:
        routes_by_id.setdefault(route.model.id, route)
        for selector in route.model.fallbacks:
            for model in project.select_models(selector):
                routes_by_id.setdefault(model.id, Route(model, None))
    return [
        route
        for route in routes_by_id.values()
        if find_route_error(project, agent, node, route.model) is None
        and (route.model.vendor not in excluded_vendors or route.model is first_route.model)
    ]


def find_route_error(
    project: Project, agent: AgentDefinition, node: Node, model: Model
) -> str | None:
    """Return why `agent` may not use `model` in `node`, or None if it may."""
    if not project.is_admitted(model):
        return "it is not admitted, by its `status` and `routes.yaml`"
    if agent.can_write(node) and "edit" not in model.permissions:
        return f"`{node.id}` writes, and the model has no `edit` permission"
    if node.model and model not in project.select_models(node.model):
        return f"it does not match the `model` of `{node.id}`"
    return None


def _list_roster_routes(project: Project, role: Role) -> Iterator[Route]:
    parent_role = project.roles.get(str(role.document.get("extends")))
    for entry in (*role.roster, *(parent_role.roster if parent_role else ())):
        if model := project.models.get(project.model_aliases.resolve_id(entry.route)):
            yield Route(model, entry.effort)


def _list_critic_vendors(project: Project, role: Role) -> set[str]:
    """Return the vendors that `vendorIndependenceRequired` excludes: each reviewer's first."""
    if not role.document.get("policy", "vendorIndependenceRequired"):
        return set()
    vendors = set()
    for other_role in filter(None, project.roles.values()):
        if other_role is not role and other_role.document.get("purpose").startswith("reviewer"):
            models = (route.model for route in _list_roster_routes(project, other_role))
            if model := next(filter(project.is_admitted, models), None):
                vendors.add(model.vendor)
    return vendors
