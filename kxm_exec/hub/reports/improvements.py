"""Aggregates journals into a ranked report of recurring errors, lessons and contradictions."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kxm_exec.base.redaction import redact_text
from kxm_exec.hub.model.records import AREAS, JournalEntry, Json, omit_none

_MAX_SIGNALS = 20
_MAX_PRIORITIES = 10
_SEVERITY_WEIGHTS = {"info": 1, "warning": 2, "error": 3}
_SIGNAL_CATEGORIES = ("error", "contradiction", "lesson", "skill-candidate")
_VARIABLE_TOKEN = re.compile(r"\b(?:[a-z]+_)?[0-9a-f]{8,}\b|\d{4}-\d\d-\d\dt[\d:.]+z?|\d+")


class RunMetadata(NamedTuple):
    """The fields of a run that ranking uses."""

    definition_id: str
    cost: int
    """The attempt count plus the transition count."""


def build_report(
    entries: Sequence[JournalEntry],
    run_metadata: Mapping[str, RunMetadata],
    secrets: Sequence[str] = (),
) -> Json:
    """Return the improvement report for `entries`, which must be ordered newest first."""
    area_reports = []
    for area in AREAS:
        area_entries = [entry for entry in entries if entry["area"] == area]
        if area_entries:
            area_reports.append(_build_area_report(area, area_entries, secrets))
    signals = rank_signals(entries, run_metadata, secrets)
    return omit_none(
        reports=area_reports,
        signals=signals[:_MAX_SIGNALS],
        omittedSignals=len(signals[_MAX_SIGNALS:]) or None,
        entries=len(entries),
    )


def build_excerpt(entry: JournalEntry, secrets: Sequence[str]) -> Json:
    """Return `entry` truncated, redacted and without `details`, for use outside its run."""
    return omit_none(
        id=entry["id"],
        category=entry["category"],
        area=entry["area"],
        severity=entry["severity"],
        summary=redact_text(entry["summary"], secrets),
        evidence=[redact_text(item, secrets)[:500] for item in entry["evidence"][:32]],
        relatedEntryIds=entry["relatedEntryIds"],
        createdAt=entry["createdAt"],
        stageId=entry.get("stageId"),
        attempt=entry.get("attempt"),
    )


def get_entry_class(entry: JournalEntry, secrets: Sequence[str]) -> str | None:
    """Return the redacted value of the first `class:` evidence item, or None."""
    class_names = (
        item.removeprefix("class:").strip()
        for item in entry["evidence"]
        if item.startswith("class:")
    )
    return redact_text(next(class_names, ""), secrets) or None


def omit_resolved_contradictions(entries: Sequence[JournalEntry]) -> list[JournalEntry]:
    """Return `entries` without the contradictions that a decision or a lesson references."""
    resolutions = (entry for entry in entries if entry["category"] in ("decision", "lesson"))
    resolved_ids = {entry_id for entry in resolutions for entry_id in entry["relatedEntryIds"]}
    return [
        entry
        for entry in entries
        if entry["category"] != "contradiction" or entry["id"] not in resolved_ids
    ]


def rank_signals(
    entries: Sequence[JournalEntry], run_metadata: Mapping[str, RunMetadata], secrets: Sequence[str]
) -> list[Json]:
    """Group related entries into signals, and return them in descending priority."""
    groups = defaultdict(list)
    for entry in omit_resolved_contradictions(entries):
        if entry["category"] in _SIGNAL_CATEGORIES:
            groups[_get_group_key(entry, run_metadata[entry["runId"]], secrets)].append(entry)
    signals = [
        _build_signal(*subject, group, run_metadata, secrets) for subject, group in groups.items()
    ]
    return sorted(signals, key=_get_sort_key)


def _build_area_report(area: str, entries: list[JournalEntry], secrets: Sequence[str]) -> Json:
    categories = [entry["category"] for entry in entries]
    priorities = [entry for entry in entries if entry["category"] in _SIGNAL_CATEGORIES]
    priorities.sort(key=lambda entry: -_SEVERITY_WEIGHTS[entry["severity"]])
    return {
        "area": area,
        "total": len(entries),
        "errors": categories.count("error"),
        "contradictions": categories.count("contradiction"),
        "lessons": categories.count("lesson"),
        "priorities": [
            build_excerpt(entry, secrets) | {"runId": entry["runId"]}
            for entry in priorities[:_MAX_PRIORITIES]
        ],
    }


def _get_sort_key(signal: Json) -> tuple[bool, float, int, str]:
    return "overrideTier" not in signal, -signal["priority"], -signal["frequency"], signal["key"]


def _get_group_key(
    entry: JournalEntry, metadata: RunMetadata, secrets: Sequence[str]
) -> tuple[str, str]:
    if class_name := get_entry_class(entry, secrets):
        basis, subject = "class", class_name
    elif entry["category"] == "error" and "stageId" in entry:
        basis, subject = "stage", f"{metadata.definition_id}/{entry['stageId']}"
    else:
        normalized = _VARIABLE_TOKEN.sub("#", redact_text(entry["summary"], secrets).lower())
        basis, subject = "summary", " ".join(normalized.split())[:160]
    return f"{entry['category']}|{basis}:{subject}", basis


def _build_signal(
    key: str,
    basis: str,
    group: list[JournalEntry],
    run_metadata: Mapping[str, RunMetadata],
    secrets: Sequence[str],
) -> Json:
    most_severe = max(group, key=lambda entry: _SEVERITY_WEIGHTS[entry["severity"]])
    run_ids = sorted({entry["runId"] for entry in group})
    weight = _SEVERITY_WEIGHTS[most_severe["severity"]]
    cost = sum(max(run_metadata[run_id].cost, 1) for run_id in run_ids) / len(run_ids)
    confidence = 0.5 + sum(bool(entry["evidence"]) for entry in group) / len(group) / 2
    is_security = any(entry["area"] == "security" for entry in group)
    return omit_none(
        key=key,
        basis=basis,
        category=most_severe["category"],
        area="security" if is_security else most_severe["area"],
        overrideTier="security" if is_security else None,
        frequency=len(run_ids),
        runIds=run_ids,
        entryIds=[entry["id"] for entry in group],
        severity=most_severe["severity"],
        severityWeight=weight,
        workflowCost=round(cost, 3),
        costBasis="attempts-and-transitions",
        confidence=round(confidence, 3),
        priority=round(len(run_ids) * weight * cost * confidence, 3),
        summary=redact_text(most_severe["summary"], secrets),
    )
