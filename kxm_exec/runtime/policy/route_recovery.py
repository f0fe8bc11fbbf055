"""The part of `get_next_command` that switches routes or retries after a harness fails."""

from __future__ import annotations

from collections.abc import Sequence

from kxm_compile.base.errors import KxmError
from kxm_compile.base.formatting import format_suggestion
from kxm_compile.model.fallback import get_fallback_policy, list_fallback_routes
from kxm_compile.model.graph import Node
from kxm_compile.model.project import RUNTIME_FILE, Project, Route
from kxm_exec.base.units import format_duration
from kxm_exec.runtime.journal.events import RetryScheduled, RouteSwitched, StatusChanged
from kxm_exec.runtime.policy.commands import Command, RecordEvents, SwitchRoute
from kxm_exec.runtime.policy.execution_history import ExecutionHistory
from kxm_exec.runtime.policy.panel_slots import PanelSlot, get_panel_slots
from kxm_exec.runtime.policy.route_assignment import PanelMember, assign_routes, reassign_route

TRANSIENT_ERROR_CLASSES = ("rate_limit", "transport", "provider_unavailable")
DEFAULT_MAX_RETRIES = 3
DEFAULT_INITIAL_DELAY_MS = 2000
BACKOFF_FACTOR = 4
MAX_DELAY_MS = 3_600_000
OPERATOR_REASON = "operator"


def get_panel_members(history: ExecutionHistory) -> list[PanelMember]:
    """Return the members of the current step, on the routes that earlier switches selected."""
    members = assign_routes(history.project, history.node).members
    attempt = history.journal.current_attempt
    for switch in (*history.inherited_switches, *history.journal.route_switches):
        is_current = any(switch is own_switch for own_switch in attempt.route_switches)
        for index, member in enumerate(members):
            if is_current:
                applies = index == switch.slot_index
            else:
                applies = (member.agent.role, member.route.model.id) == (
                    switch.role,
                    switch.from_route,
                )
            model = history.project.models.get(switch.to_route)
            if applies and model:
                route = Route(model, switch.effort)
                members[index] = _try_route(history, members, index, route) or member
    return members


def list_fallback_members(project: Project, node: Node) -> list[PanelMember]:
    """Return the members of `node` on each route that their roles' policies could switch to."""
    members, errors = assign_routes(project, node)
    fallback_members: list[PanelMember] = []
    for index, member in enumerate([] if errors else members):
        role = project.get_role(member.agent.id)
        assert role
        policy = get_fallback_policy(role)
        if not (policy.error_classes and policy.max_switches):
            continue
        for route in list_fallback_routes(project, member.agent, node, member.route):
            result = reassign_route(project, node, members, index, route)
            if route.model is not member.route.model and not isinstance(result, str):
                fallback_members.append(result)
    return fallback_members


def get_recovery_command(
    history: ExecutionHistory, failed_slots: Sequence[PanelSlot], now_ms: int
) -> Command | None:
    """Return a route switch or a scheduled retry for `failed_slots`, or None if neither applies."""
    slots = [slot for slot in failed_slots if _can_repeat_call(history, slot)]
    members = get_panel_members(history)
    for slot in slots:
        if switch := _select_fallback(history, members, slot):
            return SwitchRoute(switch)
    transient_slots = [slot for slot in slots if _get_error_class(slot) in TRANSIENT_ERROR_CLASSES]
    settings = (history.project.get_file_data(RUNTIME_FILE) or {}).get("retry") or {}
    max_retries = int(settings.get("maxRetries", DEFAULT_MAX_RETRIES))
    retry_count = history.journal.current_attempt.retry_count
    if not transient_slots or retry_count >= max_retries:
        return None
    initial_delay_ms = int(settings.get("initialDelayMs", DEFAULT_INITIAL_DELAY_MS))
    delay_ms = min(initial_delay_ms * BACKOFF_FACTOR**retry_count, MAX_DELAY_MS)
    errors = ", ".join(f"`{slot.agent}` had {_get_error_class(slot)}" for slot in transient_slots)
    detail = f"{errors}; retry {retry_count + 1} of {max_retries} in {format_duration(delay_ms)}"
    retry = RetryScheduled([slot.slot_index for slot in transient_slots], now_ms + delay_ms)
    return RecordEvents([retry, StatusChanged("queued", "retry_backoff", detail)])


def build_operator_switches(history: ExecutionHistory, route_id: str) -> list[RouteSwitched]:
    """Return the switches that move the unfinished slots to `route_id`. Raises `route_invalid`."""
    project, node = history.project, history.node
    model = project.models.get(project.model_aliases.resolve_id(route_id))
    if not node.runs_agents:
        raise _build_route_error(route_id, f"`{node.id}` runs no agent")
    if model is None:
        hint = format_suggestion(route_id, project.models)
        raise _build_route_error(route_id, f"the run's definition has no such model; {hint}")
    slots = get_panel_slots(node, history.journal.current_attempt)
    failed_slots = [slot for slot in slots if slot.state == "harness_failed"]
    members, switches = get_panel_members(history), []
    for slot in failed_slots or [slot for slot in slots if slot.state != "finished"]:
        member = members[slot.slot_index]
        efforts = {route.model.id: route.effort for route in project.get_roster(member.agent.id)}
        route = Route(model, efforts.get(model.id) or member.route.effort)
        result = reassign_route(project, node, members, slot.slot_index, route)
        if isinstance(result, str):
            raise _build_route_error(route_id, result)
        members[slot.slot_index] = result
        switches.append(_build_switch(slot, member, route, OPERATOR_REASON))
    return switches


def _can_repeat_call(history: ExecutionHistory, slot: PanelSlot) -> bool:
    """A writer is called again only if its edits can be undone, or if it made none."""
    workspace, node = history.journal.workspace, history.node
    if not node.has_write_access or (workspace and workspace.is_worktree):
        return True
    return bool(slot.last_call and slot.last_call.changed_paths == {})


def _select_fallback(
    history: ExecutionHistory, members: Sequence[PanelMember], slot: PanelSlot
) -> RouteSwitched | None:
    project, node, member = history.project, history.node, members[slot.slot_index]
    role, error_class = project.get_role(member.agent.id), _get_error_class(slot)
    assert role
    switches = [
        switch
        for switch in history.journal.current_attempt.route_switches
        if switch.slot_index == slot.slot_index and switch.reason != OPERATOR_REASON
    ]
    if not get_fallback_policy(role).allows_switch(error_class, len(switches)):
        return None
    first_route = assign_routes(project, node).members[slot.slot_index].route
    routes = list_fallback_routes(project, member.agent, node, first_route)
    route_ids = [route.model.id for route in routes]
    if member.route.model.id in route_ids:
        routes = routes[route_ids.index(member.route.model.id) + 1 :]
    for candidate in routes:
        route = Route(candidate.model, candidate.effort or member.route.effort)
        if _try_route(history, members, slot.slot_index, route):
            return _build_switch(slot, member, route, error_class)
    return None


def _try_route(
    history: ExecutionHistory, members: Sequence[PanelMember], index: int, route: Route
) -> PanelMember | None:
    result = reassign_route(history.project, history.node, members, index, route)
    return None if isinstance(result, str) else result


def _build_switch(slot: PanelSlot, member: PanelMember, route: Route, reason: str) -> RouteSwitched:
    assert member.agent.role
    from_route, to_route = member.route.model.id, route.model.id
    return RouteSwitched(
        slot.slot_index, slot.agent, member.agent.role, from_route, to_route, reason, route.effort
    )


def _get_error_class(slot: PanelSlot) -> str:
    return (slot.last_call.error_class if slot.last_call else None) or "unknown"


def _build_route_error(route_id: str, cause: str) -> KxmError:
    return KxmError("route_invalid", f"--route `{route_id}` cannot be used: {cause}")
