"""`RunDiff`: the changes that a run made, as a whole, by step or by file."""

from __future__ import annotations

from pathlib import Path

from kxm_compile.model.workflow import Workflow
from kxm_exec.runtime.journal.history import History
from kxm_exec.runtime.policy.targets import AttemptTarget
from kxm_exec.runtime.workspace import diffs
from kxm_exec.runtime.workspace.diffs import FileChange
from kxm_exec.runtime.workspace.secrets import mask_run_secrets


class RunDiff:
    """A run's changes up to its last checkpoint, or those of `step` or one `attempt` of it.

    Raises `checkpoints_missing` or `step_unknown`. Methods raise `git_failed`.
    """

    def __init__(
        self,
        history: History,
        workflow: Workflow,
        project_root: Path,
        step: str | None = None,
        attempt: int | None = None,
    ) -> None:
        self._graph = workflow.graph
        workspace = diffs.require_checkpoints(history)
        self._git = diffs.open_repository(workspace, project_root)
        self._ranges = [diffs.get_run_range(workspace)]
        if step is not None:
            target = AttemptTarget(step, attempt).resolve_alias(workflow)
            attempts = filter(target.matches_attempt, history.attempts)
            self._ranges = diffs.list_attempt_ranges(attempts)
        self.is_masked = False
        """Whether `read_patch` has masked a secret, so that its result cannot be applied."""

    def list_files(self) -> list[FileChange]:
        """Return the changed files. One is repeated if another step ran between its changes."""
        return [
            change
            for commits in self._ranges
            for change in diffs.list_file_changes(self._git, commits)
        ]

    def read_patch(self, file: FileChange | None = None, *, binary: bool = False) -> str:
        """Return the patch of `file`, or of all files. `binary` includes binary contents."""
        paths = list(filter(None, (file.path, file.old_path))) if file else []
        patch = "".join(
            diffs.read_patch(self._git, commits, paths, binary=binary) for commits in self._ranges
        )
        masked_patch = mask_run_secrets(patch, self._graph)
        self.is_masked |= masked_patch != patch
        return masked_patch
