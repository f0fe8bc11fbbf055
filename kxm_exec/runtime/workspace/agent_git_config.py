"""The Git configuration file that a worktree's agents and gates include."""

from __future__ import annotations

import os
from pathlib import Path

from kxm_exec.runtime.workspace.git import Git


def format_git_config(worktree_path: Path, checkout: str, exclude_path: Path) -> str:
    """Return the file's text. Relative remote URLs resolve from `checkout`. Raises `git_failed`."""
    lines = ["[core]", f"excludesFile = {_quote_value(str(exclude_path))}"]
    for url in _list_remote_urls(Git(worktree_path)):
        is_relative = url not in ("", ".") and not url.startswith("/")
        if is_relative and os.path.lexists(Path(checkout, url)):
            # `insteadOf` replaces a prefix, so the absolute path is not normalized.
            absolute_url = f"{checkout}/{url}"
            lines += [f"[url {_quote_value(absolute_url)}]", f"insteadOf = {_quote_value(url)}"]
    return "\n".join([*lines, ""])


def _list_remote_urls(git: Git) -> list[str]:
    arguments = ("config", "-z", "--get-regexp", r"^remote\..*\.(push)?url$")
    records = git.run(*arguments, allowed_codes=(0, 1)).split("\0")
    return [record.partition("\n")[2] for record in records]


def _quote_value(value: str) -> str:
    escaped = value.replace("\\", "\\\\").replace('"', '\\"')
    return f'"{escaped}"'
