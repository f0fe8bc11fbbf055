"""Upper bounds on the cost of one run. They are exact for few states, and otherwise safe."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import NamedTuple

from kxm_compile.analysis.longest_runs import compute_max_weight, explore_states
from kxm_compile.analysis.network import (
    START_VERTEX,
    FlowNetwork,
    get_entry_vertex,
    get_exit_vertex,
    has_default_edge,
    is_skippable,
)
from kxm_compile.machine.limits import get_strictest_limit
from kxm_compile.model.graph import Edge, Graph, Node
from kxm_compile.model.project import Project
from kxm_compile.model.workflow import Workflow


class UpperBounds(NamedTuple):
    """A field is None if the definition does not bound it."""

    attempts: int
    agent_calls: int | None = None
    work_ms: int | None = None
    """Time in agents and gates."""
    duration_ms: int | None = None
    """`work_ms` plus the time in approvals and waits."""


def compute_upper_bounds(workflow: Workflow) -> UpperBounds:
    """Return the bounds on the attempts, agent calls and duration of any run of `workflow`."""
    graph, project = workflow.graph, workflow.project
    if successors := explore_states(graph):
        bound_total = partial(compute_max_weight, graph, successors)
    elif graph.plane == "hub":
        return UpperBounds(_bound_hub_attempts(graph))
    else:
        bound_total = partial(_bound_total_weight, FlowNetwork(graph))
    attempt_count = bound_total([1] * len(graph.nodes))
    if graph.plane == "hub":
        # The definition bounds neither the coordinator's time nor its peer requests.
        return UpperBounds(attempt_count)
    call_counts = [len(node.members) * node.panel.max_member_attempts for node in graph.nodes]
    work_ms = [
        0 if _is_wait_step(node) else _get_max_work_ms(node, project) for node in graph.nodes
    ]
    wait_ms = [node.timeout_ms if _is_wait_step(node) else 0 for node in graph.nodes]
    settings = (project and project.settings) or graph.limits
    max_work_ms = get_strictest_limit(
        _bound_optional_weights(bound_total, work_ms),
        graph.limits.max_run_duration_ms,
        settings.max_run_duration_ms,
    )
    if agent_ms := get_strictest_limit(graph.limits.max_agent_time_ms, settings.max_agent_time_ms):
        gate_ms = [ms if node.gate else 0 for node, ms in zip(graph.nodes, work_ms, strict=True)]
        if (max_gate_ms := _bound_optional_weights(bound_total, gate_ms)) is not None:
            max_work_ms = get_strictest_limit(max_work_ms, agent_ms + max_gate_ms)
    max_wait_ms = _bound_optional_weights(bound_total, wait_ms)
    return UpperBounds(
        attempt_count,
        bound_total(call_counts),
        max_work_ms,
        None if max_work_ms is None or max_wait_ms is None else max_work_ms + max_wait_ms,
    )


def _is_wait_step(node: Node) -> bool:
    return node.kind in ("approval", "wait")


def _get_max_work_ms(node: Node, project: Project | None) -> int | None:
    """Return the maximum duration of one attempt at an agent step or a gate, if it has one."""
    if node.gate:
        gate = (project.gates or {}).get(node.gate) if project else None
        if gate and gate.kind == "artifacts-exist":
            return 0
        return get_strictest_limit(node.timeout_ms, gate.timeout_ms if gate else None)
    if node.timeout_ms is None and project and project.settings:
        return project.settings.agent_step_timeout_ms
    return node.timeout_ms


def _bound_optional_weights(
    bound_total: Callable[[Sequence[int]], int], weights: Sequence[int | None]
) -> int | None:
    bounded = [weight for weight in weights if weight is not None]
    return bound_total(bounded) if len(bounded) == len(weights) else None


def _bound_total_weight(network: FlowNetwork, weights: Sequence[int]) -> int:
    """Return a bound on the sum of `weights`, by node, over the attempts of any Runtime run."""
    # The last attempt is made even if no transition is left for it.
    max_attempts = (network.graph.limits.max_transitions or 0) + 1

    @cache
    def compute_bound(multiplier: int) -> int:
        """Return the Lagrangian relaxation of the attempt limit, which a flow cannot express."""
        return (
            _compute_max_weight_flow(network, [weight - multiplier for weight in weights])
            + multiplier * max_attempts
        )

    # Every multiplier gives a valid bound, and the bound is convex in the multiplier.
    multipliers = sorted({0, *weights})
    best_index = bisect_left(
        range(len(multipliers) - 1),
        True,
        key=lambda index: (
            compute_bound(multipliers[index + 1]) >= compute_bound(multipliers[index])
        ),
    )
    return compute_bound(multipliers[best_index])


def _compute_max_weight_flow(network: FlowNetwork, weights: Sequence[int]) -> int:
    import networkx

    if not any(weight > 0 for weight in weights):
        return 0
    flow_graph: networkx.MultiDiGraph[int] = networkx.MultiDiGraph()
    flow_graph.add_node(START_VERTEX, demand=-1)
    flow_graph.add_node(network.completion_vertex, demand=1)
    flow_graph.add_edge(START_VERTEX, network.completion_vertex, capacity=1)
    for node, weight in zip(network.graph.nodes, weights, strict=True):
        tail, head = get_entry_vertex(node), get_exit_vertex(node)
        flow_graph.add_edge(tail, head, capacity=node.max_attempts, weight=-weight)
        flow_graph.add_edge(head, network.completion_vertex, capacity=1)  # Any step can end a run.
    for arc in network.edge_arcs.values():
        flow_graph.add_edge(
            network.head[arc + 1], network.head[arc], capacity=network.capacity[arc]
        )
    cost: int = networkx.network_simplex(flow_graph)[0]
    return -cost


def _bound_hub_attempts(graph: Graph) -> int:
    """Return the smaller of two bounds, for stages with and without a `passed` edge."""
    nodes, has_skippable_stage = graph.nodes, any(map(is_skippable, graph.nodes))
    if graph.limits.max_transitions is None:
        return _bound_acyclic_attempts(graph) if has_skippable_stage else _sum_max_attempts(nodes)

    def count_reset_attempts(edge: Edge) -> int:
        """Return the number of attempts that taking `edge` resets."""
        source, target = graph.nodes_by_id[edge.source].index, graph.nodes_by_id[edge.target].index
        if edge.is_back_edge:
            return _sum_max_attempts(nodes[target : None if has_skippable_stage else source + 1])
        # Unless a stage is skipped, a forward edge only reaches stages that are already reset.
        return nodes[target].max_attempts if has_skippable_stage else 0

    def count_attempts_from(node: Node) -> int:
        """Return the maximum number of attempts from `node` until the next transition."""
        if has_skippable_stage and has_default_edge(node):
            return _sum_max_attempts(nodes)
        last_stage = next(
            (stage for stage in nodes[node.index :] if not has_default_edge(stage)), nodes[-1]
        )
        return _sum_max_attempts(nodes[node.index : last_stage.index + 1])

    return min(
        _sum_max_attempts(nodes) + _bound_total_gain(graph, count_reset_attempts),
        count_attempts_from(nodes[0])
        + _bound_total_gain(
            graph, lambda edge: count_attempts_from(graph.nodes_by_id[edge.target])
        ),
    )


def _sum_max_attempts(nodes: Sequence[Node]) -> int:
    return sum(node.max_attempts for node in nodes)


def _bound_total_gain(graph: Graph, get_gain: Callable[[Edge], int]) -> int:
    """Return the total gain if the transition budget is spent on the highest-gain edges."""
    total, remaining = 0, graph.limits.max_transitions or 0
    edges = [edge for edge in graph.edges if not edge.terminal_status]
    # A gain depends only on the two stages, between which there may be thousands of edges.
    edges_by_arc = {(edge.source, edge.target): edge for edge in edges}
    gains = {arc: get_gain(edge) for arc, edge in edges_by_arc.items()}
    for edge in sorted(edges, key=lambda edge: gains[edge.source, edge.target], reverse=True):
        stage_limit = graph.nodes_by_id[edge.source].max_transitions
        count = min(remaining, edge.limit or remaining, stage_limit or remaining)
        total += count * gains[edge.source, edge.target]
        remaining -= count
        if not remaining:
            break
    return total


def _bound_acyclic_attempts(graph: Graph) -> int:
    """Return the bound for an acyclic graph, where every attempt can reset the next stage."""
    total = reset_count = 0
    for node in graph.nodes:
        attempts = node.max_attempts * (1 + reset_count)
        total += attempts
        reset_count = (
            attempts if any(not edge.terminal_status for edge in node.edges.values()) else 0
        )
    return total
