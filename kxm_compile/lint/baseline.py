"""`--add-ignores`: records the current findings, so that lint fails only on new ones."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from kxm_compile.base.formatting import format_count
from kxm_compile.diagnostics.document import Document
from kxm_compile.diagnostics.errors import LoadError
from kxm_compile.diagnostics.findings import Edit, Severity
from kxm_compile.editing.editor import EditError, apply_edits, apply_splices, reparse_document
from kxm_compile.editing.file_rewrite import FileRewrite
from kxm_compile.editing.splices import Splice, format_scalar
from kxm_compile.editing.trivia import (
    detect_newline,
    find_line_end,
    get_entry_start,
    get_indentation,
    is_first_on_line,
)
from kxm_compile.lint.linter import Linter
from kxm_compile.lint.suppressions.diagnostics import IGNORE_RULE_CODES
from kxm_compile.lint.suppressions.ignore_file import IGNORE_FILE, IgnoreEntry, IgnoreFile
from kxm_compile.parsing.locations import resolve_finding
from kxm_compile.parsing.positions import find_entry
from kxm_compile.pipeline.compiler import CompilationUnit
from kxm_compile.pipeline.sources import Source
from kxm_compile.pipeline.validation import process_sources

_NEW_FILE_TEXT = "schema: kxm.lint.v1\n"


def plan_ignores(linter: Linter, sources: Sequence[Source]) -> list[FileRewrite]:
    """Return a rewrite for each ignore file that gains entries.

    Raises `LoadError` if such a file is invalid, and `EditError` if the entries do not fit.
    """
    records_by_root: dict[Path, list[tuple[IgnoreEntry, Severity]]] = defaultdict(list)
    for records in process_sources(sources, partial(_collect_entries, linter)):
        for root, entry, severity in records:
            records_by_root[root].append((entry, severity))
    plans = (
        _plan_rewrite(linter.load_ignore_file(root), records)
        for root, records in records_by_root.items()
    )
    return list(filter(None, plans))


def _plan_rewrite(
    ignore_file: IgnoreFile, records: list[tuple[IgnoreEntry, Severity]]
) -> FileRewrite | None:
    """Return the rewrite that adds `records`, without the notes if the file would be too large."""
    records = sorted(records, key=lambda pair: (pair[0].path, pair[0].code))
    with suppress(EditError):
        return plan_ignore_entries(ignore_file, list(dict.fromkeys(entry for entry, _ in records)))
    warnings = dict.fromkeys(entry for entry, severity in records if severity == "warning")
    return plan_ignore_entries(ignore_file, list(warnings)) if warnings else None


def _collect_entries(
    linter: Linter, unit: CompilationUnit
) -> list[tuple[Path, IgnoreEntry, Severity]]:
    records: list[tuple[Path, IgnoreEntry, Severity]] = []
    for finding in linter.lint_unit(unit).findings:
        if finding.severity != "error" and finding.code not in IGNORE_RULE_CODES:
            ignore_file, path = linter.resolve_ignore_file(finding.location.document.name)
            entry = IgnoreEntry(finding.code, str(path), finding.step, finding.outcome)
            records.append((ignore_file.root, entry, finding.severity))
    return records


def plan_ignore_entries(ignore_file: IgnoreFile, entries: Sequence[IgnoreEntry]) -> FileRewrite:
    """Return the rewrite that appends `entries`. Raises as `plan_ignores` does."""
    if ignore_file.is_invalid:
        raise LoadError(list(map(resolve_finding, ignore_file.findings)))
    old_document = ignore_file.document
    document = old_document or reparse_document(
        Document(ignore_file.path.name, "yaml"), _NEW_FILE_TEXT
    )
    items = _group_entries(entries)
    expected_data = document.data | {"ignore": [*(document.get("ignore") or ()), *items]}
    try:
        if "ignore" in document.data and not document.get("ignore"):
            document = apply_edits(document, [Edit(document.locate_key("ignore"), None)])
        new_document = apply_splices(
            document,
            [_build_append_splice(document, list(map(_format_flow_yaml, items)))],
            expected_data,
        )
    except EditError as error:
        raise EditError(
            f"{IGNORE_FILE} cannot hold {format_count(len(items), 'more entry', 'more entries')}: "
            f"{error}; ignore the most frequent codes for all files, then retry"
        ) from None
    return FileRewrite(
        ignore_file.path,
        old_document.text if old_document else None,
        new_document.text,
        len(entries),
    )


def _group_entries(entries: Sequence[IgnoreEntry]) -> list[dict[str, Any]]:
    """Return the `ignore` list items for `entries`, merging those that differ only in `step`."""
    groups: dict[tuple[IgnoreEntry, bool], list[str | None]] = defaultdict(list)
    for entry in entries:
        groups[entry._replace(step=None), entry.step is None].append(entry.step)
    items = []
    for (entry, _), steps in groups.items():
        step = steps if len(steps) > 1 else steps[0]
        item = {"code": entry.code, "path": entry.path, "step": step, "outcome": entry.outcome}
        items.append({key: value for key, value in item.items() if value is not None})
    return items


def _format_flow_yaml(value: Any) -> str:
    if isinstance(value, dict):
        return (
            "{"
            + ", ".join(f"{key}: {_format_flow_yaml(child)}" for key, child in value.items())
            + "}"
        )
    return (
        f"[{', '.join(map(_format_flow_yaml, value))}]"
        if isinstance(value, list)
        else format_scalar(value)
    )


def _build_append_splice(document: Document, items: Sequence[str]) -> Splice:
    text, newline = document.text, detect_newline(document.text)
    root, ignore_list = find_entry(document, ()), find_entry(document, ("ignore",))
    assert root
    if ignore_list is None:
        last_entry = next(reversed(root.get_children().values()))
        if root.is_flow:
            return Splice(
                last_entry.value.end, last_entry.value.end, f", ignore: [{', '.join(items)}]"
            )
        line_prefix = newline + get_indentation(text, get_entry_start(last_entry))
        offset = find_line_end(text, root.value.end)
        return Splice(
            offset, offset, line_prefix.join(["", "ignore:", *(f"  - {item}" for item in items)])
        )
    last_entry = next(reversed(ignore_list.get_children().values()))
    if ignore_list.is_flow:
        start = last_entry.value.start
        separator = newline + get_indentation(text, start) if is_first_on_line(text, start) else " "
        return Splice(
            last_entry.value.end,
            last_entry.value.end,
            "".join(f",{separator}{item}" for item in items),
        )
    line_prefix = newline + get_indentation(text, text.index("-", ignore_list.value.start))
    offset = find_line_end(text, last_entry.value.end)
    return Splice(offset, offset, "".join(f"{line_prefix}- {item}" for item in items))
