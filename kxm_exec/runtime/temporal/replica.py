"""Keeps copies of Temporal runs in this machine's store."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kxm_compile.base.files import write_atomic
from kxm_compile.lowering.snapshot import restore_workflow
from kxm_exec.runtime.engine.engine_selection import get_replica_marker_path
from kxm_exec.runtime.journal.events import CheckpointRecorded, RouteSwitched, StatusChanged
from kxm_exec.runtime.journal.journal import Journal
from kxm_exec.runtime.journal.serialization import decode_event, encode_event
from kxm_exec.runtime.journal.store import RunRow
from kxm_exec.runtime.temporal.connection import Connection
from kxm_exec.runtime.temporal.messages import CommitRange, EncodedCommit
from kxm_exec.runtime.temporal.remote import RunRemote
from kxm_exec.runtime.temporal.settings import TemporalSettings
from kxm_exec.runtime.workspace.retained_routes import retain_switch
from kxm_exec.runtime.workspace.state_directory import StateDirectory

_PLAN_TAG = "WorkspacePlanned"
_logger = logging.getLogger(__name__)


class Cluster:
    """A project's remote and task queue, as seen from one clone. It is thread-safe."""

    def __init__(self, project_root: Path, settings: TemporalSettings) -> None:
        self.project_root = project_root
        self.settings = settings
        self.remote = RunRemote(project_root, settings)
        self.connection = Connection(self.remote, settings.task_queue)

    def check_access(self) -> None:
        """Raise `remote_required`, `git_failed` or `temporal_unavailable` if either is unusable."""
        self.remote.check_name()
        self.remote.fetch_records()
        self.connection.check_namespace()


class Replica:
    """The store of `cluster`'s clone. Each thread needs its own."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.home = StateDirectory(cluster.project_root)

    def get_marker_path(self, run_id: str) -> Path:
        """Return the file that exists once the run's record is on the remote."""
        return get_replica_marker_path(self.home.path, run_id)

    def write_marker(self, run_id: str, record_commit: str) -> None:
        """Record that the store has everything in `record_commit`."""
        marker_path = self.get_marker_path(run_id)
        marker_path.parent.mkdir(mode=0o700, exist_ok=True)
        write_atomic(marker_path, record_commit.encode())

    def import_records(self, run_id: str = "") -> None:
        """Store what is new in the record of `run_id`, or of every run. Raises `git_failed`."""
        remote = self.cluster.remote
        for record_id, commit in remote.fetch_records(run_id).items():
            marker_path = self.get_marker_path(record_id)
            if marker_path.exists() and marker_path.read_text("ascii") == commit:
                continue
            try:
                self._import_record(record_id, remote.read_record(commit))
            except (LookupError, TypeError, ValueError):
                message = "warning: the record of run %s is damaged, or needs a newer kxm-toolkit"
                _logger.warning(message, record_id)
            else:
                self.write_marker(record_id, commit)

    def find_row(self, run_id: str) -> RunRow:
        """Return the run's row, after importing it if necessary. Raises `git_failed`."""
        if not self.home.find_runs(run_id):
            self.get_marker_path(run_id).unlink(missing_ok=True)
            self.import_records(run_id)
        rows = self.home.find_runs(run_id)
        if not rows:
            raise LookupError(f"the remote `{self.cluster.remote.name}` has no record of {run_id}")
        return rows[0]

    def append_commits(self, row: RunRow, commits: Sequence[EncodedCommit], start: int) -> None:
        """Store `commits` from index `start` on. Requires a transaction."""
        store = self.home.store
        for index, commit in enumerate(commits, start):
            entries = [self._localize_entry(row.id, entry) for entry in commit]
            store.append_commit(row, index, entries)
            for _, event in map(decode_event, entries):
                if isinstance(event, StatusChanged):
                    store.set_status(row, event.status, event.reason)
                # The first commit of a retry has copies of an earlier run's switches.
                elif isinstance(event, RouteSwitched) and index > 0:
                    self._retain_switch(row, event)

    def _retain_switch(self, row: RunRow, switch: RouteSwitched) -> None:
        """Under `revert: never`, the runs that start on this machine inherit a worker's switch."""
        project = restore_workflow(self.home.store.read_snapshot(row)).project
        assert project
        retain_switch(self.home.path, project, switch)

    def _import_record(self, run_id: str, record: Any) -> None:
        self.home.write_label(self.cluster.settings.project_id)
        store = self.home.store
        with store.transaction():
            rows = store.find_runs(run_id)
            fields = (record[key] for key in ("workflow", "snapshot", "request", "createdAt"))
            row = rows[0] if rows else store.create_run(run_id, *fields)
            stored_count = len(store.read_commits(row, 0))
            self.append_commits(row, record["commits"][stored_count:], stored_count)

    def _localize_entry(self, run_id: str, entry: Any) -> Any:
        if entry[1] != _PLAN_TAG:
            return entry
        checkout = self.cluster.remote.checkout
        return _replace_fields(
            entry,
            path=str(self.home.path.resolve() / "worktrees" / run_id / checkout.top_level.name),
            checkout=str(checkout.top_level),
            git_directory=str(checkout.git_directory),
            environment_paths=checkout.environment_paths,
        )


class ReplicaJournal(Journal):
    """A prefix of the journal that the run's workflow owns."""

    def __init__(self, replica: Replica, row: RunRow) -> None:
        self.replica = replica
        self.cluster = replica.cluster
        self._is_loaded = False
        super().__init__(replica.home.store, row, replica.home.path)
        self._is_loaded = True

    @property
    def commit_count(self) -> int:
        return self._commit_count

    def store_commits(self, commit_range: CommitRange) -> None:
        """Store the commits that are new, unless the ones before them are missing."""
        with self.store.transaction():
            Journal.refresh(self)
            if commit_range.start <= self._commit_count:
                new_commits = commit_range.commits[self._commit_count - commit_range.start :]
                self.replica.append_commits(self.row, new_commits, self._commit_count)
        Journal.refresh(self)

    def catch_up(self, unsent_commits: CommitRange) -> None:
        """Store the journal up to the end of `unsent_commits`. Raises `temporal_unavailable`."""
        self.store_commits(unsent_commits)
        if self._commit_count < unsent_commits.end:
            self.pull_commits()

    def pull_commits(self) -> None:
        """Store the workflow's new commits. Raises `temporal_unavailable`."""
        while True:
            start = self._commit_count
            page = self.cluster.connection.read_commits(self.row.id, start)
            if page.commits:
                self.store_commits(CommitRange(start, page.commits))
            if self._commit_count >= page.total_count:
                return

    def is_branch_unmodified(self) -> bool:
        """Return whether this clone's copy of the run's branch is absent or at a checkpoint."""
        assert self.history.workspace
        plan, git = self.history.workspace.plan, self.cluster.remote.checkout.git
        (tip,) = git.resolve_revisions(f"refs/heads/{plan.branch}")
        return tip in ("", plan.branch_commit) or any(
            isinstance(event, CheckpointRecorded) and event.branch_commit == tip
            for _, event in self.history.events
        )

    def build_record(self) -> dict[str, Any]:
        """Return all that another machine needs in order to store the run."""
        return {
            "workflow": self.row.workflow,
            "createdAt": self.row.created_at,
            "snapshot": self.store.read_snapshot(self.row),
            "request": self.request,
            "commits": [
                list(map(_remove_local_paths, commit.entries))
                for commit in self.store.read_commits(self.row, 0)
            ],
        }


def _remove_local_paths(entry: Any) -> Any:
    """The paths of a workspace differ on each machine, so each replica sets its own."""
    if entry[1] != _PLAN_TAG:
        return entry
    return _replace_fields(
        entry, path=".", checkout=".", git_directory=".git", environment_paths=()
    )


def _replace_fields(entry: Any, **fields: Any) -> Any:
    timestamp_ms, event = decode_event(entry)
    return encode_event(timestamp_ms, event._replace(**fields))
