"""Change detection for agent calls. A baseline is on disk until its comparison is recorded."""

from __future__ import annotations

from pathlib import Path

from kxm_exec.runtime.executors.context import StepContext
from kxm_exec.runtime.journal.events import ChangesChecked
from kxm_exec.runtime.policy.commands import CheckChanges
from kxm_exec.runtime.workspace.changes import ChangeDetector
from kxm_exec.runtime.workspace.secrets import mask_run_secrets

_BASELINE_FILE = "baseline.json"


def save_baseline(context: StepContext, log_directory: Path) -> None:
    """Save the baseline of the call that logs to `log_directory`. Raises `KxmError`, `OSError`."""
    detector = ChangeDetector(context.project, context.working_directory)
    detector.save_baseline(log_directory / _BASELINE_FILE)


def detect_changes(
    context: StepContext, agent_id: str, log_directory: Path
) -> dict[str, list[str]] | None:
    """Return the call's changed paths, or None outside Git. Raises `KxmError` or `OSError`."""
    baseline_path = log_directory / _BASELINE_FILE
    if not baseline_path.exists():
        return None
    node, agent = context.node, context.project.agents[agent_id]
    repositories = node.repositories if agent and agent.can_write(node) else {}
    writable_ids = [name for name, access in repositories.items() if access == "write"]
    detector = ChangeDetector(context.project, context.working_directory)
    return {
        repository_id: [mask_run_secrets(path, context.graph) for path in paths]
        for repository_id, paths in detector.detect_changes(baseline_path, writable_ids).items()
    }


def check_changes(command: CheckChanges, context: StepContext) -> list[ChangesChecked]:
    """Return the changes of each unchecked call, and delete the baselines of the others.

    Raises `KxmError` or `OSError` if a comparison fails.
    """
    checks = []
    for baseline_path in sorted(context.log_directory.glob(f"*/{_BASELINE_FILE}")):
        log_directory = baseline_path.parent
        if command.log_name not in (None, log_directory.name):
            continue
        if log_directory.name in command.checked_log_names:
            baseline_path.unlink()
            continue
        agent_id = log_directory.name.partition("-")[2]
        changed_paths = detect_changes(context, agent_id, log_directory)
        checks.append(ChangesChecked(agent_id, log_directory.name, changed_paths or {}))
    return checks
