"""An agent's registration and lease, for commands, the MCP server and workers."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from kxm_compile.base.errors import KxmError
from kxm_exec.client.agent import HEARTBEAT_INTERVAL_SECONDS, Agent
from kxm_exec.client.hub import HubError

T = TypeVar("T")

LEAVE_TIMEOUT_SECONDS = 2


class Registration:
    """Registers on first use, and again when the hub rejects the key. It is thread-safe."""

    def __init__(self, register_agent: Callable[[Agent | None], Agent]) -> None:
        """`register_agent` receives the previous identity, if there is one."""
        self._register_agent = register_agent
        self._agent: Agent | None = None
        self._lock = threading.Lock()
        self._closed = False

    def call_as_agent(self, action: Callable[[Agent], T]) -> T:
        """Return `action(agent)`. Raises the errors of `action` and of registration."""
        agent = self._get_agent()
        try:
            return action(agent)
        except HubError as error:
            if error.code != "invalid_agent_identity":
                raise
        return action(self._get_agent(stale_agent=agent))

    def close(self) -> None:
        """Deregister the agent. If the hub does not respond, the lease expires instead."""
        self._closed = True
        # Another thread may hold the lock while it retries a registration.
        if self._lock.acquire(timeout=LEAVE_TIMEOUT_SECONDS):
            self._lock.release()
        if agent := self._agent:
            hub = replace(agent.hub, timeout=LEAVE_TIMEOUT_SECONDS, retry_seconds=0)
            with suppress(KxmError):
                replace(agent, hub=hub).leave()

    def _get_agent(self, stale_agent: Agent | None = None) -> Agent:
        with self._lock:
            if self._closed:
                raise KxmError("session_closed", "this agent has left the hub")
            if self._agent is None or self._agent is stale_agent:
                self._agent = self._register_agent(self._agent)
            return self._agent


def run_heartbeats(send_heartbeat: Callable[[], object], stop: threading.Event) -> None:
    """Call `send_heartbeat` every `HEARTBEAT_INTERVAL_SECONDS` until `stop` is set."""
    while not stop.wait(HEARTBEAT_INTERVAL_SECONDS):
        send_heartbeat()
