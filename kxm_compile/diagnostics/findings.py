"""Findings and their fixes. They use key paths; `resolve_finding` adds lines and columns."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

from kxm_compile.diagnostics.document import Location

Severity = Literal["error", "warning", "note"]


class Edit(NamedTuple):
    """Sets or adds the scalar at `location`, or renames the key. A `value` of None removes it.

    If `location` has a span, that span is replaced instead of the scalar's span.
    """

    location: Location
    value: str | int | None


class Fix(NamedTuple):
    """The edits that resolve a finding."""

    edits: tuple[Edit, ...]
    safe: bool
    """Whether the edits preserve the workflow's behavior."""


@dataclass(frozen=True, slots=True)
class Finding:
    """An error, warning or note that a check reports."""

    severity: Severity
    code: str
    message: str
    location: Location
    help: str = ""
    related: tuple[Location, ...] = ()
    step: str | None = None
    outcome: str | None = None
    trace: str | None = None
    data: Mapping[str, Any] | None = None
    fix: Fix | None = None


build_error = partial(Finding, "error")
build_warning = partial(Finding, "warning")
build_note = partial(Finding, "note")


def has_errors(findings: Iterable[Finding]) -> bool:
    """Return whether any of `findings` has the severity `error`."""
    return any(finding.severity == "error" for finding in findings)
