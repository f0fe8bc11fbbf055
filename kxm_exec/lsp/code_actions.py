"""Offers lint's fixes and ignores as code actions."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from lsprotocol import types

from kxm_compile.diagnostics.document import Span
from kxm_compile.diagnostics.errors import LoadError
from kxm_compile.diagnostics.findings import Finding
from kxm_compile.editing import trivia
from kxm_compile.editing.editor import EditError, apply_edits
from kxm_compile.lint.baseline import plan_ignore_entries
from kxm_compile.lint.linter import get_document_path
from kxm_compile.lint.suppressions.diagnostics import IGNORE_RULE_CODES
from kxm_compile.lint.suppressions.ignore_file import IgnoreEntry
from kxm_compile.parsing.locations import resolve_finding
from kxm_compile.parsing.positions import find_entry, resolve_span
from kxm_exec.lsp.checks import get_target
from kxm_exec.lsp.workspace import Workspace


def list_code_actions(
    workspace: Workspace, path: Path, selection: types.Range
) -> list[types.CodeAction]:
    """Return the actions for the findings on the lines of `selection` in the file at `path`."""
    unit = workspace.checker.compile_target(get_target(path))
    if unit is None:
        return []
    line_index = workspace.build_line_index(path)
    actions: list[types.CodeAction] = []
    for finding in workspace.checker.linter.lint_unit(unit).findings:
        if get_document_path(finding.location.document.name) != path:
            continue
        lines = line_index.get_range(resolve_span(finding.location))
        if lines.start.line <= selection.end.line and selection.start.line <= lines.end.line:
            actions += _iter_actions(workspace, finding)
    return actions


def _iter_actions(workspace: Workspace, finding: Finding) -> Iterator[types.CodeAction]:
    diagnostics = workspace.convert_diagnostics([resolve_finding(finding)])

    def build_action(
        title: str, edit: types.WorkspaceEdit, is_preferred: bool = False
    ) -> types.CodeAction:
        kind = types.CodeActionKind.QuickFix
        return types.CodeAction(title, kind, diagnostics, is_preferred=is_preferred, edit=edit)

    if finding.fix:
        with suppress(EditError):
            document = finding.fix.edits[0].location.document
            new_text = apply_edits(document, finding.fix.edits).text
            edit = _build_edit(workspace, get_document_path(document.name), document.text, new_text)
            caveat = "" if finding.fix.safe else " (changes behavior)"
            title = f"Fix {finding.code}{caveat}: {finding.help or finding.message}"
            yield build_action(title, edit, is_preferred=finding.fix.safe)
    if finding.severity == "error" or finding.code in IGNORE_RULE_CODES:
        return
    if comment_edit := _build_comment_edit(workspace, finding):
        yield build_action(f"Ignore {finding.code} with a comment", comment_edit)
    with suppress(EditError, LoadError):
        entry_edit = _build_ignore_file_edit(workspace, finding)
        if "create" in workspace.file_operations or not entry_edit.document_changes:
            yield build_action(f"Ignore {finding.code} in .kxm/lint.yaml", entry_edit)


def _build_comment_edit(workspace: Workspace, finding: Finding) -> types.WorkspaceEdit | None:
    document, key_path = finding.location.document, finding.location.key_path
    if document.syntax != "yaml":
        return None
    while key_path and not find_entry(document, key_path):
        key_path = key_path[:-1]
    entry, text = find_entry(document, key_path), document.text
    offset = trivia.get_entry_start(entry) if entry else 0
    start = trivia.find_line_start(text, offset)
    comment = f"{trivia.get_indentation(text, offset)}# kxm: ignore[{finding.code}]"
    new_text = text[:start] + comment + trivia.detect_newline(text) + text[start:]
    return _build_edit(workspace, get_document_path(document.name), text, new_text)


def _build_ignore_file_edit(workspace: Workspace, finding: Finding) -> types.WorkspaceEdit:
    ignore_file, path = workspace.checker.linter.resolve_ignore_file(finding.location.document.name)
    entry = IgnoreEntry(finding.code, str(path), finding.step, finding.outcome)
    rewrite = plan_ignore_entries(ignore_file, [entry])
    if rewrite.old_text is not None:
        return _build_edit(workspace, rewrite.path, rewrite.old_text, rewrite.new_text)
    uri, origin = rewrite.path.as_uri(), types.Position(0, 0)
    insertion = types.TextDocumentEdit(
        types.OptionalVersionedTextDocumentIdentifier(uri),
        [types.TextEdit(types.Range(origin, origin), rewrite.new_text)],
    )
    return types.WorkspaceEdit(document_changes=[types.CreateFile(uri), insertion])


def _list_common_lines(old_lines: list[str], new_lines: list[str]) -> list[str]:
    pairs = zip(old_lines, new_lines, strict=False)
    return [line for line, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)]


def _build_edit(
    workspace: Workspace, path: Path, old_text: str, new_text: str
) -> types.WorkspaceEdit:
    """Return one edit that replaces only the lines that differ."""
    old_lines, new_lines = old_text.splitlines(keepends=True), new_text.splitlines(keepends=True)
    prefix_lines = _list_common_lines(old_lines, new_lines)
    remainders = [lines[len(prefix_lines) :][::-1] for lines in (old_lines, new_lines)]
    start = sum(map(len, prefix_lines))
    suffix_length = sum(map(len, _list_common_lines(*remainders)))
    old_range = workspace.build_line_index(path).get_range(
        Span(start, len(old_text) - suffix_length)
    )
    edit = types.TextEdit(old_range, new_text[start : len(new_text) - suffix_length])
    return types.WorkspaceEdit(changes={workspace.get_uri(path): [edit]})
