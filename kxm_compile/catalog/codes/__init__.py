"""Explanations of the codes that are not findings: run reasons, and command and hub errors.

Each TOML file in this directory has a `title`, and a table with `summary` and `action` per code.
"""

from __future__ import annotations

import tomllib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple


class CodeEntry(NamedTuple):
    code: str
    family: str
    """The stem of the file that defines it."""
    family_title: str
    summary: str
    action: str
    """The user's next action."""


@cache
def load_codes() -> Mapping[str, CodeEntry]:
    """Return every entry by its code, ordered by family."""
    entries = {}
    for path in sorted(Path(__file__).parent.glob("*.toml")):
        tables = tomllib.loads(path.read_text(encoding="utf-8"))
        title = tables.pop("title")
        for code, table in tables.items():
            entries[code] = CodeEntry(code, path.stem, title, table["summary"], table["action"])
    return entries
