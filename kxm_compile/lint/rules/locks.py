"""Reports plan and reproduction locks that are never captured, satisfied or used."""

from __future__ import annotations

from collections.abc import Iterator

from kxm_compile.base.formatting import format_suggestion
from kxm_compile.diagnostics.findings import Finding, build_note, build_warning
from kxm_compile.model.graph import PASSED, EvidenceLock, Graph
from kxm_compile.model.workflow import Workflow


def check_lock_usage(workflow: Workflow) -> Iterator[Finding]:
    """Yield findings for locks that are unused, bypassed or impossible to satisfy."""
    graph, document = workflow.graph, workflow.document
    for lock in (graph.plan_lock, graph.repro_lock):
        if lock:
            yield from _check_lock_key(workflow, lock)
    guarded_nodes = [node for node in graph.nodes if node.requires_plan]
    if not guarded_nodes:
        if graph.plan_lock:
            yield build_note(
                "plan_lock_unused",
                "the plan hash is captured, but no step requires it",
                document.locate_key(*graph.plan_lock.key_path),
                help="list the steps that implement the plan in `requirePlanHash`",
            )
        return
    location = document.locate_key(*graph.key_path, "requirePlanHash")
    if graph.plan_lock is None:
        for node in guarded_nodes:
            yield build_warning(
                "plan_lock_never_opens",
                f"`planHash` is not set, so every checkpoint in `{node.id}` is rejected",
                location,
                help="add `planHash` with the plan's `stageId` and `evidenceKey`",
                step=node.id,
            )
        return
    plan_lock, ids_before_plan = graph.plan_lock, _find_steps_before_plan(graph, graph.plan_lock)
    for node in guarded_nodes:
        if node.id in ids_before_plan:
            # Without a plan, the hub rejects the checkpoint and the Runtime skips the comparison.
            effect = "every checkpoint is rejected" if node.retry else "no plan hash is checked"
            yield build_warning(
                "plan_lock_never_opens" if node.retry else "plan_lock_bypassed",
                f"a run can be in `{node.id}` before `{plan_lock.step}` has passed, "
                f"and then {effect}",
                location,
                help=f"list only steps that every run reaches after `{plan_lock.step}` has passed",
                related=(
                    document.locate_value(
                        *plan_lock.key_path, "stageId", label="the plan is captured here"
                    ),
                ),
                step=node.id,
            )


def _find_steps_before_plan(graph: Graph, plan_lock: EvidenceLock) -> set[str]:
    """Return the ids of the steps that a run can enter before the plan is captured."""
    plan_node = graph.nodes_by_id[plan_lock.step]
    if plan_node.retry:
        return {node.id for node in graph.nodes[: plan_node.index + 1]}
    import networkx as nx

    digraph: nx.DiGraph[str] = nx.DiGraph()
    digraph.add_nodes_from(graph.nodes_by_id)
    digraph.add_edges_from(
        (edge.source, edge.target)
        for edge in graph.edges
        if graph.nodes_by_id[edge.source].can_take_edge(edge)
        and (edge.source, edge.outcome) != (plan_lock.step, PASSED)
    )
    start_id = graph.nodes[0].id
    return {start_id, *nx.descendants(digraph, start_id)}


def _check_lock_key(workflow: Workflow, lock: EvidenceLock) -> Iterator[Finding]:
    """Yield a warning if the lock's key is optional, which only hub definitions allow."""
    node = workflow.graph.nodes_by_id[lock.step]
    # Peer replies satisfy a policy without setting its key, so there is nothing to hash.
    keys = [
        requirement.key for requirement in node.evidence if not (requirement.quorum and node.retry)
    ]
    if lock.key in keys:
        return
    effect = "the reproduction is never locked"
    if lock is workflow.graph.plan_lock:
        effect = "no plan is captured"
        if any(other_node.requires_plan for other_node in workflow.graph.nodes):
            effect += ", and the stages that require one reject every checkpoint"
    yield build_warning(
        "lock_key_not_required",
        f"`{node.id}` can pass without a value for `{lock.key}`: then {effect}",
        workflow.document.locate_value(*lock.key_path, "evidenceKey"),
        help=format_suggestion(lock.key, keys)
        or "add a key without a peer policy to `requiredEvidence`",
        related=(
            workflow.document.locate_key(
                *node.key_path, "requiredEvidence", label="evidence required to pass"
            ),
        ),
        step=node.id,
    )
