"""Reads `workspace.dirtySnapshot`. It is validated here, because upstream loads any value."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from kxm_compile.base.errors import KxmError
from kxm_compile.model.project import PROJECT_FILE, Project


def get_snapshot_limits(project: Project) -> Mapping[str, Any]:
    """Return the limits, which may be empty. Raises `workspace_unsupported`."""
    limits = project.get_file_data(PROJECT_FILE).get("workspace", {}).get("dirtySnapshot")
    if limits is None:
        return {}
    if not isinstance(limits, Mapping):
        raise _build_limits_error("dirtySnapshot", limits, "a mapping")
    if (policy := limits.get("untracked", "bounded")) not in ("bounded", "tracked-only", "ask"):
        expected = "`bounded`, `tracked-only` or `ask`"
        raise _build_limits_error("dirtySnapshot.untracked", policy, expected)
    for key in ("maxUntrackedFileBytes", "maxUntrackedTotalBytes"):
        value = limits.get(key, 0)
        if isinstance(value, bool) or not isinstance(value, int | float) or value < 0:
            raise _build_limits_error(f"dirtySnapshot.{key}", value, "a number of bytes")
    return limits


def _build_limits_error(key: str, value: object, expected: str) -> KxmError:
    message = f"`workspace.{key}` in {PROJECT_FILE} is {json.dumps(value)}; expected {expected}"
    return KxmError("workspace_unsupported", message)
