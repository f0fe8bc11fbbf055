"""Assigns a model and a harness to each slot of a panel."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from kxm_compile.base.formatting import format_list
from kxm_compile.model.fallback import find_route_error
from kxm_compile.model.graph import Node, ToolPolicy
from kxm_compile.model.project import HARNESSES_FILE, AgentDefinition, Project, Route
from kxm_compile.rules.models import DIMENSIONS
from kxm_exec.harness import Harness, build_harnesses, format_unknown_harness

MAX_SEARCH_STEPS = 100_000


class PanelMember(NamedTuple):
    agent: AgentDefinition
    route: Route
    harness: Harness
    tools: ToolPolicy | None
    can_write: bool

    def can_price_in(self, currency: str) -> bool:
        """Return whether the harness's cost is in `currency`. Vendors' programs report USD."""
        return currency == "USD" or self.harness.output_format not in ("claude", "pi")


class RouteAssignment(NamedTuple):
    members: list[PanelMember]
    """In slot order. Incomplete if there are errors."""
    errors: list[str]


def assign_routes(project: Project, node: Node) -> RouteAssignment:
    """Return the first assignment, in roster order, that satisfies the step's `distinctBy`."""
    agents, candidates, errors = [], [], []
    for agent in filter(None, (project.agents[agent_id] for agent_id in node.members)):
        if missing_route := project.diagnose_missing_route(agent, node):
            errors.append(f"agent `{agent.id}` has no route: {missing_route.reason}")
            continue
        agents.append(agent)
        candidates.append(project.get_eligible_routes(agent.id, node.model, agent.can_write(node)))
    assignments = islice(_search_assignments(candidates, node), MAX_SEARCH_STEPS)
    selected = next((routes for routes in assignments if len(routes) == len(agents)), None)
    if selected is None:
        dimensions = format_list(node.panel.distinct_by)
        errors.append(f"the admitted routes cannot give each member its own {dimensions}")
        return RouteAssignment([], errors)
    members = []
    for agent, route in zip(agents, selected, strict=True):
        member, member_errors = _build_member(project, node, agent, route)
        errors += member_errors
        if member:
            members.append(member)
    return RouteAssignment(members, errors)


def reassign_route(
    project: Project, node: Node, members: Sequence[PanelMember], index: int, route: Route
) -> PanelMember | str:
    """Return `members[index]` on `route`, or the reason that the panel does not allow that."""
    agent = members[index].agent
    if error := find_route_error(project, agent, node, route.model):
        return error
    other_routes = [member.route for member in (*members[:index], *members[index + 1 :])]
    if _has_conflict(route, other_routes, node):
        return f"another member has the same {format_list(node.panel.distinct_by, 'or')}"
    member, errors = _build_member(project, node, agent, route)
    return member if member and not errors else errors[0]


def _build_member(
    project: Project, node: Node, agent: AgentDefinition, route: Route
) -> tuple[PanelMember | None, list[str]]:
    harnesses = build_harnesses(project.get_file_data(HARNESSES_FILE))
    harness = harnesses.get(route.model.harness)
    if harness is None:
        return None, [format_unknown_harness(route.model.harness, harnesses)]
    tools, can_write = agent.get_tool_policy(node), agent.can_write(node)
    errors = harness.find_capability_errors(writes=can_write, policy=tools)
    return PanelMember(agent, route, harness, tools, can_write), list(errors)


def _has_conflict(route: Route, other_routes: Sequence[Route], node: Node) -> bool:
    return any(
        DIMENSIONS[dimension](route.model) == DIMENSIONS[dimension](other.model)
        for dimension in node.panel.distinct_by
        for other in other_routes
    )


def _search_assignments(
    candidates: Sequence[Sequence[Route]], node: Node, assigned: tuple[Route, ...] = ()
) -> Iterator[tuple[Route, ...]]:
    """Yield each partial assignment that satisfies `distinctBy`, depth first."""
    yield assigned
    if len(assigned) == len(candidates):
        return
    for route in candidates[len(assigned)]:
        if not _has_conflict(route, assigned, node):
            yield from _search_assignments(candidates, node, (*assigned, route))
