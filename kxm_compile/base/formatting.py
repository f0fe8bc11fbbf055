"""Formats lists, counts and suggestions for messages."""

from collections.abc import Iterable

_MAX_LIST_ITEMS = 8
_MAX_COMPARED_CHARACTERS = 200


def find_closest_match(name: str, candidates: Iterable[str], cutoff: float = 0.7) -> str | None:
    """Return the candidate most similar to `name`, ignoring case, or None below `cutoff`."""
    from difflib import get_close_matches

    by_lowercase = {candidate.lower(): candidate for candidate in candidates}
    prefix = name.lower()[:_MAX_COMPARED_CHARACTERS]
    matches = get_close_matches(prefix, by_lowercase, n=1, cutoff=cutoff)
    return by_lowercase[matches[0]] if matches else None


def format_list(names: Iterable[object], conjunction: str = "and") -> str:
    """Return `names` in the form "`a`, `b` and `c`". A long list ends in "N more"."""
    items = [f"`{name}`" for name in names]
    if len(items) > _MAX_LIST_ITEMS:
        items[_MAX_LIST_ITEMS - 1 :] = [f"{len(items) - _MAX_LIST_ITEMS + 1} more"]
    *leading, last = items or ["nothing"]
    return f"{', '.join(leading)} {conjunction} {last}" if leading else last


def format_suggestion(name: str, candidates: Iterable[str]) -> str:
    """Return a hint that suggests replacements for `name`, or "" without `candidates`."""
    names = list(candidates)
    if match := find_closest_match(name, names):
        return f"did you mean `{match}`?"
    return f"use {format_list(names, 'or')}" if names else ""


def format_count(count: int, noun: str, plural: str = "") -> str:
    """Return `count` followed by `noun` or its `plural`, which defaults to adding an "s"."""
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {plural or noun + 's'}"


def format_times(count: int) -> str:
    """Return "once", "twice" or "`count` times"."""
    return {1: "once", 2: "twice"}.get(count, f"{count} times")
