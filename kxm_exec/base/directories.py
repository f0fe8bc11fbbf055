"""Locates the per-user state directory, which is independent of any checkout."""

import os
import sys
import zlib
from pathlib import Path

from kxm_compile.base.paths import expand_user


def get_state_home() -> Path:
    """Return the toolkit's directory under `KXM_STATE_HOME` or the user's state directory."""
    configured = os.environ.get("KXM_STATE_HOME") or os.environ.get("XDG_STATE_HOME")
    platform_defaults = {"darwin": "Library/Application Support", "win32": "AppData/Local"}
    parent = configured or f"~/{platform_defaults.get(sys.platform, '.local/state')}"
    return resolve_user_path(parent) / "kxm-toolkit"


def get_runtime_state_path(project_root: Path) -> Path:
    """Return the Runtime's state directory for the checkout at the resolved `project_root`."""
    encoded_root = os.fsencode(project_root)
    checksum = f"{zlib.crc32(encoded_root):08x}{zlib.adler32(encoded_root):08x}"
    return get_state_home() / "runtime" / f"{project_root.name[:40]}-{checksum}"


def resolve_user_path(path: str | Path) -> Path:
    """Return `path` as an absolute path with `~` expanded, since no shell may have expanded it."""
    return expand_user(path).absolute()
