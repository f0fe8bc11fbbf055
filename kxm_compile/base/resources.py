"""Locates the schemas and grammars that are installed with the package."""

from __future__ import annotations

from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lark import Lark


@cache
def get_resource_directory(name: str) -> Path:
    """Return the `schemas` or `grammar` directory, in a regular or an editable installation."""
    spec = find_spec(f"kxm_compile.{name}")
    assert spec and spec.origin
    return Path(spec.origin).parent


def build_parser(grammar: str, **options: Any) -> Lark:
    """Return an LALR parser for `grammar/<grammar>.lark`. This is slow, so cache the result."""
    from lark import Lark

    text = (get_resource_directory("grammar") / f"{grammar}.lark").read_text(encoding="utf-8")
    return Lark(text, parser="lalr", **options)
