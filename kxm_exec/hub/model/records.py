"""The hub's stored records. Their keys and timestamps match the HTTP API.

Timestamps are fixed-length ISO 8601 strings in UTC, so string order is chronological.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, NotRequired, TypedDict

Json = dict[str, Any]
Evidence = dict[str, list[str]]

OPEN_STATUSES = ("queued", "delivered")
AREAS = ("harness", "gates", "implementation", "workflow", "documentation", "security", "other")


def omit_none(**fields: Any) -> Json:
    """Return the `fields` whose value is not None."""
    return {name: value for name, value in fields.items() if value is not None}


@dataclass(slots=True)
class AgentRecord:
    id: str
    project: str
    name: str
    key_hash: bytes
    """Empty if the record only reserves an id for a name that has never registered."""
    presence: Literal["online", "offline", "left"]
    purpose: str
    model: str | None
    host: str | None
    connected_ms: int
    last_seen_ms: int
    worker_id: str | None = None
    """The member of the agent's pool that made the current request. It is not stored."""

    @property
    def has_registered(self) -> bool:
        return bool(self.key_hash)


class WorkflowContext(TypedDict):
    """The attempt and the requirement for which a peer's reply is requested."""

    schema: str
    runId: str
    stageId: str
    requirementKey: str
    attempt: int


MessageRecord = TypedDict(
    "MessageRecord",
    {
        "id": str,
        "project": str,
        "from": str,
        "fromName": str,
        "to": str,
        "toName": str,
        "content": str,
        "delivery": str,
        "hops": int,
        "maxHops": int,
        "status": Literal["queued", "delivered", "replied", "cancelled", "expired"],
        "createdAt": str,
        "expiresAt": str,
        "seq": NotRequired[int],
        "correlationId": NotRequired[str],
        "replyTo": NotRequired[str],
        "idempotencyKey": NotRequired[str],
        "workflowRunId": NotRequired[str],
        "workflowContext": NotRequired[WorkflowContext],
        "deliveredAt": NotRequired[str],
        "repliedAt": NotRequired[str],
        "cancelledAt": NotRequired[str],
        "reply": NotRequired[dict[str, str]],
        "error": NotRequired[str],
        "cost": NotRequired[float],
        # The remaining keys are internal. An initial prompt is stored without its suffix (the
        # stages and procedure), which is rendered from the definition with this hash.
        "closing": NotRequired[str],
        # `HubRun.finished_attempt_count` at send time. Attempt numbers restart in a reopened stage.
        "turn": NotRequired[int],
        "ttlMs": NotRequired[int],
        # The latest turns that are included in `cost`.
        "turnIds": NotRequired[list[str]],
    },
)


class SignalWait(TypedDict):
    stageId: str
    signalKey: str
    summary: str
    createdAt: str
    expiresAt: str


class StageProgress(TypedDict, total=False):
    """A run's results at one stage since that stage was last reopened."""

    status: str
    """Set only for the stage at which the run ended."""
    summary: str
    startedAt: str
    updatedAt: str
    completedAt: str
    evidence: Evidence
    verifiedEvidence: dict[str, list[Json]]
    degradationApprovals: list[Json]
    degraded: bool
    degradedRequirements: list[str]
    receipt: Json
    auditEscalation: Json


class RunRecord(TypedDict):
    """The stored state of a run. It excludes everything derivable from the definition."""

    id: str
    definitionHash: str
    deliveryId: str
    payloadHash: str
    targetAgentId: str
    targetAgentName: str
    messageId: str
    createdAt: str
    updatedAt: str
    event: NotRequired[str]
    subject: NotRequired[str]
    retryOf: NotRequired[str]
    queued: NotRequired[bool]
    """Present until the coordinator takes up the run's latest prompt."""
    cost: NotRequired[float]
    """In US dollars. Only `RunRepository.add_cost` changes the stored value."""
    completedAt: NotRequired[str]
    waiting: NotRequired[SignalWait]
    oracle: NotRequired[dict[str, str]]
    planHash: NotRequired[dict[str, str]]
    transitions: NotRequired[list[Json]]
    signalReceipts: NotRequired[list[Json]]
    # The remaining keys are internal, or appear in the API under `stages`.
    task: NotRequired[str]
    """The rendered `promptTemplate`. A run from a store of version 1 has none."""
    blocked: NotRequired[bool]
    """Present while an earlier run for its subject is unfinished. It has no prompt until then."""
    progress: NotRequired[dict[str, StageProgress]]
    producers: NotRequired[dict[str, dict[str, list[dict[str, str]]]]]
    """The eligible agents of each peer policy, resolved at start, by stage id and evidence key."""
    state: NotRequired[Json]
    walk: NotRequired[list[tuple[str, str, bool]]]
    """The stage id, outcome and pass flag of each finished attempt."""
    walkTimes: NotRequired[list[int]]
    """When each attempt of `walk` finished, in Unix milliseconds. Store version 1 has none."""
    copiedAttempts: NotRequired[int]
    """How many of the first entries of `walk` a retry copied from its original."""
    exported: NotRequired[bool]
    """Whether the retrospective is up to date. Absent until the run has ended."""
    failedExport: NotRequired[str]
    """`retrospective` or `archive`, while the last attempt to write that file has failed."""


class RunTombstone(TypedDict):
    """Deduplicates a delivery whose run was purged, or that was handled without a new run."""

    definitionHash: str
    deliveryId: str
    payloadHash: str
    id: NotRequired[str]
    """The purged run."""
    finalStatus: NotRequired[str]
    runId: NotRequired[str]
    """The run that the delivery conflicted with or cancelled."""


class DeliveryKey(NamedTuple):
    """A delivery's identity, and its entries in the unique indexes of the store.

    A key is a CRC-32, and its rank is the number of rows that had that key at the lookup. Two
    writers that both found no duplicate therefore insert the same pair, and one of them fails.
    """

    definition_id: str
    delivery_id: str
    payload_hash: str
    index_values: tuple[int, int, int | None, int | None]
    """The key and the rank of the delivery id, then those of the body."""


class JournalEntry(TypedDict):
    id: str
    runId: str
    agentId: str
    category: str
    area: str
    severity: str
    summary: str
    evidence: list[str]
    relatedEntryIds: list[str]
    createdAt: str
    details: NotRequired[str]
    stageId: NotRequired[str]
    attempt: NotRequired[int]


class WebhookDelivery(NamedTuple):
    """A webhook request with a verified signature. Only its id and body hash are stored."""

    id: str
    body: bytes
    payload: Json
    event: str | None = None
    """From the `X-GitHub-Event` header."""
    is_provider_signed: bool = False
