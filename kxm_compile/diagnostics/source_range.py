"""A location resolved to lines and columns."""

from __future__ import annotations

from typing import Any, NamedTuple


class SourceRange(NamedTuple):
    """Lines and columns are 1-based, and columns count code points. `end_column` is exclusive."""

    file: str
    line: int
    column: int
    end_line: int
    end_column: int
    label: str
    excerpt: tuple[str, str, str]
    """The source line, split into the text before, inside and after the range."""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"

    def to_json(self) -> dict[str, Any]:
        position = {
            "file": self.file,
            "line": self.line,
            "column": self.column,
            "endLine": self.end_line,
            "endColumn": self.end_column,
        }
        return position | ({"label": self.label} if self.label else {})
