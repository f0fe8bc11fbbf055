"""The manifest of a backup: what each file is, and its checksum."""

from __future__ import annotations

import json
from hashlib import file_digest
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

from kxm_compile.base.errors import KxmError
from kxm_compile.base.files import write_atomic

MANIFEST_FILE = "manifest.json"
_SCHEMA = "kxm.backup.v1"

FileKind = Literal["hub", "runtime", "archive"]


class BackupFile(NamedTuple):
    kind: FileKind
    name: str
    """The file's name in the backup directory."""
    sha256: str
    size_bytes: int
    worktree: str | None = None
    """For the Runtime store of another worktree of the project, that worktree's path."""

    def to_json(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "name": self.name,
            "sha256": self.sha256,
            "bytes": self.size_bytes,
            "worktree": self.worktree,
        }

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> BackupFile:
        kind, name, worktree = fields["kind"], fields["name"], fields["worktree"]
        if kind not in get_args(FileKind):
            raise ValueError(f"invalid entry for {name!r}: unknown kind {kind!r}")
        if Path(name).name != name:
            raise ValueError(f"invalid entry for {name!r}: the name contains a directory")
        return cls(kind, name, fields["sha256"], fields["bytes"], worktree and str(worktree))


class BackupProject(NamedTuple):
    """The project whose Runtime stores a backup contains."""

    id: str | None
    """None if its `project.yaml` did not load."""
    root: str
    """The checkout in which the backup was taken."""


class Manifest(NamedTuple):
    created_at: str
    toolkit_version: str
    files: list[BackupFile]
    project: BackupProject | None

    def to_json(self) -> dict[str, Any]:
        return {
            "schema": _SCHEMA,
            "createdAt": self.created_at,
            "toolkitVersion": self.toolkit_version,
            "project": self.project and self.project._asdict(),
            "files": [file.to_json() for file in self.files],
        }


def hash_file(path: Path) -> str:
    """Return the SHA-256 of the file at `path`, in hexadecimal."""
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()


def write_manifest(directory: Path, manifest: Manifest) -> None:
    """Durably write `manifest`, which marks the backup in `directory` as complete."""
    content = json.dumps(manifest.to_json(), indent=2) + "\n"
    write_atomic(directory / MANIFEST_FILE, content.encode(), durable=True)


def read_verified_manifest(directory: Path) -> Manifest:
    """Return the manifest in `directory`. Raises `backup_invalid` unless every file matches it."""
    path = directory / MANIFEST_FILE
    if not path.is_file():
        raise _build_invalid_error(f"{path} does not exist, so this is not a complete backup")
    try:
        content = json.loads(path.read_bytes())
        if content["schema"] != _SCHEMA:
            raise ValueError(f"its schema is {content['schema']!r}, expected {_SCHEMA!r}")
        files = [BackupFile.from_json(fields) for fields in content["files"]]
        project = None
        if any(file.kind == "runtime" for file in files):
            project = BackupProject(content["project"]["id"], str(content["project"]["root"]))
        manifest = Manifest(content["createdAt"], content["toolkitVersion"], files, project)
    except KeyError as error:
        raise _build_invalid_error(f"{path} lacks the key {error}") from error
    except (ValueError, TypeError) as error:
        raise _build_invalid_error(f"{path} is not a valid manifest: {error}") from error
    for file in files:
        file_path = directory / file.name
        if not file_path.is_file():
            raise _build_invalid_error(f"{file_path} is missing")
        if hash_file(file_path) != file.sha256:
            raise _build_invalid_error(f"{file_path} does not match its SHA-256 in the manifest")
        if (size_bytes := file_path.stat().st_size) != file.size_bytes:
            cause = f"{file_path} has {size_bytes} bytes, but the manifest has {file.size_bytes!r}"
            raise _build_invalid_error(cause)
    return manifest


def _build_invalid_error(cause: str) -> KxmError:
    return KxmError("backup_invalid", f"{cause}; nothing was restored; use another backup")
