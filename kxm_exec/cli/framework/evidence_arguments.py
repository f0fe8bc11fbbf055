"""Parses the `KEY=VALUE` evidence arguments of Runtime and hub commands."""

from __future__ import annotations

from collections.abc import Sequence

from kxm_compile.base.errors import UsageError
from kxm_compile.base.hub_text import trim_whitespace


def parse_evidence_arguments(
    arguments: Sequence[str], hint: str = "quote text that contains spaces"
) -> dict[str, list[str]]:
    """Return the values of `arguments` by key, both trimmed. A key may be repeated.

    Raises `invalid_evidence`, with `hint`, if an argument has no key or no value.
    """
    evidence: dict[str, list[str]] = {}
    for number, argument in enumerate(arguments, 1):
        key, _, value = map(trim_whitespace, argument.partition("="))
        if not (key and value):
            # The argument may be a secret, so the message gives only its position.
            raise UsageError("invalid_evidence", f"evidence {number} is not KEY=VALUE; {hint}")
        evidence.setdefault(key, []).append(value)
    return evidence
