"""Helpers shared by several rule families."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from typing import TypeVar

from kxm_compile.diagnostics.document import Document, Location
from kxm_compile.model.graph import Edge, Graph, Node

T = TypeVar("T")


def get_node_term(graph: Graph) -> str:
    """Return the format's term for a node: `stage` on the hub, `step` on the Runtime."""
    return "stage" if graph.plane == "hub" else "step"


def find_duplicates(keyed_items: Iterable[tuple[Hashable, T]]) -> Iterator[tuple[T, T]]:
    """Yield `(first, duplicate)` for each item whose key an earlier item has."""
    first_by_key: dict[Hashable, T] = {}
    for key, item in keyed_items:
        if key in first_by_key:
            yield first_by_key[key], item
        else:
            first_by_key[key] = item


def locate_node_id(document: Document, node: Node, label: str = "") -> Location:
    """Return the location of the `id` of `node`."""
    return document.locate_value(*node.key_path, "id", label=label)


def locate_edge_target(document: Document, edge: Edge, label: str = "") -> Location:
    """Return the location of the target of `edge`, in the short or the long form."""
    is_short_form = isinstance(document.get(*edge.key_path), str)
    return document.locate_value(
        *edge.key_path, *(() if is_short_form else ("target",)), label=label
    )


def locate_pool_member(
    document: Document, node: Node, pool_index: int, label: str = ""
) -> Location:
    """Return the location of `allowedAgents[pool_index]`, or of `agent` if there is none."""
    key_path = (*node.key_path, "assignments", "allowedAgents", pool_index)
    return document.locate_value(
        *(key_path if document.get(*key_path) else (*node.key_path, "agent")), label=label
    )
