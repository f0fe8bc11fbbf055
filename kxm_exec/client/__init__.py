"""A synchronous client for the hub. Records are the JSON objects that its routes return."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from kxm_exec.client.hub import Hub, HubError, Record
from kxm_exec.client.transport import Unreachable

if TYPE_CHECKING:
    from kxm_exec.client.agent import Agent
    from kxm_exec.client.events import Event, EventStream

__all__ = ["Agent", "Event", "EventStream", "Hub", "HubError", "Record", "Unreachable"]

# Imported on first use, because a sender such as `kxm gate signal` needs none of them.
_AGENT_MODULES = {"Agent": "agent", "Event": "events", "EventStream": "events"}


def __getattr__(name: str) -> Any:
    if name not in _AGENT_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_AGENT_MODULES[name]}"), name)
