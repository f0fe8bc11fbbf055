"""Polls a pull request's checks, and signals the result once the run is waiting for it."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple
from uuid import uuid4

from kxm_exec.client import Hub, HubError, Unreachable
from kxm_exec.client.hub import is_transient
from kxm_exec.client.retry import Clock, RequestRetryPolicy
from kxm_exec.integrations.github.api import GitHubError, PullRequest, RateLimitError, is_outage
from kxm_exec.integrations.github.checks import (
    aggregate_status,
    build_evidence,
    collect_current_checks,
    describe_pending_checks,
)
from kxm_exec.integrations.github.jobs import WorkflowRun, parse_check_suites, parse_workflow_run
from kxm_exec.signing import Scope

TIMEOUT_SUMMARY = "github_watch_timeout"
_STATUSES = "commit statuses"
_STABLE_POLL_COUNT = 3
"""Without `required`, this many consecutive polls must agree: an app can add a check late."""


class CheckSignal(NamedTuple):
    status: str
    summary: str
    evidence: dict[str, str]
    delivery_id: str


@dataclass
class CheckWatcher:
    """Watches one pull request for one signal of a run."""

    pull_request: PullRequest
    hub: Hub | None
    """None for a dry run, which computes the signal without posting it."""
    secret: str = field(repr=False)
    scope: Scope
    stage_id: str
    required: Sequence[str]
    clock: Clock
    on_progress: Callable[[str], None]
    """Receives a progress message whenever the message changes."""
    delivery_id: str | None = None
    allow_skipped: bool = False

    def __post_init__(self) -> None:
        self._watch_id = uuid4()
        self._head_sha = "unknown"
        self._last_snapshot: object = None
        self._stable_poll_count = 0
        self._last_message = ""
        self._is_readable: dict[str, bool] = {}
        self.pending_reason = ""
        """The reason that the latest poll produced no result."""

    def watch_checks(self, interval_seconds: float, timeout_seconds: float) -> CheckSignal:
        """Post one signal and return it. After `timeout_seconds`, the signal is a failure.

        Raises `GitHubError`, `HubError` or `Unreachable` for an error that retries do not resolve.
        """
        deadline = self.clock.now() + timeout_seconds
        while True:
            signal = not_waiting_error = None
            rate_limit_seconds = 0.0
            try:
                signal = self._poll_checks(is_last_poll=self.clock.now() >= deadline)
            except RateLimitError as error:
                self._report_pending("waiting for GitHub's rate limit to reset")
                rate_limit_seconds = error.delay_seconds
            except (GitHubError, Unreachable) as error:
                self._handle_poll_error(error)
            try:
                if signal:
                    return self._post_signal(signal, deadline - self.clock.now())
            except HubError as error:
                if error.details.get("runStatus") != "running":
                    raise
                # The signal is discarded, because the next poll may find a new commit.
                not_waiting_error = error
                self._report_progress(
                    "the checks have finished, but the run is not waiting for them yet"
                )
            remaining_seconds = deadline - self.clock.now()
            if remaining_seconds > 0:
                self.clock.sleep(min(max(interval_seconds, rate_limit_seconds), remaining_seconds))
                if rate_limit_seconds <= remaining_seconds:
                    continue
            if not_waiting_error:
                raise not_waiting_error
            self.on_progress(f"timed out after {timeout_seconds:g} s: {self.pending_reason}")
            # The deadline has passed, so this signal gets the retry period of any other sender.
            retry_seconds = self.hub.retry_seconds if self.hub else 0
            return self._post_signal(
                self._build_signal("failed", TIMEOUT_SUMMARY, {}), retry_seconds
            )

    def _poll_checks(self, *, is_last_poll: bool) -> CheckSignal | None:
        self._head_sha = head_sha = self.pull_request.get_head_sha()
        # Runs are read first: once a run has completed, all of its checks exist.
        workflow_runs = self._list_workflow_runs(head_sha)
        checks = collect_current_checks(
            self.pull_request.list_check_runs(head_sha),
            self._list_statuses(head_sha),
            self.required,
            workflow_runs,
            allow_skipped=self.allow_skipped,
            own_run_id=os.environ.get("GITHUB_RUN_ID"),
        )
        snapshot = head_sha, frozenset(checks)
        if snapshot != self._last_snapshot:
            self._last_snapshot, self._stable_poll_count = snapshot, 0
        self._stable_poll_count += 1
        min_poll_count = 2 if is_last_poll else _STABLE_POLL_COUNT
        if (status := aggregate_status(checks)) == "pending":
            self._report_pending(describe_pending_checks(checks))
        elif not self.required and self._stable_poll_count < min_poll_count:
            self._report_pending("every check so far has finished; polling for late ones")
        elif self.pull_request.get_head_sha() != head_sha:
            self._report_pending("the pull request has a new commit; waiting for its checks")
        else:
            evidence = build_evidence(checks, self.required)
            return self._build_signal(status, f"required GitHub checks {status}", evidence)
        return None

    def _list_statuses(self, head_sha: str) -> list[dict[str, Any]]:
        fallback = "only check runs count"
        return (
            self._read_optional(_STATUSES, self.pull_request.list_statuses, head_sha, fallback)
            or []
        )

    def _list_workflow_runs(self, head_sha: str) -> list[WorkflowRun]:
        fallback = "checks with the same name in different suites all count"
        runs = self._read_optional(
            "workflow runs", self.pull_request.list_workflow_runs, head_sha, fallback
        )
        if runs is not None:
            return [parse_workflow_run(run) for run in runs]
        fallback = "a workflow with no check yet is not detected"
        suites = self._read_optional(
            "check suites", self.pull_request.list_check_suites, head_sha, fallback
        )
        return parse_check_suites(suites or [])

    def _read_optional(
        self,
        resource: str,
        fetch_items: Callable[[str], list[dict[str, Any]]],
        head_sha: str,
        fallback: str,
    ) -> list[dict[str, Any]] | None:
        """Return None if the API lacks or denies `resource`. Once read, it is never omitted."""
        if self._is_readable.get(resource) is False:
            return None
        try:
            items = fetch_items(head_sha)
        except GitHubError as error:
            # Statuses are results, so only an explicit denial omits them.
            is_denied = error.status in (403, 404) or resource != _STATUSES
            if self._is_readable.get(resource) or is_outage(error) or not is_denied:
                raise
            self._is_readable[resource] = False
            self._report_progress(f"the token cannot read {resource}, so {fallback}")
            return None
        self._is_readable[resource] = True
        return items

    def _build_signal(self, status: str, summary: str, evidence: dict[str, str]) -> CheckSignal:
        context = {
            "workflow.run": self.scope.run_id,
            "workflow.stage": self.stage_id,
            "workflow.signal": self.scope.signal_key,
        }
        delivery_id = self.delivery_id or f"github-watch:{self._watch_id}:{self._head_sha}"
        return CheckSignal(status, summary, context | evidence, delivery_id)

    def _post_signal(self, signal: CheckSignal, timeout_seconds: float) -> CheckSignal:
        """Send `signal`. Retries are identical, since the hub may have stored an earlier one."""
        if self.hub:
            hub = replace(self.hub, retry_seconds=0)
            status, summary, evidence, delivery_id = signal
            policy = RequestRetryPolicy(
                _is_hub_outage,
                timeout_seconds,
                min_attempts=3,
                clock=self.clock,
                on_retry=lambda error: self._report_progress(f"retrying the signal: {error}"),
            )
            policy.call_with_retry(
                lambda: hub.signal(
                    self.scope,
                    status,
                    summary,
                    evidence,
                    secret=self.secret,
                    delivery_id=delivery_id,
                )
            )
        return signal

    def _handle_poll_error(self, error: GitHubError | Unreachable) -> None:
        """Retry an outage, which must not consume an attempt, but raise a configuration error."""
        has_read_head = self._head_sha != "unknown"
        if isinstance(error, GitHubError) and not (is_outage(error) and has_read_head):
            raise error
        self._report_pending(f"retrying: {error}")

    def _report_pending(self, reason: str) -> None:
        self.pending_reason = reason
        self._report_progress(reason)

    def _report_progress(self, message: str) -> None:
        if message != self._last_message:
            self._last_message = message
            self.on_progress(message)


def _is_hub_outage(error: BaseException) -> bool:
    # Some proxies return 404 while they have no backend.
    if isinstance(error, HubError) and (error.code, error.status) == ("unexpected_answer", 404):
        return True
    return is_transient(error)
