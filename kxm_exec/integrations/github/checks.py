"""Aggregates a commit's check runs and statuses into a result and its evidence."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from kxm_compile.base.hub_text import normalize_evidence_key
from kxm_exec.integrations.github.jobs import (
    FAILURE_STATES,
    WorkflowRun,
    drop_superseded,
    find_active_runs,
    find_outstanding_runs,
)

CheckStatus = Literal["failed", "pending", "passed"]

_SKIPPED_STATES = ("neutral", "skipped")
_STATUSES_BY_SEVERITY: tuple[CheckStatus, ...] = ("failed", "pending", "passed")
_DEFAULT_MAX_EVIDENCE_KEYS = 32
MAX_REQUIRED_CHECKS = 61
"""A signal has at most 64 evidence keys, and three of them identify the run."""


class CommitCheck(NamedTuple):
    name: str
    state: str
    """The conclusion of a finished check; otherwise `queued`, `in_progress`, `missing`, etc."""
    is_finished: bool = False
    url: str | None = None
    timestamp: str | None = None
    allow_skipped: bool = False

    @property
    def status(self) -> CheckStatus:
        if self.is_finished and self.state in FAILURE_STATES:
            return "failed"
        is_accepted = self.state == "success" or (
            self.allow_skipped and self.state in _SKIPPED_STATES
        )
        return "passed" if self.is_finished and is_accepted else "pending"


def parse_required_names(values: Iterable[str]) -> list[str]:
    r"""Return `values` split at commas, except `\,` and those in parentheses: `test (a, b)`."""
    names = (
        name.replace("\\,", ",").strip()
        for value in values
        for name in re.findall(r"(?:\\,|\([^()]*\)|[^,])+", value)
    )
    return list(dict.fromkeys(filter(None, names)))


def collect_current_checks(
    runs: Sequence[Mapping[str, Any]],
    statuses: Iterable[Mapping[str, Any]],
    required: Sequence[str],
    workflow_runs: Sequence[WorkflowRun] = (),
    *,
    allow_skipped: bool = False,
    own_run_id: str | None = None,
) -> list[CommitCheck]:
    """Return the checks that count, with one for each missing name and outstanding workflow run."""
    checks = []
    current_runs = drop_superseded(runs, workflow_runs)
    for run in current_runs:
        is_finished = run.get("status") == "completed"
        state = str(run.get("conclusion" if is_finished else "status"))
        url, timestamp = run.get("html_url"), run.get("completed_at")
        checks.append(
            CommitCheck(str(run.get("name")), state, is_finished, url, timestamp, allow_skipped)
        )
    # GitHub identifies a commit status by its context, so the newest one replaces the others.
    statuses_by_context = {str(status.get("context")): status for status in _sort_by_id(statuses)}
    for context, status in statuses_by_context.items():
        state = str(status.get("state"))
        url, timestamp = status.get("target_url"), status.get("updated_at")
        checks.append(CommitCheck(context, state, state != "pending", url, timestamp))
    checks = [check for check in checks if not required or check.name in required]
    names = {check.name for check in checks}
    checks += [CommitCheck(name, "missing") for name in required if name not in names]
    # With `required`, a superseded check still identifies the workflow that provides its name.
    outstanding_runs = find_outstanding_runs(
        workflow_runs, runs if required else current_runs, required
    )
    checks += map(_convert_workflow_run, outstanding_runs)
    if required and aggregate_status(checks) == "passed":
        # A job with `needs` has no check until it starts, and it may have a required name.
        checks += map(_convert_workflow_run, find_active_runs(workflow_runs, runs, own_run_id))
    return checks


def aggregate_status(checks: Sequence[CommitCheck]) -> CheckStatus:
    """Return the most severe status of `checks`, or `pending` until all have finished."""
    if not checks or not all(check.is_finished for check in checks):
        return "pending"
    return min((check.status for check in checks), key=_STATUSES_BY_SEVERITY.index)


def build_evidence(checks: Sequence[CommitCheck], required: Sequence[str]) -> dict[str, str]:
    """Return a `github.check:<name>` entry per name. At the limit, failures take priority."""
    entries: dict[str, tuple[str, str]] = {}
    for check in sorted(checks, key=lambda check: _STATUSES_BY_SEVERITY.index(check.status)):
        parts = {"conclusion": check.state, "url": check.url, "at": check.timestamp}
        text = " ".join(f"{label}:{value}" for label, value in parts.items() if value)
        key = _truncate_utf16(f"github.check:{check.name}", 128)
        # The hub rejects keys that differ only in case or spacing.
        entries.setdefault(normalize_evidence_key(key), (key, _truncate_utf16(text, 500)))
    return dict(list(entries.values())[: max(_DEFAULT_MAX_EVIDENCE_KEYS, len(required))])


def describe_pending_checks(checks: Sequence[CommitCheck]) -> str:
    """Return a message that names the pending checks."""
    pending_checks = [check for check in checks if check.status == "pending"]
    # A skipped check keeps its conclusion, so each one is named.
    skipped = [check for check in pending_checks if check.state in _SKIPPED_STATES]
    running = [check for check in pending_checks if check.state not in _SKIPPED_STATES]
    text = ", ".join(f"{check.name} ({check.state})" for check in skipped + running[:5])
    if len(running) > 5:
        text += f" and {len(running) - 5} more"
    if skipped:
        text += "; only `success` passes, so use --allow-skipped, or list checks in --required"
    return f"waiting for {text or 'the first check to appear'}"


def _convert_workflow_run(run: WorkflowRun) -> CommitCheck:
    name = f"workflow {run.name}"
    if run.status != "completed":
        return CommitCheck(name, run.status)
    return CommitCheck(name, str(run.conclusion), is_finished=True, url=run.url)


def _sort_by_id(items: Iterable[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    return sorted(items, key=lambda item: item.get("id") or 0)


def _truncate_utf16(text: str, max_length: int) -> str:
    """The hub measures length in UTF-16 code units."""
    return text.encode("utf-16-le", "replace")[: max_length * 2].decode("utf-16-le", "ignore")
