"""A hub run's worktree. Unlike a Runtime run's, its commits and branches are the agent's own."""

from __future__ import annotations

from pathlib import Path

from kxm_exec.runtime.journal.events import WorkspacePlanned
from kxm_exec.runtime.journal.workspace_state import Checkpoint, Workspace
from kxm_exec.runtime.workspace.git import Git
from kxm_exec.runtime.workspace.worktree import Worktree


class HubWorktree(Worktree):
    """Methods raise `git_failed`."""

    def __init__(self, plan: WorkspacePlanned) -> None:
        super().__init__(plan, Path(plan.path).parent.name)
        self.initial_checkpoint = Workspace(plan).checkpoint

    def capture_state(self) -> Checkpoint:
        """Return the current files, HEAD and branch, without changing any of them."""
        git = Git(self.path)
        files = self.commit_files(self.initial_checkpoint, "Files at the start of a turn")
        return Checkpoint(files.commit, git.resolve_revisions("HEAD")[0], git.read_branch())

    def restore_state(self, state: Checkpoint) -> str | None:
        """Reset to a `capture_state` result. Returns the ref of what was undone, if any."""
        branch = state.branch or f"{self.plan.branch}-restored"
        saved_ref = HubWorktree(self.plan._replace(branch=branch)).restore_checkpoint(state)
        # Restoration stages every file, and the agent's next commit would include them all.
        Git(self.path).run("reset", "--quiet")
        return saved_ref

    def archive(self) -> str | None:
        """Save the files under a ref, remove the worktree, and return that ref.

        Returns None, and removes nothing, if a commit cannot hold every file.
        """
        final_ref = f"{self.ref_prefix}/final"
        if self.is_complete:
            final_state = self.commit_files(self.initial_checkpoint, "Files at the end of the run")
            # Only the checkpoint has the ignored files of `.kxm/assets`.
            checkpoint_ref = f"{self.ref_prefix}/checkpoint"
            refs = {final_ref: final_state.branch_commit, checkpoint_ref: final_state.commit}
            Git(self.path).update_refs(refs)
            if self.has_unsaved_files():
                return None
            self.save_ignored_files(final_state)
        self.remove()
        # Git refuses, with exit code 1, if the branch has been given commits.
        arguments = ("update-ref", "-d", self._branch_ref, self.plan.branch_commit)
        Git(Path(self.plan.checkout)).run(*arguments, allowed_codes=(0, 1))
        return final_ref
