"""Merges findings that differ only in their step.

Rules report each step separately, so that an ignore can match one step. A rule enables merging by
including "in `step`" in its message. The merged finding lists the steps there and in `data`.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import replace

from kxm_compile.base.formatting import format_list
from kxm_compile.diagnostics.findings import Finding


def merge_step_findings(findings: Iterable[Finding]) -> list[Finding]:
    """Return `findings` in order, with each mergeable group replaced by one finding."""
    groups: dict[Hashable, list[Finding]] = {}
    for index, finding in enumerate(findings):
        groups.setdefault(_get_group_key(finding) or index, []).append(finding)
    return [_merge_group(group) if len(group) > 1 else group[0] for group in groups.values()]


def _get_group_key(finding: Finding) -> Hashable:
    prefix, step_phrase, suffix = finding.message.partition(_format_step_phrase(finding))
    if not step_phrase or finding.data or finding.trace is not None:
        return None
    # A path starts with the definition's index in a hub file.
    return finding.code, prefix, suffix, finding.location.document, finding.location.key_path[:1]


def _merge_group(group: list[Finding]) -> Finding:
    first, steps = group[0], list(dict.fromkeys(finding.step for finding in group))
    message = first.message.replace(_format_step_phrase(first), f"in {format_list(steps)}", 1)
    return replace(first, message=message, data={"steps": steps})


def _format_step_phrase(finding: Finding) -> str:
    return f"in `{finding.step}`"
