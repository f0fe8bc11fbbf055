"""Minimum-cost flow with lower bounds. Branch and bound makes the flow connected.

A library solver is not used, because each query is an incremental change to the previous flow:
one minimum-cost cycle, where a solver would restart.
"""

from __future__ import annotations

from collections import deque
from heapq import heappop, heappush
from itertools import compress, count

from kxm_compile.analysis import SearchLimitError
from kxm_compile.analysis.network import START_VERTEX, FlowNetwork
from kxm_compile.analysis.witness import Hop
from kxm_compile.base.work_limit import consume_work

MAX_BRANCHES = 500


class MinCostFlow:
    """The minimum-cost unit flow from the start vertex to a goal that meets `lower_bounds`."""

    __slots__ = ("cost", "lower_bounds", "network", "potential", "residual_capacity")

    def __init__(self, network: FlowNetwork) -> None:
        self.network = network
        self.residual_capacity = network.capacity.copy()
        """By arc. For an odd (reverse) arc, this is the flow that can be canceled."""
        self.lower_bounds: dict[int, int] = {}
        self.potential = [0] * len(network.outgoing_arcs)
        self.cost = 0

    @classmethod
    def from_goal(cls, network: FlowNetwork, goal: int) -> MinCostFlow | None:
        """Return the minimum-cost flow to `goal`, or None if the budgets allow none."""
        flow = cls(network)
        return flow if flow._augment_flow(START_VERTEX, goal, 1, 0) else None

    def copy(self) -> MinCostFlow:
        clone = MinCostFlow.__new__(MinCostFlow)
        clone.network, clone.cost = self.network, self.cost
        clone.residual_capacity = self.residual_capacity.copy()
        clone.lower_bounds = self.lower_bounds.copy()
        clone.potential = self.potential.copy()
        return clone

    def get_arc_flow(self, arc: int) -> int:
        """Return the flow on `arc`, including its lower bound."""
        return self.residual_capacity[arc + 1] + self.lower_bounds.get(arc, 0)

    def require_flow(self, arc: int, amount: int) -> int:
        """Raise the lower bound of `arc` toward `amount`, within the budgets, and return it."""
        network, residual = self.network, self.residual_capacity
        lower_bound = self.lower_bounds.get(arc, 0)
        existing_flow = max(0, min(residual[arc + 1], amount - lower_bound))
        residual[arc + 1] -= existing_flow
        lower_bound += existing_flow
        while lower_bound < amount and residual[arc]:
            max_amount = min(amount - lower_bound, residual[arc])
            sent = self._augment_flow(
                network.head[arc], network.head[arc + 1], max_amount, network.cost[arc]
            )
            if not sent:
                break
            residual[arc] -= sent
            lower_bound += sent
        self.lower_bounds[arc] = lower_bound
        return lower_bound

    def find_walk(self, max_improvement_branches: int = 0) -> list[Hop] | None:
        """Return the hops of a walk that meets every lower bound, or None if there is none.

        A lower bound can produce a cycle that is disconnected from the path. The search then
        branches on whether the walk takes an arc into that cycle. After the first walk is found,
        it looks for a cheaper one until it has tried `max_improvement_branches` branches.

        Raises `SearchLimitError` after `MAX_BRANCHES` branches.
        """
        open_flows = [self]
        best_walk, best_cost = None, self.network.max_cost + 1
        for branch_count in count():
            if not open_flows or (
                best_walk is not None and branch_count > max_improvement_branches
            ):
                break
            if branch_count > MAX_BRANCHES:
                raise SearchLimitError
            flow = open_flows.pop()
            if flow.cost >= best_cost:
                continue
            arcs, disconnected = flow._find_euler_trail()
            if not disconnected:
                hops = self.network.hops
                best_walk, best_cost = [hops[arc] for arc in arcs if arc in hops], flow.cost
            elif (entry_arc := flow._find_entry_arc(disconnected)) is not None:
                excluding_arc, including_arc = flow.copy(), flow.copy()
                excluding_arc.residual_capacity[entry_arc] = 0
                open_flows.append(excluding_arc)
                if including_arc.require_flow(entry_arc, 1):
                    open_flows.append(including_arc)
        return best_walk

    def _augment_flow(self, source: int, goal: int, max_amount: int, extra_cost: int) -> int:
        """Send up to `max_amount` along a shortest path, and return the amount sent.

        Each unit costs `extra_cost` in addition to the path's cost.
        """
        network, residual, potential = self.network, self.residual_capacity, self.potential
        outgoing_arcs, head, cost = network.outgoing_arcs, network.head, network.cost
        consume_work(10 + len(head) // 8)
        # Dijkstra's algorithm. The potentials make every residual arc's reduced cost non-negative.
        distances, parent_arcs = {source: 0}, {}
        finalized, queue = [], [(0, source)]
        while queue:
            distance, vertex = heappop(queue)
            if vertex == goal:
                break
            if distance > distances[vertex]:
                continue
            finalized.append(vertex)
            base_distance = distance + potential[vertex]
            for arc in outgoing_arcs[vertex]:
                if residual[arc]:
                    neighbor = head[arc]
                    new_distance = base_distance + cost[arc] - potential[neighbor]
                    if neighbor not in distances or new_distance < distances[neighbor]:
                        distances[neighbor], parent_arcs[neighbor] = new_distance, arc
                        heappush(queue, (new_distance, neighbor))
        else:
            return 0
        unit_cost = extra_cost + distance + potential[goal] - potential[source]
        path = []
        while vertex != source:
            path.append(parent_arcs[vertex])
            vertex = head[path[-1] ^ 1]
        amount_within_budget = (
            (network.max_cost - self.cost) // unit_cost if unit_cost > 0 else max_amount
        )
        sent = min(max_amount, amount_within_budget, *[residual[arc] for arc in path])
        for vertex in finalized:
            potential[vertex] += distances[vertex] - distance
        for arc in path:
            residual[arc] -= sent
            residual[arc ^ 1] += sent
        self.cost += sent * unit_cost
        return sent

    def _find_euler_trail(self) -> tuple[list[int], set[int]]:
        """Return an Euler trail from the start vertex, and the vertices with flow outside it."""
        head = self.network.head
        consume_work(10 + len(head) // 8)
        unused_arcs: dict[int, list[int]] = {}
        amounts = self.residual_capacity[1::2]
        for arc, amount in self.lower_bounds.items():
            amounts[arc >> 1] += amount
        for arc in compress(count(0, 2), amounts):
            unused_arcs.setdefault(head[arc + 1], []).extend([arc] * amounts[arc >> 1])
        trail, stack, vertex = [], [], START_VERTEX
        while True:
            if arcs := unused_arcs.get(vertex):
                stack.append(arcs.pop())
                vertex = head[stack[-1]]
            elif stack:
                trail.append(stack.pop())
                vertex = head[trail[-1] + 1]
            else:
                return trail[::-1], {vertex for vertex, arcs in unused_arcs.items() if arcs}

    def _find_entry_arc(self, disconnected: set[int]) -> int | None:
        """Return the last arc of a shortest path from the start vertex into `disconnected`."""
        network = self.network
        visited, queue = {START_VERTEX}, deque([START_VERTEX])
        while queue:
            for arc in network.outgoing_arcs[queue.popleft()]:
                neighbor = network.head[arc]
                if arc % 2 or neighbor in visited:
                    continue
                if not (self.residual_capacity[arc] or self.get_arc_flow(arc)):
                    continue
                if neighbor in disconnected:
                    return arc
                visited.add(neighbor)
                queue.append(neighbor)
        return None
