"""`Planes`: the Runtime project and the hub that a directory belongs to."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from kxm_compile.base.errors import KxmError, UsageError
from kxm_exec.base.hub_workspace import HubWorkspace
from kxm_exec.queries.hub_sources import (
    HubSource,
    LocalHubSource,
    RemoteHubSource,
    create_admin_client,
)
from kxm_exec.runtime import Runtime
from kxm_exec.runtime.workspace.state_directory import StateDirectory

_HUB_TIMEOUT_SECONDS = 3


class Planes(NamedTuple):
    project_root: Path | None
    hub_workspace: Path

    @classmethod
    def discover(cls, workspace: str | None) -> Planes:
        """Return the planes of the current directory. Raises `project_required` if it has none."""
        state_directory = StateDirectory.find_enclosing(Path(), read_only=True)
        project_root = state_directory.project_root if state_directory else None
        planes = cls(project_root, HubWorkspace(workspace).root.absolute())
        is_explicit = workspace or os.environ.get("KXM_WORKSPACE_DIR")
        if project_root and not (is_explicit or planes.has_local_hub):
            planes = cls(project_root, project_root / ".kxm")
        if not (project_root or planes.has_hub):
            message = (
                "this directory has no KXM project and no hub store; change to one,"
                " create a project with `kxm init`, or set KXM_SERVER_URL"
            )
            raise UsageError("project_required", message)
        return planes

    @property
    def hub_store_path(self) -> Path | None:
        return HubWorkspace(self.hub_workspace).database_path

    @property
    def has_local_hub(self) -> bool:
        return HubWorkspace(self.hub_workspace).has_store()

    @property
    def has_remote_hub(self) -> bool:
        return bool(os.environ.get("KXM_SERVER_URL"))

    @property
    def has_hub(self) -> bool:
        return self.has_remote_hub or self.has_local_hub

    def open_runtime(self, *, read_only: bool = True) -> Runtime:
        """Return the project's Runtime. Raises `project_not_found` if there is only a hub."""
        if self.project_root is None:
            raise KxmError("project_not_found", "this directory has a hub, but no Runtime project")
        return Runtime(self.project_root, read_only=read_only)

    def open_hub(self) -> HubSource:
        """Return the hub at `KXM_SERVER_URL`, or the local store. Raises `admin_token_missing`."""
        if not self.has_remote_hub:
            return LocalHubSource(self.hub_workspace)
        hub = create_admin_client(self.hub_workspace)
        return RemoteHubSource(replace(hub, timeout=_HUB_TIMEOUT_SECONDS, retry_seconds=0))
