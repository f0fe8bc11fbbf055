"""The handler of `kxm gate artifacts-exist`."""

from __future__ import annotations

import os
from pathlib import Path

from kxm_compile.base.errors import KxmError
from kxm_exec.base.hub_workspace import HubWorkspace
from kxm_exec.cli.framework.options import get_workspace_option
from kxm_exec.cli.framework.output import print_result
from kxm_exec.runtime.workspace.evidence_files import resolve_project_file


def check_artifact(file_name: str) -> None:
    """Raise an `artifact_*` error unless `file_name` is a readable, non-empty workspace asset."""
    workspace = HubWorkspace(get_workspace_option())
    assets_directory = Path(os.path.realpath(workspace.assets_directory))
    path = Path(os.path.realpath(file_name))
    if artifact_path := resolve_project_file(assets_directory, str(path)):
        byte_count = artifact_path.stat().st_size
        if not byte_count:
            code, cause = "artifact_empty", "is empty"
        elif not os.access(artifact_path, os.R_OK):
            code, cause = "artifact_unreadable", "cannot be read"
        else:
            text = "artifact exists and is non-empty under workspace assets"
            print_result(text, path=str(artifact_path), bytes=byte_count)
            return
    elif not path.is_relative_to(assets_directory):
        code, cause = "artifact_outside_workspace_assets", f"is outside {assets_directory}"
    elif os.path.lexists(path):
        code, cause = "artifact_not_file", "is not a regular file"
    else:
        code, cause = "artifact_missing", "does not exist"
    raise KxmError(code, f"{path} {cause}", path=str(path))
