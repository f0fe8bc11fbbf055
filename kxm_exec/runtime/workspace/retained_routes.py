"""The route switches that later runs inherit, for roles with `revert: never`.

A role's switches are dropped when its file changes.
"""

from __future__ import annotations

import json
from hashlib import sha256
from pathlib import Path

from kxm_compile.base.errors import KxmError
from kxm_compile.base.files import write_atomic
from kxm_compile.model.fallback import get_fallback_policy
from kxm_compile.model.project import Project, Role
from kxm_exec.runtime.journal.events import RouteSwitched
from kxm_exec.runtime.journal.serialization import decode_event, encode_event


def retain_switch(state_path: Path, project: Project, switch: RouteSwitched) -> None:
    """Store `switch` for later runs if its role has `revert: never`. Raises `store_damaged`."""
    role = project.roles[switch.role]
    if not (role and get_fallback_policy(role).outlasts_run):
        return
    path = _get_path(state_path, role)
    switches_by_route = {stored.from_route: stored for stored in _read_switches(path)}
    # A switch that continues an earlier one replaces it, so a switch back leaves none.
    original_routes = [
        route for route, stored in switches_by_route.items() if stored.to_route == switch.from_route
    ]
    for route in original_routes or [switch.from_route]:
        switches_by_route[route] = switch._replace(from_route=route)
    entries = [
        encode_event(0, stored)
        for stored in switches_by_route.values()
        if stored.from_route != stored.to_route
    ]
    write_atomic(path, json.dumps(entries).encode(), durable=True)


def read_retained_switches(state_path: Path, project: Project) -> list[RouteSwitched]:
    """Return the switches that a new run inherits, oldest first. Raises `store_damaged`."""
    return [
        switch
        for role in project.roles.values()
        if role and get_fallback_policy(role).outlasts_run
        for switch in _read_switches(_get_path(state_path, role))
    ]


def format_retained_switch(switch: RouteSwitched) -> str:
    """Return the note for a run that inherits `switch`."""
    return (
        f"role `{switch.role}` uses `{switch.to_route}` instead of `{switch.from_route}`, because"
        " an earlier run switched under `revert: never`; editing the role resets that"
    )


def _get_path(state_path: Path, role: Role) -> Path:
    digest = sha256(json.dumps(role.document.data, sort_keys=True).encode()).hexdigest()
    return state_path / "routes" / f"{role.id}-{digest[:16]}.json"


def _read_switches(path: Path) -> list[RouteSwitched]:
    if not path.exists():
        return []
    try:
        events = [decode_event(entry)[1] for entry in json.loads(path.read_bytes())]
    except (ValueError, LookupError, TypeError):
        message = f"{path} is damaged; delete it, which resets the role's route"
        raise KxmError("store_damaged", message) from None
    return [event for event in events if isinstance(event, RouteSwitched)]
