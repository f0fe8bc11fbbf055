"""Disables the MCP servers in Codex's configuration, whose tools run outside its sandbox."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path


def build_disabled_servers(cwd: Path, environment: Mapping[str, str]) -> str:
    """Return a TOML table that disables each MCP server that Codex could load in `cwd`.

    Codex merges tables, so an empty one would disable nothing. Raises `ValueError` if a
    configuration file exists but cannot be read.
    """
    home = Path(environment.get("HOME") or Path.home())
    user_directory = cwd / (environment.get("CODEX_HOME") or home / ".codex")
    project_directories = [path / ".codex" for path in _list_project_directories(cwd.resolve())]
    transports: dict[str, str] = {}
    for directory in (Path("/etc/codex"), user_directory, *project_directories):
        transports = _read_transports(directory / "config.toml") | transports
    # Codex skips the file of an untrusted project, and rejects an entry without a transport.
    entries = [
        f'{json.dumps(name, ensure_ascii=False)}={{enabled=false,{transport}="disabled"}}'
        for name, transport in transports.items()
    ]
    return f"{{{','.join(entries)}}}"


def _list_project_directories(cwd: Path) -> list[Path]:
    """Return `cwd` and its parents up to the repository root, or only `cwd` without one."""
    directories = [cwd, *cwd.parents]
    for index, directory in enumerate(directories):
        if (directory / ".git").exists():
            return directories[: index + 1]
    return [cwd]


def _read_transports(path: Path) -> dict[str, str]:
    """Map the name of each server in the file `path` to its transport key: `url` or `command`."""
    import tomllib

    try:
        servers = tomllib.loads(path.read_text(encoding="utf-8-sig")).get("mcp_servers", {})
        return {name: "url" if "url" in server else "command" for name, server in servers.items()}
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (OSError, ValueError, TypeError, AttributeError) as error:
        raise ValueError(f"cannot read the MCP servers in {path}: {error}") from None
