"""The results of a comparison, and their JSON form."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from kxm_compile.model.workflow import Workflow

Effect = Literal["weakens", "strengthens", "neutral"]
EFFECTS: tuple[Effect, ...] = ("weakens", "strengthens", "neutral")


class Change(NamedTuple):
    """One difference in behavior. A name in `message` is enclosed in backticks."""

    kind: str
    effect: Effect
    workflow: str
    message: str
    step: str | None = None
    """The step's id in the new version, or in the old version if it was removed."""
    trace: str | None = None
    """A run of the new version that shows the change. In the empty trace, every step passes."""
    outcome: str | None = None
    field: str | None = None
    """The dotted path of the changed field, within its step or file."""
    text_diff: tuple[str, ...] = ()
    """The changed lines of a text, each prefixed with `-` or `+`."""

    def to_json(self) -> dict[str, Any]:
        fields = {
            "kind": self.kind,
            "effect": self.effect,
            "workflow": self.workflow,
            "message": self.message,
            "step": self.step,
            "trace": self.trace,
            "outcome": self.outcome,
            "field": self.field,
            "textDiff": list(self.text_diff) or None,
        }
        return {key: value for key, value in fields.items() if value is not None}


class RunBounds(NamedTuple):
    """Upper bounds on one run. A field is None if the definition does not bound it."""

    attempts: int
    agent_calls: int | None
    work_ms: int | None
    duration_ms: int | None
    cost: float | None
    currency: str

    def to_json(self) -> dict[str, Any]:
        return {
            "attempts": self.attempts,
            "agentCalls": self.agent_calls,
            "workMs": self.work_ms,
            "durationMs": self.duration_ms,
            "cost": self.cost,
            "currency": self.currency,
        }


@dataclass(frozen=True, slots=True)
class WorkflowComparison:
    """The changes to one workflow. `old` is None if it was added, and `new` if it was removed."""

    id: str
    file: str
    old: Workflow | None = field(repr=False)
    new: Workflow | None = field(repr=False)
    changes: tuple[Change, ...]
    """Sorted by effect, in the order of `EFFECTS`."""
    old_bounds: RunBounds | None = None
    new_bounds: RunBounds | None = None
    """The bounds are computed only if there are changes."""

    def to_json(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "file": self.file,
            "changeCount": len(self.changes),
            "bounds": {
                "before": self.old_bounds and self.old_bounds.to_json(),
                "after": self.new_bounds and self.new_bounds.to_json(),
            },
        }


@dataclass(frozen=True, slots=True)
class Comparison:
    """The result of `compare`: every workflow of either version, changed or not."""

    workflows: tuple[WorkflowComparison, ...]

    @property
    def changes(self) -> list[Change]:
        return [change for workflow in self.workflows for change in workflow.changes]

    @property
    def weakens(self) -> bool:
        """Whether any change has the effect `weakens`."""
        return any(change.effect == "weakens" for change in self.changes)

    def to_json(self) -> dict[str, Any]:
        return {
            "weakens": self.weakens,
            "changes": [change.to_json() for change in self.changes],
            "workflows": [workflow.to_json() for workflow in self.workflows],
        }
