"""The worker's main loop, which renews its leases and starts a thread for each turn."""

from __future__ import annotations

import math
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress

from kxm_compile.base.errors import KxmError
from kxm_exec.client import Agent, Event, HubError, Record
from kxm_exec.client.agent import HEARTBEAT_INTERVAL_SECONDS
from kxm_exec.client.registration import LEAVE_TIMEOUT_SECONDS
from kxm_exec.worker.connection import HubConnection, LogWriter, WorkerStopped, is_fatal
from kxm_exec.worker.message_handler import MessageHandler
from kxm_exec.worker.secrets import SecretFilter
from kxm_exec.worker.settings import WorkerSettings
from kxm_exec.worker.state_store import WorkerStateStore
from kxm_exec.worker.turn import MessageProgress, Turn, TurnRunner
from kxm_exec.worker.workspaces import RunWorkspaces, WorkspaceError

RENEWAL_INTERVAL_SECONDS = 5.0
"""A renewal also finds new and cancelled messages, because a proxy may buffer the events."""
RENEWAL_TIMEOUT_SECONDS = 20.0
"""Leaves time to terminate a harness before its 30-second lease expires."""
CLEANUP_INTERVAL_SECONDS = 600
_MAX_DEFERRED_MESSAGES = 1000
_POLL_INTERVAL_SECONDS = 0.5


class Worker:
    """One member of a pool. Raises `KxmError` if the repository cannot have worktrees."""

    def __init__(
        self, settings: WorkerSettings, state_store: WorkerStateStore, write_log: LogWriter
    ) -> None:
        self._secrets = secrets = SecretFilter(settings.hub.token, write_log)
        self._settings, self._state_store = settings, state_store
        self._write_log: LogWriter = lambda line: write_log(secrets.mask_text(line))
        self._stop_event, self._wake_event = threading.Event(), threading.Event()
        self._connection = HubConnection(
            settings, state_store, secrets, self._stop_event, self._write_log, self._stop_turns
        )
        self.workspaces = RunWorkspaces(settings, has_in_place_runs=state_store.has_entries("task"))
        turn_runner = TurnRunner(settings, state_store, secrets, self.workspaces)
        self._handler = MessageHandler(
            settings, state_store, turn_runner, self._connection, self._write_log
        )
        self._fatal_error: KxmError | None = None
        # Only the main loop changes these two, and both are keyed by message id.
        self._progress_by_message: dict[str, MessageProgress] = {}
        self._active_turns: dict[str, tuple[Turn, Future[None]]] = {}
        self._takeover_deadline = math.inf
        """The `time.monotonic()` value after which another worker may soon have the messages."""

    def run(self, on_online: Callable[[Agent], object]) -> None:
        """Serve until `stop` is called. An interrupted message stays open for any worker.

        Raises `HubError`, after the harnesses have ended, if the hub rejects the worker.
        """
        if self._state_store.terminate_orphans():
            self._write_log("terminated a harness that an earlier worker left running")
        if self._settings.fresh_start:
            self._state_store.delete_entries("conversation")
        threads: list[threading.Thread] = []
        executor = ThreadPoolExecutor(self._settings.concurrency)
        try:
            with suppress(WorkerStopped):
                on_online(self._connection.call_as_agent(lambda agent: agent))
                for task in (self._stream_events, self._enforce_deadline, self._clean_up):
                    threads.append(
                        threading.Thread(target=self._run_background_task, args=[task], daemon=True)
                    )
                    threads[-1].start()
                while not self._stop_event.is_set():
                    self._dispatch_messages(executor)
        finally:
            self.stop()
            # Deregistration lets other workers take the messages, so the harnesses must end first.
            executor.shutdown()
            # A request that reached the hub after deregistration would register the name again.
            self._connection.interrupt_stream()
            for thread in threads:
                thread.join(LEAVE_TIMEOUT_SECONDS)
            self._connection.close()
        if self._fatal_error:
            raise self._fatal_error

    def run_until_signaled(self, on_online: Callable[[Agent], object]) -> None:
        """Like `run`, but stop on SIGTERM, SIGINT or SIGHUP. Call it from the main thread."""
        for signal_number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            if signal.getsignal(signal_number) != signal.SIG_IGN:
                signal.signal(signal_number, lambda *_: self.stop())
        # A handler that interrupted the thread that waits on these events could deadlock.
        with ThreadPoolExecutor(1) as pool:
            future = pool.submit(self.run, on_online)
            # Handlers run only in this thread, which a signal to another thread does not wake.
            while not future.done():
                wait([future], _POLL_INTERVAL_SECONDS)
            future.result()

    def stop(self) -> None:
        """Terminate the current turns and make `run` return. Any thread may call this."""
        self._stop_event.set()
        self._wake_event.set()
        self._stop_turns()

    def _stop_turns(self) -> None:
        for turn, _ in self._active_turns.copy().values():
            turn.stop_event.set()

    def _dispatch_messages(self, executor: ThreadPoolExecutor) -> None:
        self._wake_event.clear()
        for message_id, (_, future) in list(self._active_turns.items()):
            if future.done():
                del self._active_turns[message_id]
                future.result()
        now = time.monotonic()
        due_times = {
            message_id: progress.next_attempt_time
            for message_id, progress in self._progress_by_message.items()
            if progress.next_attempt_time > now and message_id not in self._active_turns
        }
        response = self._connection.call_as_agent(
            lambda agent: self._renew_leases(agent, list(due_times))
        )
        self._secrets.add_names(response["secretEnvNames"])
        for message_id in response["cancelledMessageIds"]:
            turn, _ = self._active_turns[message_id]
            turn.stop_event.set()
        for message_id in response["closedMessageIds"]:
            del self._progress_by_message[message_id]
        for lease in response["leases"]:
            self._start_turn(executor, lease)
        if not self._stop_event.is_set():
            delay_seconds = min(due_times.values(), default=math.inf) - time.monotonic()
            self._wake_event.wait(min(delay_seconds, RENEWAL_INTERVAL_SECONDS))

    def _renew_leases(self, agent: Agent, deferred_ids: list[str]) -> Record:
        start_time = time.monotonic()
        released = {
            message_id: progress
            for message_id, progress in self._progress_by_message.items()
            if progress.should_release and message_id not in self._active_turns
        }
        response = agent.renew_leases(
            self._settings.concurrency - len(self._active_turns),
            active_ids=list(self._active_turns),
            deferred_ids=deferred_ids[-_MAX_DEFERRED_MESSAGES:],
            released_ids=list(released),
        )
        for progress in released.values():
            progress.should_release = False
        # A worker that is alone lets its turns continue through an outage of any length.
        is_alone = response["workerCount"] == 1
        self._takeover_deadline = math.inf if is_alone else start_time + RENEWAL_TIMEOUT_SECONDS
        return response

    def _start_turn(self, executor: ThreadPoolExecutor, lease: Record) -> None:
        message = lease["message"]
        new_progress = MessageProgress(has_started=message["status"] == "delivered")
        progress = self._progress_by_message.setdefault(message["id"], new_progress)
        turn = Turn(lease, progress, threading.Event())
        future = executor.submit(self._run_turn, turn)
        self._active_turns[message["id"]] = turn, future
        future.add_done_callback(lambda _: self._wake_event.set())
        if self._stop_event.is_set():  # `stop` ran before the turn was listed.
            turn.stop_event.set()

    def _run_turn(self, turn: Turn) -> None:
        self._handler.handle_message(turn)
        run_id = turn.lease.get("runId")
        if run_id in self.workspaces.list_run_ids() and not self._stop_event.is_set():
            self._remove_if_finished(run_id)

    def _remove_if_finished(self, run_id: str) -> None:
        try:
            status = self._connection.call_as_agent(lambda agent: agent.get_run_status(run_id))
            if status not in ("completed", "failed"):
                return
            if final_ref := self.workspaces.remove_workspace(run_id):
                self._write_log(f"removed the worktree of {run_id}; {final_ref} has its files")
        except WorkspaceError as error:
            self._write_log(f"the worktree of {run_id} remains: {error}")
        except HubError as error:
            # An unknown run may belong to another hub or project that uses this repository.
            if is_fatal(error):
                raise

    def _run_background_task(self, task: Callable[[], None]) -> None:
        while not self._stop_event.is_set():
            try:
                task()
            except WorkerStopped:
                return
            except KxmError as error:
                if is_fatal(error) and not self._stop_event.is_set():
                    self._fatal_error = error
                    self.stop()
            self._stop_event.wait(HEARTBEAT_INTERVAL_SECONDS)

    def _stream_events(self) -> None:
        self._connection.stream_events(self._handle_event)

    def _handle_event(self, event: Event) -> None:
        has_capacity = len(self._active_turns) < self._settings.concurrency
        # The hub sends no event for a cancellation that occurred before `ready`.
        may_stop_turn = event.type in ("ready", "cancelled", "expired")
        if may_stop_turn or (event.type == "message" and has_capacity):
            self._wake_event.set()

    def _enforce_deadline(self) -> None:
        while not self._stop_event.wait(_POLL_INTERVAL_SECONDS):
            if time.monotonic() > self._takeover_deadline and self._active_turns:
                self._takeover_deadline = math.inf
                self._write_log("the leases cannot be renewed; stopping before a takeover")
                self._stop_turns()

    def _clean_up(self) -> None:
        """Delete old state, and the worktrees of runs that ended without a turn."""
        while not self._stop_event.is_set():
            self._state_store.delete_expired_entries()
            for run_id in self.workspaces.list_run_ids():
                if not self._stop_event.is_set():
                    self._remove_if_finished(run_id)
            self._stop_event.wait(CLEANUP_INTERVAL_SECONDS)
