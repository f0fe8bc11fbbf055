"""Executes the workspace commands of a run in a Git repository, and journals their results."""

from __future__ import annotations

from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from time import sleep

from kxm_compile.base.errors import KxmError
from kxm_exec.process import ProcessResult, run_process
from kxm_exec.runtime.executors.child_environment import build_step_environment
from kxm_exec.runtime.executors.prerequisites import find_errors_after_setup
from kxm_exec.runtime.journal import events
from kxm_exec.runtime.journal.events import NoteAdded, StatusChanged
from kxm_exec.runtime.journal.journal import Journal
from kxm_exec.runtime.journal.workspace_state import Checkpoint, Workspace
from kxm_exec.runtime.policy import commands
from kxm_exec.runtime.policy.execution_history import ExecutionHistory
from kxm_exec.runtime.workspace import locks
from kxm_exec.runtime.workspace.changes import format_paths
from kxm_exec.runtime.workspace.checkout import Checkout
from kxm_exec.runtime.workspace.committed_secrets import list_changed_paths, list_paths_with_secrets
from kxm_exec.runtime.workspace.git import Git
from kxm_exec.runtime.workspace.logs import ProcessLog
from kxm_exec.runtime.workspace.planning import get_workspace_settings, plan_in_place
from kxm_exec.runtime.workspace.process_registry import ProcessRegistry
from kxm_exec.runtime.workspace.relocation import Relocation
from kxm_exec.runtime.workspace.reservation import reserve_checkout
from kxm_exec.runtime.workspace.secrets import get_secret_values, mask_run_secrets
from kxm_exec.runtime.workspace.support_checks import find_shadowing_packages_after_setup
from kxm_exec.runtime.workspace.working_tree import WorkingTree, locate_plan
from kxm_exec.runtime.workspace.worktree import Worktree

POLL_SECONDS = 0.05
SETUP_TIMEOUT_MS = 60 * 60 * 1000
MAX_SETUP_OUTPUT_LENGTH = 2000


class WorkspaceRunner:
    """Owns the setup process. Results go to the journal and to `history`."""

    def __init__(self, journal: Journal, history: ExecutionHistory, project_root: Path) -> None:
        self._journal = journal
        self._history = history
        self._project_root = project_root
        self._project = history.project
        self._setup: tuple[Future[ProcessResult], ProcessRegistry] | None = None

    def execute_command(self, command: commands.WorkspaceCommand) -> None:
        """Execute `command`. A failure becomes the attempt's `command_error`."""
        activity = self._history.activity
        try:
            match command:
                case commands.PrepareWorkspace():
                    self._prepare_workspace()
                case commands.CheckWorkspace(compares_files):
                    self._history.workspace_changes = self._describe_changes(compares_files)
                case commands.SaveCheckpoint(message):
                    activity.is_checkpoint_current = True
                    self._save_checkpoint(message)
                case commands.RestoreWorkspace(discards_replies):
                    activity.is_checkpoint_current = True
                    self._restore_workspace(discards_replies)
                case commands.RemoveWorkspace():
                    self._history.is_workspace_removed = True
                    self._remove_workspace()
        except (KxmError, OSError) as error:
            detail = mask_run_secrets(str(error), self._history.graph)
            is_check = isinstance(command, commands.CheckWorkspace)
            reason = "change_check_failed" if is_check else "workspace_failed"
            status = StatusChanged("blocked_uncertain", reason, detail)
            activity.command_error = activity.command_error or status

    def accept_changes(self, user: str) -> None:
        """Record the files and the branch as they are now, if they differ. Raises `git_failed`."""
        tree, checkpoint = self._open_tree(), self._workspace.checkpoint
        is_tracked = tree.is_created if isinstance(tree, Worktree) else self._workspace.is_prepared
        if not is_tracked:
            return
        if paths := tree.list_changes(checkpoint):
            accepted = tree.save_checkpoint(
                checkpoint, f"Changes accepted by {user}", keeps_commits=True
            )
            self._journal.record_events(
                events.ChangesAccepted(user, paths, *accepted),
                NoteAdded(f"{user} accepted changes to {format_paths(paths)}"),
            )

    def stop_setup(self) -> None:
        """Terminate the setup command, if it is running."""
        if self._setup:
            future, processes = self._setup
            self._setup = None
            processes.stop_event.set()
            wait([future])
            processes.close()

    @property
    def _workspace(self) -> Workspace:
        assert self._journal.history.workspace
        return self._journal.history.workspace

    def _open_tree(self) -> WorkingTree:
        plan = locate_plan(self._workspace.plan, self._project_root)
        if not self._workspace.is_worktree:
            return WorkingTree(plan, self._journal.row.id)
        worktree = Worktree(plan, self._journal.row.id)
        worktree.secret_values = get_secret_values(self._history.graph)
        return worktree

    def _prepare_workspace(self) -> None:
        tree, history = self._open_tree(), self._history
        if not Path(tree.plan.git_directory).is_dir():
            if not self._workspace.is_worktree and history.workspace_changes is not None:
                history.is_workspace_ready = True  # The change check reports who removed it.
                return
            raise KxmError("git_failed", f"the repository {tree.plan.git_directory} is missing")
        if isinstance(tree, Worktree):
            history.is_workspace_ready = self._prepare_worktree(tree)
        else:
            history.is_workspace_ready = self._reserve_checkout(tree)
        if history.is_workspace_ready and not self._workspace.is_prepared:
            self._journal.record_events(events.WorkspacePrepared())
            history.workspace_changes = ""

    def _reserve_checkout(self, tree: WorkingTree) -> bool:
        journal = self._journal
        if run_id := reserve_checkout(journal):
            detail = f"run {run_id} works in the checkout, and has not ended"
            status = StatusChanged("queued", "checkout_busy", detail)
            if not locks.is_owned(locks.get_owner_lock_path(journal.state_path, run_id)):
                self._history.activity.command_error = status._replace(status="paused")
            elif status != journal.history.current_status:
                journal.record_events(status)
            sleep(POLL_SECONDS)
            journal.refresh()
            return False
        if not self._workspace.is_prepared:
            # The user or another run may have changed files since this run was created.
            checkout = Checkout(tree.path, tree.plan.subdirectory)
            plan = plan_in_place(self._project, journal.row.id, checkout)
            if plan.snapshot_commit != plan.base_commit:
                note = f"your uncommitted work is saved in {tree.ref_prefix}/snapshot"
                journal.record_events(plan, NoteAdded(note))
            else:
                journal.record_events(plan)
        return True

    def _prepare_worktree(self, worktree: Worktree) -> bool:
        """Return whether the worktree is ready. While the setup runs, each call waits briefly."""
        if self._setup:
            return self._await_setup(worktree)
        relocation = Relocation(worktree.plan)
        is_new = not worktree.is_complete
        if is_new:
            if saved_ref := worktree.create(self._workspace.checkpoint):
                note = f"the worktree was created again; {saved_ref} has the old one's changes"
                self._journal.record_events(NoteAdded(note))
            relocation.link_environments()
        setup_argv = get_workspace_settings(self._project).get("setup") if is_new else None
        environment = build_step_environment(self._project, {})
        variables = relocation.relocate_variables(environment)
        if setup_argv:
            variables["KXM_RUN_ID"] = self._journal.row.id
            self._start_setup(relocation.relocate_argv(setup_argv), environment | variables)
            return False
        if is_new:
            worktree.finish_setup()
        first_index = int(environment.get("GIT_CONFIG_COUNT", 0))
        for index, (key, value) in enumerate(worktree.build_git_config().items(), first_index):
            variables |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
            variables["GIT_CONFIG_COUNT"] = str(index + 1)
        self._history.workspace_variables = variables
        self._history.project = relocation.relocate_project(self._project)
        return True

    def _start_setup(self, argv: list[str], environment: dict[str, str]) -> None:
        processes = ProcessRegistry(self._journal.process_directory)
        log_directory = self._journal.log_directory / "setup"
        log_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        secret_values = get_secret_values(self._history.graph)

        def run_setup() -> ProcessResult:
            with ProcessLog(log_directory, secret_values) as log:
                return run_process(
                    argv,
                    cwd=self._workspace.working_directory,
                    environment=environment,
                    timeout_ms=SETUP_TIMEOUT_MS,
                    stop_event=processes.stop_event,
                    on_start=processes.register_process,
                    on_stdout=log.open_part("output"),
                    merge_stderr=True,
                    secrets=secret_values,
                )

        self._journal.record_events(NoteAdded("running `workspace.setup`"))
        threads = ThreadPoolExecutor(1)
        self._setup = threads.submit(run_setup), processes
        threads.shutdown(wait=False)

    def _await_setup(self, worktree: Worktree) -> bool:
        assert self._setup
        future, _ = self._setup
        if wait([future], POLL_SECONDS).not_done:
            self._journal.refresh()
            return False
        self.stop_setup()
        result = future.result()
        if not result.succeeded:
            output_tail = result.stdout[-MAX_SETUP_OUTPUT_LENGTH:]
            detail = f"`workspace.setup` {result}\n{output_tail}".strip()
        elif errors := self._find_missing_prerequisites(worktree):
            detail = "\n".join(["after `workspace.setup`:", *errors])
        else:
            worktree.finish_setup(self._workspace.checkpoint)
            return self._prepare_worktree(worktree)
        status = StatusChanged("blocked_uncertain", "setup_failed", detail)
        self._history.activity.command_error = status
        return False

    def _find_missing_prerequisites(self, worktree: Worktree) -> list[str]:
        """Complete the check that preceded the run. Later, each step checks only its own."""
        if len(self._journal.history.attempts) > 1:
            return []
        relocation, directory = Relocation(worktree.plan), self._workspace.working_directory
        variables = relocation.relocate_variables(build_step_environment(self._project, {}))
        project = relocation.relocate_project(self._project)
        checkout = Checkout(worktree.path, worktree.plan.subdirectory)
        return [
            *find_shadowing_packages_after_setup(checkout, Path(worktree.plan.checkout)),
            *find_errors_after_setup(self._history, project, directory, variables),
        ]

    def _describe_changes(self, compares_files: bool) -> str:
        tree, checkpoint = self._open_tree(), self._workspace.checkpoint
        if not compares_files and self._workspace.is_worktree:
            return ""
        if (branch := Git(tree.path).read_branch()) != checkpoint.branch:
            before, after = checkpoint.branch or "HEAD", branch or "HEAD"
            return f"the branch has changed from `{before}` to `{after}`"
        paths = tree.list_changes(checkpoint) if compares_files else []
        return f"{format_paths(paths)} changed" if paths else ""

    def _save_checkpoint(self, message: str) -> None:
        tree, start = self._open_tree(), self._journal.history.current_attempt.start_checkpoint
        assert start
        # An agent that deletes the checkout's repository is reported by the change check.
        if Path(tree.plan.git_directory).is_dir():
            checkpoint = tree.save_checkpoint(start, f"{message}\nKxm-Run: {self._journal.row.id}")
            notes = self._describe_committed_secrets(tree, start, checkpoint)
            self._journal.record_events(events.CheckpointRecorded(*checkpoint), *notes)

    def _describe_committed_secrets(
        self, tree: WorkingTree, start: Checkpoint, end: Checkpoint
    ) -> list[NoteAdded]:
        if not isinstance(tree, Worktree):
            return []
        git = Git(tree.path)
        paths = list_paths_with_secrets(git, start.commit, end.commit, tree.secret_values)
        if not paths:
            return []
        # An agent's own commit stays on the branch if it was pushed.
        is_withheld = paths <= list_changed_paths(git, end.branch_commit, end.commit)
        effect = "that change is kept off" if is_withheld else "an agent has pushed it on"
        note = f"a secret was written to {format_paths(sorted(paths))}; {effect} `{end.branch}`"
        return [NoteAdded(mask_run_secrets(note, self._history.graph))]

    def _restore_workspace(self, discards_replies: bool) -> None:
        tree, attempt = self._open_tree(), self._journal.history.current_attempt
        assert isinstance(tree, Worktree) and attempt.start_checkpoint
        results: list[events.Event] = [events.CheckpointRecorded(*attempt.start_checkpoint)]
        if discards_replies:
            results = [events.WorkspaceRestored()]
        if saved_ref := tree.restore_checkpoint(attempt.start_checkpoint):
            label = f"`{attempt.step}` #{attempt.number}"
            results.append(NoteAdded(f"the changes of {label} were undone; {saved_ref} has them"))
        self._journal.record_events(*results)

    def _remove_workspace(self) -> None:
        tree = self._open_tree()
        if isinstance(tree, Worktree) and tree.is_complete:
            if tree.has_unsaved_files():
                note = f"the worktree {tree.path} remains, because it has work that no ref has"
                self._journal.record_events(NoteAdded(note))
                return
            self._save_ignored_files(tree)
        tree.remove()

    def _save_ignored_files(self, worktree: Worktree) -> None:
        files = worktree.save_ignored_files(self._workspace.checkpoint)
        notes = []
        if files.saved:
            notes.append(
                f"Git ignores {format_paths(files.saved)}, which the branch therefore lacks;"
                f" {worktree.ref_prefix}/ignored has a copy"
            )
        if files.omitted:
            notes.append(
                "ignored files above the limits of a copy were removed with the worktree:"
                f" {format_paths(files.omitted)}"
            )
        for note in notes:
            self._journal.record_events(NoteAdded(mask_run_secrets(note, self._history.graph)))
