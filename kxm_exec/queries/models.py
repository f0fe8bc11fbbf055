"""The read model's types that are the same on both planes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

if TYPE_CHECKING:
    from kxm_compile.machine import State
    from kxm_compile.machine.trace import TraceEntry
    from kxm_compile.model.workflow import Workflow

HUB_SIGNAL_STATUSES = ("passed", "warning", "failed")


class RunHeader(NamedTuple):
    """A run's identity and current status."""

    plane: Literal["runtime", "hub"]
    id: str
    workflow_id: str
    status: str
    reason: str
    created_at_ms: int
    updated_at_ms: int


class AwaitedInput(NamedTuple):
    """The approval or signal that a waiting run requires."""

    kind: Literal["approval", "wait"]
    signal: str | None
    """None for an approval."""
    outcomes: tuple[str, ...]
    evidence_keys: tuple[str, ...]
    """The evidence that the outcome `passed` requires."""
    deadline_ms: int | None


class RunSummary(Protocol):
    """An item of a run list. Each plane's type has further fields."""

    @property
    def header(self) -> RunHeader: ...

    def to_json(self) -> dict[str, Any]:
        """Return the plane's `--json` representation."""


class RunDetail(RunSummary, Protocol):
    """One run with its attempts or stages. Each plane's type has further fields."""

    @property
    def awaited_input(self) -> AwaitedInput | None: ...


class PathTaken(NamedTuple):
    workflow: Workflow
    """The definition that the run started with."""
    entries: list[TraceEntry]
    """The finished attempts, in order."""
    state: State
