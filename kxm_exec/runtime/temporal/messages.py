"""The payloads of the workflow and its activities. Temporal stores their field names.

Annotations are not postponed, because Temporal would compile them for every payload.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from kxm_exec.runtime.journal.events import Event
from kxm_exec.runtime.journal.serialization import encode_event

WORKFLOW_TYPE = "KxmRun"
STALE_JOURNAL = "StaleJournal"
"""The type of the refusal of an update that was validated against an older journal."""

EncodedCommit = list[Any]
"""The stored form of the events of one transaction."""


def encode_commit(timestamp_ms: int, events: Iterable[Event]) -> EncodedCommit:
    """Return the commit of `events`."""
    return [encode_event(timestamp_ms, event) for event in events]


@dataclass
class RunInput:
    """The input of the workflow. The prompt is in the run's record on the remote instead."""

    snapshot: dict[str, Any]
    created_at: int
    commits: list[EncodedCommit]
    inherited_switches: list[Any]


@dataclass
class CommitRange:
    """Consecutive commits, of which the first has the index `start`."""

    start: int
    commits: list[EncodedCommit]

    @property
    def end(self) -> int:
        return self.start + len(self.commits)


@dataclass
class JournalPage:
    commits: list[EncodedCommit]
    total_count: int


@dataclass
class AttemptRequest:
    """The input of `execute_attempt`."""

    unsent_commits: CommitRange
    elapsed_ms: float
    """The part of the step's timeout that earlier activities have used."""
    file_commits: list[str]
    """Those of the parallel calls since the last checkpoint, in the order of their results."""


@dataclass
class CallRequest:
    """The input of `execute_call`."""

    unsent_commits: CommitRange
    elapsed_ms: float
    attempt_sequence_number: int
    checkpoint_commit: str
    slot_index: int
    budget: float | None
    log_number: int


@dataclass
class ActivityResult:
    allows_more_calls: bool = False
    """Whether the attempt continues, and the workflow may schedule its next calls."""
    elapsed_ms: float = 0
    file_commit: str | None = None
    stop_status: Any = None
    """An encoded `StatusChanged`, which the workflow records once no activity is running."""


@dataclass
class ActivityReport:
    """Commits of one activity. Their indexes count from the activity's first commit."""

    activity_id: str
    commit_range: CommitRange
    result: ActivityResult | None = None
    """Only in the last report of an activity that has started."""


@dataclass
class NotificationRequest:
    target_index: int
    event_count: int
    """The length of the journal when the status to report was its last event."""
