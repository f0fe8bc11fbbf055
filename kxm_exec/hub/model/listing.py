"""The filters of the operator's lists."""

from __future__ import annotations

from typing import NamedTuple

UNFINISHED_STATUSES = ("queued", "running", "waiting")
FINISHED_STATUSES = ("completed", "failed")
RUN_STATUSES = (*UNFINISHED_STATUSES, *FINISHED_STATUSES)
DELIVERY_RESULTS = (
    *("started", "queued", "replaced", "conflict", "cancelled", "ignored", "duplicate"),
    *("signalled", "rejected"),
)
MAX_PAGE_SIZE = 500


class RunFilter(NamedTuple):
    """An empty field matches every run."""

    statuses: tuple[str, ...] = ()
    """Of `RUN_STATUSES`. Here `running` excludes the queued runs."""
    subject: str | None = None
    definition_id: str | None = None
    older_than_ms: int | None = None
    """The minimum time since the run was created."""
    subject_text: str | None = None
    """A substring of the subject. The case of ASCII letters is ignored."""


class DeliveryFilter(NamedTuple):
    definition_id: str | None = None
    result: str | None = None
