"""The environment of a run's agents and gates, and the notes about it that precede a run."""

from __future__ import annotations

import os
from collections.abc import Mapping

from kxm_compile.base.errors import UsageError
from kxm_compile.base.formatting import format_list
from kxm_compile.model.project import RUNTIME_FILE, Project
from kxm_exec.notifications.delivery import find_target_error
from kxm_exec.notifications.targets import list_url_variables
from kxm_exec.process import build_child_environment
from kxm_exec.process.environment import find_withheld_copies
from kxm_exec.runtime.workspace.notification_outbox import get_notification_targets

_TEMPORAL_CREDENTIALS = ("TEMPORAL_API_KEY", "TEMPORAL_TLS_CLIENT_KEY_DATA")


def build_step_environment(project: Project, variables: Mapping[str, str]) -> dict[str, str]:
    """Return `build_child_environment(variables)`, without the project's notification URLs."""
    excluded_names = [*list_url_variables(get_notification_targets(project))]
    if "temporal" in (project.get_file_data(RUNTIME_FILE) or {}):
        excluded_names += _TEMPORAL_CREDENTIALS  # With these, an agent could approve its own run.
    return build_child_environment(variables, excluded_names=excluded_names)


def list_environment_notes(project: Project) -> list[str]:
    """Return a note for each variable that children lose, and each unusable `notify` target."""
    targets = get_notification_targets(project)
    try:
        copies = find_withheld_copies(os.environ, list_url_variables(targets))
    except UsageError:
        copies = {}  # The steps that start a process report an unreadable hub file.
    notes = [
        f"{name} is withheld from agents and gates, because it contains the secret in "
        f"{format_list(source_names)}; a step receives it only if it is granted that secret"
        for name, source_names in copies.items()
    ]
    for target in targets:
        if error := find_target_error(target, project.root):
            notes.append(f"{error}, so its notifications cannot be sent")
    return notes
