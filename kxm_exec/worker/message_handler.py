"""Decides whether a message needs a turn, a reply, or a delayed retry.

A reply is irreversible: it fails a running run if it answers the run's prompt, and it counts as
evidence if it answers a peer. So a failed turn sends no reply, and the message stays open. Turns
cost money, so the number of consecutive unproductive turns is limited.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from kxm_compile.base.hub_text import get_utf16_length, trim_whitespace
from kxm_compile.model.coordinator_prompt import MAX_PROMPT_LENGTH
from kxm_exec.base.ids import generate_id
from kxm_exec.base.units import format_duration
from kxm_exec.client import Agent, HubError, Record
from kxm_exec.client.retry import Backoff
from kxm_exec.harness import HarnessResult
from kxm_exec.worker.connection import HubConnection, LogWriter, is_fatal
from kxm_exec.worker.settings import WorkerSettings
from kxm_exec.worker.state_store import WorkerStateStore
from kxm_exec.worker.turn import MessageProgress, Turn, TurnRunner, is_workflow_prompt
from kxm_exec.worker.workspaces import TurnWorkspace, WorkspaceError, translate_errors

INITIAL_RETRY_DELAY_SECONDS = 2.0
MAX_RETRY_DELAY_SECONDS = 900
MAX_STALLED_TURNS = 3
MAX_BILLED_FAILURES = 5
MAX_UNBILLED_FAILURE_MS = 30_000
BLOCKED_ROUND_COUNT = 5
"""After this many failed rounds, about half a minute, an error is unlikely to be transient."""
_CLOSED_MESSAGE_CODES = (
    "duplicate_reply",
    "invalid_message_state",
    "message_not_found",
    "workflow_not_found",
)


class MessageHandler:
    """Runs turns on the messages that a worker has leased, and replies. It is thread-safe."""

    def __init__(
        self,
        settings: WorkerSettings,
        state_store: WorkerStateStore,
        turn_runner: TurnRunner,
        connection: HubConnection,
        write_log: LogWriter,
    ) -> None:
        self._settings = settings
        self._state_store = state_store
        self._turn_runner = turn_runner
        self._connection = connection
        self._write_log = write_log

    def handle_message(self, turn: Turn) -> None:
        """Run at most one turn, then reply or schedule a retry in `turn.progress`.

        Raises `HubError` if the hub rejects the worker.
        """
        message = turn.message
        try:
            reply = self._produce_reply(turn)
            if not reply:
                return
            self._connection.call_as_agent(lambda agent: agent.reply(message["id"], reply))
            self._write_log(f"replied to {message['id']}")
        except WorkspaceError as error:
            if turn.stop_event.is_set():
                return
            if not turn.progress.failed_round_count:
                self._record_error(message, "the run's workspace failed; retrying", str(error))
            self._defer_message(turn, f"the workspace failed: {error}")
            return
        except HubError as error:
            if is_fatal(error):
                raise
            if error.code == "message_leased":
                self._write_log(f"another worker has taken over {message['id']}")
                return
            if error.code not in _CLOSED_MESSAGE_CODES:
                self._defer_message(turn, f"the hub rejected a request: {error}")
                return
        self._forget_message(turn)

    def _forget_message(self, turn: Turn) -> None:
        # The next renewal reports the deferred message as closed, which deletes its progress.
        turn.progress.next_attempt_time = math.inf
        self._state_store.delete_entry("answer", turn.message["id"])

    def _produce_reply(self, turn: Turn) -> str | None:
        """Return the reply to send, or None if the message must stay open or has been failed."""
        message, max_cost = turn.message, self._settings.max_cost
        self._connection.call_as_agent(lambda agent: agent.ack(message["id"]))
        run = self._fetch_run(message)
        if not (run and _is_active_prompt(run, message)):
            if stored_reply := self._state_store.load_text("answer", message["id"]):
                return stored_reply
            # Of the inactive prompts, only a timeout notice still needs a turn.
            if run and not message["fromName"].startswith("timeout:"):
                return _format_status_reply(run)
        cost = (run or message).get("cost", 0)
        if max_cost is not None and cost >= max_cost:
            summary = f"the cost, ${cost:g}, has reached the worker's --max-cost of ${max_cost:g}"
            self._fail_message(turn, "cost_limit", summary)
            return None
        self._write_log(f"working on {message['id']} from {message['fromName']}")
        agent = self._connection.call_as_agent(lambda agent: agent)
        with self._turn_runner.open_workspace(turn, agent, run) as workspace:
            remaining_budget = None if max_cost is None else max_cost - cost
            return self._run_turn(turn, agent, run, workspace, remaining_budget)

    def _run_turn(
        self,
        turn: Turn,
        agent: Agent,
        run_before: Record | None,
        workspace: TurnWorkspace,
        remaining_budget: float | None,
    ) -> str | None:
        message, progress = turn.message, turn.progress
        # A peer restores nothing, because the coordinator may be changing the same worktree.
        restore_files = None
        if run_before and workspace.worktree and len(self._settings.models) > 1:
            with translate_errors():
                initial_state = workspace.worktree.capture_state()
            restore_files = partial(workspace.worktree.restore_state, initial_state)
        initial_outage_count = self._connection.outage_count
        label = "agent" if self._settings.concurrency == 1 else f"agent on {message['id']}"
        result = self._turn_runner.run_turn(
            turn,
            agent,
            workspace,
            remaining_budget,
            lambda line: self._write_log(f"{label}: {line}"),
        )
        reply = "" if result.failure else self._truncate_reply(message["id"], result.text)
        # Saved before the next request, because a hub outage may outlast this process.
        self._state_store.save_text("answer", message["id"], reply)
        self._report_usage(message, result)
        if result.process_result.status == "stopped":
            self._write_log(f"stopped work on {message['id']}")
            return None
        run_after = self._fetch_run(message)
        if run_after and not _is_active_prompt(run_after, message):
            return reply or _format_status_reply(run_after)
        if reply and not run_after:
            return reply
        has_advanced = _get_run_position(run_before) != _get_run_position(run_after)
        if has_advanced:
            progress.stall_count = progress.billed_failure_count = 0
        if run_after and not result.failure:
            # A turn during a hub outage could not advance the run, so it is not a stall.
            if not has_advanced and self._connection.outage_count == initial_outage_count:
                progress.stall_count += 1
            return self._handle_unfinished_run(message, progress, run_after, reply)
        if result.process_result.status == "timeout" and not result.is_retrying:
            self._handle_timeout(turn, has_advanced=has_advanced)
        elif self._count_failure(turn, result, has_advanced=has_advanced):
            # A stage that the hub has accepted must keep the files that it was accepted with.
            self._schedule_retry(turn, result, run_after, None if has_advanced else restore_files)
        return None

    def _report_usage(self, message: Record, result: HarnessResult) -> None:
        for denial in result.denials:
            self._write_log(f"the harness denied a tool call: {denial}")
        if cost := result.cost:
            turn_id = generate_id("turn")
            self._connection.call_as_agent(
                lambda agent: agent.record_cost(message["id"], turn_id, cost)
            )

    def _handle_timeout(self, turn: Turn, *, has_advanced: bool) -> None:
        timeout = format_duration(self._settings.turn_timeout_ms)
        summary = f"a turn exceeded the worker's --turn-timeout of {timeout}"
        if has_advanced:
            self._write_log(f"{summary}, but advanced its run; continuing {turn.message['id']}")
        else:
            self._fail_message(turn, "turn_timeout", summary)

    def _fail_message(self, turn: Turn, reason: str, summary: str) -> None:
        message = turn.message
        self._connection.call_as_agent(
            lambda agent: agent.fail_message(message["id"], reason, summary)
        )
        self._forget_message(turn)
        self._write_log(f"{summary}; failed {message['id']}")

    def _truncate_reply(self, message_id: str, text: str) -> str:
        """Keep both ends of an oversized reply, where a verdict usually is, and save all of it."""
        if get_utf16_length(text) <= MAX_PROMPT_LENGTH:
            return trim_whitespace(text)
        path = self._state_store.save_full_reply(message_id, text)
        marker = f"\n[the middle is omitted; the full reply is in {path} on the worker's host]\n"
        # Each end gets half of the remaining UTF-16 units, at two bytes per unit.
        byte_count = (MAX_PROMPT_LENGTH - get_utf16_length(marker)) // 2 * 2
        encoded_text = text.encode("utf-16-le")
        parts = encoded_text[:byte_count], encoded_text[-byte_count:]
        return marker.join(part.decode("utf-16-le", "ignore") for part in parts)

    def _count_failure(self, turn: Turn, result: HarnessResult, *, has_advanced: bool) -> bool:
        """Record a failed turn, and return whether the message may be retried."""
        message, progress, failure = turn.message, turn.progress, _describe_failure(result)
        if _may_be_billed(result):
            progress.billed_failure_count += 1
        if progress.billed_failure_count >= MAX_BILLED_FAILURES:
            progress.next_attempt_time = math.inf
            summary = (
                f"the worker stopped retrying after {MAX_BILLED_FAILURES} failed turns;"
                " restart it to continue"
            )
            self._record_error(message, summary, failure, is_blocked=True)
            self._write_log(f"{failure}; {summary} with {message['id']}")
            return False
        if has_advanced or not (progress.model_index or progress.failed_round_count):
            self._record_error(message, "the coordinator's harness failed; retrying", failure)
        return True

    def _schedule_retry(
        self,
        turn: Turn,
        result: HarnessResult,
        run: Record | None,
        restore_files: Callable[[], str | None] | None,
    ) -> None:
        """Retry immediately with the next model, if the error allows a fallback, or else later."""
        settings, progress, failure = self._settings, turn.progress, _describe_failure(result)
        error_class = result.failure_class or "unknown"
        if not settings.fallback_policy.allows_switch(error_class, progress.model_index):
            # A worker with an expired login would otherwise keep every new run from its pool.
            progress.should_release = _is_unstarted(run, turn) and not progress.billed_failure_count
            self._defer_message(turn, failure)
            return
        if restore_files:
            with translate_errors():
                progress.undone_work_ref = restore_files()
        if progress.undone_work_ref:
            self._write_log(f"the turn's changes were undone; {progress.undone_work_ref} has them")
        progress.model_index += 1
        self._write_log(f"{failure}; falling back to {settings.models[progress.model_index]}")

    def _defer_message(self, turn: Turn, reason: str) -> None:
        progress = turn.progress
        progress.model_index = 0
        progress.failed_round_count += 1
        if progress.failed_round_count == BLOCKED_ROUND_COUNT:
            summary = f"the coordinator has failed {BLOCKED_ROUND_COUNT} times; still retrying"
            self._record_error(turn.message, summary, reason, is_blocked=True)
        backoff = Backoff(INITIAL_RETRY_DELAY_SECONDS, MAX_RETRY_DELAY_SECONDS)
        delay_seconds = backoff.get_delay(progress.failed_round_count)
        progress.next_attempt_time = time.monotonic() + delay_seconds
        self._write_log(f"{reason}; retrying {turn.message['id']} in {delay_seconds:g} s")

    def _handle_unfinished_run(
        self, message: Record, progress: MessageProgress, run: Record, reply: str
    ) -> str | None:
        """Withhold an early reply. After `MAX_STALLED_TURNS`, return it, which fails the run."""
        stage_id = progress.unfinished_stage = run["currentStage"]
        if progress.stall_count < MAX_STALLED_TURNS:
            self._write_log(f"{run['id']} is still at {stage_id}; prompting the agent to continue")
            return None
        summary = f"the coordinator ended {MAX_STALLED_TURNS} turns with no progress at {stage_id}"
        self._record_error(message, summary, reply)
        self._write_log(f"{summary}, so its reply is sent and fails {run['id']}")
        return reply or summary

    def _fetch_run(self, message: Record) -> Record | None:
        if not is_workflow_prompt(message):
            return None
        response = self._connection.call_as_agent(lambda agent: agent.run(message["workflowRunId"]))
        return dict(response["run"])

    def _record_error(
        self, message: Record, summary: str, details: str, *, is_blocked: bool = False
    ) -> None:
        """Journal why the run is not advancing. If `is_blocked`, the hub sends a notification."""
        if is_workflow_prompt(message):
            run_id, tail = message["workflowRunId"], details[-4000:] or None
            severity = "error" if is_blocked else "warning"
            with suppress(HubError):
                self._connection.call_as_agent(
                    lambda agent: agent.record(
                        run_id, "error", summary, area="harness", severity=severity, details=tail
                    )
                )


def _is_active_prompt(run: Record, prompt: Record) -> bool:
    """Return whether a reply to `prompt` would fail `run`. Once false, it stays false."""
    return bool(run["status"] == "running" and run["messageId"] == prompt["id"])


def _is_unstarted(run: Record | None, turn: Turn) -> bool:
    """Return whether `turn` is on the first prompt of a run that has no checkpoint."""
    if not (run and turn.message["fromName"].startswith("webhook:")):
        return False
    return not (run.get("transitions") or any(stage["attempts"] for stage in run["stages"]))


def _describe_failure(result: HarnessResult) -> str:
    return result.failure or "the harness returned an empty reply"


def _may_be_billed(result: HarnessResult) -> bool:
    """Quota and authentication errors are immediate and free, so they are retried indefinitely."""
    is_slow = result.process_result.duration_ms > MAX_UNBILLED_FAILURE_MS
    return bool(not result.failure or result.cost or is_slow)


def _get_run_position(run: Record | None) -> object:
    """Return a value that changes whenever `run` advances."""
    if not run:
        return None
    attempts = [stage["attempts"] for stage in run["stages"]]
    return run["currentStage"], attempts, len(run.get("transitions", ()))


def _format_status_reply(run: Record) -> str:
    return f"Run {run['id']} is {run['status']}; this prompt requires no further action."
