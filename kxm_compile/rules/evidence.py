"""Checks that evidence keys are unique and that producer quorums are satisfiable."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from kxm_compile.base.formatting import find_closest_match, format_count, format_list
from kxm_compile.base.hub_text import normalize_evidence_key
from kxm_compile.diagnostics.document import Document, KeyPath, Location
from kxm_compile.diagnostics.findings import Finding, build_error, build_warning
from kxm_compile.model.graph import Node, Quorum
from kxm_compile.model.workflow import Workflow
from kxm_compile.rules.agents import build_unknown_agent_error
from kxm_compile.rules.common import find_duplicates
from kxm_compile.rules.panels import has_ordered_bounds, locate_panel_bound


def check_evidence(workflow: Workflow) -> Iterator[Finding]:
    """Yield findings for duplicate evidence keys and invalid producer policies."""
    document = workflow.document
    for node in workflow.graph.nodes:
        for first, duplicate in find_duplicates(
            (requirement.key, requirement) for requirement in node.evidence
        ):
            field = () if node.retry else ("key",)
            locations = (
                document.locate_value(*duplicate.key_path, *field),
                document.locate_value(*first.key_path, *field),
            )
            yield _build_duplicate_key_error(node, duplicate.key, *locations)
        if node.retry:
            yield from _check_hub_policies(workflow, node)
            continue
        for requirement in node.evidence:
            if requirement.quorum:
                yield from _check_runtime_policy(
                    workflow, node, requirement.quorum, (*requirement.key_path, "producerPolicy")
                )


def _build_duplicate_key_error(
    node: Node, key: str, location: Location, first_location: Location
) -> Finding:
    return build_error(
        "evidence_key_duplicate",
        f"`{node.id}` has the duplicate evidence key `{key}`",
        location,
        help="remove one: the hub ignores case and extra spaces in keys"
        if node.retry
        else "rename one, or keep one and require several values with `minimum`",
        related=(first_location._replace(label="first declared here"),),
        step=node.id,
    )


def _check_runtime_policy(
    workflow: Workflow, node: Node, quorum: Quorum, policy_path: KeyPath
) -> Iterator[Finding]:
    document, project, panel = workflow.document, workflow.project, node.panel
    if has_ordered_bounds(panel) and panel.target < quorum.minimum <= len(quorum.eligible):
        yield build_error(
            "producer_minimum_impossible",
            f"the policy requires {quorum.minimum} producers, "
            f"but `{node.id}` starts {format_count(panel.target, 'member')}",
            document.locate_value(*policy_path, "minimumProducers"),
            help=f"lower it to {panel.target}, or raise `assignments.target`",
            related=locate_panel_bound(document, node, "target", "the number of members started"),
            step=node.id,
        )
    yield from _check_producer_counts(document, node, quorum, policy_path, "minimumProducers")
    is_pool_known = not project or project.agents.keys() >= set(panel.pool)
    for index, name in enumerate(quorum.eligible):
        location = document.locate_value(*policy_path, "eligibleAgents", index)
        if name in panel.pool:
            continue
        if project and name not in project.agents:
            yield build_unknown_agent_error(
                "producer_agent_unknown", project, name, location, node.id
            )
        elif panel.pool and is_pool_known:
            yield build_error(
                "producer_agent_ineligible",
                f"`{name}` cannot produce evidence for `{node.id}`: "
                "it is not in the step's agent pool",
                location,
                help=f"use {format_list(panel.pool, 'or')}, "
                "or add it to `assignments.allowedAgents`",
                step=node.id,
            )


def _check_hub_policies(workflow: Workflow, node: Node) -> Iterator[Finding]:
    document, policies_path = workflow.document, (*node.key_path, "evidencePolicies")
    policies: dict[str, Any] = document.get(*policies_path) or {}
    keys = [(normalize_evidence_key(source_key), source_key) for source_key in policies]
    for first_key, duplicate_key in find_duplicates(keys):
        locations = (
            document.locate_key(*policies_path, duplicate_key),
            document.locate_key(*policies_path, first_key),
        )
        yield _build_duplicate_key_error(node, normalize_evidence_key(duplicate_key), *locations)
    quorums = {requirement.key: requirement.quorum for requirement in node.evidence}
    # If two policies have the same key, the graph contains the last one.
    for key, source_key in dict(keys).items():
        if quorum := quorums.get(key):
            yield from _check_producer_counts(
                document, node, quorum, (*policies_path, source_key), "minProducers"
            )
            yield from _check_eligible_peers(workflow, node, quorum, (*policies_path, source_key))
        elif key not in quorums:
            suggestion = find_closest_match(key, quorums)
            yield build_error(
                "evidence_policy_unmatched",
                f"`{node.id}` has a policy for `{key}`, but does not require that evidence",
                document.locate_key(*policies_path, source_key),
                help=f"did you mean `{suggestion}`?"
                if suggestion
                else "add it to `requiredEvidence`",
                step=node.id,
            )


def _check_producer_counts(
    document: Document, node: Node, quorum: Quorum, policy_path: KeyPath, field: str
) -> Iterator[Finding]:
    if quorum.minimum > len(quorum.eligible):
        yield build_error(
            "producer_minimum_impossible",
            f"the policy requires {quorum.minimum} producers, "
            f"but only {format_count(len(quorum.eligible), 'agent is', 'agents are')} eligible",
            document.locate_value(*policy_path, field),
            help=f"lower it to {len(quorum.eligible)}, or list more `eligibleAgents`",
            related=(
                document.locate_key(*policy_path, "eligibleAgents", label="each agent counts once"),
            ),
            step=node.id,
        )
    degraded_location = document.locate_value(*policy_path, "degradation", field)
    if quorum.degraded_minimum and quorum.degraded_minimum >= quorum.minimum:
        yield build_error(
            "producer_degradation_invalid",
            f"the degraded minimum {quorum.degraded_minimum} "
            f"must be less than the policy's minimum {quorum.minimum}",
            degraded_location,
            help=f"lower it to {quorum.minimum - 1}, or remove `degradation`"
            if quorum.minimum > 1
            else "remove `degradation`: a minimum of 1 cannot be lowered",
            related=(document.locate_value(*policy_path, field, label="the policy's minimum"),),
            step=node.id,
        )
    elif quorum.degraded_minimum == 1 and node.retry:
        yield build_warning(
            "producer_degradation_single",
            f"after degradation, `{node.id}` passes with evidence from a single peer",
            degraded_location,
            help="to require several peers, set the degraded minimum to 2 or more, "
            "or remove `degradation`",
            step=node.id,
        )


def _check_eligible_peers(
    workflow: Workflow, node: Node, quorum: Quorum, policy_path: KeyPath
) -> Iterator[Finding]:
    graph, document, peers_path = (
        workflow.graph,
        workflow.document,
        (*policy_path, "eligibleAgents"),
    )
    indexed_names = [(name.lower(), index) for index, name in enumerate(quorum.eligible)]
    for first_index, duplicate_index in find_duplicates(indexed_names):
        yield build_error(
            "producer_agent_duplicate",
            f"`{quorum.eligible[duplicate_index]}` is a duplicate in `eligibleAgents`",
            document.locate_value(*peers_path, duplicate_index),
            help="remove one: the hub ignores case in agent names",
            related=(document.locate_value(*peers_path, first_index, label="first listed here"),),
            step=node.id,
        )
    if (index := dict(indexed_names).get(graph.coordinator.lower())) is not None:
        yield build_error(
            "producer_agent_ineligible",
            f"`{quorum.eligible[index]}` is the coordinator, so it cannot be an eligible peer",
            document.locate_value(*peers_path, index),
            help="remove it from `eligibleAgents`",
            related=(document.locate_value(*graph.key_path, "target", label="the coordinator"),),
            step=node.id,
        )
