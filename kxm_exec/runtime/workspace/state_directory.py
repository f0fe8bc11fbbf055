"""The state directory of a checkout.

Linked worktrees read each other's directories. A moved checkout adopts its runs from the old one.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from kxm_compile.base.errors import KxmError
from kxm_compile.base.files import write_atomic
from kxm_compile.base.paths import find_project_root, is_project_root
from kxm_exec.base.directories import get_runtime_state_path
from kxm_exec.runtime.journal.events import CheckoutReplaced, NoteAdded
from kxm_exec.runtime.journal.journal import Journal
from kxm_exec.runtime.journal.store import RunFilter, RunRow, RunStore
from kxm_exec.runtime.workspace import locks
from kxm_exec.runtime.workspace.checkout_identity import CheckoutIdentity, identify_checkout

MAX_PREFIX_MATCHES = 3
_LABEL_FILE = "checkout.json"


class StateDirectory:
    """Holds the store, the logs and the locks of the checkout at `project_root`."""

    def __init__(self, project_root: Path, read_only: bool = False) -> None:
        self.project_root = project_root
        self._read_only = read_only
        self.path = get_runtime_state_path(project_root)
        self.store_path = self.path / "runs.db"
        self.is_orphaned = False
        """Whether the checkout has been moved or deleted."""
        self._related_by_root: dict[Path, StateDirectory] = {}

    @classmethod
    def find_enclosing(cls, path: Path, read_only: bool = False) -> StateDirectory | None:
        """Return that of the nearest checkout. One that has runs is found even without `.kxm`."""
        if project_root := find_project_root(path):
            return cls(project_root.resolve(), read_only)
        path = path.resolve()
        candidates = (cls(directory, read_only) for directory in (path, *path.parents))
        return next((candidate for candidate in candidates if candidate.store_path.exists()), None)

    @cached_property
    def identity(self) -> CheckoutIdentity | None:
        return identify_checkout(self.project_root)

    @cached_property
    def store(self) -> RunStore:
        return RunStore(self.store_path, read_only=self._read_only)

    def open_journal(self, row: RunRow) -> Journal:
        """Return the run's journal. Raises `store_damaged` or `store_too_new`."""
        return Journal(self.store, row, self.path)

    def is_driven(self, row: RunRow) -> bool:
        """Return whether a live process owns the run."""
        return locks.is_owned(locks.get_owner_lock_path(self.path, row.id))

    def find_runs(self, prefix: str) -> Sequence[RunRow]:
        """Return a few runs whose id starts with `prefix`, without creating a store."""
        return self.store.find_runs(prefix, MAX_PREFIX_MATCHES) if self.store_path.exists() else ()

    def list_runs(self, limit: int, run_filter: RunFilter) -> Sequence[RunRow]:
        """Return the newest runs, without creating a store."""
        return self.store.filter_runs(limit, run_filter) if self.store_path.exists() else ()

    def write_label(self, project_id: str) -> None:
        """Record the checkout's path and project, which `find_related` reads."""
        label_path = self.path / _LABEL_FILE
        label = {"root": str(self.project_root), "project": project_id}
        content = json.dumps(label | {"worktree": self._get_worktree_name()}).encode()
        if not (label_path.exists() and label_path.read_bytes() == content):
            write_atomic(label_path, content, durable=True)

    def find_related(self) -> Iterator[StateDirectory]:
        """Yield the directories of the project's other worktrees, and of its orphaned checkouts."""
        for label_path in self.path.parent.glob(f"*/{_LABEL_FILE}"):
            # An unreadable label must not fail another checkout's commands.
            with suppress(OSError, ValueError, LookupError):
                label = json.loads(label_path.read_bytes())
                root = Path(label["root"])
                if root == self.project_root:
                    continue
                is_linked = self.identity and self.identity.is_same_project(identify_checkout(root))
                if is_linked or (
                    not is_project_root(root) and self._has_project_id(label["project"])
                ):
                    if root not in self._related_by_root:
                        self._related_by_root[root] = StateDirectory(root, self._read_only)
                    self._related_by_root[root].is_orphaned = not is_linked
                    yield self._related_by_root[root]

    def is_successor_of(self, source: StateDirectory) -> bool:
        """Return whether this may be the checkout of `source`, moved, and not another worktree."""
        # Version 1 labels name no worktree.
        return source._read_label().get("worktree") in (None, self._get_worktree_name())

    def adopt_run(self, source: StateDirectory, row: RunRow) -> RunRow:
        """Move a run here from `source`, and return its new row. Raises `run_busy`."""
        from kxm_exec.runtime.workspace.process_registry import terminate_orphans

        lock = locks.acquire_ownership(locks.get_owner_lock_path(source.path, row.id))
        if lock is None:
            message = f"a driver in {source.project_root} owns this run until its step ends"
            raise KxmError("run_busy", message)
        with lock, source.store.transaction():
            old_journal = source.open_journal(row)
            terminate_orphans(old_journal.process_directory)
            self.write_label(source._read_label()["project"])
            journal = self.open_journal(self.store.copy_run(source.store, row))
            if self._needs_confirmation(source, journal):
                journal.record_events(CheckoutReplaced(str(source.project_root)))
            if old_journal.log_directory.exists():
                journal.log_directory.parent.mkdir(mode=0o700, exist_ok=True)
                old_journal.log_directory.rename(journal.log_directory)
            source.store.delete_run(row)
        note = f"the run has moved from {source.project_root} to {self.project_root}"
        journal.record_events(NoteAdded(note))
        return journal.row

    def _needs_confirmation(self, source: StateDirectory, journal: Journal) -> bool:
        """In Git, a version 1 label cannot tell a move from the removal of a linked worktree."""
        has_steps_to_run = journal.request["trace"] is None and not journal.history.has_ended
        return bool(self.identity and has_steps_to_run and "worktree" not in source._read_label())

    def _get_worktree_name(self) -> str:
        return self.identity.worktree_name if self.identity else ""

    def _read_label(self) -> Any:
        return json.loads((self.path / _LABEL_FILE).read_bytes())

    def _has_project_id(self, project_id: str) -> bool:
        if not is_project_root(self.project_root):
            return False
        # Not parsed: that would double the time of `kxm runs list`, and the file may be invalid.
        project_file = self.project_root / ".kxm/project.yaml"
        text = project_file.read_text(encoding="utf-8", errors="replace")
        return bool(re.search(rf"^[^#\n]*\b{re.escape(project_id)}(?![\w-])", text, re.MULTILINE))
