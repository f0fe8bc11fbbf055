"""Converts file names for reports that other tools resolve against the repository root."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path

from kxm_compile.base.constants import INLINE_VARIABLE
from kxm_compile.base.repository import get_repository_path
from kxm_compile.diagnostics.diagnostic import Diagnostic
from kxm_compile.diagnostics.source_range import SourceRange


def use_repository_paths(diagnostics: Iterable[Diagnostic]) -> list[Diagnostic]:
    """Return copies of `diagnostics` whose file names start at the repository root."""

    @cache
    def convert_name(name: str) -> str:
        return name if name == INLINE_VARIABLE else get_repository_path(Path(name)).as_posix()

    def convert_location(location: SourceRange) -> SourceRange:
        return location._replace(file=convert_name(location.file))

    return [
        replace(
            diagnostic,
            source_range=convert_location(diagnostic.source_range),
            related=tuple(map(convert_location, diagnostic.related)),
        )
        for diagnostic in diagnostics
    ]
