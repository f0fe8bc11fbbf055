"""Checks that the counts in a step's `assignments` and `join` are consistent."""

from __future__ import annotations

from collections.abc import Iterator

from kxm_compile.base.formatting import format_count
from kxm_compile.diagnostics.document import Document, Location
from kxm_compile.diagnostics.findings import Finding, build_error
from kxm_compile.model.graph import Node, Panel
from kxm_compile.model.workflow import Workflow

# Each bound defaults to the previous one.
_BOUND_FIELDS = ("minimum", "target", "maximum")


def check_panel_bounds(workflow: Workflow) -> Iterator[Finding]:
    """Yield an error for each inconsistent count in a step's `assignments` or `join`."""
    document = workflow.document
    for node in workflow.graph.nodes:
        if has_ordered_bounds(node.panel):
            yield from _check_maximum(document, node)
        else:
            yield _build_unordered_bounds_error(document, node)
        yield from _check_write_repository_bound(document, node)


def has_ordered_bounds(panel: Panel) -> bool:
    """Return whether `minimum <= target <= maximum`. Otherwise the panel size is undefined."""
    return panel.minimum <= panel.target <= panel.maximum


def locate_panel_bound(
    document: Document, node: Node, name: str, label: str = ""
) -> tuple[Location, ...]:
    """Return the location that sets the bound `name`, or an empty tuple if it defaults to 1."""
    for field in reversed(_BOUND_FIELDS[: _BOUND_FIELDS.index(name) + 1]):
        if document.get(*node.key_path, "assignments", field):
            field_label = label if field == name else f"`{name}` defaults to this"
            return (document.locate_value(*node.key_path, "assignments", field, label=field_label),)
    return ()


def _build_unordered_bounds_error(document: Document, node: Node) -> Finding:
    panel = node.panel
    lower_field, upper_field = (
        _BOUND_FIELDS[:2] if panel.minimum > panel.target else _BOUND_FIELDS[1:]
    )
    return build_error(
        "assignment_bounds_invalid",
        f"`{upper_field}` is {getattr(panel, upper_field)}, "
        f"less than the `{lower_field}` of {getattr(panel, lower_field)}",
        document.locate_value(*node.key_path, "assignments", upper_field),
        help="use values with `minimum` <= `target` <= `maximum`",
        related=locate_panel_bound(document, node, lower_field),
        step=node.id,
    )


def _check_maximum(document: Document, node: Node) -> Iterator[Finding]:
    panel = node.panel
    counts = (
        ("assignment_parallelism_invalid", "assignments", "maxParallel", panel.max_parallel),
        ("join_impossible", "join", "minimumPassed", panel.minimum_passed),
    )
    for code, section, field, count in counts:
        if count and count > panel.maximum:
            yield build_error(
                code,
                f"`{field}` is {count}, "
                f"but `{node.id}` has at most {format_count(panel.maximum, 'member')}",
                document.locate_value(*node.key_path, section, field),
                help=f"lower it to {panel.maximum}, or raise `assignments.maximum`",
                related=locate_panel_bound(document, node, "maximum", "the maximum panel size"),
                step=node.id,
            )
    if node.kind == "moa" and 0 < len(panel.pool) < panel.maximum:
        yield build_error(
            "assignment_pool_too_small",
            f"`{node.id}` has a maximum panel size of {panel.maximum}, "
            f"but only {format_count(len(panel.pool), 'agent')} in its pool",
            locate_panel_bound(document, node, "maximum")[0],
            help=f"list {panel.maximum} agents in `assignments.allowedAgents`, "
            "or reduce the panel size",
            step=node.id,
        )


def _check_write_repository_bound(document: Document, node: Node) -> Iterator[Finding]:
    bound = node.panel.max_write_repositories
    writable_count = list(node.repositories.values()).count("write")
    if bound and bound > writable_count:
        yield build_error(
            "write_repository_bound_invalid",
            f"`maxWriteRepositories` is {bound}, "
            f"but `{node.id}` has write access to "
            f"{format_count(writable_count, 'repository', 'repositories')}",
            document.locate_value(*node.key_path, "assignments", "maxWriteRepositories"),
            help=f"lower it to {writable_count}"
            if writable_count
            else "remove it, or grant the step `write` access under `repositories`",
            step=node.id,
        )
