"""Renders a run's retrospective as size-limited, redacted JSON and Markdown."""

from __future__ import annotations

import html
import json
import re
from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from kxm_compile.base.errors import KxmError
from kxm_compile.base.files import write_atomic
from kxm_exec.base.redaction import redact_data, redact_text
from kxm_exec.hub.model.records import JournalEntry, Json, omit_none
from kxm_exec.hub.reports.improvements import (
    RunMetadata,
    build_excerpt,
    get_entry_class,
    omit_resolved_contradictions,
    rank_signals,
)

if TYPE_CHECKING:
    from jinja2 import Template

_MAX_ENTRIES = 500
_MAX_PROPOSALS = 12
# `[redacted]` is not escaped unless it could start a link, nor is an underscore inside a word.
_MARKUP = re.compile(r"(\[redacted\](?![(\[:]))|[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])")
_WHITESPACE_OR_CONTROL = re.compile(r"[\s\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]+")


def render_retrospective(
    run: Json, journal: Sequence[JournalEntry], exported_at: str, secrets: Sequence[str] = ()
) -> tuple[str, str]:
    """Return the JSON and Markdown texts. `run` and `journal` have the HTTP API's form.

    Raises `KxmError` if they are malformed.
    """
    try:
        if not re.fullmatch(r"[\w-]{1,128}", run["id"], re.ASCII):
            raise ValueError("the run id is not a valid file name")
        content = _build_retrospective(run, journal, exported_at, secrets)
        return json.dumps(content, indent=2, ensure_ascii=False) + "\n", _load_template().render(
            content
        )
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        # A snapshot may come from a manually edited file.
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise KxmError("snapshot_invalid", f"this is not a run and its journal: {cause}") from error


def export_retrospective(
    run: Json,
    journal: Sequence[JournalEntry],
    output_directory: Path,
    exported_at: str,
    secrets: Sequence[str] = (),
) -> tuple[Path, Path]:
    """Write `<run>.json` and `<run>.md`, and return their paths."""
    texts = render_retrospective(run, journal, exported_at, secrets)
    paths = output_directory / f"{run['id']}.json", output_directory / f"{run['id']}.md"
    for path, text in zip(paths, texts, strict=True):
        write_atomic(path, text.encode("utf-8", "replace"), private=True)
    return paths


def _build_retrospective(
    run: Json, journal: Sequence[JournalEntry], exported_at: str, secrets: Sequence[str]
) -> Json:
    def summarize_entries(entries: Sequence[JournalEntry], category: str) -> list[Json]:
        return [
            {
                "id": entry["id"],
                "summary": redact_text(entry["summary"], secrets),
                "area": entry["area"],
            }
            for entry in entries
            if entry["category"] == category
        ]

    entries = sorted(journal, key=lambda entry: entry["createdAt"])
    classes = [
        (entry["category"], get_entry_class(entry, secrets) or "unknown") for entry in entries
    ]
    errors = Counter(name for category, name in classes if category == "error")
    cost = sum(stage["attempts"] for stage in run["stages"]) + len(run.get("transitions", ()))
    run_metadata = {entry["runId"]: RunMetadata(run["definitionId"], cost) for entry in entries}
    signals = [
        signal
        for signal in rank_signals(entries, run_metadata, secrets)
        if signal["category"] in ("error", "lesson")
    ]
    audit = [row for stage in run["stages"] for row in _build_audit_rows(stage)]
    return omit_none(
        schema="pi-mesh.retrospective.v1",
        runId=run["id"],
        definitionId=run["definitionId"],
        subject=redact_text(run["subject"], secrets) if "subject" in run else None,
        retryOf=run.get("retryOf"),
        status=run["status"],
        reason=run.get("reason"),
        exportedAt=exported_at,
        reviewDecision="proposed",
        stages=[_summarize_stage(stage, secrets) for stage in run["stages"]],
        counts={
            "byCategory": Counter(entry["category"] for entry in entries),
            "byArea": Counter(entry["area"] for entry in entries),
            "byClass": Counter(name for _, name in classes),
        },
        openContradictions=summarize_entries(
            omit_resolved_contradictions(entries), "contradiction"
        ),
        decisions=summarize_entries(entries, "decision"),
        recurringErrorClasses=[
            {"class": name, "count": count} for name, count in errors.most_common()
        ],
        entries=[build_excerpt(entry, secrets) for entry in entries[-_MAX_ENTRIES:]],
        omittedEntries=len(entries[:-_MAX_ENTRIES]) or None,
        proposedImprovements=[_build_proposal(signal) for signal in signals[:_MAX_PROPOSALS]],
        omittedImprovements=len(signals[_MAX_PROPOSALS:]) or None,
        evidenceAudit=redact_data(audit, secrets) or None,
        degradedStageIds=[stage["id"] for stage in run["stages"] if stage.get("degraded")] or None,
    )


def _summarize_stage(stage: Json, secrets: Sequence[str]) -> Json:
    start, end, duration = stage.get("startedAt"), stage.get("completedAt"), None
    if start and end:
        elapsed = datetime.fromisoformat(end) - datetime.fromisoformat(start)
        duration = max(elapsed // timedelta(milliseconds=1), 0)
    return omit_none(
        id=stage["id"],
        area=stage.get("area"),
        status=stage["status"],
        attempts=stage["attempts"],
        startedAt=start,
        completedAt=end,
        durationMs=duration,
        updatedAt=stage.get("updatedAt"),
        summary=redact_text(stage.get("summary", ""), secrets) or None,
    )


def _build_audit_rows(stage: Json) -> list[Json]:
    """Return the producers of each peer policy, with reply hashes but no reply text."""
    rows = []
    for key, policy in stage.get("resolvedEvidencePolicies", {}).items():
        replies = stage.get("verifiedEvidence", {}).get(key, [])
        approvals = [
            approval
            for approval in stage.get("degradationApprovals", ())
            if approval["requirementKey"] == key
        ]
        is_degraded = key in stage.get("degradedRequirements", ())
        effective_policy = policy["degradation"] if is_degraded else policy
        rows.append(
            {
                "stageId": stage["id"],
                "requirementKey": key,
                "policyMinProducers": policy["minProducers"],
                "effectiveMinProducers": effective_policy["minProducers"],
                "eligibleProducers": policy["eligibleProducers"],
                "producers": sorted({reply["producerName"] for reply in replies}),
                "degraded": is_degraded,
                "verifiedEvidence": replies,
                "degradationApprovals": approvals,
            }
        )
    return rows


def _build_proposal(signal: Json) -> Json:
    success_measures = {
        "error": "The next runs record no such error.",
        "lesson": "The next runs apply this without being told.",
    }
    return {
        "area": signal["area"],
        "summary": signal["summary"],
        "successMeasure": success_measures[signal["category"]],
        "status": "proposed",
    }


def _escape_markdown(value: object) -> str:
    """Return `value` as one line that Markdown renders literally."""
    line = _WHITESPACE_OR_CONTROL.sub(" ", str(value)).strip()
    return html.escape(_MARKUP.sub(lambda match: match[1] or f"\\{match[0]}", line), quote=False)


@cache
def _load_template() -> Template:
    from jinja2 import Environment, PackageLoader

    loader = PackageLoader("kxm_exec.hub.reports", ".")
    environment = Environment(
        loader=loader, finalize=_escape_markdown, trim_blocks=True, keep_trailing_newline=True
    )
    return environment.get_template("retrospective.md.jinja")
