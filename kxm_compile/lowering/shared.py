"""Lowering for the structures that occur in more than one kind of document."""

from __future__ import annotations

from typing import Any

from kxm_compile.model.graph import ModelSelector, SecretGrant, ToolPolicy


def index_by_id(steps: Any) -> dict[str, int]:
    """Return the index of each step id. A duplicate id maps to its first occurrence."""
    indexes: dict[str, int] = {}
    for index, step in enumerate(steps):
        indexes.setdefault(step["id"], index)
    return indexes


def lower_selector(raw: Any) -> ModelSelector:
    """Return the selector for a `model` or `fallbacks` entry."""
    return ModelSelector(
        profile=raw.get("profile"),
        tag=raw.get("tag"),
        capabilities=tuple(raw.get("capabilities", ())),
        provider=raw.get("provider"),
        model=raw.get("model"),
    )


def lower_tools(raw: Any) -> ToolPolicy | None:
    """Return the policy for a `tools` field, or None if the field is absent."""
    if raw is None:
        return None
    allow = tuple(raw["allow"]) if "allow" in raw else None
    return ToolPolicy(raw.get("preset"), allow, tuple(raw.get("deny", ())))


def lower_secrets(raw: Any) -> tuple[SecretGrant, ...]:
    """Return the grants for a `secrets` list."""
    return tuple(
        SecretGrant(grant["ref"], grant.get("as"), grant.get("required", True)) for grant in raw
    )
