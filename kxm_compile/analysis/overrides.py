"""Overrides a graph's limits, and reads their maximum values from the schemas."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cache

from kxm_compile.diagnostics.document import KeyPath
from kxm_compile.machine.limits import (
    Limit,
    LimitKind,
    get_attempt_limit,
    get_edge_limit,
    get_escalation_limit,
    get_run_limit,
    get_stage_limit,
)
from kxm_compile.model.graph import Graph, Plane, RetryPolicy
from kxm_compile.schema_validation.registry import load_schema

# The definition and the field that define each limit's range, in each plane's schema.
_SCHEMA_FIELDS: Mapping[Plane, Mapping[LimitKind, tuple[str, str]]] = {
    "runtime": {
        "run": ("limits", "maxTransitions"),
        "edge": ("transition", "maxTransitions"),
        "attempts": ("step", "maxAttempts"),
    },
    "hub": {
        "run": ("definition", "maxTransitions"),
        "stage": ("stage", "maxTransitions"),
        "edge": ("transition", "maxTransitions"),
        "attempts": ("stage", "maxAttempts"),
        "escalation": ("stage", "autoResumeLimit"),
    },
}


def override_limits(graph: Graph, values: Mapping[KeyPath, int]) -> Graph:
    """Return a copy of `graph` with the limits at the key paths in `values` replaced."""

    def get_value(limit: Limit) -> int | None:
        return values.get(limit.key_path, limit.value)

    edges = tuple(edge._replace(limit=get_value(get_edge_limit(edge))) for edge in graph.edges)
    nodes = tuple(
        node._replace(
            edges={outcome: edges[edge.index] for outcome, edge in node.edges.items()},
            max_attempts=values.get(get_attempt_limit(node).key_path, node.max_attempts),
            max_transitions=get_value(get_stage_limit(node)),
            retry=node.retry and RetryPolicy(get_value(get_escalation_limit(node))),
        )
        for node in graph.nodes
    )
    return replace(
        graph,
        nodes=nodes,
        edges=edges,
        nodes_by_id={node.id: node for node in nodes},
        limits=graph.limits._replace(max_transitions=get_value(get_run_limit(graph))),
    )


@cache
def get_max_limits(plane: Plane) -> Mapping[LimitKind, int]:
    """Return the maximum value that the format allows for each kind of limit."""
    definitions = load_schema("hub" if plane == "hub" else "workflow")["$defs"]
    max_limits = {}
    for kind, (definition, field) in _SCHEMA_FIELDS[plane].items():
        field_schema = definitions[definition]["properties"][field]
        # A nullable field has its range under `else`.
        max_limits[kind] = field_schema.get("else", field_schema)["maximum"]
    return max_limits
