"""Formats diagnostics for a terminal."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING
from unicodedata import combining, east_asian_width

from kxm_compile.base.terminal import (
    escape_ci_commands,
    escape_line,
)

if TYPE_CHECKING:
    from kxm_compile.diagnostics.diagnostic import Diagnostic
    from kxm_compile.diagnostics.source_range import SourceRange

_STYLES = {"error": "1;31", "warning": "1;33", "note": "1;36", "gutter": "1;34", "bold": "1"}


def render_diagnostics(diagnostics: Iterable[Diagnostic], *, color: bool = False) -> str:
    """Return `diagnostics` with source excerpts. If `color`, include ANSI styles."""
    blocks = (
        "\n".join(_DiagnosticRenderer(diagnostic, color).render_lines())
        for diagnostic in diagnostics
    )
    # An excerpt is escaped in three parts, and a command can span them.
    return escape_ci_commands("\n\n".join(blocks))


class _DiagnosticRenderer:
    def __init__(self, diagnostic: Diagnostic, color: bool) -> None:
        self.diagnostic = diagnostic
        self.color = color
        source_ranges = (diagnostic.source_range, *diagnostic.related)
        max_line = max(source_range.line for source_range in source_ranges)
        self.margin = " " * len(str(max_line))

    def render_lines(self) -> Iterator[str]:
        diagnostic = self.diagnostic
        title = self.apply_style(f"{diagnostic.severity}[{diagnostic.code}]", diagnostic.severity)
        yield title + self.apply_style(f": {escape_line(diagnostic.message)}", "bold")
        yield from self.render_excerpt(diagnostic.source_range, "-->", "^", diagnostic.severity)
        for related_range in diagnostic.related:
            yield from self.render_excerpt(related_range, ":::", "-", "gutter")
        if diagnostic.help:
            yield self.format_footnote("help", diagnostic.help)
        if diagnostic.trace is not None:
            argv = ["kxm", "simulate", diagnostic.file]
            argv += ["--id", diagnostic.definition] if diagnostic.definition else []
            argv += ["--trace", diagnostic.trace] if diagnostic.trace else []
            yield self.format_footnote("replay", shlex.join(argv))

    def render_excerpt(
        self, source_range: SourceRange, arrow: str, marker: str, style: str
    ) -> Iterator[str]:
        yield f"{self.margin}{self.apply_style(arrow, 'gutter')} {escape_line(str(source_range))}"
        leading_text, highlighted, trailing_text = (
            escape_line(part.replace("\t", "    ")) for part in source_range.excerpt
        )
        if not (leading_text or highlighted or trailing_text):
            return
        gutter = self.apply_style(f"{self.margin} |", "gutter")
        numbered_gutter = self.apply_style(f"{source_range.line:>{len(self.margin)}} |", "gutter")
        markers = marker * max(1, _get_display_width(highlighted))
        underline = f"{markers} {escape_line(source_range.label)}".rstrip()
        yield gutter
        yield f"{numbered_gutter} {leading_text}{highlighted}{trailing_text}".rstrip()
        padding = " " * _get_display_width(leading_text)
        yield f"{gutter} {padding}{self.apply_style(underline, style)}"

    def format_footnote(self, title: str, text: str) -> str:
        prefix = (
            f"{self.margin} {self.apply_style('=', 'gutter')} {self.apply_style(title, 'bold')}"
        )
        return f"{prefix}: {escape_line(text)}"

    def apply_style(self, text: str, style: str) -> str:
        return f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if self.color else text


def _get_display_width(text: str) -> int:
    """Return the width of `text` in terminal cells."""
    if text.isascii():
        return len(text)
    width = 0
    for character in text:
        if not combining(character):
            width += 2 if east_asian_width(character) in "WF" else 1
    return width
