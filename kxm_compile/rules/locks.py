"""Checks the references in `planHash`, `reproOracle` and `requirePlanHash`."""

from __future__ import annotations

from collections.abc import Iterator

from kxm_compile.base.formatting import find_closest_match, format_suggestion
from kxm_compile.diagnostics.document import Document
from kxm_compile.diagnostics.findings import Finding, build_error
from kxm_compile.model.graph import EvidenceLock, Graph, Node
from kxm_compile.model.workflow import Workflow
from kxm_compile.rules.common import get_node_term, locate_node_id


def check_locks(workflow: Workflow) -> Iterator[Finding]:
    """Yield errors for unknown lock sources, and for writers missing from `requirePlanHash`."""
    graph, document = workflow.graph, workflow.document
    for lock in filter(None, (graph.repro_lock, graph.plan_lock)):
        yield from _check_lock_source(graph, document, lock)
    key_path = (*graph.key_path, "requirePlanHash")
    guarded_ids = document.get(*key_path) or ()
    alias_paths = {alias_use.key_path for alias_use in workflow.alias_uses}
    suggested_ids = set()
    for index, name in enumerate(guarded_ids):
        if name not in graph.nodes_by_id and (*key_path, index) not in alias_paths:
            suggested_ids.add(find_closest_match(name, graph.nodes_by_id))
            yield build_error(
                "plan_hash_stage_unknown",
                f"unknown {get_node_term(graph)} `{name}`",
                document.locate_value(*key_path, index),
                help=format_suggestion(name, graph.nodes_by_id),
            )
    if graph.plane == "hub":
        return
    if guarded_ids and not graph.plan_lock:
        yield build_error(
            "plan_hash_missing",
            "steps require the plan hash, but `planHash` is not set",
            document.locate_key(*key_path),
            help="add `planHash` with the planning step's `stageId` and the plan's `evidenceKey`",
        )
    if graph.plan_lock and (plan_node := graph.nodes_by_id.get(graph.plan_lock.step)):
        for node in graph.nodes[plan_node.index + 1 :]:
            if node.has_write_access and not node.requires_plan and node.id not in suggested_ids:
                yield _build_missing_plan_hash_error(document, graph.plan_lock, node)


def _check_lock_source(graph: Graph, document: Document, lock: EvidenceLock) -> Iterator[Finding]:
    node = graph.nodes_by_id.get(lock.step)
    if node is None:
        yield build_error(
            "oracle_stage_unknown",
            f"unknown {get_node_term(graph)} `{lock.step}`",
            document.locate_value(*lock.key_path, "stageId"),
            help=format_suggestion(lock.step, graph.nodes_by_id),
        )
    # A hub stage also stores evidence that it does not require, so any key is valid there.
    elif graph.plane == "runtime" and lock.key not in (
        keys := [requirement.key for requirement in node.evidence]
    ):
        yield build_error(
            "oracle_evidence_unknown",
            f"step `{node.id}` does not require the evidence `{lock.key}`",
            document.locate_value(*lock.key_path, "evidenceKey"),
            help=format_suggestion(lock.key, keys) or "add it to the step's `requiredEvidence`",
            related=(
                locate_node_id(document, node, f"`{lock.key_path[-1]}` is captured from this step"),
            ),
            step=node.id,
        )


def _build_missing_plan_hash_error(document: Document, lock: EvidenceLock, node: Node) -> Finding:
    repository = next(name for name, access in node.repositories.items() if access == "write")
    return build_error(
        "mutation_missing_plan_hash",
        f"`{node.id}` has write access after the plan is captured, but is not in `requirePlanHash`",
        document.locate_value(*node.key_path, "repositories", repository),
        help=f"add `{node.id}` to `requirePlanHash`",
        related=(
            document.locate_value(
                *lock.key_path, "stageId", label="the plan is captured at this step"
            ),
        ),
        step=node.id,
    )
