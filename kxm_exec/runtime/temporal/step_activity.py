"""The workflow's handle on an activity that executes part of a step."""

from __future__ import annotations

from datetime import timedelta

from temporalio import exceptions, workflow
from temporalio.common import RetryPolicy

from kxm_exec.runtime.journal.events import StatusChanged
from kxm_exec.runtime.temporal.messages import (
    ActivityReport,
    ActivityResult,
    AttemptRequest,
    CallRequest,
    EncodedCommit,
)

# The step's own timeout applies on the worker, but Temporal requires one too.
_TIMEOUT = timedelta(days=365)


class StepActivity:
    """Schedules the activity for `request`, and collects its reports."""

    def __init__(
        self, request: AttemptRequest | CallRequest, summary: str, heartbeat_timeout_ms: int
    ) -> None:
        self.id = str(workflow.uuid4())
        self.result: ActivityResult | None = None
        self._reported_count = 0
        self.handle: workflow.ActivityHandle[ActivityReport] = workflow.start_activity(
            "execute_call" if isinstance(request, CallRequest) else "execute_attempt",
            request,
            result_type=ActivityReport,
            activity_id=self.id,
            summary=summary,
            start_to_close_timeout=_TIMEOUT,
            heartbeat_timeout=timedelta(milliseconds=heartbeat_timeout_ms),
            # Only `detect_unsafe_interruption` may decide to repeat work that has started.
            retry_policy=RetryPolicy(maximum_attempts=1),
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        )

    def accept_report(self, report: ActivityReport) -> list[EncodedCommit]:
        """Return the commits that no earlier report had."""
        commits = report.commit_range.commits[self._reported_count - report.commit_range.start :]
        self._reported_count += len(commits)
        self.result = self.result or report.result
        return commits

    def get_interruption(self) -> StatusChanged | None:
        """Return a `paused` status if the finished activity may have lost work that it started."""
        error = self.handle.exception()
        if self.result or not isinstance(error, exceptions.ActivityError):
            return None
        if isinstance(error.cause, exceptions.ApplicationError):
            return StatusChanged(
                "paused", "worker_failed", f"its worker failed: {error.cause.message}"
            )
        if isinstance(error.cause, exceptions.CancelledError):
            return None
        # A worker starts nothing until the server has stored its first heartbeat.
        if (
            isinstance(error.cause, exceptions.TimeoutError)
            and not error.cause.last_heartbeat_details
        ):
            return None
        return StatusChanged("paused", "interrupted", "its worker stopped sending heartbeats")
