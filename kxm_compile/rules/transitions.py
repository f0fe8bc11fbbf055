"""Checks that step ids are unique, transition targets exist, and every loop has a limit."""

from __future__ import annotations

from collections.abc import Iterator

from kxm_compile.base.formatting import find_closest_match, format_suggestion
from kxm_compile.diagnostics.document import Document
from kxm_compile.diagnostics.findings import Finding, build_error
from kxm_compile.model.graph import TERMINAL, Edge, Graph
from kxm_compile.model.workflow import Workflow
from kxm_compile.rules.common import (
    find_duplicates,
    get_node_term,
    locate_edge_target,
    locate_node_id,
)

_TERMINAL_SYNONYMS = {
    "terminal",
    "end",
    "done",
    "stop",
    "complete",
    "completed",
    "failed",
    "cancelled",
}


def check_transitions(workflow: Workflow) -> Iterator[Finding]:
    """Yield errors for duplicate ids, missing or invalid transitions, and unbounded loops."""
    graph, document = workflow.graph, workflow.document
    duplicate_ids = set()
    for first, duplicate in find_duplicates((node.id, node) for node in graph.nodes):
        duplicate_ids.add(duplicate.id)
        yield build_error(
            "step_id_duplicate",
            f"duplicate {get_node_term(graph)} id `{duplicate.id}`",
            locate_node_id(document, duplicate),
            help=f"use a unique `id` for each {get_node_term(graph)}",
            related=(locate_node_id(document, first, "first used here"),),
            step=duplicate.id,
        )
    for node in graph.nodes:
        if not node.edges and not node.retry:
            next_nodes = graph.nodes[node.index + 1 : node.index + 2]
            suggested_target = (
                next_nodes[0].id if next_nodes else "{target: $terminal, terminalStatus: completed}"
            )
            yield build_error(
                "step_transitions_missing",
                f"step `{node.id}` has no `on`, so it has no outgoing transition",
                locate_node_id(document, node),
                help="a step has no default transition: "
                f"add `on` with `passed: {suggested_target}`",
                step=node.id,
            )
    back_edges = []
    for edge in graph.edges:
        if edge.terminal_status or edge.target in duplicate_ids or edge.source in duplicate_ids:
            continue
        if edge.target not in graph.nodes_by_id:
            yield _build_unknown_target_error(graph, document, edge)
        elif edge.is_back_edge:
            back_edges.append(edge)
        elif _is_stage_skip(graph, edge):
            yield _build_skipped_stage_error(graph, document, edge)
    if back_edges:
        yield from _check_loop_limits(graph, document, back_edges)


def has_valid_transitions(graph: Graph) -> bool:
    """Return whether all ids and targets are valid, which the path rules require."""
    return (
        len(graph.nodes_by_id) == len(graph.nodes)
        and all(node.edges or node.retry for node in graph.nodes)
        and all(
            edge.terminal_status
            or (edge.target in graph.nodes_by_id and not _is_stage_skip(graph, edge))
            for edge in graph.edges
        )
    )


def _is_stage_skip(graph: Graph, edge: Edge) -> bool:
    nodes_by_id = graph.nodes_by_id
    return (
        graph.plane == "hub" and nodes_by_id[edge.target].index > nodes_by_id[edge.source].index + 1
    )


def _build_unknown_target_error(graph: Graph, document: Document, edge: Edge) -> Finding:
    hint = format_suggestion(edge.target, [*graph.nodes_by_id, TERMINAL])
    is_terminal_synonym = edge.target.lower().removeprefix("$") in _TERMINAL_SYNONYMS
    if is_terminal_synonym and not find_closest_match(edge.target, graph.nodes_by_id):
        terminal_syntax = (
            TERMINAL if graph.plane == "hub" else "{target: $terminal, terminalStatus: ...}"
        )
        hint = f"to end the run, write `{terminal_syntax}`"
    return build_error(
        "transition_target_unknown",
        f"unknown {get_node_term(graph)} `{edge.target}`",
        locate_edge_target(document, edge),
        help=hint,
        step=edge.source,
        outcome=edge.outcome,
    )


def _build_skipped_stage_error(graph: Graph, document: Document, edge: Edge) -> Finding:
    next_node = graph.nodes[graph.nodes_by_id[edge.source].index + 1]
    return build_error(
        "transition_skips_stage",
        f"the transition from `{edge.source}` to `{edge.target}` skips stage `{next_node.id}`",
        locate_edge_target(document, edge),
        help=f"set the target to `{next_node.id}`, "
        f"or move `{edge.target}` directly after `{edge.source}`",
        related=(locate_node_id(document, next_node, "the only valid forward target"),),
        step=edge.source,
        outcome=edge.outcome,
    )


def _check_loop_limits(
    graph: Graph, document: Document, back_edges: list[Edge]
) -> Iterator[Finding]:
    for edge in back_edges:
        if edge.limit is None and graph.plane == "runtime":
            yield build_error(
                "back_edge_unbounded",
                f"the loop from `{edge.source}` back to `{edge.target}` has no `maxTransitions`",
                locate_edge_target(document, edge),
                help=f"set a limit: `{edge.outcome}: {{target: {edge.target}, maxTransitions: 2}}`",
                step=edge.source,
                outcome=edge.outcome,
            )
    if document.get(*graph.budget_key_path) is None:
        edge = back_edges[0]
        field = "maxTransitions" if graph.plane == "hub" else "limits.maxTransitions"
        yield build_error(
            "workflow_cycle_unbounded",
            f"the workflow has a loop but no `{field}`",
            locate_edge_target(document, edge, f"back-edge from `{edge.source}`"),
            help=f"set the workflow's `{field}` to the maximum number of transitions per run",
            step=edge.source,
            outcome=edge.outcome,
        )
