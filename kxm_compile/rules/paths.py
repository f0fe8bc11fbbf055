"""Checks reachability, termination, and that no completed run bypasses a gate or approval."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from kxm_compile.base.formatting import format_count, format_list
from kxm_compile.diagnostics.document import Document
from kxm_compile.diagnostics.findings import Edit, Finding, Fix, build_error, build_warning
from kxm_compile.model.graph import PASSED, Edge, Graph, Node
from kxm_compile.model.workflow import Workflow
from kxm_compile.rules.common import get_node_term, locate_edge_target, locate_node_id
from kxm_compile.rules.transitions import has_valid_transitions

if TYPE_CHECKING:
    from kxm_compile.rules.control_flow import ControlFlowGraph

MAX_DISPLAYED_STEPS = 12


def check_paths(workflow: Workflow) -> Iterator[Finding]:
    """Yield findings about the paths through `workflow`, if its transitions are valid."""
    graph, document = workflow.graph, workflow.document
    if not has_valid_transitions(graph):
        return
    # Most hub files need no graph algorithm, and so no networkx import.
    if graph.plane == "hub" and _has_valid_stage_order(graph):
        return
    from kxm_compile.rules.control_flow import ControlFlowGraph

    flow_graph = ControlFlowGraph(graph, graph.edges)
    for group in flow_graph.find_unreachable_groups():
        yield _build_unreachable_finding(graph, document, [graph.nodes[index] for index in group])
    if graph.plane == "runtime":
        for loop in flow_graph.find_closed_loops():
            yield _build_closed_loop_error(document, [graph.nodes[index] for index in loop])
        bypasses = list(_check_bypasses(graph, document, flow_graph))
        yield from bypasses
        if not any(finding.step == "verify" for finding in bypasses):
            yield from _check_verify_before_ready(graph, document, flow_graph)
    # The shortest path leaves each step at most once.
    if graph.limits.max_transitions and graph.limits.max_transitions < len(graph.nodes):
        producible_edges = [
            edge for edge in graph.edges if graph.nodes_by_id[edge.source].can_take_edge(edge)
        ]
        yield from _check_transition_budget(
            graph, document, ControlFlowGraph(graph, producible_edges)
        )


def _has_valid_stage_order(graph: Graph) -> bool:
    """Return whether every hub stage is reachable, and the budget allows the shortest completion.

    A forward transition leads only to the next stage, so one pass over the stages decides both.
    """
    transition_count, completion_costs = 0, []
    for node in graph.nodes:
        edges, is_last = node.edges.values(), node is graph.nodes[-1]
        if any(edge.terminal_status == "completed" for edge in edges):
            completion_costs.append(transition_count + 1)
        if PASSED in node.edges:
            transition_count += 1
            if not is_last and all(edge.terminal_status or edge.is_back_edge for edge in edges):
                return False
        elif is_last:
            completion_costs.append(transition_count)
    budget = graph.limits.max_transitions
    return not budget or min(completion_costs, default=0) <= budget


def _build_unreachable_finding(graph: Graph, document: Document, group: list[Node]) -> Finding:
    first_node, *successors = group
    message = f"{get_node_term(graph)} `{first_node.id}` is unreachable"
    if successors:
        successor_ids = format_list(node.id for node in successors)
        message += f", which also makes {successor_ids} unreachable"
    previous_node = graph.nodes[first_node.index - 1]
    passed_edge = previous_node.edges.get(PASSED)
    label = f"`passed` in `{previous_node.id}` leads here instead"
    build_finding = build_warning if graph.plane == "hub" else build_error
    return build_finding(
        "step_unreachable",
        message,
        locate_node_id(document, first_node),
        help=f"add a transition to `{first_node.id}`, or remove it",
        related=(locate_edge_target(document, passed_edge, label),) if passed_edge else (),
        step=first_node.id,
        data={"steps": [node.id for node in group]},
    )


def _build_closed_loop_error(document: Document, loop: list[Node]) -> Finding:
    step_ids = [node.id for node in loop]
    closing_edge = next(iter(loop[-1].edges.values()))
    if len(loop) > 1:
        reason = f"{format_list(step_ids)} lead only to each other"
    else:
        reason = "it leads only to itself"
    return build_error(
        "step_cannot_terminate",
        f"a run that reaches `{step_ids[0]}` cannot reach `$terminal`: {reason}",
        locate_node_id(document, loop[0]),
        help="add an exit transition, "
        "such as `passed: {target: $terminal, terminalStatus: completed}`",
        related=(locate_edge_target(document, closing_edge, "the loop closes here"),),
        step=step_ids[0],
        data={"steps": step_ids},
    )


def _check_bypasses(
    graph: Graph, document: Document, flow_graph: ControlFlowGraph
) -> Iterator[Finding]:
    """Yield one error per bypass edge, regardless of how many gates and approvals it skips."""
    if not flow_graph.can_complete:
        return
    dominators = flow_graph.get_completion_dominators()
    bypasses: dict[Edge, tuple[list[Edge], list[Node]]] = {}
    path: list[Edge] = []
    for node in graph.nodes:
        is_required = node.kind in ("gate", "approval")
        if is_required and node.index in flow_graph.reachable and node.index not in dominators:
            # One path usually bypasses several steps, so reuse it to avoid another search.
            if not path or any(edge.source == node.id for edge in path):
                path = flow_graph.find_bypass_path(node.index)
            bypass_edge = next(
                edge for edge in reversed(path) if graph.nodes_by_id[edge.source].index < node.index
            )
            bypasses.setdefault(bypass_edge, (path, []))[1].append(node)
    for bypass_edge, (path, skipped_nodes) in bypasses.items():
        first_node, step_ids = skipped_nodes[0], [node.id for node in skipped_nodes]
        description = (
            format_list(step_ids, "or")
            if len(skipped_nodes) > 1
            else f"the {first_node.kind} `{first_node.id}`"
        )
        yield build_error(
            "required_step_bypass",
            f"a run can complete without {description}: {_format_edge_path(path)}",
            locate_edge_target(document, bypass_edge, "bypass transition"),
            help=f"route this path through `{first_node.id}`, "
            "or end it with `terminalStatus: failed`",
            related=(
                locate_node_id(document, first_node, "every completed run must include this step"),
            ),
            step=first_node.id,
            data={"steps": step_ids, "path": [edge.source for edge in path]},
        )


def _check_verify_before_ready(
    graph: Graph, document: Document, flow_graph: ControlFlowGraph
) -> Iterator[Finding]:
    verify, ready = graph.nodes_by_id.get("verify"), graph.nodes_by_id.get("ready")
    if not (verify and ready) or ready.index not in flow_graph.reachable:
        return
    incoming_edges = [edge for edge in graph.edges if edge.target == ready.id]
    if not incoming_edges:
        yield build_error(
            "verify_must_precede_ready",
            "`verify` has no transition to `ready`",
            locate_node_id(document, verify),
            help="move `ready` after `verify` and add a transition to it, or rename either step",
            related=(locate_node_id(document, ready, "must directly follow `verify`"),),
            step=verify.id,
        )
    for edge in incoming_edges:
        if edge.source != verify.id:
            yield build_error(
                "verify_must_precede_ready",
                f"`{edge.source}` has a transition to `ready`, which only `verify` may have",
                locate_edge_target(document, edge),
                help="route this transition through `verify`, or rename either step",
                related=(locate_node_id(document, verify, "must directly precede `ready`"),),
                step=edge.source,
                outcome=edge.outcome,
            )


def _check_transition_budget(
    graph: Graph, document: Document, flow_graph: ControlFlowGraph
) -> Iterator[Finding]:
    path = flow_graph.find_shortest_completion() if flow_graph.can_complete else []
    budget, location = graph.limits.max_transitions, document.locate_value(*graph.budget_key_path)
    if budget and len(path) > budget:
        yield build_warning(
            "run_cannot_complete",
            "no run can complete: "
            f"the shortest path takes {format_count(len(path), 'transition')}, "
            f"and the budget is {budget}",
            location,
            help=f"raise it to at least {len(path)}, the length of {_format_edge_path(path)}",
            data={"budget": budget, "needed": len(path)},
            fix=Fix((Edit(location, len(path)),), safe=False),
        )


def _format_edge_path(path: Sequence[Edge]) -> str:
    """Format `path` as `build:skipped -> ship -> completed`, omitting the outcome `passed`."""
    segments = [
        edge.source if edge.outcome == PASSED else f"{edge.source}:{edge.outcome}" for edge in path
    ]
    if len(segments) > MAX_DISPLAYED_STEPS:
        segments[MAX_DISPLAYED_STEPS // 2 : -MAX_DISPLAYED_STEPS // 2] = ["..."]
    return f"`{' -> '.join(segments)} -> completed`"
