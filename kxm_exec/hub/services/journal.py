"""Records a run's journal entries, from its coordinator and from the hub."""

from __future__ import annotations

from collections.abc import Iterable

from kxm_exec.base.ids import generate_id
from kxm_exec.hub.model.errors import HttpError
from kxm_exec.hub.model.records import AREAS, JournalEntry, Json
from kxm_exec.hub.model.run import HubRun
from kxm_exec.hub.reports.improvements import RunMetadata, build_report
from kxm_exec.hub.services import fields, notifications
from kxm_exec.hub.services.context import HubContext

CATEGORIES = (
    *("plan", "decision", "contradiction", "error", "lesson", "observation", "hypothesis"),
    *("experiment", "state-change", "skill-candidate"),
)
SEVERITIES = ("info", "warning", "error")
_MAX_REPORT_ENTRIES = 5000


def record_entry(hub: HubContext, run: HubRun, body: Json) -> JournalEntry:
    """Store and return the entry in `body`. Raises a 400 `HttpError` if it is invalid."""
    category = fields.read_choice(body, "category", CATEGORIES, None, "invalid_journal_category")
    stage_id = fields.read_optional_text(body, "stageId", 64)
    node = run.graph.nodes_by_id.get(stage_id or "")
    if stage_id and not node:
        raise HttpError(400, "invalid_journal_relation", f"this run has no stage {stage_id}")
    default_area = node.area if node else None
    area = fields.read_choice(body, "area", AREAS, default_area, "invalid_improvement_area")
    severity = fields.read_choice(body, "severity", SEVERITIES, "info", "invalid_journal_severity")
    summary = fields.read_text(body, "summary", 1000)
    details = fields.read_optional_text(body, "details", 8000)
    evidence = fields.read_text_list(body, "evidence", 32, 1000)
    if category in ("lesson", "skill-candidate") and not evidence:
        raise HttpError(400, "journal_evidence_required", f"a {category} requires evidence")
    related_ids = fields.read_text_list(body, "relatedEntryIds", 16, 80)
    if not all(hub.store.journal.has_journal_entry(run.id, entry_id) for entry_id in related_ids):
        message = "relatedEntryIds must name entries of this run"
        raise HttpError(400, "invalid_journal_relation", message)
    entry = _build_entry(hub, run, category, severity, area, summary, evidence)
    entry["relatedEntryIds"] = related_ids
    if details:
        entry["details"] = details
    if node:
        entry["stageId"] = node.id
        attempt = run.state.attempt_counts[node.index]
        if node is run.node and run.state.is_running:
            attempt += 1
        if attempt:
            entry["attempt"] = attempt
    hub.store.journal.add_journal_entry(run.project, entry)
    hub.log_event("workflow_journal_recorded", runId=run.id, entryId=entry["id"], category=category)
    if (category, area, severity, run.status) == ("error", "harness", "error", "running"):
        notifications.notify_harness_error(hub, run, entry)
    return entry


def record_hub_entry(
    hub: HubContext,
    run: HubRun,
    category: str,
    severity: str,
    area: str,
    summary: str,
    evidence: Iterable[str],
) -> None:
    """Store a hub-generated entry about the current attempt."""
    entry = _build_entry(hub, run, category, severity, area, summary, evidence)
    entry["stageId"], entry["attempt"] = run.node.id, run.attempt
    hub.store.journal.add_journal_entry(run.project, entry)


def build_improvement_report(hub: HubContext, project: str) -> Json:
    """Return the response body of `GET /v1/improvements` for `project`."""
    entries, run_metadata = hub.store.journal.list_recent_entries(project, _MAX_REPORT_ENTRIES), {}
    for run_id in {entry["runId"] for entry in entries}:
        run_record = hub.store.runs.get_run(run_id)
        assert run_record, "a run and its journal are purged together"
        cost = len(run_record.get("walk", ())) + len(run_record.get("transitions", ()))
        run_metadata[run_id] = RunMetadata(
            hub.definitions[run_record["definitionHash"]].graph.id, cost
        )
    truncation_field = {"truncated": True} if len(entries) == _MAX_REPORT_ENTRIES else {}
    return build_report(hub.masker.mask_json(entries), run_metadata, hub.secrets) | truncation_field


def _build_entry(
    hub: HubContext,
    run: HubRun,
    category: str,
    severity: str,
    area: str,
    summary: str,
    evidence: Iterable[str],
) -> JournalEntry:
    return {
        "id": generate_id("journal"),
        "runId": run.id,
        "agentId": run.record["targetAgentId"],
        "category": category,
        "area": area,
        "severity": severity,
        "summary": summary,
        "evidence": list(evidence),
        "relatedEntryIds": [],
        "createdAt": hub.now_iso,
    }
