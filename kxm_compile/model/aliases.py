"""Alias resolution. The precedence is exact id, declared alias, built-in alias."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from kxm_compile.diagnostics.document import KeyPath

IdKind = Literal["agent", "step", "workflow", "model"]

# Each pair is symmetric: either name resolves to the other.
_BUILT_IN_ALIASES: Mapping[IdKind, tuple[tuple[str, str], ...]] = {
    "agent": (
        ("coordinator", "planner"),
        ("implementer", "writer"),
        ("critic-arch", "reviewer-arch"),
        ("critic-cli", "reviewer-cli"),
    ),
    "step": (
        ("implement", "writer"),
        ("critic-arch", "reviewer-arch"),
        ("review-arch", "reviewer-arch"),
        ("critic-cli", "reviewer-cli"),
        ("review-cli", "reviewer-cli"),
    ),
    "workflow": (
        ("implement-only", "writer-only"),
        ("review-arch-only", "reviewer-arch-only"),
        ("review-cli-only", "reviewer-cli-only"),
    ),
    "model": (),
}


class AliasUse(NamedTuple):
    """A reference that was written as an alias."""

    kind: IdKind
    alias: str
    resolved_id: str
    key_path: KeyPath


class AliasResolver:
    """Resolves the aliases of one kind of id."""

    def __init__(self, kind: IdKind, aliases_by_id: Mapping[str, Iterable[str]]) -> None:
        self.kind: IdKind = kind
        self._ids_by_name = {name: name for name in aliases_by_id}
        for canonical_id, aliases in aliases_by_id.items():
            for alias in aliases:
                self._ids_by_name.setdefault(alias, canonical_id)
        for pair in _BUILT_IN_ALIASES[kind]:
            for alias, canonical_id in (pair, pair[::-1]):
                if canonical_id in aliases_by_id:
                    self._ids_by_name.setdefault(alias, canonical_id)

    def resolve_id(self, name: str) -> str:
        """Return the id for `name`. An unknown name is returned unchanged, for a rule to report."""
        return self._ids_by_name.get(name, name)
