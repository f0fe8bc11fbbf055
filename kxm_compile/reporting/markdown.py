"""Formats a report as a Markdown job summary, since a pull request shows few annotations."""

from __future__ import annotations

import re

from kxm_compile.base.formatting import format_count
from kxm_compile.base.terminal import escape_line
from kxm_compile.diagnostics.diagnostic import Diagnostic, Report
from kxm_compile.reporting.paths import use_repository_paths

# GitHub drops a step's whole summary when it is over 1 MiB.
MAX_SUMMARY_BYTES = 1_000_000
_SEVERITIES = ("error", "warning", "note")
# An underscore inside a word, or a colon before a space or a digit, is never markup.
_MARKUP_CHARACTER = re.compile(r"[!#$&*<>@\[\\\]`|~]|:(?![ \d])|(?<![a-z\d])_|_(?![a-z\d])")


def render_markdown(report: Report, headline: str) -> str:
    """Return `headline` and a table of the diagnostics by severity, truncated to the size limit."""
    lines = ["## kxm lint", "", format_inline(headline), ""]
    if report.diagnostics:
        lines += ["| Severity | Location | Code | Finding |", "|---|---|---|---|"]
    diagnostics = use_repository_paths(report.diagnostics)
    ordered = sorted(diagnostics, key=lambda diagnostic: _SEVERITIES.index(diagnostic.severity))
    size_bytes = 0
    for row_count, row in enumerate(map(_format_row, ordered)):
        size_bytes += len(row.encode("utf-8")) + 1
        if size_bytes > MAX_SUMMARY_BYTES:
            lines += ["", f"The log has {format_count(len(ordered) - row_count, 'more finding')}."]
            break
        lines.append(row)
    return "\n".join(lines) + "\n"


def _format_row(diagnostic: Diagnostic) -> str:
    description = "<br>".join(
        map(format_inline, filter(None, [diagnostic.message, diagnostic.help]))
    )
    if diagnostic.trace:
        description += f"<br>trace: {format_code(diagnostic.trace)}"
    location, code = format_code(str(diagnostic.source_range)), format_code(diagnostic.code)
    return f"| {diagnostic.severity} | {location} | {code} | {description} |"


def format_inline(text: str) -> str:
    """Return `text` with backtick spans as code and all other markup escaped."""
    parts = re.split("`([^`]*)`", text)
    # `re.split` puts the captured spans at the odd indexes.
    return "".join(
        format_code(part) if index % 2 else _escape_markup(part) for index, part in enumerate(parts)
    )


def format_code(text: str) -> str:
    """Return `text` as a code span that is valid in a table cell."""
    return f"<code>{_escape_markup(text)}</code>"


def _escape_markup(text: str) -> str:
    return _MARKUP_CHARACTER.sub(lambda match: f"&#{ord(match[0])};", escape_line(text))
