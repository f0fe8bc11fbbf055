"""The transition graph that both formats lower into.

Nothing here branches on the format. The differences are data: which limits a node and an edge
carry, whether a node has a `RetryPolicy`, and which outcomes it can produce.

The parts of a graph are named tuples, which are several times faster to define and to create than
frozen dataclasses.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from kxm_compile.diagnostics.document import KeyPath

Plane = Literal["runtime", "hub"]
NodeKind = Literal["agent", "moa", "gate", "approval", "wait", "stage"]
TerminalStatus = Literal["completed", "failed", "cancelled"]
Access = Literal["none", "read", "write"]
EvidenceKind = Literal["assignment-result", "gate", "receipt", "approval", "artifact"]
JoinStrategy = Literal["all", "all-settled", "quorum", "first-success"]

TERMINAL = "$terminal"
PASSED = "passed"
FAILED = "failed"
CHECKPOINT_STATUSES = (PASSED, "warning", FAILED)


class Edge(NamedTuple):
    """A declared transition."""

    source: str
    outcome: str
    target: str
    """A node's id, or `TERMINAL`."""
    terminal_status: TerminalStatus | None
    """Set if and only if `target` is `TERMINAL`."""
    limit: int | None
    is_back_edge: bool
    """Whether `target` is declared at or before `source`."""
    index: int  # type: ignore[assignment]
    """The index in `Graph.edges`."""
    key_path: KeyPath


class RetryPolicy(NamedTuple):
    """A hub stage's policy, under which `max_attempts` bounds failures and not entries.

    A failure without an edge retries the stage. A pass without an edge moves to the first node
    that has not passed. Entering the stage through an edge resets its attempt count.
    """

    escalate_after: int | None = None


class Quorum(NamedTuple):
    """A requirement that `minimum` distinct agents from `eligible` produce the evidence."""

    minimum: int
    eligible: tuple[str, ...]
    degraded_minimum: int | None = None


class Requirement(NamedTuple):
    """Evidence that a step needs in order to pass."""

    key: str
    key_path: KeyPath
    kind: EvidenceKind = "artifact"
    minimum: int = 1
    reusable: bool = False
    quorum: Quorum | None = None
    is_signal_only: bool = False
    """Whether only a signed signal can supply the evidence."""


class Panel(NamedTuple):
    """The agents of a step and their join strategy. A single agent is a panel of size 1."""

    pool: tuple[str, ...] = ()
    minimum: int = 1
    target: int = 1
    maximum: int = 1
    max_parallel: int = 1
    max_member_attempts: int = 1
    max_write_repositories: int | None = None
    distinct_by: tuple[str, ...] = ()
    strategy: JoinStrategy = "all"
    minimum_passed: int | None = None
    cancel_remaining: bool = False


class ModelSelector(NamedTuple):
    profile: str | None = None
    tag: str | None = None
    capabilities: tuple[str, ...] = ()
    provider: str | None = None
    model: str | None = None


class ToolPolicy(NamedTuple):
    preset: str | None = None
    allow: tuple[str, ...] | None = None
    deny: tuple[str, ...] = ()


class SecretGrant(NamedTuple):
    ref: str
    variable: str | None = None
    required: bool = True


class Node(NamedTuple):
    """A Runtime step or a hub stage."""

    id: str
    kind: NodeKind
    index: int  # type: ignore[assignment]
    key_path: KeyPath
    edges: Mapping[str, Edge]
    """Keyed by outcome, in declaration order."""
    outcomes: tuple[str, ...]
    """Every outcome that the node can produce, including those without an edge."""
    max_attempts: int
    max_transitions: int | None = None
    retry: RetryPolicy | None = None
    evidence: tuple[Requirement, ...] = ()
    requires_plan: bool = False
    label: str = ""
    description: str = ""
    instructions: str = ""
    area: str | None = None
    agent: str | None = None
    gate: str | None = None
    expects_failure: bool = False
    signal: str | None = None
    panel: Panel = Panel()
    model: ModelSelector | None = None
    repositories: Mapping[str, Access] = {}
    tools: ToolPolicy | None = None
    secrets: tuple[SecretGrant, ...] = ()
    timeout_ms: int | None = None
    safe_speculation: bool = False

    @property
    def has_write_access(self) -> bool:
        return "write" in self.repositories.values()

    @property
    def runs_agents(self) -> bool:
        return self.kind in ("agent", "moa")

    @property
    def members(self) -> tuple[str, ...]:
        """The agent id for each panel slot: the pool in order, padded with the primary agent."""
        if not (self.runs_agents and self.agent):
            return ()
        slot_count = self.panel.target
        return (*self.panel.pool, *[self.agent] * slot_count)[:slot_count]

    @property
    def failure_outcome(self) -> str:
        return "implementation-failure" if self.kind == "gate" else FAILED

    def can_take_edge(self, edge: Edge) -> bool:
        """Return whether an attempt can produce the outcome of `edge`, one of `edges`."""
        # A hub stage can produce all that it declares, which may be thousands of outcomes.
        return self.retry is not None or edge.outcome in self.outcomes


class EvidenceLock(NamedTuple):
    """Evidence whose hash is captured when its step passes: the plan, or the reproduction."""

    step: str
    key: str
    key_path: KeyPath


class WorkflowLimits(NamedTuple):
    max_transitions: int | None = None
    """The effective budget: the declared value, or the format's default."""
    max_run_duration_ms: int | None = None
    max_agent_time_ms: int | None = None
    max_model_cost: float | None = None
    currency: str | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Graph:
    """The nodes, edges and limits of one workflow."""

    id: str
    plane: Plane
    key_path: KeyPath
    nodes: tuple[Node, ...]
    """In declaration order. A run starts at the first node."""
    edges: tuple[Edge, ...]
    nodes_by_id: Mapping[str, Node] = field(repr=False)
    limits: WorkflowLimits
    budget_key_path: KeyPath
    """The key path of `limits.max_transitions`, even if the document omits it."""
    description: str = ""
    coordinator: str = ""
    plan_lock: EvidenceLock | None = None
    repro_lock: EvidenceLock | None = None
