"""Lists a project's files, and reports invalid file names and file types."""

from __future__ import annotations

import re
from pathlib import Path

from kxm_compile.base import source_files
from kxm_compile.base.paths import find_project_root, format_path
from kxm_compile.diagnostics.document import Document, Location
from kxm_compile.diagnostics.findings import Finding, build_error

RESOURCE_SCHEMAS = {"agents": "agent", "models": "model", "roles": "role", "workflows": "workflow"}
_OPTIONAL_FILES = ("gates", "routes", "harnesses", "runtime")
IDENTIFIER_PATTERN = (
    r"(?=.{1,64}\Z)(?!(?:con|prn|aux|nul|com[1-9]|lpt[1-9])\Z)[a-z][a-z0-9]*(?:[-_][a-z0-9]+)*"
)
_USE_DIRECTORY_HINT = "replace it with a regular directory"
_USE_FILE_HINT = "replace it with a regular YAML file"


def locate_file(path: Path) -> Location:
    """Return the location for a finding about the file at `path`, rather than its content."""
    return Document(format_path(path), "yaml").locate_value()


def build_not_found_error(path: Path, subdirectory: str = "workflows") -> Finding:
    """Return the error for a missing `path`.

    Users often pass an id, as for `kxm run`, so the hint names `.kxm/<subdirectory>/<id>.yaml` if
    that file exists.
    """
    hint = ""
    if root := find_project_root(path):
        candidate = root / ".kxm" / subdirectory / f"{path.stem}.yaml"
        if source_files.is_file(candidate):
            hint = f"did you mean `{format_path(candidate)}`?"
    return build_error("file_not_found", "no such file or directory", locate_file(path), hint)


class ProjectLayout:
    """The result of scanning a project's `.kxm` directory once."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.findings: list[Finding] = []
        self.files: dict[str, str | None] = {}
        """The schema name of each configuration file, or None if the file must not be read."""
        self.workflows: dict[str, Path] = {}
        self.rejected_workflow_ids: set[str] = set()
        """The ids of workflows that are not regular files, such as symlinks and pipes."""
        self._check_retired_files()
        if not self.add_file(".kxm/project.yaml", "project"):
            message = "this `.kxm` directory has agents or gates, but no `project.yaml`"
            self._add_error("resource_missing", ".kxm/project.yaml", message, "restore the file")
        for name in _OPTIONAL_FILES:
            self.add_file(f".kxm/{name}.yaml", name)
        for directory_name in RESOURCE_SCHEMAS:
            self._scan_directory(directory_name)

    def add_file(self, name: str, schema_name: str) -> bool:
        """Add the file at the relative path `name` if it exists, and return whether it does."""
        path = self.root / name
        if not source_files.exists(path, follow_symlinks=False):
            return False
        self.files[name] = None
        parents = Path(name).parents[:-1]
        symlink = next(
            (parent for parent in parents if source_files.is_symlink(self.root / parent)), None
        )
        if symlink:
            message = f"`{symlink.as_posix()}` is a symbolic link"
            self._add_error("resource_parent_symlink", symlink, message, _USE_DIRECTORY_HINT)
        elif source_files.is_symlink(path):
            message = f"`{path.name}` is a symbolic link"
            self._add_error("resource_symlink", name, message, _USE_FILE_HINT)
        elif not source_files.is_file(path):
            message = f"`{path.name}` is not a regular file"
            self._add_error("resource_not_file", name, message, _USE_FILE_HINT)
        else:
            self.files[name] = schema_name
        return True

    def _scan_directory(self, kind: str) -> None:
        directory = self.root / ".kxm" / kind
        if not source_files.exists(directory, follow_symlinks=False):
            return
        if source_files.is_symlink(directory) or not source_files.is_directory(directory):
            message = f"`.kxm/{kind}` must be a directory, not a file or a symbolic link"
            self._add_error("resource_directory_invalid", directory, message, _USE_DIRECTORY_HINT)
            return
        entries = sorted(
            source_files.get_provider().list_directory(directory), key=lambda entry: entry.name
        )
        entry_names = {entry.name for entry in entries}
        for entry in entries:
            stem, _, suffix = entry.name.rpartition(".")
            if entry.is_dir(follow_symlinks=False):
                message = f"`.kxm/{kind}` must not contain subdirectories"
                hint = "move its files up one level"
                self._add_error("nested_resource_directory", entry.path, message, hint)
            elif suffix.lower() in ("yaml", "yml") and (kind, stem) != ("models", "inventory"):
                is_valid = self._check_entry(entry, stem, suffix, entry_names)
                if kind != "workflows":
                    name = f".kxm/{kind}/{stem.lower()}.yaml"
                    self.files[name] = RESOURCE_SCHEMAS[kind] if is_valid else self.files.get(name)
                elif entry.is_file(follow_symlinks=False):
                    self.workflows.setdefault(stem, Path(entry.path))
                else:
                    self.rejected_workflow_ids.add(stem)

    def _check_entry(
        self, entry: source_files.DirectoryEntry, stem: str, suffix: str, sibling_names: set[str]
    ) -> bool:
        """Return whether the entry's name and file type are valid, and add an error if not."""
        canonical_name = f"{stem.lower()}.yaml"
        if entry.name != canonical_name and canonical_name in sibling_names:
            code = "resource_id_collision"
            message = f"`{entry.name}` has the same id as `{canonical_name}`"
            hint = "remove or rename one of them"
        elif suffix != "yaml":
            code, message = "resource_filename_invalid", f"`{entry.name}` must end in `.yaml`"
            hint = f"rename it to `{canonical_name}`"
        elif entry.is_symlink():
            code, message = "resource_filename_invalid", f"`{entry.name}` is a symbolic link"
            hint = _USE_FILE_HINT
        elif not entry.is_file():
            code, message = "resource_not_file", f"`{entry.name}` is not a regular file"
            hint = _USE_FILE_HINT
        elif not re.fullmatch(IDENTIFIER_PATTERN, stem):
            code, message = "resource_id_invalid", f"the file name `{stem}` is not a valid id"
            hint = "use lowercase words joined by `-` or `_`, and no Windows device name"
        else:
            return True
        self._add_error(code, entry.path, message, hint)
        return False

    def _check_retired_files(self) -> None:
        config_directory = self.root / ".kxm" / "config"
        workflow_names = source_files.list_names(config_directory / "workflows")
        legacy_names = [
            *sorted({"agents.json", "gates.json"} & set(source_files.list_names(config_directory))),
            *(f"workflows/{name}" for name in workflow_names if name.endswith(".json")),
        ]
        for path in map(config_directory.joinpath, legacy_names):
            message = "JSON under `.kxm/config` is legacy state, and stops the project from loading"
            hint = "move a hub definition out of `.kxm`; rewrite anything else as project YAML"
            self._add_error("legacy_state_unsupported", path, message, hint)
        if source_files.exists(self.root / ".kxm" / "roster.yaml", follow_symlinks=False):
            message = "this file is no longer supported"
            hint = "move each roster into its role's file in `.kxm/roles`, then delete this file"
            self._add_error("retired_roster_file", ".kxm/roster.yaml", message, hint)

    def _add_error(self, code: str, path: Path | str, message: str, hint: str) -> None:
        self.findings.append(build_error(code, message, locate_file(self.root / path), hint))
