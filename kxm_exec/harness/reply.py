"""Parses the JSON object at the end of an agent's reply."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kxm_exec.process import mask_secrets

# Matches reversed text, in which an escaped quote is followed by its backslash. Scanning from the
# end makes unbalanced quotes and braces earlier in the reply irrelevant.
_TOKEN = re.compile(r'"(?:[^"]++|"\\)*+"?|[{}]')
_MEMBER_NAME = re.compile(r'[{,]\s*"[^"\n]*"\s*:\s*(?:\[\s*)?\Z')
MAX_COST = 1e12


@dataclass(frozen=True, slots=True)
class AgentReply:
    outcome: str | None
    """Not validated: the step may not declare it."""
    summary: str
    evidence: Mapping[str, tuple[str, ...]]
    """Excludes keys whose values are all blank."""
    cost: float | None


def parse_reply(text: str, secrets: Sequence[str] = ()) -> AgentReply | None:
    """Return the reply at the end of `text` with `secrets` masked, or None if there is none."""
    data = find_trailing_object(text)
    if data is None:
        return None
    raw_outcome = data.get("outcome")
    outcome = to_safe_text(raw_outcome, secrets) if isinstance(raw_outcome, str) else ""
    evidence = {}
    if isinstance(data.get("evidence"), dict):
        for key, raw_value in data["evidence"].items():
            if values := _parse_evidence_values(raw_value, secrets):
                evidence[to_safe_text(key, secrets)] = values
    return AgentReply(
        outcome or None,
        to_safe_text(data.get("summary"), secrets),
        evidence,
        parse_cost(data.get("cost")),
    )


def find_trailing_object(text: str) -> dict[str, Any] | None:
    """Return the top-level object that ends `text`, fenced or not, or None. Takes linear time."""
    text = text.rstrip().rstrip("`~").rstrip()
    if not text.endswith("}"):
        return None
    depth = 0
    for token in _TOKEN.finditer(text[::-1]):
        depth += {"}": 1, "{": -1}.get(token[0], 0)
        if depth == 0:
            start = len(text) - token.end()
            # A truncated reply may end with one of its nested objects.
            is_nested = _MEMBER_NAME.search(text[max(0, start - 200) : start])
            return None if is_nested else parse_json_object(text[start:])
    return None


def parse_json_object(text: str) -> dict[str, Any] | None:
    """Return `text` parsed as a JSON object, or None if it is not one."""
    try:
        data = json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return None
    return data if isinstance(data, dict) else None


def to_safe_text(value: Any, secrets: Sequence[str] = ()) -> str:
    """Return a JSON `value` as text, with `secrets` masked and lone surrogates replaced."""
    if not isinstance(value, str):
        value = "" if value is None else json.dumps(value, ensure_ascii=False)
    return mask_secrets(value, secrets).encode(errors="replace").decode().strip()


def parse_cost(value: Any) -> float | None:
    """Return `value` as a float, or None unless it is a number from 0 to below `MAX_COST`."""
    return float(value) if type(value) in (int, float) and 0 <= value < MAX_COST else None


def _parse_evidence_values(value: Any, secrets: Sequence[str]) -> tuple[str, ...]:
    items = value if isinstance(value, list) else [value]
    texts = (
        to_safe_text(item, secrets) for item in items if item is not False and item not in ({}, [])
    )
    return tuple(filter(None, texts))
