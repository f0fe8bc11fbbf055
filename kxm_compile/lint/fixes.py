"""Computes the file contents that `--fix` produces, without writing them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from kxm_compile.base.constants import INLINE_VARIABLE
from kxm_compile.base.errors import UsageError
from kxm_compile.diagnostics.document import Document
from kxm_compile.diagnostics.findings import Finding, has_errors
from kxm_compile.editing.editor import EditError, apply_edits
from kxm_compile.editing.file_rewrite import FileRewrite
from kxm_compile.lint.linter import Linter, get_document_path
from kxm_compile.pipeline.compiler import CompilationUnit, compile_hub, compile_workflow
from kxm_compile.pipeline.sources import InlineSource, Source
from kxm_compile.pipeline.validation import process_sources

# Raising one limit can expose another, but the format caps every limit.
MAX_FIX_PASSES = 50


class SkippedFile(NamedTuple):
    """A file that cannot be fixed, and the reason."""

    file: str
    reason: str


def plan_fixes(
    linter: Linter, sources: Sequence[Source], *, unsafe: bool = False
) -> list[FileRewrite | SkippedFile]:
    """Return the planned rewrites and the skipped files, for the findings that `linter` reports.

    Writes nothing. Raises `UsageError` if a source is not a file.
    """
    if any(isinstance(source, InlineSource) for source in sources):
        message = f"only a file can be fixed, and the definitions are in {INLINE_VARIABLE}"
        raise UsageError("file_required", message)
    plans = process_sources(sources, partial(_plan_unit_fixes, linter, unsafe))
    return [plan for unit_plans in plans for plan in unit_plans]


def _plan_unit_fixes(
    linter: Linter, unsafe: bool, unit: CompilationUnit
) -> list[FileRewrite | SkippedFile]:
    if has_errors(unit.findings):
        invalid_files = {
            finding.location.document.name
            for finding in unit.findings
            if finding.severity == "error"
        }
        return [SkippedFile(name, "it does not load") for name in sorted(invalid_files)]
    plans: list[FileRewrite | SkippedFile] = []
    findings, _, is_complete = linter.lint_unit(unit)
    if not is_complete:
        # Each pass would reach further findings, so the fixes would not converge.
        return [SkippedFile(unit.documents[0].name, "it is too large to be linted completely")]
    for document in unit.documents:
        try:
            plans += filter(None, [_fix_document(linter, unsafe, unit, document, findings)])
        except EditError as error:
            plans.append(SkippedFile(document.name, str(error)))
    return plans


def _fix_document(
    linter: Linter, unsafe: bool, unit: CompilationUnit, original: Document, findings: list[Finding]
) -> FileRewrite | None:
    """Apply fixes and lint again until none remains, so that `--fix` is idempotent."""
    document, fix_count = original, 0
    for _ in range(MAX_FIX_PASSES):
        fixes = [
            finding.fix
            for finding in findings
            if finding.fix
            and (finding.fix.safe or unsafe)
            and all(edit.location.document.name == document.name for edit in finding.fix.edits)
        ]
        if not fixes:
            if not fix_count:
                return None
            return FileRewrite(
                get_document_path(original.name), original.text, document.text, fix_count
            )
        ignore_file, _ = linter.resolve_ignore_file(original.name)
        if ignore_file.is_invalid:
            raise EditError(
                f"{ignore_file.path.name} does not load, so its ignore entries are unknown"
            )
        document = apply_edits(document, (edit for fix in fixes for edit in fix.edits))
        fix_count += len(fixes)
        # Fixes to non-workflow project files never expose further findings.
        findings = _lint_fixed_document(linter, unit, document) if unit.workflows else []
    raise EditError(f"its fixes did not converge after {MAX_FIX_PASSES} passes")


def _lint_fixed_document(
    linter: Linter, unit: CompilationUnit, document: Document
) -> list[Finding]:
    workflow = unit.workflows[0]
    if workflow.webhook:
        fixed_unit = compile_hub(document, [], None)
    else:
        fixed_unit = compile_workflow(workflow.graph.id, document, [], workflow.project)
    for finding in fixed_unit.findings:
        if finding.severity == "error":
            raise EditError(f"it would no longer load: {finding.message}")
    return linter.lint_unit(fixed_unit).findings
