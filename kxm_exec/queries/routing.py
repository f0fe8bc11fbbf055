"""Selects the plane that has a run. Run ids have the same format on both planes.

The Runtime has priority. An adapter is imported only if its plane is selected.
"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from kxm_compile.base.paths import find_project_root
from kxm_exec.base.directories import get_runtime_state_path

if TYPE_CHECKING:
    from kxm_exec.queries.models import PathTaken, RunDetail


def is_runtime_run(run_id: str) -> bool:
    """Return whether the enclosing project has a run with the id or id prefix `run_id`."""
    directory = Path().resolve()
    state_paths = map(get_runtime_state_path, (directory, *directory.parents))
    # Importing the Runtime would add a third to the time of a signal from CI.
    if not (find_project_root(directory) or any(map(Path.exists, state_paths))):
        return False
    from kxm_exec.runtime.api.runtime import IS_SUPPORTED, Runtime
    from kxm_exec.runtime.workspace.state_directory import StateDirectory

    if not (IS_SUPPORTED and StateDirectory.find_enclosing(Path())):
        return False
    return Runtime(read_only=True).has_run(run_id)


def get_run_detail(run_id: str, workspace: str | Path | None = None) -> RunDetail:
    """Return a run of the enclosing project, or else of the hub in `workspace`.

    Raises `KxmError` unless `run_id` identifies one readable run.
    """
    if is_runtime_run(run_id):
        from kxm_exec.queries import runtime_runs
        from kxm_exec.runtime import Runtime

        return runtime_runs.get_run_detail(Runtime(read_only=True), run_id)
    from kxm_exec.queries import hub_runs

    return hub_runs.get_run_detail(run_id, workspace)


def get_path_taken(run_id: str, workspace: str | Path | None = None) -> PathTaken | None:
    """Return the path that a run took, or None if neither plane has the run."""
    if is_runtime_run(run_id):
        from kxm_exec.queries import runtime_replay
        from kxm_exec.runtime import Runtime

        return runtime_replay.build_path_taken(Runtime(read_only=True).open(run_id, adopt=False))
    from kxm_exec.queries import hub_runs

    return hub_runs.get_path_taken(run_id, workspace)
