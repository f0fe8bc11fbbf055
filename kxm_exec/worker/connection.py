"""A worker's connection to the hub, which retries through outages and restarts."""

from __future__ import annotations

import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from kxm_compile.base.errors import KxmError
from kxm_exec.client import Agent, Event, EventStream, HubError, Unreachable
from kxm_exec.client.hub import is_transient
from kxm_exec.client.registration import Registration
from kxm_exec.client.retry import Clock, RequestRetryPolicy
from kxm_exec.worker.secrets import SecretFilter
from kxm_exec.worker.settings import WorkerSettings
from kxm_exec.worker.state_store import WorkerStateStore

T = TypeVar("T")
LogWriter = Callable[[str], None]

NAME_CONFLICT_TIMEOUT_SECONDS = 45
"""Longer than a lease, so a command that used the worker's name and crashed has expired."""
_RECONNECT_DELAY_SECONDS = 0.1


class WorkerStopped(Exception):
    """The worker was stopped while it waited for the hub."""


def is_fatal(error: KxmError) -> bool:
    """Return whether `error` rejects the worker itself, and not only one request."""
    is_unauthorized = isinstance(error, HubError) and error.status == 401
    return is_unauthorized or error.code == "duplicate_agent_name"


class HubConnection:
    """Thread-safe. The agent key survives a hub restart, so a running harness can continue."""

    def __init__(
        self,
        settings: WorkerSettings,
        state_store: WorkerStateStore,
        secrets: SecretFilter,
        stop_event: threading.Event,
        write_log: LogWriter,
        on_key_revoked: Callable[[], None],
    ) -> None:
        self._settings = settings
        self._state_store = state_store
        self._secrets = secrets
        self._stop_event = stop_event
        self._write_log = write_log
        self._on_key_revoked = on_key_revoked
        self._worker_id = state_store.load_worker_id()
        self._registration = Registration(self._register_agent)
        self._retry_policy = RequestRetryPolicy(
            self._is_retryable, clock=Clock(sleep=self._sleep), on_retry=self._report_outage
        )
        self._stream: EventStream | None = None
        self._has_registered = self._is_hub_down = False
        self._name_conflict_deadline: float | None = None
        self._lock = threading.Lock()
        self.outage_count = 0

    def call_as_agent(self, action: Callable[[Agent], T]) -> T:
        """Return `action(agent)`, retrying through outages. `action` must be idempotent.

        Raises `HubError` for a permanent error, and `WorkerStopped` if the worker stops first.
        """
        result = self._retry_policy.call_with_retry(
            lambda: self._registration.call_as_agent(action)
        )
        self._update_hub_status(is_down=False, log_line="reconnected to the hub")
        return result

    def stream_events(self, on_event: Callable[[Event], None]) -> None:
        """Pass each event to `on_event` until the worker stops. A stream starts with `ready`."""
        while not self._stop_event.is_set():
            with self.call_as_agent(Agent.events) as stream, suppress(Unreachable, ValueError):
                self._stream = stream
                if self._stop_event.is_set():  # `interrupt_stream` ran before the stream opened.
                    return
                for event in stream:
                    on_event(event)
            self._stop_event.wait(_RECONNECT_DELAY_SECONDS)

    def interrupt_stream(self) -> None:
        """Make `stream_events` return. The stop event must already be set."""
        if self._stream:
            self._stream.interrupt()

    def close(self) -> None:
        """Deregister the agent."""
        self._registration.close()

    def _register_agent(self, previous_agent: Agent | None) -> Agent:
        settings = self._settings
        hub = replace(settings.hub, retry_seconds=0)  # `_retry_policy` can be interrupted.
        if previous_agent:
            self._on_key_revoked()
        elif stored_agent := self._state_store.load_agent(hub):
            # After a crash the name is still online, and only its key can release it immediately.
            with suppress(HubError):
                stored_agent.leave()
        try:
            agent = Agent.register(
                hub,
                settings.name,
                settings.project,
                purpose=settings.purpose,
                model=settings.models[0],
                host=socket.gethostname()[:64],
                worker_id=self._worker_id,
            )
        except HubError as error:
            if error.code == "duplicate_agent_name" and self._has_registered:
                self._record_name_conflict()
            raise
        self._secrets.add_names(agent.secret_env_names)
        self._state_store.save_agent(agent)
        self._has_registered, self._name_conflict_deadline = True, None
        return agent

    def _record_name_conflict(self) -> None:
        if self._name_conflict_deadline is None:
            self._name_conflict_deadline = time.monotonic() + NAME_CONFLICT_TIMEOUT_SECONDS

    def _is_retryable(self, error: BaseException) -> bool:
        if isinstance(error, HubError) and self._has_registered:
            # While the hub restarts, a command may take this name, or a proxy may respond.
            if error.code == "duplicate_agent_name":
                deadline = self._name_conflict_deadline
                return deadline is None or time.monotonic() < deadline
            if error.code == "unexpected_answer":
                return error.status != 401
        return is_transient(error)

    def _sleep(self, seconds: float) -> None:
        if self._stop_event.wait(seconds):
            raise WorkerStopped

    def _report_outage(self, error: BaseException) -> None:
        self._update_hub_status(is_down=True, log_line=f"{error}; retrying until the hub responds")

    def _update_hub_status(self, *, is_down: bool, log_line: str) -> None:
        with self._lock:
            has_changed = is_down != self._is_hub_down
            self._is_hub_down = is_down
            if has_changed and is_down:
                self.outage_count += 1
        if has_changed and not self._stop_event.is_set():
            self._write_log(log_line)
