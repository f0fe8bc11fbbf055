"""Immutable views of Runtime runs, and their `--json` serializers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from kxm_compile.base.errors import KxmError
from kxm_exec.base.clock import format_iso, now_ms
from kxm_exec.queries.models import AwaitedInput, RunHeader
from kxm_exec.runtime.journal.events import (
    AgentCallFinished,
    AttemptFinished,
    ChangesAccepted,
    QuorumDegraded,
    RouteSwitched,
)
from kxm_exec.runtime.journal.history import ACTIVE_STATUSES as ACTIVE_STATUSES
from kxm_exec.runtime.journal.history import TERMINAL_STATUSES, Attempt, History
from kxm_exec.runtime.journal.workspace_state import Workspace

if TYPE_CHECKING:
    from kxm_exec.runtime.workspace.diffs import FileChange

MAX_LISTED_PROMPT_LENGTH = 200


class RunOverview(NamedTuple):
    """The fields of a listed run that come from its journal."""

    name: str | None
    parent_run_id: str | None
    prompt: str
    """The first `MAX_LISTED_PROMPT_LENGTH` characters."""
    step: str
    totals: RunTotals
    branch: str | None
    is_simulated: bool

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "parentRunId": self.parent_run_id,
            "prompt": self.prompt,
            "step": self.step,
            "cost": round(self.totals.cost, 9),
            "currency": self.totals.currency,
            "branch": self.branch,
            "simulated": self.is_simulated,
        }


class RuntimeRunSummary(NamedTuple):
    header: RunHeader
    project_root: Path
    is_orphaned: bool
    """Whether the run's checkout, at `project_root`, has been moved or deleted."""
    is_driven: bool
    error: KxmError | None = None
    """Set if the journal is unreadable. `header` then has the values of the store's index."""
    overview: RunOverview | None = None
    """None if the journal is unreadable."""

    def to_json(self) -> dict[str, Any]:
        return {
            "id": self.header.id,
            "status": self.header.status,
            "reason": self.header.reason,
            "root": str(self.project_root),
            **(_serialize_error(self.error) if self.error else {}),
            "workflow": self.header.workflow_id,
            "createdAt": format_iso(self.header.created_at_ms),
            "driven": self.is_driven,
            **(self.overview.to_json() if self.overview else {}),
        }


class DamagedRun(NamedTuple):
    """A listed run with damaged records, of which only the id can be trusted."""

    id: str
    project_root: Path
    error: KxmError

    def to_json(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "status": "unreadable",
            "root": str(self.project_root),
            "reason": None,
            "workflow": None,
            "createdAt": None,
            "driven": None,
            **_serialize_error(self.error),
        }


class RuntimeRunList(NamedTuple):
    runs: list[RuntimeRunSummary | DamagedRun]
    """Newest first."""
    next_cursor: str | None
    """The `cursor` of the next page; None on the last."""

    @property
    def is_truncated(self) -> bool:
        return self.next_cursor is not None


class AttemptDetail(NamedTuple):
    sequence_number: int
    """The position among all attempts of the run, from 1."""
    step: str
    number: int
    """The position among the attempts of `step`, from 1."""
    started_at_ms: int
    ended_at_ms: int | None
    result: AttemptFinished | None
    input_user: str | None
    """The user who sent the approval or signal."""
    calls: tuple[AgentCallFinished, ...]
    route_switches: tuple[RouteSwitched, ...]
    is_reused: bool
    """Whether the run that this one retries executed it."""
    start_commit: str | None
    end_commit: str | None

    @classmethod
    def from_attempt(cls, attempt: Attempt) -> AttemptDetail:
        return cls(
            sequence_number=attempt.sequence_number,
            step=attempt.step,
            number=attempt.number,
            started_at_ms=attempt.started_at,
            ended_at_ms=attempt.ended_at,
            result=attempt.result,
            input_user=attempt.received_input.user if attempt.received_input else None,
            calls=tuple(attempt.calls),
            route_switches=tuple(attempt.route_switches),
            is_reused=attempt.is_reused,
            start_commit=attempt.start_commit,
            end_commit=attempt.end_commit,
        )

    @property
    def error_code(self) -> str | None:
        """The code of the error that replaced the step's outcome, such as `step_timeout`."""
        if self.result is None or self.result.unhandled_reason == "outcome_unknown":
            return None
        return self.result.unhandled_reason

    def to_json(self) -> dict[str, Any]:
        result = self.result
        return {
            "step": self.step,
            "attempt": self.number,
            "startedAt": format_iso(self.started_at_ms),
            "endedAt": format_iso(self.ended_at_ms) if self.ended_at_ms else None,
            "outcome": result.outcome if result else None,
            "fault": self.error_code,
            "summary": result.summary if result else "",
            "evidence": result.evidence if result else {},
            "seals": result.evidence_digests if result else {},
            "by": self.input_user,
            "reused": self.is_reused,
            "startCommit": self.start_commit,
            "endCommit": self.end_commit,
            "members": [_serialize_call(call) for call in self.calls],
            "switches": [_serialize_switch(switch) for switch in self.route_switches],
        }


class RunTotals(NamedTuple):
    running_ms: int
    agent_ms: int
    cost: float
    currency: str
    unpriced_call_count: int
    input_tokens: int
    output_tokens: int

    @classmethod
    def from_history(cls, history: History, currency: str) -> RunTotals:
        calls = [call for attempt in history.own_attempts for call in attempt.calls]
        return cls(
            running_ms=history.get_running_ms(now_ms()),
            agent_ms=history.agent_ms,
            cost=history.cost,
            currency=currency,
            unpriced_call_count=history.unpriced_call_count,
            input_tokens=sum(call.input_tokens or 0 for call in calls),
            output_tokens=sum(call.output_tokens or 0 for call in calls),
        )


class WorkspaceDetail(NamedTuple):
    mode: str
    path: Path
    branch: str | None
    base_commit: str | None
    head_commit: str | None
    has_changes: bool
    """Whether the last checkpoint differs from the files that the run was given."""

    @classmethod
    def from_workspace(cls, workspace: Workspace) -> WorkspaceDetail:
        return cls(
            mode=workspace.mode,
            path=workspace.path,
            branch=workspace.branch,
            base_commit=workspace.base_commit,
            head_commit=workspace.head_commit,
            has_changes=workspace.checkpoint.commit != workspace.plan.snapshot_commit,
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "mode": self.mode,
            "path": str(self.path),
            "branch": self.branch,
            "baseCommit": self.base_commit,
            "headCommit": self.head_commit,
        }


class RuntimeRunDetail(NamedTuple):
    header: RunHeader
    project_root: Path
    name: str | None
    parent_run_id: str | None
    parameters: Mapping[str, str]
    workspace: WorkspaceDetail | None
    """None for a simulated run, and for one that predates workspaces."""
    accepted_changes: tuple[ChangesAccepted, ...]
    status_detail: str
    is_simulated: bool
    is_driven: bool
    prompt: str
    description: str
    coordinator: str | None
    attempts: tuple[AttemptDetail, ...]
    awaited_input: AwaitedInput | None
    remaining_retries: Mapping[str, int]
    """While the run waits: the retry count of each outcome that has a limited back edge."""
    changed_files: Sequence[FileChange]
    """While the run waits for an approval: the files that it has changed."""
    totals: RunTotals
    degradations: tuple[QuorumDegraded, ...]
    notes: tuple[str, ...]

    @property
    def current_attempt(self) -> AttemptDetail:
        return self.attempts[-1]

    @property
    def has_ended(self) -> bool:
        return self.header.status in TERMINAL_STATUSES

    def to_json(self) -> dict[str, Any]:
        return {
            **self.to_status_json(),
            "prompt": self.prompt,
            "parameters": self.parameters,
            "description": self.description,
            "coordinator": self.coordinator,
            "attempts": [attempt.to_json() for attempt in self.attempts],
            "degradations": [_serialize_degradation(event) for event in self.degradations],
            "acceptedChanges": [
                {"by": event.user, "paths": list(event.paths), "commit": event.commit}
                for event in self.accepted_changes
            ],
        }

    def to_status_json(self) -> dict[str, Any]:
        """Return the subset of `to_json` that the commands which change a run print."""
        awaited_input = self.awaited_input
        return {
            "id": self.header.id,
            "status": self.header.status,
            "reason": self.header.reason,
            "detail": self.status_detail,
            "name": self.name,
            "parentRunId": self.parent_run_id,
            "workflow": self.header.workflow_id,
            "root": str(self.project_root),
            "workspace": self.workspace.to_json() if self.workspace else None,
            "simulated": self.is_simulated,
            "step": self.current_attempt.step,
            "attempt": self.current_attempt.number,
            "path": [attempt.step for attempt in self.attempts if attempt.result],
            "driven": self.is_driven,
            "awaited": _serialize_awaited_input(awaited_input) if awaited_input else None,
            "changedFiles": [file.to_json() for file in self.changed_files],
            "remainingRetries": self.remaining_retries,
            "createdAt": format_iso(self.header.created_at_ms),
            "updatedAt": format_iso(self.header.updated_at_ms),
            "runMs": self.totals.running_ms,
            "agentMs": self.totals.agent_ms,
            "cost": round(self.totals.cost, 9),
            "currency": self.totals.currency,
            "unpriced": self.totals.unpriced_call_count,
            "inputTokens": self.totals.input_tokens,
            "outputTokens": self.totals.output_tokens,
            "notes": list(self.notes),
        }


def _serialize_error(error: KxmError) -> dict[str, str]:
    return {"error": error.code, "detail": str(error)}


def _serialize_awaited_input(awaited_input: AwaitedInput) -> dict[str, Any]:
    return {
        "kind": awaited_input.kind,
        "signal": awaited_input.signal,
        "outcomes": list(awaited_input.outcomes),
        "evidence": list(awaited_input.evidence_keys),
        "deadline": awaited_input.deadline_ms,
    }


def _serialize_switch(switch: RouteSwitched) -> dict[str, Any]:
    return {
        "agent": switch.agent,
        "from": switch.from_route,
        "to": switch.to_route,
        "reason": switch.reason,
    }


def _serialize_call(call: AgentCallFinished) -> dict[str, Any]:
    return {
        "agent": call.agent,
        "model": call.model,
        "end": call.exit_kind,
        "outcome": call.outcome,
        "summary": call.summary,
        "evidence": call.evidence,
        "cost": call.cost,
        "ms": call.duration_ms,
        "inputTokens": call.input_tokens,
        "outputTokens": call.output_tokens,
        "errorClass": call.error_class,
    }


def _serialize_degradation(degradation: QuorumDegraded) -> dict[str, Any]:
    return {
        "step": degradation.step,
        "attempt": degradation.attempt,
        "key": degradation.key,
        "reason": degradation.reason,
        "by": degradation.user,
    }
