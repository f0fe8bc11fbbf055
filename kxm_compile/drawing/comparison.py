"""One diagram of two versions of a workflow, with its added, removed and changed parts marked."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import count

from kxm_compile.base.formatting import format_count
from kxm_compile.base.terminal import escape_line
from kxm_compile.diff.matching import Side, match_sides
from kxm_compile.diff.results import WorkflowComparison
from kxm_compile.drawing import labels
from kxm_compile.drawing.diagram import ChangeMarks, Diagram, build_diagram, get_box_id
from kxm_compile.model.graph import PASSED, TERMINAL, Edge, Graph, Node

_REMOVED_SUFFIX = " (old)"
"""Distinguishes a removed edge from the new version's edge for the same outcome."""


def build_comparison_diagram(comparison: WorkflowComparison) -> Diagram:
    """Return the diagram of the new version, with the removed steps and transitions added."""
    marks: ChangeMarks = {}
    if comparison.old and comparison.new:
        for change in comparison.changes:
            if change.step:
                marks[change.step, change.outcome] = "changed"
        old, new = match_sides(comparison.old, comparison.new)
        graph, summary_graph = _merge_graphs(old, new, marks), new.graph
    else:
        workflow = comparison.new or comparison.old
        assert workflow
        graph = summary_graph = workflow.graph
        for node in graph.nodes:
            marks[node.id, None] = "added" if comparison.new else "removed"
    diagram = build_diagram(graph, marks=marks)
    warnings: dict[str, dict[str, None]] = {}
    notes: dict[str, None] = {}
    for change in comparison.changes:
        if change.effect == "weakens":
            step = graph.nodes_by_id.get(change.step or "")
            lines = warnings.setdefault(get_box_id(step), {}) if step else notes
            lines[escape_line(f"⚠ {change.kind}")] = None
    change_count = format_count(len(comparison.changes), "change")
    legend = f"{change_count}: + added, \N{MINUS SIGN} removed, ~ changed"
    return diagram._replace(
        subtitle=[*labels.format_graph_summary(summary_graph), legend, *notes],
        boxes=[box._replace(warnings=tuple(warnings.get(box.id, ()))) for box in diagram.boxes],
    )


def _merge_graphs(old: Side, new: Side, marks: ChangeMarks) -> Graph:
    """Return the union of both graphs, and add the parts that only one has to `marks`."""
    old_edges = {
        old.get_new_id("step", node.id): {
            edge.outcome: edge._replace(target=old.get_new_id("step", edge.target))
            for edge in _list_edges(old.graph, node)
        }
        for node in old.graph.nodes
    }
    nodes = _merge_nodes(old, new)
    indexes = {node.id: index for index, node in enumerate(nodes)}
    edge_indexes, merged_nodes = count(), []
    for node in nodes:
        is_removed = node.id not in new.graph.nodes_by_id
        edges = {} if is_removed else {e.outcome: e for e in _list_edges(new.graph, node)}
        previous_edges = old_edges.get(node.id, {})
        if node.id not in new.shared_steps:
            marks[node.id, None] = "removed" if is_removed else "added"
        for outcome, edge in edges.items():
            if _get_destination(edge) != _get_destination(previous_edges.get(outcome)):
                marks[node.id, outcome] = "added"
        outcomes = list(node.outcomes)
        for outcome, edge in previous_edges.items():
            if _get_destination(edge) != _get_destination(edges.get(outcome)):
                key = outcome + _REMOVED_SUFFIX
                edges[key], marks[node.id, key] = edge._replace(outcome=key), "removed"
                outcomes.append(key)
        merged_nodes.append(
            node._replace(
                index=indexes[node.id],
                edges={
                    key: edge._replace(source=node.id, index=next(edge_indexes))
                    for key, edge in edges.items()
                },
                outcomes=tuple(outcomes),
                retry=None if is_removed else node.retry,
            )
        )
    return replace(
        new.graph,
        nodes=tuple(merged_nodes),
        edges=tuple(edge for node in merged_nodes for edge in node.edges.values()),
        nodes_by_id={node.id: node for node in merged_nodes},
    )


def _merge_nodes(old: Side, new: Side) -> list[Node]:
    """Return the new nodes, with each removed node after its predecessor, but never first."""
    nodes = list(new.graph.nodes)
    index = 0
    for node in old.graph.nodes:
        if node.id in old.shared_steps:
            index = [other.id for other in nodes].index(old.get_new_id("step", node.id))
        else:
            index += 1
            nodes.insert(index, node)
    return nodes


def _list_edges(graph: Graph, node: Node) -> Iterator[Edge]:
    """Yield the edges of `node`, with a hub stage's default transition made explicit."""
    yield from node.edges.values()
    if node.retry and PASSED not in node.edges:
        is_last = node is graph.nodes[-1]
        target = TERMINAL if is_last else graph.nodes[node.index + 1].id
        yield Edge(node.id, PASSED, target, "completed" if is_last else None, None, False, 0, ())


def _get_destination(edge: Edge | None) -> str | None:
    return (edge.terminal_status or f"to {edge.target}") if edge else None
