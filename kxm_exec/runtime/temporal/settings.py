"""The `temporal` section of `.kxm/runtime.yaml`."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from kxm_compile.base.errors import UsageError
from kxm_compile.diagnostics.errors import LoadError
from kxm_compile.diagnostics.findings import has_errors
from kxm_compile.model.project import RUNTIME_FILE, Project

DEFAULT_HEARTBEAT_TIMEOUT_MS = 120_000


def load_project(project_root: Path) -> Project:
    """Return the project as its files define it now, without its workflows. Raises `LoadError`."""
    from kxm_compile.parsing.locations import resolve_finding
    from kxm_compile.pipeline.project_compiler import compile_project

    unit = compile_project(project_root)
    if has_errors(unit.findings):
        raise LoadError([resolve_finding(finding) for finding in unit.findings])
    assert unit.project
    return unit.project


class TemporalSettings(NamedTuple):
    project_id: str
    remote: str
    task_queue: str
    heartbeat_timeout_ms: int

    @classmethod
    def from_project(cls, project: Project | None) -> TemporalSettings:
        """Return the settings, with defaults. Raises `remote_required`."""
        assert project and project.settings
        section = (project.get_file_data(RUNTIME_FILE) or {}).get("temporal")
        if not section:
            message = (
                "the Temporal engine pushes code, prompts and logs to a Git remote, and never"
                f" chooses one; name it in {RUNTIME_FILE}:\n  temporal:\n    remote: origin"
            )
            raise UsageError("remote_required", message)
        return cls(
            project.settings.id,
            section["remote"],
            section.get("taskQueue", f"kxm-{project.settings.id}"),
            int(section.get("heartbeatTimeoutMs", DEFAULT_HEARTBEAT_TIMEOUT_MS)),
        )
