"""Describes the field under the cursor."""

from __future__ import annotations

from lsprotocol import types

from kxm_compile.analysis.budgets import BudgetAnalyzer, list_back_edges
from kxm_compile.analysis.overrides import override_limits
from kxm_compile.base.formatting import format_count
from kxm_compile.diagnostics.document import KeyPath
from kxm_compile.machine.limits import get_edge_limit
from kxm_compile.model.graph import Edge, Graph
from kxm_exec.lsp.files import SourceFile
from kxm_exec.lsp.schema_fields import SchemaField
from kxm_exec.lsp.workspace import Workspace


def build_hover(workspace: Workspace, file: SourceFile, offset: int) -> types.Hover | None:
    """Return the meaning and limits of the field at `offset`, or None if there is none."""
    tokens = (token for token in file.tokens if token.span.start <= offset <= token.span.end)
    token = next(tokens, None)
    if token is None:
        return None
    loop_usage = _format_loop_usage(workspace, file, token.key_path)
    documentation = SchemaField(file.schema_name, token.key_path).format_documentation()
    text = f"{loop_usage}\n\n{documentation}".strip()
    if not text:
        return None
    content = types.MarkupContent(types.MarkupKind.Markdown, text)
    return types.Hover(content, workspace.build_line_index(file.path).get_range(token.span))


def _format_loop_usage(workspace: Workspace, file: SourceFile, key_path: KeyPath) -> str:
    """Return how often a run can take the back-edge at `key_path`, or "" if there is none."""
    unit = workspace.checker.compile_target(file.path) if "on" in key_path else None
    for workflow in unit.workflows if unit else ():
        for edge in list_back_edges(workflow.graph):
            if key_path[: len(edge.key_path)] == edge.key_path:
                return _describe_loop(workflow.graph, edge)
    return ""


def _describe_loop(graph: Graph, edge: Edge) -> str:
    limit_text = f"limit: {edge.limit}" if edge.limit else "no limit of its own"
    if not edge.limit and graph.limits.max_transitions:
        # The analysis counts up to the edge's limit, which the run's budget replaces.
        values = {get_edge_limit(edge).key_path: graph.limits.max_transitions}
        graph = override_limits(graph, values)
    usage = BudgetAnalyzer(graph).compute_edge_usage(graph.edges[edge.index])
    count = format_count(usage.max_count, "time")
    bound = "up to" if usage.min_count == usage.max_count else f"{usage.min_count} to"
    return f"**Loop:** a run that completes can take it {bound} {count} ({limit_text})."
