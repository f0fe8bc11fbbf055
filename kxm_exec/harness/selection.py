"""Loads a harness by name for a directory, which need not be a project."""

from __future__ import annotations

from pathlib import Path

from kxm_compile.base.errors import UsageError
from kxm_compile.model.project import HARNESSES_FILE
from kxm_exec.harness.definition import Harness, build_harnesses, format_unknown_harness


def load_harness(name: str, directory: Path) -> Harness:
    """Return the harness `name`, from `.kxm/harnesses.yaml` in `directory` or the built-in ones.

    Raises `LoadError` if that file is invalid, and `UsageError` if `name` is not defined.
    """
    path = directory / HARNESSES_FILE
    harnesses = build_harnesses(_read_harnesses_file(path) if path.exists() else None)
    if name not in harnesses:
        raise UsageError("harness_unknown", format_unknown_harness(name, harnesses))
    return harnesses[name]


def _read_harnesses_file(path: Path) -> dict[str, object]:
    from kxm_compile.pipeline.settings_files import read_settings_file

    return dict(read_settings_file(path, "harnesses").data)
