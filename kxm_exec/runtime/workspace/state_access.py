"""Checks, before a run is created, that its state can be stored."""

from __future__ import annotations

import os
from pathlib import Path

from kxm_compile.base.errors import KxmError


def check_state_writable(store_path: Path) -> None:
    """Raise `KxmError` unless the store and the directories beside it are writable or creatable."""
    directories = [store_path.parent / name for name in (".", "logs", "locks", "children")]
    for path in (*directories, store_path):
        existing_path = next(filter(os.path.exists, (path, *path.parents)))
        if existing_path == store_path:
            is_writable = os.access(store_path, os.R_OK | os.W_OK)
        else:
            is_writable = existing_path.is_dir() and os.access(existing_path, os.W_OK | os.X_OK)
        if not is_writable:
            message = (
                f"the state path {existing_path} is not writable, so no run was created; "
                "fix its permissions, or set KXM_STATE_HOME to a writable directory"
            )
            raise KxmError("store_unavailable", message)
