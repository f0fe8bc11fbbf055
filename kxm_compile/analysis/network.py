"""A graph's budgets as a flow network, in which a run is one connected unit of flow.

Each node is an entry vertex and an exit vertex, joined by an arc whose capacity is the node's
limit. Each edge is an arc whose capacity is the edge's limit and whose cost is one transition. The
model is exact on the Runtime plane. On the hub it omits attempts and the order of pending stages,
so it over-approximates the possible runs.
"""

from __future__ import annotations

from collections.abc import Mapping

from kxm_compile.analysis.witness import Hop, requires_failure
from kxm_compile.base.work_limit import consume_work
from kxm_compile.machine.limits import LimitKind
from kxm_compile.model.graph import PASSED, Edge, Graph, Node

UNLIMITED = 1 << 20
START_VERTEX = 0

# Costs are compared in this order: limit increases, transitions, default edges.
_DEFAULT_EDGE_COST = 1
TRANSITION_COST = 1 << 20
_INCREASE_COST = 1 << 40
_PENALTY_COST = 1 << 50


def get_entry_vertex(node: Node) -> int:
    """Return the vertex at which flow enters `node`."""
    return 2 * node.index


def get_exit_vertex(node: Node) -> int:
    """Return the vertex from which the edges of `node` start."""
    return 2 * node.index + 1


def is_skippable(node: Node) -> bool:
    """Return whether a run can move past a hub stage that has not passed, and return later."""
    return bool(node.retry) and any(
        not (edge.terminal_status or edge.is_back_edge or edge.outcome == PASSED)
        for edge in node.edges.values()
    )


def has_default_edge(node: Node) -> bool:
    """Return whether `node` is a hub stage whose pass moves to the first pending stage."""
    return bool(node.retry) and PASSED not in node.edges


class FlowNetwork:
    """A residual network. An even arc is a forward arc, and `arc ^ 1` is its reverse."""

    def __init__(self, graph: Graph, max_limits: Mapping[LimitKind, int] | None = None) -> None:
        """With `max_limits`, flow may exceed each limit up to that maximum, at a penalty cost."""
        consume_work(4 * (len(graph.nodes) + len(graph.edges)))
        self.graph = graph
        self.completion_vertex = 2 * len(graph.nodes)
        self.outgoing_arcs: list[list[int]] = [[] for _ in range(self.completion_vertex + 1)]
        self.head: list[int] = []
        self.cost: list[int] = []
        self.capacity: list[int] = []
        self.hops: dict[int, Hop] = {}
        self.edge_arcs: dict[int, int] = {}
        """Arcs by `Edge.index`. An edge that no run takes, or that fails the run, has none."""
        self.node_arcs: list[int] = []
        self.max_limits = max_limits or {}
        budget = None if max_limits else graph.limits.max_transitions
        self.max_cost = (budget + 1) * TRANSITION_COST - 1 if budget else _PENALTY_COST * UNLIMITED
        skippable: list[Node] = []
        for node in graph.nodes:
            self._add_node(node)
            if has_default_edge(node):
                entry = get_entry_vertex(node)
                # `entry + 2` is the next stage's entry vertex, or the completion vertex.
                for target in (entry + 2, *map(get_entry_vertex, skippable)):
                    arc = self._add_arc(entry, target, UNLIMITED, _DEFAULT_EDGE_COST)
                    self.hops[arc] = Hop(node, None)
            if not max_limits and is_skippable(node):
                skippable.append(node)

    def _add_node(self, node: Node) -> None:
        kind: LimitKind = "stage" if node.retry else "attempts"
        limit = node.max_transitions if node.retry else node.max_attempts
        tail, head = get_entry_vertex(node), get_exit_vertex(node)
        self.node_arcs.append(self._add_arc(tail, head, limit or UNLIMITED, 0))
        if limit and (extra_capacity := self.max_limits.get(kind, 0) - limit) > 0:
            self._add_arc(tail, head, extra_capacity, _INCREASE_COST)
        for edge in node.edges.values():
            if node.can_take_edge(edge) and edge.terminal_status in (None, "completed"):
                self._add_edge(node, edge)

    def _add_edge(self, node: Node, edge: Edge) -> None:
        cost = TRANSITION_COST
        has_single_attempt = node.retry and 1 in (node.max_attempts, node.retry.escalate_after)
        if has_single_attempt and requires_failure(node, edge):
            if not self.max_limits:
                return
            cost += _INCREASE_COST
        is_forward = not (edge.is_back_edge or edge.terminal_status)
        if self.max_limits and is_forward and requires_failure(node, edge):
            cost += _PENALTY_COST  # The run would return to this stage, which the flow omits.
        tail, head = get_exit_vertex(node), self.completion_vertex
        if not edge.terminal_status:
            head = get_entry_vertex(self.graph.nodes_by_id[edge.target])
        arc = self.edge_arcs[edge.index] = self._add_arc(tail, head, edge.limit or UNLIMITED, cost)
        self.hops[arc] = Hop(node, edge)
        if edge.limit and (extra_capacity := self.max_limits.get("edge", 0) - edge.limit) > 0:
            # Avoid increasing a back-edge's limit: the new limit would have to be usable too.
            cost += _PENALTY_COST if edge.is_back_edge else _INCREASE_COST
            self.hops[self._add_arc(tail, head, extra_capacity, cost)] = self.hops[arc]

    def _add_arc(self, tail: int, head: int, capacity: int, cost: int) -> int:
        arc = len(self.head)
        self.outgoing_arcs[tail].append(arc)
        self.outgoing_arcs[head].append(arc + 1)
        self.head += (head, tail)
        self.capacity += (capacity, 0)
        self.cost += (cost, -cost)
        return arc
