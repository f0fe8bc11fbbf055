"""Detects a repository's test command from its files."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

_MAKEFILE_NAMES = ("GNUmakefile", "makefile", "Makefile")
_MAKE_TEST_TARGET = re.compile(r"^test\s*:(?!:?=)", re.MULTILINE)
_PYTHON_PATTERNS = (
    "pyproject.toml",
    "setup.py",
    "setup.cfg",
    "pytest.ini",
    "tox.ini",
    "conftest.py",
    "test_*.py",
    "test*/test_*.py",
)
# These tables map a glob pattern to a command. A gate's program cannot be a relative path, so
# such programs are started through `env` or `sh`.
_NODE_COMMANDS = {
    "pnpm-lock.yaml": "pnpm test",
    "yarn.lock": "yarn test",
    "bun.lock*": "bun run test",
}
_PYTHON_COMMANDS = {
    "uv.lock": "uv run pytest",
    "poetry.lock": "poetry run pytest",
    ".venv/bin/python": "env .venv/bin/python -m pytest",
    "venv/bin/python": "env venv/bin/python -m pytest",
}
_BUILD_TOOL_COMMANDS = {
    "Cargo.toml": "cargo test",
    "go.mod": "go test ./...",
    "mvnw": "sh mvnw test",
    "pom.xml": "mvn test",
    "gradlew": "sh gradlew test",
    "build.gradle*": "gradle test",
    "mix.exs": "mix test",
    "*.sln": "dotnet test",
    ".rspec": "bundle exec rspec",
    "Package.swift": "swift test",
}
_SETUP_COMMANDS = {
    "uv.lock": "uv sync",
    "poetry.lock": "poetry install",
    "pnpm-lock.yaml": "pnpm install --frozen-lockfile",
    "yarn.lock": "yarn install --frozen-lockfile",
    "bun.lock*": "bun install --frozen-lockfile",
    "package-lock.json": "npm ci",
}
_LOCAL_SETTINGS_FILES = (".env", ".env.local", ".env.test", ".env.test.local")


def find_setup_command(project_root: Path) -> list[str]:
    """Return the argv that installs the locked dependencies, or an empty list."""
    return next(iter(_match_commands(project_root, _SETUP_COMMANDS)), "").split()


def list_local_settings_files(project_root: Path) -> list[str]:
    """Return the dotenv files that a worktree would lack."""
    return [name for name in _LOCAL_SETTINGS_FILES if (project_root / name).is_file()]


def find_test_command(project_root: Path) -> list[str]:
    """Return the argv of the repository's test command, or an empty list if none is detected."""
    return next(_iterate_test_commands(project_root), "").split()


def _iterate_test_commands(project_root: Path) -> Iterator[str]:
    """Yield explicitly configured commands first, and then language defaults."""
    if any(_MAKE_TEST_TARGET.search(_read_text(project_root / name)) for name in _MAKEFILE_NAMES):
        yield "make test"
    if _has_test_script(project_root / "package.json"):
        yield from _match_commands(project_root, _NODE_COMMANDS)
        yield "npm test"
    yield from _match_commands(project_root, _BUILD_TOOL_COMMANDS)
    if any(any(project_root.glob(pattern)) for pattern in _PYTHON_PATTERNS):
        yield from _match_commands(project_root, _PYTHON_COMMANDS)
        yield "python3 -m pytest"


def _match_commands(project_root: Path, commands: Mapping[str, str]) -> list[str]:
    return [command for pattern, command in commands.items() if any(project_root.glob(pattern))]


def _has_test_script(package_path: Path) -> bool:
    try:
        # `npm init` writes a placeholder script that always fails.
        return "no test specified" not in json.loads(_read_text(package_path))["scripts"]["test"]
    except (ValueError, LookupError, TypeError):
        return False


def _read_text(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace") if path.is_file() else ""
