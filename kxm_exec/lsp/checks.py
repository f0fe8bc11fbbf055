"""Runs the pipeline of `kxm lint` on one file at a time, and tracks which files each check read."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from kxm_compile.base import source_files
from kxm_compile.base.paths import format_path
from kxm_compile.diagnostics.diagnostic import Diagnostic
from kxm_compile.diagnostics.source_range import SourceRange
from kxm_compile.lint.linter import Linter
from kxm_compile.lint.suppressions.ignore_file import IGNORE_FILE, IgnoreFile
from kxm_compile.model.project import PROJECT_FILE
from kxm_compile.parsing.locations import resolve_finding
from kxm_compile.pipeline.compiler import CompilationUnit, compile_file, compile_project_workflow
from kxm_compile.pipeline.discovery import get_syntax, is_project_file
from kxm_compile.pipeline.project_compiler import compile_project
from kxm_compile.pipeline.sources import FileSource
from kxm_exec.lsp.buffers import BufferProvider
from kxm_exec.lsp.files import find_owning_root, get_schema_name, read_text


class CheckResult(NamedTuple):
    diagnostics: list[Diagnostic]
    read_paths: set[Path]


def get_target(path: Path) -> Path:
    """Return the path that identifies the check of `path`: `project.yaml` for a project's files."""
    root = find_owning_root(path)
    if root and is_project_file(path, root) and path.parent != root / ".kxm" / "workflows":
        return root / PROJECT_FILE
    return path


class Checker:
    """Caches projects and ignore files, until `invalidate_file` reports a change to them."""

    def __init__(self, buffers: Mapping[Path, str]) -> None:
        self.linter = Linter()
        self._buffers = buffers
        self._projects: dict[Path, tuple[CompilationUnit, set[Path]]] = {}

    def invalidate_file(self, path: Path, *, is_listing_changed: bool) -> None:
        """Discard the cached state, except a project in which `path` is an edited workflow."""
        self.linter = Linter()
        for root, (unit, read_paths) in list(self._projects.items()):
            # Any other path may be a file that was created after the project was compiled.
            is_known_workflow = unit.workflow_files.get(path.stem) == path
            if is_listing_changed or path in read_paths or not is_known_workflow:
                del self._projects[root]

    def check_target(self, target: Path) -> CheckResult:
        """Return the diagnostics of `target`, and the files that they depend on."""
        provider = BufferProvider(self._buffers)
        with source_files.use_provider(provider):
            diagnostics = list(self._iter_diagnostics(target))
            root = find_owning_root(target)
            ignore_file, _ = self.linter.resolve_ignore_file(str(target))
        project_paths = self._projects[root][1] if root in self._projects else set()
        read_paths = {target, ignore_file.path, *provider.read_paths, *project_paths}
        return CheckResult(diagnostics, read_paths)

    def compile_target(self, target: Path) -> CompilationUnit | None:
        """Return the unit of `target`, or None if it is missing or is not a KXM file."""
        root = find_owning_root(target)
        if root:
            project_unit = self._compile_project(root)
            assert project_unit.project
            if target == root / PROJECT_FILE:
                return project_unit
            if project_unit.workflow_files.get(target.stem) == target:
                return compile_project_workflow(target, project_unit.project)
        if source_files.is_file(target) and get_schema_name(target, read_text(target)):
            return compile_file(FileSource(target, get_syntax(target)))
        return None

    def _compile_project(self, root: Path) -> CompilationUnit:
        if root not in self._projects:
            provider = BufferProvider(self._buffers)
            with source_files.use_provider(provider):
                self._projects[root] = compile_project(root), provider.read_paths
        return self._projects[root][0]

    def _iter_diagnostics(self, target: Path) -> Iterator[Diagnostic]:
        if not source_files.exists(target, follow_symlinks=False):
            return
        if target.match(IGNORE_FILE):
            findings = IgnoreFile(target.parents[1]).check_entries((), (), with_payload=False)
            yield from map(resolve_finding, findings)
        elif get_schema_name(target, read_text(target)) == "workflow-test":
            yield from _run_test_file(target)
        elif unit := self.compile_target(target):
            yield from self.linter.build_unit_report(unit).report.diagnostics


def _run_test_file(path: Path) -> Iterator[Diagnostic]:
    from kxm_compile.testing.runner import run_tests

    report = run_tests(path)
    file = format_path(path)
    yield from (diagnostic for diagnostic in report.diagnostics if diagnostic.file == file)
    lines = read_text(path).split("\n")
    for verdict in report.verdicts:
        if not verdict.ok:
            line = lines[min(verdict.line, len(lines)) - 1].rstrip()
            start, end = len(line) - len(line.lstrip(" -")) + 1, len(line) + 1
            line_range = SourceRange(file, verdict.line, start, verdict.line, end, "", ("", "", ""))
            trace = verdict.trace or None
            yield Diagnostic("warning", "test_not_passed", verdict.message, line_range, trace=trace)
