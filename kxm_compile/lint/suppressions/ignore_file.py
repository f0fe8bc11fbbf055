"""`.kxm/lint.yaml`: ignore entries by code, path and step, for the files under its root."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from kxm_compile.base import source_files
from kxm_compile.base.paths import is_project_root
from kxm_compile.base.repository import find_repository_root
from kxm_compile.diagnostics.document import Document, KeyPath
from kxm_compile.diagnostics.findings import Finding, has_errors
from kxm_compile.lint.suppressions import diagnostics
from kxm_compile.pipeline.compiler import compile_file
from kxm_compile.pipeline.discovery import discover_sources
from kxm_compile.pipeline.layout import ProjectLayout
from kxm_compile.pipeline.sources import FileSource, ProjectSource
from kxm_compile.schema_validation import read_validated_document

IGNORE_FILE = ".kxm/lint.yaml"
_ROOT_PATH = "."


class IgnoreEntry(NamedTuple):
    """One ignored code, optionally restricted to a path, a step and an outcome."""

    code: str
    path: str = _ROOT_PATH
    step: str | None = None
    outcome: str | None = None
    key_path: KeyPath = ()
    """The key path to report if the entry is unused."""

    def matches_path(self, path: PurePosixPath) -> bool:
        """Return whether the entry's `path` is `path`, a parent of it, or a matching glob."""
        return self.path in _list_path_prefixes(path) or fnmatchcase(str(path), self.path)

    def matches_finding(self, finding: Finding) -> bool:
        """Return whether the entry's `step` and `outcome`, where set, equal those of `finding`."""
        return self.step in (None, finding.step) and self.outcome in (None, finding.outcome)


def _list_path_prefixes(path: PurePosixPath) -> list[str]:
    """Return `path` and each of its parent directories, ending with `.`."""
    return list(map(str, (path, *path.parents)))


def find_ignore_root(directory: Path) -> Path:
    """Return the root of the ignore file for `directory`, or the root in which to create one."""
    ancestors = [directory, *directory.parents]
    repository_root = find_repository_root(directory)
    if repository_root is not None:
        ancestors = ancestors[: ancestors.index(repository_root) + 1]
    for parent in ancestors:
        if source_files.exists(parent / IGNORE_FILE, follow_symlinks=False):
            return parent
    if repository_root is not None:
        default_root = repository_root
    else:
        default_root = Path.cwd() if Path.cwd() in ancestors else directory
    return next(filter(is_project_root, ancestors), default_root)


class IgnoreFile:
    """The ignore file under `root`. It has no entries if it is missing or invalid."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.path = root / IGNORE_FILE
        self.document: Document | None = None
        self.findings: list[Finding] = []
        self.entries: list[IgnoreEntry] = []
        if source_files.exists(self.path, follow_symlinks=False):
            self.document, self.findings = read_validated_document(self.path, "lint")
            if not self.is_invalid:
                self.entries = list(_parse_entries(self.document))
        # A recorded baseline has entries for every file, so index them by code and path.
        self._indexes_by_code_and_path: dict[tuple[str, str | None], list[int]] = defaultdict(list)
        for index, entry in enumerate(self.entries):
            is_pattern = not set("*?[").isdisjoint(entry.path)
            key = entry.code, None if is_pattern else entry.path
            self._indexes_by_code_and_path[key].append(index)

    @property
    def is_invalid(self) -> bool:
        return has_errors(self.findings)

    def get_relative_path(self, file: Path) -> PurePosixPath:
        """Return `file` relative to `root`. Raises `ValueError` if it is outside `root`."""
        return PurePosixPath(file.relative_to(self.root).as_posix())

    def find_matching_entries(self, finding: Finding, path: PurePosixPath) -> list[int]:
        """Return the indexes of the entries that ignore `finding` in the file at `path`."""
        return [
            index
            for name in (None, *_list_path_prefixes(path))
            for index in self._indexes_by_code_and_path.get((finding.code, name), ())
            if self.entries[index].matches_path(path)
            and self.entries[index].matches_finding(finding)
        ]

    def check_entries(
        self, used_indexes: Collection[int], checked_paths: Collection[Path], with_payload: bool
    ) -> Iterator[Finding]:
        """Yield the file's load findings, then a warning for each invalid or unused entry."""
        yield from self.findings
        for index, entry in enumerate(self.entries):
            if index in used_indexes:
                continue
            assert self.document
            location = self.document.locate_value(*entry.key_path)
            code_location = self.document.locate_value(*entry.key_path[:2], "code")
            if warning := diagnostics.check_ignored_code(entry.code, code_location):
                yield warning
            elif diagnostics.has_rule_run(entry.code, with_payload) and self._is_fully_checked(
                entry, checked_paths
            ):
                yield diagnostics.build_unused_ignore_warning(entry.code, location)

    def _is_fully_checked(self, entry: IgnoreEntry, checked_paths: Collection[Path]) -> bool:
        """Return whether `checked_paths` includes every file that `entry` could apply to."""
        if source_files.is_file(entry_path := self.root / entry.path):
            return entry_path in checked_paths
        return not any(
            source.path not in checked_paths
            and entry.matches_path(self.get_relative_path(source.path))
            and (source.is_explicit or compile_file(source))
            for source in self._candidate_sources
        )

    @cached_property
    def _candidate_sources(self) -> list[FileSource]:
        sources = []
        for source in discover_sources([self.root]):
            if isinstance(source, FileSource):
                sources.append(source)
            elif isinstance(source, ProjectSource) and source.root.is_relative_to(self.root):
                layout = ProjectLayout(source.root)
                paths = [*(source.root / name for name in layout.files), *layout.workflows.values()]
                sources += [FileSource(path, "yaml") for path in paths]
        return sources


def _parse_entries(document: Document) -> Iterator[IgnoreEntry]:
    """Yield the entries, one per step of a `step` list, so that each unused step is reported."""
    for index, item in enumerate(document.get("ignore") or ()):
        path, steps = str(PurePosixPath(item.get("path", _ROOT_PATH))), item.get("step")
        entry = IgnoreEntry(item["code"], path, outcome=item.get("outcome"))
        if isinstance(steps, list):
            for step_index, step in enumerate(steps):
                yield entry._replace(step=step, key_path=("ignore", index, "step", step_index))
        else:
            yield entry._replace(step=steps, key_path=("ignore", index, "code"))
