"""A parsed file, and locations in it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

KeyPath = tuple[str | int, ...]
Syntax = Literal["yaml", "json"]


class Span(NamedTuple):
    """A half-open range of offsets into `Document.text`, in code points."""

    start: int
    end: int


@dataclass(frozen=True, slots=True, eq=False)
class Document:
    """The text of a YAML or JSON file, and its parsed data."""

    name: str
    """The file's path, formatted for display."""
    syntax: Syntax
    text: str = field(default="", repr=False)
    """The text with its original line endings, but without a BOM."""
    data: Any = field(default=None, repr=False)
    """Plain JSON values, or None if parsing failed."""

    def get(self, *key_path: str | int) -> Any:
        """Return the value at `key_path`, or None if it does not exist."""
        value = self.data
        try:
            for key in key_path:
                value = value[key]
        except (LookupError, TypeError):
            return None
        return value

    def locate_value(self, *key_path: str | int, label: str = "") -> Location:
        """Return the location of the value at `key_path`."""
        return Location(self, key_path, label=label)

    def locate_key(self, *key_path: str | int, label: str = "") -> Location:
        """Return the location of the last key of `key_path`."""
        return Location(self, key_path, is_key=True, label=label)


class Location(NamedTuple):
    """A value or key in a document. A missing key path resolves to its nearest ancestor."""

    document: Document
    key_path: KeyPath = ()
    is_key: bool = False
    label: str = ""
    span: Span | None = None
    """Set for text that has no key path, such as a syntax error or a comment."""
