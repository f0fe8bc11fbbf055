"""The commands that `get_next_command` returns, and their results. All are plain data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

from kxm_exec.runtime.journal.events import (
    AgentCallFinished,
    Event,
    Evidence,
    RouteSwitched,
    StatusChanged,
)

if TYPE_CHECKING:
    from kxm_exec.harness import HarnessCall, PromptContext


@dataclass(frozen=True)
class RecordEvents:
    """Commit `events` to the journal in one transaction."""

    events: Sequence[Event]


@dataclass(frozen=True)
class ExpireWait:
    """Commit `events`, unless the awaited input is committed first."""

    events: Sequence[Event]


@dataclass(frozen=True)
class AcquireResources:
    """Check the step's prerequisites, and try to acquire a run slot and the checkout."""

    is_exclusive: bool


@dataclass(frozen=True)
class HashEvidence:
    """Compute the digest of `values`, and of the files that they name."""

    values: tuple[str, ...]


@dataclass(frozen=True)
class CheckChanges:
    """Compare the checkout with the baseline of each call that is not in `checked_log_names`."""

    checked_log_names: Sequence[str]
    log_name: str | None = None
    """The only call to compare, if other drivers' calls are running in the same worktree."""


@dataclass(frozen=True)
class RunGate:
    """Start a gate, which yields a `GateResult`."""

    gate_id: str


@dataclass(frozen=True)
class CallAgent:
    """Start a harness for one panel slot, which yields an `AgentCallResult`."""

    slot_index: int
    model_id: str
    harness_name: str
    call: HarnessCall
    prompt_context: PromptContext
    declared_outcomes: Sequence[str]
    is_priced: bool
    """Whether the cost that the harness reports is in the run's currency."""
    invalid_call: AgentCallFinished | None
    """The call whose reply this one asks the agent to correct."""


@dataclass(frozen=True)
class AwaitProcesses:
    """Wait briefly for a running gate or agent call to finish."""


@dataclass(frozen=True)
class StopProcesses:
    """Terminate the running gate or agent calls, and collect their results."""

    next_command: StopRun | None = None
    """The stop that was decided. It follows the checkpoint, whatever the results are."""


@dataclass(frozen=True)
class SwitchRoute:
    """Commit `event`, and restart the step's timeout."""

    event: RouteSwitched


@dataclass(frozen=True)
class AwaitTimer:
    """Release all resources until the wall clock reaches `until_ms`."""

    until_ms: int


@dataclass(frozen=True)
class AwaitInput:
    """Release all resources until a decision or signal arrives."""


@dataclass(frozen=True)
class StopRun:
    """Terminate the running processes, record `status` if there is one, and stop driving."""

    status: StatusChanged | None = None


@dataclass(frozen=True)
class PrepareWorkspace:
    """Create the worktree and run its setup, or reserve the checkout. Repeated until done."""


@dataclass(frozen=True)
class CheckWorkspace:
    """Compare the branch, and the files if `compares_files`, with the latest checkpoint."""

    compares_files: bool


@dataclass(frozen=True)
class SaveCheckpoint:
    """Commit the files on top of the attempt's starting commit."""

    message: str


@dataclass(frozen=True)
class RestoreWorkspace:
    """Reset the worktree to the attempt's starting commit, and keep what is undone under a ref."""

    discards_replies: bool


@dataclass(frozen=True)
class RemoveWorkspace:
    """Delete what an ended run no longer needs. Its branch and checkpoints remain."""


WorkspaceCommand = (
    PrepareWorkspace | CheckWorkspace | SaveCheckpoint | RestoreWorkspace | RemoveWorkspace
)
Command = (
    RecordEvents
    | ExpireWait
    | AcquireResources
    | HashEvidence
    | CheckChanges
    | RunGate
    | CallAgent
    | AwaitProcesses
    | StopProcesses
    | SwitchRoute
    | AwaitTimer
    | AwaitInput
    | StopRun
    | WorkspaceCommand
)


class GateResult(NamedTuple):
    status: Literal["succeeded", "failed", "timed_out", "crashed", "not_started"]
    summary: str
    output: str = ""
    """The tail of the command's output."""
    evidence: Evidence | None = None
    notes: Sequence[str] = ()


class AgentCallResult(NamedTuple):
    call: AgentCallFinished
    """Not yet validated against the step's outcomes and evidence."""
    has_reply_object: bool
    """Whether the reply ended in a JSON object."""
    notes: Sequence[str] = ()
