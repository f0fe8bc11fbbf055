"""Locates the user's result cache, unless it is turned off."""

from __future__ import annotations

import os
from pathlib import Path

from kxm_compile.base.paths import expand_user
from kxm_exec.cli.framework.options import is_dry_run


def find_cache_directory(*, no_cache: bool) -> Path | None:
    """Return the cache's directory, or None if it is off or the user has no home directory."""
    if no_cache or os.environ.get("KXM_NO_CACHE", "") not in ("", "0") or is_dry_run():
        return None
    configured = Path(os.environ.get("XDG_CACHE_HOME", ""))
    parent = configured if configured.is_absolute() else expand_user("~/.cache")
    return parent / "kxm-toolkit" / "results" if parent.is_absolute() else None
