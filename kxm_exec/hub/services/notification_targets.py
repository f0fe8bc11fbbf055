"""Loads the hub's `notify` list."""

from __future__ import annotations

import json
from hashlib import sha256

from kxm_compile.pipeline.settings_files import read_settings_file
from kxm_exec.base.hub_workspace import HubWorkspace
from kxm_exec.notifications.targets import NotificationTarget, parse_targets


def load_targets(workspace: HubWorkspace) -> dict[str, NotificationTarget]:
    """Return the targets in the workspace's `runtime.yaml`, by a key that survives reordering.

    Raises `LoadError` if the file is invalid.
    """
    path = workspace.root / "runtime.yaml"
    if not path.exists():
        return {}
    entries = read_settings_file(path, "runtime").data.get("notify") or ()
    return {
        sha256(json.dumps(target).encode()).hexdigest(): target for target in parse_targets(entries)
    }
