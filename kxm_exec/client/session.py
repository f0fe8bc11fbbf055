"""Manages the agent identity that a command or the MCP server uses."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Self, TypeVar

from kxm_compile.base.errors import KxmError, UsageError
from kxm_exec.client.agent import Agent
from kxm_exec.client.hub import Hub
from kxm_exec.client.registration import Registration, run_heartbeats

T = TypeVar("T")


def get_inherited_agent(environment: Mapping[str, str] = os.environ) -> Agent | None:
    """Return the agent of the worker that started this process, or None outside a worker."""
    agent_id = environment.get("KXM_AGENT_ID", "").strip()
    key = environment.get("KXM_AGENT_KEY", "").strip()
    if not (agent_id and key):
        return None
    return Agent(
        Hub.from_environment(environment), agent_id, key, environment.get("KXM_MESSAGE_ID")
    )


class AgentSession:
    """Uses the worker's agent if there is one. Otherwise registers, and deregisters on close."""

    def __init__(self, environment: Mapping[str, str] = os.environ) -> None:
        self.hub = Hub.from_environment(environment)
        self.name = environment.get("KXM_AGENT_NAME") or f"cli-{os.getpid()}"
        self.project = environment.get("KXM_PROJECT") or Path.cwd().name
        self._inherited_agent = get_inherited_agent(environment)
        self._registration = Registration(self._register_agent)
        self._closed = threading.Event()
        if not (self._inherited_agent or self.hub.token):
            message = "set KXM_AUTH_TOKEN to the project's token, and KXM_PROJECT to its name"
            raise UsageError("project_token_missing", message)

    def call_as_agent(self, action: Callable[[Agent], T]) -> T:
        """Return `action(agent)`, registering again if the hub rejects the agent's key."""
        return (
            action(self._inherited_agent)
            if self._inherited_agent
            else self._registration.call_as_agent(action)
        )

    def start_heartbeats(self) -> None:
        """Register and send heartbeats until closed, so that the agent stays online."""
        if not self._inherited_agent:
            threading.Thread(target=self._maintain_lease, daemon=True).start()

    def close(self) -> None:
        """Stop the heartbeats, and deregister an agent that this session registered."""
        self._closed.set()
        self._registration.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _register_agent(self, _previous_agent: Agent | None) -> Agent:
        return Agent.register(self.hub, self.name, self.project)

    def _maintain_lease(self) -> None:
        self._send_heartbeat()
        run_heartbeats(self._send_heartbeat, self._closed)

    def _send_heartbeat(self) -> None:
        with suppress(KxmError):  # The next tool call reports the error.
            self.call_as_agent(Agent.heartbeat)
