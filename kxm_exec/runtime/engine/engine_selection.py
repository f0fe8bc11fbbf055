"""Chooses a new run's engine, and detects a project that may have runs on Temporal."""

from __future__ import annotations

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from kxm_compile.base.errors import UsageError

if TYPE_CHECKING:
    from kxm_compile.model.project import Project

Engine = Literal["local", "temporal"]
_MARKER_DIRECTORY = "temporal"


def select_engine(project: Project, requested: Engine | None, *, is_simulated: bool) -> Engine:
    """Return `requested`, or else the project's engine. Raises `usage_error`."""
    from kxm_compile.model.project import RUNTIME_FILE

    if is_simulated:
        if requested == "temporal":
            raise UsageError("usage_error", "a simulated run needs no worker; omit --engine")
        return "local"
    engine: Engine = (project.get_file_data(RUNTIME_FILE) or {}).get("engine", "local")
    return requested or engine


def require_temporal_extra() -> None:
    """Raise `temporal_unavailable` unless Temporal's SDK is installed."""
    if not find_spec("temporalio"):
        message = "the Temporal engine needs an extra: pip install 'kxm-toolkit[temporal]'"
        raise UsageError("temporal_unavailable", message)


def has_replicas(state_path: Path) -> bool:
    """Return whether the store in `state_path` has held a Temporal run."""
    return (state_path / _MARKER_DIRECTORY).is_dir()


def get_replica_marker_path(state_path: Path, run_id: str) -> Path:
    """Return the file that names the last record of a Temporal run that was imported or pushed.

    It outlives a pruned run, which is therefore not imported again.
    """
    return state_path / _MARKER_DIRECTORY / run_id


def may_have_temporal_runs(project_root: Path) -> bool:
    """Return whether to look for runs on a remote. Parsing would slow down every local command."""
    settings_path = project_root / ".kxm" / "runtime.yaml"
    is_configured = settings_path.is_file() and b"temporal" in settings_path.read_bytes()
    return is_configured and find_spec("temporalio") is not None
