"""Parses `# kxm: ignore[CODE, ...]` comments in YAML.

A comment applies to the entries that start on its line or, if it is on a separate line, on the next
one: a key with its descendants, or a whole step. Above the first key it applies to the file.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass

from kxm_compile.diagnostics.document import Document, KeyPath, Location, Span
from kxm_compile.diagnostics.findings import Finding, build_warning
from kxm_compile.editing.trivia import (
    find_comments,
    find_line_end,
    find_line_start,
    get_entry_start,
    iter_entries,
)
from kxm_compile.lint.suppressions import diagnostics

_DIRECTIVE = re.compile(r"#\s*kxm:\s*ignore\b(?:\s*\[([^\]]*)\])?")
_CODE = re.compile(r"[^\s,]+")


@dataclass(slots=True)
class _IgnoreDirective:
    code: str
    location: Location
    scopes: list[KeyPath]
    is_used: bool = False


class IgnoreComments:
    """The ignore comments of one document."""

    def __init__(self, document: Document) -> None:
        may_have_directives = document.data is not None and "kxm:" in document.text
        self._ignores = list(_parse_directives(document)) if may_have_directives else []

    def suppress_finding(self, finding: Finding) -> bool:
        """Return whether a comment ignores `finding`, and mark each such comment as used."""
        path, is_suppressed = finding.location.key_path, False
        for ignore in self._ignores:
            if ignore.code != finding.code:
                continue
            if any(path[: len(scope)] == scope for scope in ignore.scopes):
                ignore.is_used = is_suppressed = True
        return is_suppressed

    def check_ignores(self, with_payload: bool) -> Iterator[Finding]:
        """Yield a warning for each invalid or unused comment."""
        for ignore in self._ignores:
            if not ignore.code:
                hint = "write `# kxm: ignore[CODE]`"
                yield build_warning(
                    "ignore_invalid", "this ignore comment has no rule code", ignore.location, hint
                )
            elif ignore.is_used:
                continue
            elif warning := diagnostics.check_ignored_code(ignore.code, ignore.location):
                yield warning
            elif diagnostics.has_rule_run(ignore.code, with_payload):
                yield diagnostics.build_unused_ignore_warning(ignore.code, ignore.location)


def _parse_directives(document: Document) -> Iterator[_IgnoreDirective]:
    text = document.text
    entry_starts = [(get_entry_start(entry), path) for path, entry in iter_entries(document)]
    for comment in find_comments(document):
        for directive in _DIRECTIVE.finditer(text, comment.start, comment.end):
            scopes = _find_scopes(text, entry_starts, comment)
            codes = list(_CODE.finditer(text, *directive.span(1))) if directive[1] else []
            for code in codes:
                yield _IgnoreDirective(code[0], Location(document, span=Span(*code.span())), scopes)
            if not codes:
                yield _IgnoreDirective("", Location(document, span=Span(*directive.span())), scopes)


def _find_scopes(
    text: str, entry_starts: list[tuple[int, KeyPath]], comment: Span
) -> list[KeyPath]:
    def find_entry_index(offset: int) -> int:
        return bisect_left(entry_starts, offset, key=lambda start: start[0])

    start_index, end_index = (
        find_entry_index(find_line_start(text, comment.start)),
        find_entry_index(comment.start),
    )
    if end_index == 0:
        return [()]
    if start_index == end_index < len(entry_starts):
        end_index = find_entry_index(find_line_end(text, entry_starts[start_index][0]))
    return [path for _, path in entry_starts[start_index:end_index]]
