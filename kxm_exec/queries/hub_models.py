"""Immutable views of hub runs, built from the HTTP API's records. Secrets are redacted."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from kxm_exec.base.clock import parse_iso
from kxm_exec.base.redaction import find_secret_values, redact_data
from kxm_exec.hub.model.listing import RunFilter
from kxm_exec.queries.models import HUB_SIGNAL_STATUSES, AwaitedInput, RunHeader

Json = dict[str, Any]


class JournalEntryDetail(NamedTuple):
    created_at_ms: int
    category: str
    area: str
    stage_id: str | None
    summary: str
    details: str | None

    @classmethod
    def from_json(cls, entry: Json) -> JournalEntryDetail:
        return cls(
            created_at_ms=parse_iso(entry["createdAt"]),
            category=entry["category"],
            area=entry["area"],
            stage_id=entry.get("stageId"),
            summary=entry["summary"],
            details=entry.get("details"),
        )


class UnmetQuorum(NamedTuple):
    """An evidence requirement that has fewer peer replies than its policy requires."""

    key: str
    reply_count: int
    required_count: int
    eligible_agents: tuple[str, ...]


class StageDetail(NamedTuple):
    id: str
    status: str
    instructions: str
    summary: str
    finished_attempt_count: int
    max_attempts: int
    missing_evidence_keys: tuple[str, ...]
    """Excludes the keys with a peer policy, which require replies instead of a value."""
    unmet_quorums: tuple[UnmetQuorum, ...]

    @classmethod
    def from_json(cls, stage: Json) -> StageDetail:
        excluded_keys = {*stage["evidence"], *stage.get("resolvedEvidencePolicies", ())}
        missing_keys = [key for key in stage["requiredEvidence"] if key not in excluded_keys]
        return cls(
            id=stage["id"],
            status=stage["status"],
            instructions=stage["instructions"],
            summary=stage.get("summary", ""),
            finished_attempt_count=stage["attempts"],
            max_attempts=stage["maxAttempts"],
            missing_evidence_keys=tuple(missing_keys),
            unmet_quorums=tuple(_find_unmet_quorums(stage)),
        )


class HubRunSummary(NamedTuple):
    header: RunHeader
    stages: tuple[StageDetail, ...]
    current_stage: StageDetail | None
    """None once the run has ended."""
    awaited_input: AwaitedInput | None
    harness_error: JournalEntryDetail | None
    """The last error of the coordinator's harness, unless the run has been updated since."""
    record: Json

    @classmethod
    def from_json(cls, record: Json, journal: Sequence[Json] = ()) -> HubRunSummary:
        """`record` and `journal` must be redacted."""
        header = RunHeader(
            plane="hub",
            id=record["id"],
            workflow_id=record["definitionId"],
            status=record["status"],
            reason=record.get("reason", ""),
            created_at_ms=parse_iso(record["createdAt"]),
            updated_at_ms=parse_iso(record["updatedAt"]),
        )
        stages = tuple(map(StageDetail.from_json, record["stages"]))
        stages_by_id = {stage.id: stage for stage in stages}
        awaited_input = None
        if wait := record.get("waiting"):
            awaited_input = AwaitedInput(
                kind="wait",
                signal=wait["signalKey"],
                outcomes=HUB_SIGNAL_STATUSES,
                evidence_keys=stages_by_id[wait["stageId"]].missing_evidence_keys,
                deadline_ms=parse_iso(wait["expiresAt"]),
            )
        current_stage = stages_by_id.get(record.get("currentStage", ""))
        harness_error = _find_harness_error(header, journal)
        return cls(header, stages, current_stage, awaited_input, harness_error, record)

    @property
    def subject(self) -> str | None:
        return self.record.get("subject")

    @property
    def activity(self) -> str:
        """The status, but `queued` until a coordinator has taken up the run's latest prompt."""
        return "queued" if self.record.get("queued") else self.header.status

    def matches(self, selection: RunFilter, now_ms: int) -> bool:
        """Return whether the run satisfies `selection`, as the store decides it."""
        age_ms = now_ms - self.header.created_at_ms
        return (
            (not selection.statuses or self.activity in selection.statuses)
            and selection.subject in (None, self.subject)
            and selection.definition_id in (None, self.header.workflow_id)
            and (not selection.older_than_ms or age_ms >= selection.older_than_ms)
        )

    def to_json(self) -> Json:
        return self.record


class HubRunList(NamedTuple):
    runs: list[HubRunSummary]
    """Newest first."""
    omitted_count: int
    damaged_count: int

    def to_json(self) -> Json:
        return {
            "runs": [run.to_json() for run in self.runs],
            "truncated": self.omitted_count > 0,
            "omitted": self.omitted_count,
            "damaged": self.damaged_count,
        }


class HubRunDetail(NamedTuple):
    summary: HubRunSummary
    project: str
    coordinator: str
    delivery_id: str
    wait_summary: str
    journal: tuple[JournalEntryDetail, ...]
    journal_records: Sequence[Json]

    @property
    def header(self) -> RunHeader:
        return self.summary.header

    @property
    def awaited_input(self) -> AwaitedInput | None:
        return self.summary.awaited_input

    def to_json(self) -> Json:
        return {"run": self.summary.to_json(), "journal": self.journal_records}


def build_run_list(
    records: Sequence[Json],
    journals: Mapping[str, Sequence[Json]],
    omitted_count: int = 0,
    damaged_count: int = 0,
) -> HubRunList:
    """Return the list of the runs in `records`. `journals`, by run id, may be incomplete."""
    secrets = find_secret_values(os.environ)
    runs = []
    for record in records:
        journal = redact_data(journals.get(record["id"], ()), secrets)
        runs.append(HubRunSummary.from_json(redact_data(record, secrets), journal))
    return HubRunList(runs, omitted_count, damaged_count)


def build_run_detail(record: Json, journal: Sequence[Json]) -> HubRunDetail:
    """Return the detail of the run in `record`."""
    record, journal = redact_data([record, journal], find_secret_values(os.environ))
    return HubRunDetail(
        summary=HubRunSummary.from_json(record, journal),
        project=record["project"],
        coordinator=record["targetAgentName"],
        delivery_id=record["deliveryId"],
        wait_summary=record["waiting"]["summary"] if record.get("waiting") else "",
        journal=tuple(map(JournalEntryDetail.from_json, journal)),
        journal_records=journal,
    )


def _find_harness_error(header: RunHeader, journal: Sequence[Json]) -> JournalEntryDetail | None:
    if header.status != "running":
        return None
    for entry in reversed(journal):
        if (entry["category"], entry["area"]) == ("error", "harness"):
            error = JournalEntryDetail.from_json(entry)
            return error if error.created_at_ms >= header.updated_at_ms else None
    return None


def _find_unmet_quorums(stage: Json) -> list[UnmetQuorum]:
    quorums = []
    for key, policy in stage.get("resolvedEvidencePolicies", {}).items():
        replies = stage.get("verifiedEvidence", {}).get(key, ())
        reply_count = len({reply["producerId"] for reply in replies})
        required_count = policy["minProducers"]
        for approval in stage.get("degradationApprovals", ()):
            if (approval["requirementKey"], approval["attempt"]) == (key, stage["attempts"] + 1):
                required_count = min(required_count, approval["approvedMinProducers"])
        if reply_count < required_count:
            agent_names = tuple(agent["name"] for agent in policy["eligibleProducers"])
            quorums.append(UnmetQuorum(key, reply_count, required_count, agent_names))
    return quorums
