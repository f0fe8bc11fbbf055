"""Reports unused panel agents, and joins and evidence that a Runtime step cannot satisfy."""

from __future__ import annotations

from collections.abc import Iterator

from kxm_compile.base.formatting import format_count, format_list
from kxm_compile.diagnostics.findings import Edit, Finding, Fix, build_note, build_warning
from kxm_compile.machine.joins import QUORUM_NOT_MET, is_veto
from kxm_compile.model.graph import PASSED, Graph, Node, Requirement
from kxm_compile.model.workflow import Workflow
from kxm_compile.rules.panels import locate_panel_bound


def check_panels(workflow: Workflow) -> Iterator[Finding]:
    """Yield findings for unsatisfiable joins and evidence, and for agents that never run."""
    for node in workflow.graph.nodes:
        if node.runs_agents:
            yield from _check_join(workflow, node)
            yield from _check_unused_agents(workflow, node)
        for requirement in node.evidence:
            if reason := _explain_unobtainable_evidence(workflow.graph, node, requirement):
                yield build_warning(
                    "evidence_unobtainable",
                    f"`{node.id}` cannot pass because the evidence `{requirement.key}` is "
                    f"unobtainable: {reason}",
                    workflow.document.locate_value(*requirement.key_path, "key"),
                    help="require evidence that this step produces, or add the missing producers",
                    step=node.id,
                )


def _check_join(workflow: Workflow, node: Node) -> Iterator[Finding]:
    panel, document = node.panel, workflow.document
    if panel.strategy in ("all-settled", "quorum") and (panel.minimum_passed or 0) > panel.target:
        yield build_warning(
            "join_cannot_pass",
            f"`{node.id}` requires {panel.minimum_passed} passes, "
            f"but starts only {format_count(panel.target, 'member')}",
            document.locate_value(*node.key_path, "join", "minimumPassed"),
            help=f"raise `assignments.target` to {panel.minimum_passed}: "
            "`maximum` starts no members",
            related=locate_panel_bound(document, node, "target", "the number of members started"),
            step=node.id,
        )
    if panel.strategy == "all" and panel.target > 1:
        for edge in node.edges.values():
            if edge.outcome in (PASSED, QUORUM_NOT_MET.outcome) or is_veto(node, edge.outcome):
                continue
            if edge.terminal_status in (None, "completed"):
                yield build_note(
                    "join_needs_unanimity",
                    f"`{edge.outcome}` is taken in `{node.id}` only if every member returns it: "
                    "differing outcomes fail the run with `join_conflict`",
                    document.locate_key(*edge.key_path),
                    help="to decide by vote count, set `join` to `all-settled` or `quorum`",
                    step=node.id,
                    outcome=edge.outcome,
                )
                break


def _check_unused_agents(workflow: Workflow, node: Node) -> Iterator[Finding]:
    panel, document = node.panel, workflow.document
    unused_agents = [agent for agent in panel.pool if agent not in node.members]
    if not unused_agents:
        return
    assignments_path, agent_count = (*node.key_path, "assignments"), len(panel.pool)
    fields = ["target"]
    if (document.get(*assignments_path, "maximum") or agent_count) < agent_count:
        fields.append("maximum")
    edits = tuple(
        Edit(document.locate_value(*assignments_path, field), agent_count) for field in fields
    )
    yield build_warning(
        "panel_agent_unused",
        f"`{node.id}` never runs {format_list(unused_agents)}: "
        f"`assignments.target` is {panel.target}, "
        f"and `allowedAgents` lists {agent_count}",
        document.locate_value(
            *assignments_path, "allowedAgents", panel.pool.index(unused_agents[0])
        ),
        help=f"set {format_list(fields)} to {agent_count}, or remove {format_list(unused_agents)}",
        related=locate_panel_bound(document, node, "target", "the number of members started"),
        step=node.id,
        fix=Fix(edits, safe=False),
    )


def _explain_unobtainable_evidence(
    graph: Graph, node: Node, requirement: Requirement
) -> str | None:
    if requirement.kind in ("artifact", "receipt"):
        return None
    if (quorum := requirement.quorum) and node.runs_agents:
        eligible_members = set(node.members).intersection(quorum.eligible)
        if len(eligible_members) >= (quorum.degraded_minimum or quorum.minimum):
            return None
        expected = format_count(quorum.minimum, "eligible producer")
        members = format_list(dict.fromkeys(node.members))
        return f"it requires {expected}, and the step starts {members}"
    locks = (graph.plan_lock, graph.repro_lock)
    # Such a key also accepts values from earlier in the run.
    is_reusable = requirement.reusable or any(
        lock and (lock.step, lock.key) == (node.id, requirement.key) for lock in locks
    )
    if produced_count := _count_produced_values(node, requirement):
        is_insufficient = requirement.minimum > produced_count and not is_reusable
        return (
            f"it requires {requirement.minimum} results, and the step produces {produced_count}"
            if is_insufficient
            else None
        )
    if is_reusable and any(
        (other_requirement.key, other_requirement.kind) == (requirement.key, requirement.kind)
        and _count_produced_values(other_node, other_requirement)
        for other_node in graph.nodes
        for other_requirement in other_node.evidence
    ):
        return None
    return f"a step of kind `{node.kind}` produces no evidence of kind `{requirement.kind}`"


def _count_produced_values(node: Node, requirement: Requirement) -> int:
    """Return how many values of the requirement's kind one attempt of `node` produces."""
    return (
        len(node.members)
        if requirement.kind == "assignment-result"
        else int(requirement.kind == node.kind)
    )
