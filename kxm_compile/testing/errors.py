"""Errors in a test file."""

from __future__ import annotations

from kxm_compile.base.errors import UsageError
from kxm_compile.base.formatting import format_suggestion
from kxm_compile.diagnostics.document import Location
from kxm_compile.diagnostics.findings import build_error
from kxm_compile.model.graph import Graph, Node


class InvalidTestError(Exception):
    """A test or a test file is invalid. The remaining tests still run."""

    def __init__(self, code: str, message: str, location: Location, hint: str = "") -> None:
        self.finding = build_error(code, message, location, help=hint)


def convert_usage_error(code: str, error: UsageError, location: Location) -> InvalidTestError:
    """Return `error` as a test error. The text after its first semicolon becomes the hint."""
    message, _, hint = str(error).partition("; ")
    return InvalidTestError(code, message, location, hint)


def get_node(graph: Graph, step_id: str, location: Location) -> Node:
    """Return the node `step_id`. Raises `InvalidTestError` at `location` if there is none."""
    if step_id not in graph.nodes_by_id:
        message = f"`{graph.id}` has no step `{step_id}`"
        hint = format_suggestion(step_id, graph.nodes_by_id)
        raise InvalidTestError("test_step_unknown", message, location, hint)
    return graph.nodes_by_id[step_id]
