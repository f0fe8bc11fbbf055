"""The events in a run's journal. `serialization` maps them to their stored names."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

Evidence = Mapping[str, Sequence[str]]
RunStatus = Literal[
    "running",
    "queued",
    "waiting",
    "paused",
    "blocked_uncertain",
    "completed",
    "failed",
    "cancelled",
]
CallExitKind = Literal["replied", "failed", "stopped"]
_EMPTY: Mapping[str, Any] = {}


class AttemptStarted(NamedTuple):
    """The intent to start an attempt. It is committed before any side effect."""

    step: str
    attempt: int


class AgentCallFinished(NamedTuple):
    """The result of one harness call, for one slot of a panel."""

    slot_index: int
    agent: str
    model: str
    duration_ms: int
    exit_kind: CallExitKind
    outcome: str | None = None
    summary: str = ""
    """The agent's summary, or the error if the harness failed."""
    evidence: Evidence = _EMPTY
    cost: float | None = None
    validation_error: str = ""
    """Why the reply is invalid; empty if it is valid."""
    is_reminder: bool = False
    """Whether this call asked the agent to correct an invalid reply."""
    log_name: str = ""
    """The name of the call's directory in the attempt's log directory."""
    changed_paths: Mapping[str, Sequence[str]] | None = None
    """The first few paths that changed during the call, by repository id; None if unknown."""
    input_tokens: int | None = None
    """The prompt tokens, cached ones included; None if the harness reports none."""
    output_tokens: int | None = None
    error_class: str | None = None
    """Why the harness failed, such as `rate_limit`; None if it did not."""


class ChangesChecked(NamedTuple):
    """The deferred comparison for a call whose changes a crash or Git error left unknown."""

    agent: str
    log_name: str
    changed_paths: Mapping[str, Sequence[str]]


class InputReceived(NamedTuple):
    """A user's decision on an approval, or a signal for a wait."""

    outcome: str
    summary: str
    evidence: Evidence
    user: str
    delivery_id: str | None = None
    """The sender's idempotency key for a signal."""


class AttemptFinished(NamedTuple):
    """The result of an attempt. Replaying these through `advance` yields the run's state."""

    outcome: str
    unhandled_reason: str = "outcome_unknown"
    """The run's failure reason if the step declares no transition for `outcome`."""
    summary: str = ""
    evidence: Evidence = _EMPTY
    output: str = ""
    """The tail of a gate's output."""
    evidence_digests: Mapping[str, Any] = _EMPTY
    """The `values` and `hash` of the plan or reproduction that this attempt locked."""


class StatusChanged(NamedTuple):
    status: RunStatus
    reason: str = ""
    detail: str = ""
    awaited_input: Mapping[str, Any] = _EMPTY
    """While waiting: the `kind`, `signal`, `outcomes`, `evidence` and `deadline` of the step."""


class RecoveryChosen(NamedTuple):
    """A user's `--recover` action for a blocked run."""

    action: Literal["retry", "fail"]
    user: str


class QuorumDegraded(NamedTuple):
    step: str
    attempt: int
    key: str
    reason: str
    user: str


class CancelRequested(NamedTuple):
    user: str


class RouteSwitched(NamedTuple):
    """A panel slot continues on another model, in the same attempt."""

    slot_index: int
    agent: str
    role: str
    from_route: str
    to_route: str
    reason: str
    """The failure class, or `operator` for `--route`."""
    effort: str | None = None


class RetryScheduled(NamedTuple):
    """The slots' calls are repeated at `retry_at_ms`, in the same attempt."""

    slot_indexes: Sequence[int]
    retry_at_ms: int


class AttemptsReused(NamedTuple):
    """The earlier events are copies from the run that this one retries. Budgets restart here."""

    user: str


class NoteAdded(NamedTuple):
    """A message for the user that does not affect execution."""

    text: str


class WorkspacePlanned(NamedTuple):
    """Where the run works and what it starts from. Outside Git, only `mode` and `path` are set."""

    mode: Literal["worktree", "in-place"]
    path: str
    """The top level of the working tree in which steps run."""
    checkout: str = ""
    """The top level of the user's working tree."""
    git_directory: str = ""
    """The repository's common directory."""
    subdirectory: str = "."
    """The project's root, relative to `path`."""
    branch: str = ""
    base_commit: str = ""
    """The user's HEAD, or `--base`."""
    snapshot_commit: str = ""
    """`base_commit` plus the user's uncommitted changes. The run's own changes start here."""
    commit: str = ""
    """The first checkpoint: `snapshot_commit`, unless the run is a retry."""
    branch_commit: str = ""
    untracked_paths: Sequence[str] = ()
    """The user's untracked files, which are in checkpoints but never on the branch."""
    excluded_paths: Sequence[str] = ()
    """In no checkpoint: the files to copy to a worktree or, in place, those that are too large."""
    environment_paths: Sequence[str] = ()
    """The checkout's virtual environments and `node_modules` directories."""


class WorkspacePrepared(NamedTuple):
    """The worktree exists and its setup has succeeded, or the run has reserved the checkout."""


class CheckpointRecorded(NamedTuple):
    """The files as the current attempt has left them."""

    commit: str
    branch_commit: str
    branch: str


class WorkspaceRestored(NamedTuple):
    """The worktree was reset to the current attempt's start, so the attempt's replies are void."""


class ChangesAccepted(NamedTuple):
    """A user's `--accept-changes`. The current attempt now starts from `commit`."""

    user: str
    paths: Sequence[str]
    commit: str
    branch_commit: str
    branch: str


class CheckoutReplaced(NamedTuple):
    """The run was adopted by a checkout that may not be the one that it worked in."""

    old_root: str


Event = (
    AttemptStarted
    | AgentCallFinished
    | ChangesChecked
    | InputReceived
    | AttemptFinished
    | StatusChanged
    | RecoveryChosen
    | QuorumDegraded
    | CancelRequested
    | RouteSwitched
    | RetryScheduled
    | AttemptsReused
    | NoteAdded
    | WorkspacePlanned
    | WorkspacePrepared
    | CheckpointRecorded
    | WorkspaceRestored
    | ChangesAccepted
    | CheckoutReplaced
)
