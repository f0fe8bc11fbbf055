"""The editor's buffers, the queue of checks, and the latest diagnostics of each file."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path

from lsprotocol import types

from kxm_compile.diagnostics.diagnostic import Diagnostic, sort_diagnostics
from kxm_compile.diagnostics.source_range import SourceRange
from kxm_compile.lint.linter import get_document_path
from kxm_exec.lsp.checks import Checker, get_target
from kxm_exec.lsp.files import find_owning_root, list_project_files, read_text
from kxm_exec.lsp.positions import BOM, LineIndex

_SEVERITIES = {
    "error": types.DiagnosticSeverity.Error,
    "warning": types.DiagnosticSeverity.Warning,
    "note": types.DiagnosticSeverity.Information,
}


class Workspace:
    """Call its methods with a `BufferProvider` for `buffers` in use."""

    def __init__(
        self, buffers: dict[Path, str], encoding: str, file_operations: Collection[str]
    ) -> None:
        self.file_operations = file_operations
        """What the client can do to files in an edit, such as `rename`."""
        self.buffers = buffers
        self.uris: dict[Path, str] = {}
        """The client's own URI for each open file."""
        self.checker = Checker(buffers)
        self.pending_targets: dict[Path, None] = {}
        """An ordered set."""
        self._encoding = encoding
        self._known_roots: set[Path] = set()
        self._read_paths: dict[Path, set[Path]] = {}
        self._reported_files: dict[Path, set[Path]] = {}
        self._diagnostics: dict[Path, dict[Path, list[Diagnostic]]] = defaultdict(dict)
        """By file, then by the target whose check reported them."""
        self._edited_files: set[Path] = set()

    def get_uri(self, path: Path) -> str:
        return self.uris.get(path) or path.as_uri()

    def build_line_index(self, path: Path) -> LineIndex:
        text = read_text(path)
        if path not in self.buffers:
            # An editor drops the BOM when it loads a file, so its columns do not count it.
            text = text.removeprefix(BOM)
        return LineIndex(text, self._encoding)

    def is_tracked(self, path: Path) -> bool:
        """Return whether `path` is in a project with an open file, or a check has read it."""
        if any(path.is_relative_to(root / ".kxm") for root in self._known_roots):
            return True
        return any(path in paths for paths in self._read_paths.values())

    def invalidate_file(self, path: Path, *, is_listing_changed: bool = False) -> None:
        """Queue the check of `path` first, and the checks that depend on it last.

        Set `is_listing_changed` if the file may have been created or deleted.
        """
        self.checker.invalidate_file(path, is_listing_changed=is_listing_changed)
        self.pending_targets = {get_target(path): None} | self.pending_targets
        if path in self.buffers:
            self._edited_files.add(path)
        targets = [target for target, paths in self._read_paths.items() if path in paths]
        root = find_owning_root(path)
        if is_listing_changed:
            targets += self.buffers
            targets += (known for known in self._read_paths if known.is_relative_to(path))
        if root and (is_listing_changed or root not in self._known_roots):
            self._known_roots.add(root)
            targets += list_project_files(root)
        targets.sort(key=lambda target: target not in self.buffers)
        self.pending_targets |= dict.fromkeys(targets)

    def run_next_check(self) -> set[Path]:
        """Run the first queued check, and return the files whose diagnostics need publishing."""
        path = next(iter(self.pending_targets))
        del self.pending_targets[path]
        target = get_target(path)
        self.pending_targets.pop(target, None)
        diagnostics, self._read_paths[target] = self.checker.check_target(target)
        diagnostics_by_file: dict[Path, list[Diagnostic]] = defaultdict(list)
        for diagnostic in diagnostics:
            diagnostics_by_file[get_document_path(diagnostic.file)].append(diagnostic)
        changed_files = {file for file in self._edited_files if get_target(file) == target}
        self._edited_files -= changed_files
        previous_files = self._reported_files.get(target, set())
        self._reported_files[target] = set(diagnostics_by_file)
        for file in previous_files | self._reported_files[target]:
            if self._diagnostics[file].get(target, []) != diagnostics_by_file[file]:
                self._diagnostics[file][target] = diagnostics_by_file[file]
                changed_files.add(file)
        return changed_files

    def list_diagnostics(self, path: Path) -> list[types.Diagnostic]:
        """Return the latest diagnostics in the file at `path`."""
        groups = self._diagnostics[path].values()
        diagnostics = sort_diagnostics(diagnostic for group in groups for diagnostic in group)
        return self.convert_diagnostics(diagnostics)

    def convert_diagnostics(self, diagnostics: Iterable[Diagnostic]) -> list[types.Diagnostic]:
        """Return `diagnostics` in the protocol's form."""
        files: dict[str, tuple[str, LineIndex]] = {}

        def convert_location(source_range: SourceRange) -> types.Location:
            if source_range.file not in files:
                path = get_document_path(source_range.file)
                files[source_range.file] = self.get_uri(path), self.build_line_index(path)
            uri, line_index = files[source_range.file]
            return types.Location(uri, line_index.convert_source_range(source_range))

        return [
            types.Diagnostic(
                range=convert_location(diagnostic.source_range).range,
                message=_format_message(diagnostic),
                severity=_SEVERITIES[diagnostic.severity],
                code=diagnostic.code,
                source="kxm",
                related_information=[
                    types.DiagnosticRelatedInformation(convert_location(related), related.label)
                    for related in diagnostic.related
                ],
            )
            for diagnostic in diagnostics
        ]


def _format_message(diagnostic: Diagnostic) -> str:
    return replace(diagnostic, related=()).format_explanation()
