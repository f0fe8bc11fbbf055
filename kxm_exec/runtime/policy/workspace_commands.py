"""The part of `get_next_command` that prepares, verifies, checkpoints and removes a workspace."""

from __future__ import annotations

from textwrap import shorten

from kxm_exec.runtime.journal.events import AttemptFinished, StatusChanged
from kxm_exec.runtime.policy.commands import (
    CheckWorkspace,
    Command,
    PrepareWorkspace,
    RecordEvents,
    RemoveWorkspace,
    RestoreWorkspace,
    SaveCheckpoint,
    StopProcesses,
    StopRun,
)
from kxm_exec.runtime.policy.execution_history import ExecutionHistory
from kxm_exec.runtime.policy.panel_slots import get_panel_slots

MAX_SUBJECT_LENGTH = 72


def get_preparation_command(history: ExecutionHistory) -> Command | None:
    """Return what must happen before the attempt may use the workspace, if anything."""
    journal = history.journal
    workspace, attempt = journal.workspace, journal.current_attempt
    if journal.current_status.status == "waiting":
        return None
    if journal.missing_checkout:
        detail = (
            f"the run worked in {journal.missing_checkout}, and this checkout may lack its work"
        )
        return StopRun(StatusChanged("paused", "workspace_changed", detail))
    if not (workspace and workspace.is_in_git):
        return None
    if attempt.is_abandoned and not workspace.is_prepared:
        return None
    if not history.is_workspace_ready:
        return PrepareWorkspace()
    if workspace.is_worktree and attempt.is_retry_pending and _will_repeat_work(history):
        return RestoreWorkspace(discards_replies=True)
    if history.workspace_changes is None:
        # The files may hold partial work that no checkpoint has, or that a user has cleaned up.
        is_recovering = attempt.is_retry_pending or attempt.is_abandoned
        is_expected = is_recovering and not (workspace.is_worktree and attempt.end_checkpoint)
        return CheckWorkspace(compares_files=not is_expected)
    if history.workspace_changes:
        detail = f"{history.workspace_changes} in {workspace.path} since the run stopped"
        return StopRun(StatusChanged("paused", "workspace_changed", detail))
    return None


def insert_checkpoint(history: ExecutionHistory, command: Command) -> Command:
    """Return `command`, or the checkpoint that must precede the end of an attempt or a drive."""
    workspace, activity = history.journal.workspace, history.activity
    attempt = history.journal.current_attempt
    if not (workspace and workspace.is_prepared) or activity.is_checkpoint_current:
        return command
    result = None
    match command:
        case StopRun() if activity.has_running_processes:
            return StopProcesses(next_command=command)
        case StopRun() if activity.has_effects and not history.is_checkout_missing:
            pass
        case RecordEvents(events) if activity.has_effects or attempt.calls or attempt.is_abandoned:
            result = next((event for event in events if isinstance(event, AttemptFinished)), None)
            if result is None:
                return command
        case _:
            return command
    has_changes = any(check.changed_paths for check in attempt.change_checks)
    if workspace.is_worktree and has_changes and not _has_writer(history):
        return RestoreWorkspace(discards_replies=False)
    return SaveCheckpoint(_format_commit_message(history, result))


def get_cleanup_command(history: ExecutionHistory) -> Command:
    """Return the next command of a run that has ended. Only a completed run loses its worktree."""
    workspace = history.journal.workspace
    if not (workspace and workspace.is_in_git) or history.is_workspace_removed:
        return StopRun()
    if workspace.is_worktree and history.journal.current_status.status != "completed":
        return StopRun()
    return RemoveWorkspace()


def _has_writer(history: ExecutionHistory) -> bool:
    agents = (history.project.agents[agent_id] for agent_id in history.node.members)
    return any(agent and agent.can_write(history.node) for agent in agents)


def _will_repeat_work(history: ExecutionHistory) -> bool:
    if not history.node.runs_agents:
        return history.node.kind == "gate"
    slots = get_panel_slots(history.node, history.journal.current_attempt)
    return _has_writer(history) and any(slot.state != "finished" for slot in slots)


def _format_commit_message(history: ExecutionHistory, result: AttemptFinished | None) -> str:
    attempt = history.journal.current_attempt
    summary = result.summary.replace("\0", "").strip() if result else "unfinished work"
    subject = f"{attempt.step} #{attempt.number}: {summary}"
    short_subject = shorten(subject, MAX_SUBJECT_LENGTH, placeholder="...")
    outcome = (result.outcome or result.unhandled_reason) if result else "none"
    trailers = f"Kxm-Step: {attempt.step}\nKxm-Attempt: {attempt.number}\nKxm-Outcome: {outcome}"
    body = [] if short_subject == subject else [summary]
    return "\n\n".join([short_subject, *body, trailers])
