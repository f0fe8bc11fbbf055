"""Starts the detached process that delivers a run's notifications.

It outlives the driver, so a slow target never delays a run, and a killed driver loses nothing.
"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from kxm_exec.runtime.journal.events import NoteAdded
from kxm_exec.runtime.journal.journal import Journal
from kxm_exec.runtime.workspace.notification_outbox import (
    Outbox,
    get_notification_targets,
    list_outboxes,
)

if TYPE_CHECKING:
    from kxm_compile.model.workflow import Workflow

_ENTRY_MODULE = "kxm_exec.integrations.run_notifier"


def start_notifier(journal: Journal, project_root: Path, workflow: Workflow | None = None) -> None:
    """Start a notifier if the run may have anything to deliver.

    A driver passes the `workflow`, while it holds the owner lock and before it records a status.
    """
    run_id, state_path = journal.row.id, journal.state_path
    try:
        if workflow and workflow.project and journal.request["trace"] is None:
            for target_index in range(len(get_notification_targets(workflow.project))):
                Outbox(state_path, run_id, target_index).create_marker()
        if any(outbox.run_id == run_id for outbox in list_outboxes(state_path)):
            from kxm_exec.process.detached import spawn_module

            log_path = journal.log_directory / "notifier.txt"
            spawn_module(_ENTRY_MODULE, [str(project_root), run_id], log_path)
    except OSError as error:
        journal.record_events(NoteAdded(f"notifications cannot be sent: {error}"))
