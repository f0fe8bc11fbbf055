"""The state of a run: its active step, status and counters."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from kxm_compile.model.graph import Graph, TerminalStatus


class State(NamedTuple):
    """Hashable and cheap to copy, because a search stores many states."""

    step: str
    """The id of the active node, or of the last node if the run has ended."""
    attempt_counts: tuple[int, ...]
    """Finished attempts, by `Node.index`."""
    edge_counts: tuple[int, ...]
    """Transitions taken, by `Edge.index`."""
    passed: frozenset[str] = frozenset()
    """The nodes with a `RetryPolicy` that have passed since their last reset."""
    escalated: bool = False
    """Whether only a signal can provide the next result."""
    status: Literal["running"] | TerminalStatus = "running"
    reason: str = ""
    """The termination reason code; empty at a declared terminal."""

    @classmethod
    def create_initial(cls, graph: Graph) -> State:
        """Return the state at the first node, with every counter at 0."""
        return cls(graph.nodes[0].id, (0,) * len(graph.nodes), (0,) * len(graph.edges))

    @property
    def is_running(self) -> bool:
        return self.status == "running"

    def terminate(self, status: TerminalStatus, reason: str = "") -> State:
        """Return a copy of this state that has ended with `status` and `reason`."""
        return self._replace(status=status, reason=reason, escalated=False)

    def to_json(self, graph: Graph) -> dict[str, Any]:
        """Return the stored form, which is keyed by id and so independent of the indexes."""
        node_counts = zip(graph.nodes, self.attempt_counts, strict=True)
        edge_counts = zip(graph.edges, self.edge_counts, strict=True)
        return {
            "step": self.step,
            "status": self.status,
            "reason": self.reason,
            "escalated": self.escalated,
            "passed": sorted(self.passed),
            "attempts": {node.id: count for node, count in node_counts if count},
            "uses": [[edge.source, edge.outcome, count] for edge, count in edge_counts if count],
        }

    @classmethod
    def from_json(cls, graph: Graph, data: Mapping[str, Any]) -> State:
        counts = {(source, outcome): count for source, outcome, count in data["uses"]}
        return cls(
            step=data["step"],
            attempt_counts=tuple(data["attempts"].get(node.id, 0) for node in graph.nodes),
            edge_counts=tuple(counts.get((edge.source, edge.outcome), 0) for edge in graph.edges),
            passed=frozenset(data["passed"]),
            escalated=data["escalated"],
            status=data["status"],
            reason=data["reason"],
        )
