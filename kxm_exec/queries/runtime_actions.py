"""The commands that a user can run next for a Runtime run."""

from __future__ import annotations

from kxm_exec.queries.models import AwaitedInput
from kxm_exec.queries.runtime_models import RuntimeRunDetail


def get_rejection_outcome(awaited_input: AwaitedInput | None) -> str:
    """Return the default outcome of `kxm runs reject`."""
    return "rejected" if awaited_input and "rejected" in awaited_input.outcomes else "failed"


def list_next_actions(run: RuntimeRunDetail) -> list[tuple[str, str]]:
    """Return a label and a command line for each action that applies to the run's status."""
    run_id, attempt = run.header.id, run.current_attempt
    target_options = f"--step {attempt.step} --attempt {attempt.number}"
    drive_command = f"kxm runs drive {run_id}"
    logs_action = ("prompts and output", f"kxm runs logs {run_id} --step {attempt.step}")
    reference = run.name or run_id
    has_changes = run.workspace is not None and run.workspace.has_changes
    diff_actions = [("review the changes", f"kxm runs diff {reference}")] if has_changes else []
    if run.header.status == "completed":
        if diff_actions and run.workspace and run.workspace.mode == "worktree":
            return [*diff_actions, ("apply them", f"kxm runs apply {reference}")]
        return diff_actions or [logs_action]
    if run.has_ended:
        retry_actions = [] if run.is_simulated else [("retry it", f"kxm runs retry {reference}")]
        return [logs_action, *diff_actions, *retry_actions]
    if run.header.reason == "workspace_changed":
        return [
            ("resume it, once they are undone", drive_command),
            ("resume it with the changes", f"{drive_command} --accept-changes {target_options}"),
        ]
    if run.header.status == "blocked_uncertain":
        return [
            logs_action,
            ("retry the step", f"{drive_command} --recover retry {target_options}"),
            ("fail the step", f"{drive_command} --recover fail {target_options}"),
        ]
    if run.awaited_input:
        return diff_actions + _list_input_actions(run_id, run.awaited_input, target_options)
    if run.is_driven:
        return [("follow it", f"{drive_command} --wait")]
    return [("resume it", drive_command)]


def _list_input_actions(
    run_id: str, awaited_input: AwaitedInput, target_options: str
) -> list[tuple[str, str]]:
    evidence_arguments = "".join(f" {key}=VALUE" for key in awaited_input.evidence_keys)
    actions = []
    if awaited_input.signal:
        for outcome in awaited_input.outcomes:
            command = f"kxm gate signal {run_id} {awaited_input.signal} {outcome} SUMMARY"
            if outcome == "passed":
                command += evidence_arguments
            actions.append((outcome, f"{command} {target_options}"))
        return actions
    if "passed" in awaited_input.outcomes:
        command = f"kxm runs approve {run_id} {target_options}{evidence_arguments}"
        actions.append(("passed", command))
    other_outcomes = [outcome for outcome in awaited_input.outcomes if outcome != "passed"]
    for outcome in other_outcomes:
        command = f"kxm runs reject {run_id} {target_options} --reason REASON"
        if outcome != get_rejection_outcome(awaited_input):
            command += f" --outcome {outcome}"
        actions.append((outcome, command))
    if not other_outcomes:
        actions.append(("cancel the run", f"kxm runs cancel {run_id}"))
    return actions
