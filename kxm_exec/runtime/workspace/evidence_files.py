"""Resolves and hashes the files that evidence values name."""

from __future__ import annotations

from collections.abc import Iterable
from hashlib import file_digest
from pathlib import Path

from kxm_compile.machine.evidence import compute_digest

MAX_PATH_LENGTH = 4096


def resolve_project_file(directory: Path, value: str) -> Path | None:
    """Return the regular file below `directory` that `value` names, or None."""
    if len(value) > MAX_PATH_LENGTH:
        return None
    try:
        path = (directory / value).resolve()
        return path if path.is_relative_to(directory) and path.is_file() else None
    except (OSError, ValueError, RuntimeError):
        return None  # `value` is not a valid path.


def hash_evidence(directory: Path, values: Iterable[str]) -> str:
    """Return the digest of `values`. A value that names a file contributes the file's content."""
    return compute_digest(_hash_value(directory, value) for value in values)


def _hash_value(directory: Path, value: str) -> str:
    path = resolve_project_file(directory, value)
    if path is None:
        return f"text {compute_digest([value])}"
    with path.open("rb") as file:
        return f"file {file_digest(file, 'sha256').hexdigest()}"
