"""Runs the rules on sources and filters out unselected and ignored findings."""

from __future__ import annotations

import os
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, NamedTuple

from kxm_compile.base.paths import make_absolute
from kxm_compile.base.read_tracking import cache_with_reads, get_portable_name
from kxm_compile.diagnostics.diagnostic import Report
from kxm_compile.diagnostics.findings import Finding, has_errors
from kxm_compile.lint.checks import check_unit
from kxm_compile.lint.grouping import merge_step_findings
from kxm_compile.lint.rules import truncation
from kxm_compile.lint.selection import CodeFilter
from kxm_compile.lint.suppressions.comments import IgnoreComments
from kxm_compile.lint.suppressions.ignore_file import IgnoreFile, find_ignore_root
from kxm_compile.lint.unit_report import UnitReport
from kxm_compile.parsing.locations import resolve_finding
from kxm_compile.pipeline.compiler import CompilationUnit
from kxm_compile.pipeline.sources import Source
from kxm_compile.pipeline.validation import Paths, build_report, find_sources, process_sources

if TYPE_CHECKING:
    from kxm_compile.base.result_cache import ResultCache


def lint(
    paths: Paths,
    *,
    select: Iterable[str] = (),
    ignore: Iterable[str] = (),
    payload: Mapping[str, Any] | None = None,
    check_secrets: bool = False,
) -> Report:
    """Return the report for the files, directories and projects at `paths`.

    `payload` is a sample delivery for hub definitions. Raises `UsageError` if `paths` contain no
    definition, or if a code in `select` or `ignore` is unknown.
    """
    linter = Linter(select=select, ignore=ignore, payload=payload)
    return linter.lint_sources(find_sources(paths), os.environ if check_secrets else None)


class UnitFindings(NamedTuple):
    """The findings of one compilation unit, before they are merged across steps."""

    findings: list[Finding]
    used_ignore_entries: set[tuple[Path, int]]
    """The ignore entries that matched, as `(ignore file root, entry index)`."""
    is_complete: bool
    """False if a limit omitted findings, even if its warning is ignored."""


class Linter:
    """Caches ignore files, so create a new instance after modifying one."""

    def __init__(
        self,
        *,
        select: Iterable[str] = (),
        ignore: Iterable[str] = (),
        payload: Mapping[str, Any] | None = None,
        locate_notes: bool = True,
    ) -> None:
        """Unset `locate_notes` if only the number of notes is needed."""
        self._filter = CodeFilter(select, ignore)
        self._payload = payload
        self._locate_notes = locate_notes
        self.load_ignore_file = cache_with_reads(IgnoreFile)
        self._get_directory_ignore_file = cache_with_reads(self._find_directory_ignore_file)

    def lint_sources(
        self,
        sources: Sequence[Source],
        environment: Mapping[str, str] | None = None,
        cache: ResultCache | None = None,
    ) -> Report:
        """Return the report for `sources`. Secrets are checked against `environment`, if set."""
        unit_reports = process_sources(sources, self.build_unit_report, environment, cache)
        used_entries: dict[str, set[int]] = defaultdict(set)
        for unit_report in unit_reports:
            for root, index in unit_report.used_entries:
                used_entries[root].add(index)
        checked_names = {name for unit_report in unit_reports for name in unit_report.checked_names}
        with_payload = self._payload is not None
        ignore_roots = {root for unit_report in unit_reports for root in unit_report.ignore_roots}
        reports = [unit_report.report for unit_report in unit_reports]
        for root in ignore_roots:
            ignore_file = self.load_ignore_file(get_document_path(root))
            if ignore_file.document is None:
                continue
            checked_paths = set(map(get_document_path, checked_names))
            findings = _check_ignore_file(
                ignore_file, used_entries[root], checked_paths, with_payload
            )
            selected_findings = filter(self._filter.is_selected, findings)
            reports.append(Report(tuple(map(resolve_finding, selected_findings))))
        return Report.from_reports(reports)

    def lint_unit(self, unit: CompilationUnit) -> UnitFindings:
        """Return the selected, unignored findings of `unit` and the ignore entries that matched."""
        # All rules run regardless of the selection, to determine which ignores are used.
        comments = {document.name: IgnoreComments(document) for document in unit.documents}
        findings: list[Finding] = []
        used_entries: set[tuple[Path, int]] = set()
        all_findings = check_unit(unit, self._payload)
        for finding in all_findings:
            if finding.severity != "error":
                matching_entries = self._find_ignore_entries(finding)
                used_entries.update(matching_entries)
                document_comments = comments.get(finding.location.document.name)
                has_comment = document_comments and document_comments.suppress_finding(finding)
                if has_comment or matching_entries:
                    continue
            findings.append(finding)
        if not has_errors(unit.findings):
            for document_comments in comments.values():
                findings += document_comments.check_ignores(self._payload is not None)
        selected_findings = list(filter(self._filter.is_selected, findings))
        is_complete = all(finding.code != "check_incomplete" for finding in all_findings)
        return UnitFindings(selected_findings, used_entries, is_complete)

    def resolve_ignore_file(self, name: str) -> tuple[IgnoreFile, PurePosixPath]:
        """Return the ignore file for the document `name`, and the document's relative path."""
        ignore_file = self._get_ignore_file(name)
        return ignore_file, ignore_file.get_relative_path(get_document_path(name))

    def build_unit_report(self, unit: CompilationUnit) -> UnitReport:
        """Return the report for `unit` alone, without the findings of its ignore file."""
        unit_findings = self.lint_unit(unit)
        names = [document.name for document in unit.documents]
        linted_unit = unit._replace(findings=merge_step_findings(unit_findings.findings))
        return UnitReport(
            build_report(linted_unit, locate_notes=self._locate_notes),
            {(get_portable_name(root), index) for root, index in unit_findings.used_ignore_entries},
            {get_portable_name(self._get_ignore_file(name).root) for name in names},
            names if unit_findings.is_complete and not has_errors(unit.findings) else [],
        )

    def _find_ignore_entries(self, finding: Finding) -> list[tuple[Path, int]]:
        """Return the root and the index of each ignore file entry that matches `finding`."""
        name = finding.location.document.name
        if not self._get_ignore_file(name).entries:
            return []
        ignore_file, path = self.resolve_ignore_file(name)
        indexes = ignore_file.find_matching_entries(finding, path)
        return [(ignore_file.root, index) for index in indexes]

    def _get_ignore_file(self, name: str) -> IgnoreFile:
        return self._get_directory_ignore_file(posixpath.dirname(name))

    def _find_directory_ignore_file(self, directory_name: str) -> IgnoreFile:
        return self.load_ignore_file(find_ignore_root(get_document_path(directory_name)))


def _check_ignore_file(
    ignore_file: IgnoreFile, used_entries: set[int], checked_paths: set[Path], with_payload: bool
) -> Iterator[Finding]:
    yield from ignore_file.check_entries(used_entries, checked_paths, with_payload)
    if (
        ignore_file.document
        and not ignore_file.is_invalid
        and ignore_file.path not in checked_paths
    ):
        for finding in truncation.check_document(ignore_file.document):
            yield replace(finding, fix=None)  # `--fix` edits only the files being linted.


def get_document_path(name: str) -> Path:
    """Return the absolute path of `name`. An inline source maps to the working directory."""
    return make_absolute(Path(name))
