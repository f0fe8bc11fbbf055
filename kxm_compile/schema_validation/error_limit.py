"""Limits the number of errors and load warnings that are reported for one file."""

from __future__ import annotations

from collections.abc import Iterable

from kxm_compile.diagnostics.document import Location
from kxm_compile.diagnostics.findings import Finding, build_error, build_warning

MAX_FINDINGS = 100
MAX_WARNINGS = 200


def truncate_findings(findings: list[Finding], unchecked_location: Location) -> list[Finding]:
    """Return the first `MAX_FINDINGS` findings, and an error at `unchecked_location`.

    That error prevents the incompletely validated value from being lowered.
    """
    return [*findings[:MAX_FINDINGS], _build_limit_error(unchecked_location)]


def limit_findings(findings: Iterable[Finding], unchecked_location: Location) -> list[Finding]:
    """Return `findings` as a list, but stop consuming them after `MAX_FINDINGS` errors.

    A truncated list ends with an error at `unchecked_location`. The warnings after the first
    `MAX_WARNINGS` are replaced by one warning.
    """
    collected: list[Finding] = []
    error_count = warning_count = 0
    for finding in findings:
        if finding.severity == "error":
            error_count += 1
            if error_count > MAX_FINDINGS:
                return [*collected, _build_limit_error(unchecked_location)]
            collected.append(finding)
        else:
            warning_count += 1
            if warning_count <= MAX_WARNINGS:
                collected.append(finding)
    if warning_count > MAX_WARNINGS:
        message = f"only the first {MAX_WARNINGS} load warnings are reported"
        hint = "fix the reported warnings, then check again"
        collected.append(build_warning("check_incomplete", message, unchecked_location, help=hint))
    return collected


def _build_limit_error(location: Location) -> Finding:
    message = "validation stopped because there are too many errors"
    hint = "fix the reported errors, then validate again"
    return build_error("too_many_findings", message, location, help=hint)
