"""Runs one turn: a single invocation of the harness on one message."""

from __future__ import annotations

import os
import uuid
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from threading import Event

from kxm_compile.base.quoting import join_lines
from kxm_exec.base.templates import load_template
from kxm_exec.client import Agent, Record
from kxm_exec.harness import Conversation, HarnessCall, HarnessResult, invoke_harness
from kxm_exec.process import ProcessResult, run_process
from kxm_exec.worker.secrets import SecretFilter
from kxm_exec.worker.settings import WorkerSettings
from kxm_exec.worker.state_store import WorkerStateStore
from kxm_exec.worker.workspaces import RunWorkspaces, TurnWorkspace, WorkspaceMode


@dataclass(slots=True)
class MessageProgress:
    """The in-memory retry state of one open message."""

    has_started: bool
    model_index: int = 0
    failed_round_count: int = 0
    """How often the message was deferred because no further model could be tried."""
    lacks_reused_work: bool = False
    undone_work_ref: str | None = None
    """The Git ref with the last turn's changes, if they were undone."""
    should_release: bool = False
    """Whether to give up the lease, so that another worker of the pool can try."""
    billed_failure_count: int = 0
    """Failed turns that may have cost money, since the run last advanced."""
    stall_count: int = 0
    """Consecutive successful turns that did not advance the run."""
    unfinished_stage: str | None = None
    """The run's active stage after the last turn."""
    needs_new_conversation: bool = False
    """Whether the next turn starts a new conversation, because the stored one may be corrupt."""
    next_attempt_time: float = 0
    """The earliest `time.monotonic()` value at which the message is handled again."""


@dataclass(frozen=True, slots=True)
class Turn:
    lease: Record
    """The hub's grant, with the message and what the hub knows about its run."""
    progress: MessageProgress
    stop_event: Event

    @property
    def message(self) -> Record:
        return dict(self.lease["message"])


class TurnRunner:
    """Invokes the harness in the workspace of a message's run. It is thread-safe."""

    def __init__(
        self,
        settings: WorkerSettings,
        state_store: WorkerStateStore,
        secrets: SecretFilter,
        workspaces: RunWorkspaces,
    ) -> None:
        self._settings = settings
        self._state_store = state_store
        self._secrets = secrets
        self._workspaces = workspaces

    def open_workspace(
        self, turn: Turn, agent: Agent, run: Record | None
    ) -> AbstractContextManager[TurnWorkspace]:
        """Return the context of the turn's workspace, which raises `WorkspaceError`.

        Raises `UsageError` if the hub's definitions file cannot be read.
        """

        def run_setup(argv: list[str], cwd: Path, environment: Mapping[str, str]) -> ProcessResult:
            with self._state_store.track_children() as register_child:
                return run_process(
                    argv,
                    cwd=cwd,
                    environment=environment,
                    timeout_ms=self._settings.turn_timeout_ms,
                    stop_event=turn.stop_event,
                    on_start=register_child,
                    merge_stderr=True,
                    secrets=[agent.key, *self._secrets.values],
                )

        base = None
        if run and _reuses_stages(run, turn):
            base = self._workspaces.archive_run(run["retryOf"])
            turn.progress.lacks_reused_work = base is None
        return self._workspaces.open_workspace(
            turn.lease.get("runId"),
            self._select_workspace_mode(turn),
            self._state_store.directory,
            self._build_environment(turn, agent, run),
            run_setup,
            base,
        )

    def run_turn(
        self,
        turn: Turn,
        agent: Agent,
        workspace: TurnWorkspace,
        remaining_budget: float | None,
        on_action: Callable[[str], object],
    ) -> HarnessResult:
        """Invoke the harness on the message, update `turn.progress`, and return the result."""
        settings, state_store, progress = self._settings, self._state_store, turn.progress
        if not workspace.worktree and is_workflow_prompt(turn.message):
            self._save_task(turn.message)
        conversation_key = _build_conversation_key(settings, turn.message, workspace.directory)
        conversation = stored_id = None
        if settings.harness.supports_conversations and settings.resumes_conversations:
            stored_id = state_store.load_text("conversation", conversation_key)
            if stored_id and not progress.needs_new_conversation:
                conversation = Conversation(stored_id, is_resumed=True)
            else:
                conversation = Conversation(str(uuid.uuid4()), is_resumed=False)
        is_resumed = bool(conversation and conversation.is_resumed)
        call = HarnessCall(
            settings.models[progress.model_index],
            writes=settings.writes,
            policy=settings.policy,
            remaining_budget=remaining_budget,
            conversation=conversation,
            uses_hub_tools=True,
        )
        prompt = self._render_prompt(turn, workspace, is_resumed=is_resumed)
        with state_store.track_children() as register_child:
            result = invoke_harness(
                workspace.harness,
                call,
                self._secrets.mask_text(prompt),
                cwd=workspace.directory,
                environment=workspace.environment,
                timeout_ms=settings.turn_timeout_ms,
                stop_event=turn.stop_event,
                on_start=register_child,
                on_action=on_action,
                secrets=[agent.key, *self._secrets.values],
            )
        # A stored conversation is replaced only by one with a successful turn.
        if conversation and (not result.failure or (result.conversation_id and not stored_id)):
            conversation_id = result.conversation_id or conversation.id
            state_store.save_text("conversation", conversation_key, conversation_id)
        may_be_corrupt = not result.conversation_id or progress.failed_round_count >= 2
        progress.needs_new_conversation = bool(result.failure) and is_resumed and may_be_corrupt
        progress.has_started, progress.undone_work_ref = True, None
        return result

    def _select_workspace_mode(self, turn: Turn) -> WorkspaceMode | None:
        """Return the mode for a run that has no workspace yet, or None to leave it undecided."""
        settings, mode = self._settings, self._workspaces.mode
        if is_workflow_prompt(turn.message):
            if self._state_store.load_text("task", turn.message["workflowRunId"]):
                return "in-place"
            return mode if settings.writes or mode == "worktree" else None
        # A peer needs the checkout if it began there, or if the coordinator may be working there.
        conversation_key = _build_conversation_key(
            settings, turn.message, settings.working_directory
        )
        began_in_place = self._state_store.load_text("conversation", conversation_key)
        if mode == "worktree" and turn.lease.get("coordinatedByWorker") and not began_in_place:
            return mode
        return None

    def _save_task(self, message: Record) -> None:
        """Store an in-place run's first prompt. Each later one restarts its retention period."""
        run_id, is_first = message["workflowRunId"], message["fromName"].startswith("webhook:")
        task = message["content"] if is_first else self._state_store.load_text("task", run_id)
        if task:
            self._state_store.save_text("task", run_id, self._secrets.mask_text(task))

    def _build_environment(self, turn: Turn, agent: Agent, run: Record | None) -> dict[str, str]:
        settings, message = self._settings, turn.message
        variables = {
            "PATH": os.pathsep.join([str(self._state_store.bin_directory), *os.get_exec_path()]),
            "KXM_SERVER_URL": settings.hub.url,
            "KXM_PROJECT": settings.project,
            "KXM_AGENT_NAME": settings.name,
            "KXM_AGENT_ID": agent.id,
            "KXM_AGENT_KEY": agent.key,
            "KXM_AGENT": settings.name,
            "KXM_MODEL": settings.models[turn.progress.model_index] or "",
            "KXM_MESSAGE_ID": message["id"],
            "KXM_RUN_ID": message.get("workflowRunId", ""),
            **_build_step_variables(message, run),
        }
        return self._secrets.build_environment(variables)

    def _render_prompt(self, turn: Turn, workspace: TurnWorkspace, *, is_resumed: bool) -> str:
        settings, message, progress = self._settings, turn.message, turn.progress
        # A signal's prompt omits the run's task, which only the run's own conversation contains.
        is_signal_prompt = is_workflow_prompt(message) and message["fromName"].startswith("signal:")
        initial_prompt = None
        if is_signal_prompt and not (is_resumed and settings.isolates_conversations):
            stored_task = self._state_store.load_text("task", message["workflowRunId"])
            initial_prompt = stored_task or turn.lease.get("initialPrompt")
        is_continuation = is_signal_prompt or turn.lease["takeover"] or progress.lacks_reused_work
        return load_template(__file__, "turn_prompt.md.jinja").render(
            message=message,
            sender_name=join_lines(message["fromName"]),
            agent_name=settings.name,
            initial_prompt=initial_prompt,
            is_retry=progress.has_started,
            unfinished_stage=progress.unfinished_stage,
            undone_work_ref=progress.undone_work_ref,
            has_worktree=bool(workspace.worktree),
            lacks_earlier_work=workspace.is_new and is_continuation,
            uses_shell_commands=not settings.harness.supports_mcp,
        )


def is_workflow_prompt(message: Record) -> bool:
    """Return whether the hub itself sent `message` to the coordinator of a run."""
    return bool(message["from"].startswith("workflow:"))


def _reuses_stages(run: Record, turn: Turn) -> bool:
    """Return whether `turn` is the first of a retry that starts after the first stage."""
    is_first = turn.message["fromName"].startswith("webhook:") and not turn.progress.has_started
    return "retryOf" in run and is_first and run["currentStage"] != run["stages"][0]["id"]


def _build_conversation_key(settings: WorkerSettings, message: Record, directory: Path) -> str:
    # The empty scope is reserved for `--session-isolation off`, which shares one conversation.
    scope = ""
    if settings.isolates_conversations:
        sender_scope = f"{message['from']}\n{message.get('correlationId', '')}"
        scope = message.get("workflowRunId") or sender_scope
    # Harness programs store their conversations per working directory.
    return f"{settings.harness.name}\n{directory}\n{scope}"


def _build_step_variables(message: Record, run: Record | None) -> dict[str, str]:
    """Describe the current stage in the variables that `kxm run` also sets for a harness."""
    context = message.get("workflowContext", {})
    stage_id = run.get("currentStage", "") if run else context.get("stageId", "")
    attempt = context.get("attempt", "")
    outcomes: dict[str, None] = {}
    if run and stage_id:
        stage = next(stage for stage in run["stages"] if stage["id"] == stage_id)
        attempt = stage["attempts"] + 1
        outcomes = dict.fromkeys(["passed", "warning", "failed", *stage.get("on", ())])
    return {"KXM_STEP": stage_id, "KXM_ATTEMPT": str(attempt), "KXM_OUTCOMES": ",".join(outcomes)}
