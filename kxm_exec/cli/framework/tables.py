"""Aligns rows of text in columns."""

from __future__ import annotations

from collections.abc import Sequence

from kxm_compile.base.terminal import escape_line


def format_table(rows: Sequence[Sequence[str]], indent: str = "") -> list[str]:
    """Return one line for each of `rows`, with its cells escaped and left-aligned."""
    escaped_rows = [[escape_line(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*escaped_rows, strict=True)]
    return [indent + "  ".join(map(str.ljust, row, widths)).rstrip() for row in escaped_rows]
