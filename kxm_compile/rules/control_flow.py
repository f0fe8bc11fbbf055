"""A workflow's control flow as a networkx graph of `Node.index` values and two end vertices."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import pairwise

import networkx as nx

from kxm_compile.model.graph import PASSED, Edge, Graph

START = 0
COMPLETED = -1
ENDED = -2
"""The successor of every terminal, including `COMPLETED`."""


class ControlFlowGraph:
    """The graph of `edges` and the hub's default edges. Requires unique ids and known targets."""

    def __init__(self, graph: Graph, edges: Iterable[Edge]) -> None:
        index_by_id = {node.id: node.index for node in graph.nodes}
        terminal_vertices = {"completed": COMPLETED, "failed": ENDED, "cancelled": ENDED}
        self.edge_by_arc: dict[tuple[int, int], Edge | None] = {}
        """The first declared edge between two vertices; None for an implicit arc."""
        for edge in edges:
            target = (
                terminal_vertices[edge.terminal_status]
                if edge.terminal_status
                else index_by_id[edge.target]
            )
            self.edge_by_arc.setdefault((index_by_id[edge.source], target), edge)
        for node in graph.nodes:
            if node.retry and PASSED not in node.edges:
                is_last = node is graph.nodes[-1]
                self.edge_by_arc[node.index, COMPLETED if is_last else node.index + 1] = None
        self.edge_by_arc[COMPLETED, ENDED] = None
        self.digraph: nx.DiGraph[int] = nx.DiGraph()
        self.digraph.add_nodes_from(index_by_id.values())
        self.digraph.add_edges_from([arc for arc in self.edge_by_arc if arc[1] != ENDED])
        # `ENDED` has the most predecessors, and no rule needs its dominators.
        self._dominators = nx.immediate_dominators(self.digraph, START)
        self.digraph.add_edges_from([arc for arc in self.edge_by_arc if arc[1] == ENDED])
        self.reachable = {START, *self._dominators}
        self.can_complete = COMPLETED in self.reachable

    def get_completion_dominators(self) -> set[int]:
        """Return the vertices on every path to `COMPLETED`. Requires `can_complete`."""
        dominators = [COMPLETED]
        while dominators[-1] != START:
            dominators.append(self._dominators[dominators[-1]])
        return set(dominators)

    def find_bypass_path(self, vertex: int) -> list[Edge]:
        """Return the shortest path to `COMPLETED` that avoids `vertex`, a non-dominator."""
        subgraph = nx.restricted_view(self.digraph, [vertex], [])
        return self._get_path_edges(nx.shortest_path(subgraph, START, COMPLETED))

    def find_shortest_completion(self) -> list[Edge]:
        """Return the fewest declared edges that lead to `COMPLETED`. Requires `can_complete`."""

        def get_arc_cost(source: int, target: int, _: object) -> int:
            return self.edge_by_arc[source, target] is not None

        return self._get_path_edges(nx.dijkstra_path(self.digraph, START, COMPLETED, get_arc_cost))

    def find_unreachable_groups(self) -> list[list[int]]:
        """Return the unreachable vertices in groups: a source vertex, then its descendants."""
        unreachable = set(self.digraph) - self.reachable - {COMPLETED, ENDED}
        if not unreachable:
            return []
        subgraph = self.digraph.subgraph(unreachable).copy()
        components = nx.condensation(subgraph)
        sources = [component for component, degree in components.in_degree if degree == 0]
        heads = sorted(min(components.nodes[component]["members"]) for component in sources)
        return [[head, *sorted(nx.descendants(subgraph, head))] for head in heads]

    def find_closed_loops(self) -> list[list[int]]:
        """Return each reachable cycle without an exit, excluding the paths into it."""
        nonterminating = self.reachable - nx.ancestors(self.digraph, ENDED)
        if not nonterminating:
            return []
        return sorted(
            map(sorted, nx.attracting_components(self.digraph.subgraph(nonterminating).copy()))
        )

    def _get_path_edges(self, vertices: list[int]) -> list[Edge]:
        return [edge for arc in pairwise(vertices) if (edge := self.edge_by_arc[arc])]
