"""The input of a forecast: how each step's attempts end, and what they use."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from kxm_compile.machine import Result
from kxm_compile.model.aliases import AliasResolver
from kxm_compile.model.graph import Node, TerminalStatus
from kxm_compile.model.workflow import Workflow


class Usage(NamedTuple):
    """What an attempt or a run uses."""

    cost: float = 0
    duration_ms: float = 0
    agent_calls: float = 0


class Ending(NamedTuple):
    status: TerminalStatus
    reason: str = ""


class Branch(NamedTuple):
    """One way in which an attempt can end."""

    result: Result | Ending
    """An `Ending` ends the run without a result, as a cancellation does."""
    probability: float
    mean_usage: Usage
    usage_samples: Sequence[Usage] = ()
    """Equally likely values. Empty if every attempt uses `mean_usage`."""


@dataclass(frozen=True, slots=True)
class StepRates:
    branches: Sequence[Branch]
    branches_by_attempt: Mapping[int, Sequence[Branch]] = field(default_factory=dict)
    """Replaces `branches` for these 1-based attempt numbers."""
    sample_size: int | None = None
    """The number of observed attempts; None for declared rates."""

    def get_branches(self, attempt_number: int) -> Sequence[Branch]:
        return self.branches_by_attempt.get(attempt_number, self.branches)


@dataclass(frozen=True, slots=True)
class Rates:
    steps: Mapping[str, StepRates]
    """By step id. Any other step passes at no cost."""
    run_count: int | None = None
    """The number of observed runs; None for declared rates."""


def get_default_call_count(node: Node) -> int:
    """Return the agent calls of an attempt: one for each panel slot, or for a hub's coordinator."""
    return 1 if node.retry else len(node.members)


def build_step_resolver(workflow: Workflow) -> AliasResolver:
    """Return the resolver from a step's former names to its id."""
    aliases_by_id = {
        node.id: workflow.document.get(*node.key_path, "aliases") or ()
        for node in workflow.graph.nodes
    }
    return AliasResolver("step", aliases_by_id)
