"""Reports hub transitions whose effect differs from what they suggest."""

from __future__ import annotations

import json
from collections.abc import Iterator

from kxm_compile.base.formatting import format_count, format_list
from kxm_compile.diagnostics.findings import Finding, build_note, build_warning
from kxm_compile.model.graph import CHECKPOINT_STATUSES, FAILED, PASSED, TERMINAL, Edge, Node
from kxm_compile.model.workflow import Workflow


def check_stages(workflow: Workflow) -> Iterator[Finding]:
    """Yield findings for reserved stage ids, unprotected checks and misleading transitions."""
    for node in workflow.graph.nodes:
        if node.id == TERMINAL:
            yield build_warning(
                "stage_id_reserved",
                "a transition to `$terminal` ends the run, so no transition can target this stage",
                workflow.document.locate_value(*node.key_path, "id"),
                help="change the stage's `id`",
                step=node.id,
            )
        yield from _check_signal_policies(workflow, node)
        for edge in node.edges.values():
            if edge.terminal_status:
                yield from _check_terminal_edge(workflow, node, edge)
            elif edge.outcome != PASSED:
                yield from _check_failure_edge(workflow, node, edge)


def has_github_check_evidence(node: Node) -> bool:
    """Return whether `node` requires evidence that only the GitHub watcher's signal provides."""
    return any(requirement.key.startswith("github.check:") for requirement in node.evidence)


def _check_signal_policies(workflow: Workflow, node: Node) -> Iterator[Finding]:
    for requirement in node.evidence:
        if requirement.key.startswith("github.check:") and not requirement.is_signal_only:
            policies = json.dumps({requirement.key: {"kind": "signal"}}, ensure_ascii=False)
            yield build_warning(
                "signal_policy_missing",
                f"the coordinator can supply `{requirement.key}` itself, "
                f"and so pass `{node.id}` after the check has failed",
                workflow.document.locate_value(*requirement.key_path),
                help=f'add `"evidencePolicies": {policies}` to the stage',
                step=node.id,
            )


def _check_terminal_edge(workflow: Workflow, node: Node, edge: Edge) -> Iterator[Finding]:
    location = workflow.document.locate_key(*edge.key_path)
    if edge.terminal_status == "failed":
        yield build_warning(
            "terminal_on_failure",
            f"`{edge.outcome}` leads to `$terminal` in `{node.id}`: "
            "this hub fails such a run, but upstream's reports it as completed",
            location,
            help="remove the transition, so that `maxAttempts` fails the run on either hub",
            step=node.id,
            outcome=edge.outcome,
        )
    elif later_ids := [later_node.id for later_node in workflow.graph.nodes[node.index + 1 :]]:
        yield build_warning(
            "terminal_skips_stage",
            f"a pass in `{node.id}` completes the run without {format_list(later_ids)}",
            location,
            help=f"route `passed` to `{later_ids[0]}`, or remove the later stages",
            step=node.id,
            outcome=edge.outcome,
            data={"skipped": later_ids},
        )


def _check_failure_edge(workflow: Workflow, node: Node, edge: Edge) -> Iterator[Finding]:
    assert node.retry
    document, escalate_after = workflow.document, node.retry.escalate_after
    location = document.locate_key(*edge.key_path)
    if 1 in (node.max_attempts, escalate_after):
        is_fatal = node.max_attempts == 1
        setting = "maxAttempts" if is_fatal else "autoResumeLimit"
        yield build_warning(
            "failure_edge_unused",
            f"a failure never takes `{edge.outcome}` in `{node.id}`: with `{setting}` 1 the "
            f"first failure {'ends the run' if is_fatal else 'waits for an operator'}",
            location,
            help=f"raise `{setting}` to 2 or more",
            related=(
                document.locate_value(
                    *node.key_path, setting, label="checked before any transition"
                ),
            ),
            step=node.id,
            outcome=edge.outcome,
        )
    elif edge.target == node.id:
        yield from _check_self_edge(workflow, node, edge)
    elif (
        edge.outcome not in CHECKPOINT_STATUSES
        and FAILED not in node.edges
        and has_github_check_evidence(node)
    ):
        yield build_note(
            "outcome_not_signalled",
            f"a failed check never takes `{edge.outcome}` in `{node.id}`: "
            "its signal reports `failed`",
            location,
            help=f"add a `failed` transition to `{edge.target}`",
            step=node.id,
            outcome=edge.outcome,
        )


def _check_self_edge(workflow: Workflow, node: Node, edge: Edge) -> Iterator[Finding]:
    assert node.retry
    setting, attempt_limit = "maxAttempts", node.max_attempts
    if node.retry.escalate_after and node.retry.escalate_after < attempt_limit:
        setting, attempt_limit = "autoResumeLimit", node.retry.escalate_after
    limits = (edge.limit, node.max_transitions, workflow.graph.limits.max_transitions)
    transition_limit = min(filter(None, limits), default=0)
    # An explicit edge limit is intentional, unless the stage also sets its own limit.
    if transition_limit >= attempt_limit and (
        workflow.document.get(*node.key_path, setting) or not edge.limit
    ):
        yield build_warning(
            "self_edge_resets_attempts",
            f"`{edge.outcome}` resets the attempt count of `{node.id}`, "
            f"so `{setting}` {attempt_limit} "
            "never applies: "
            f"the loop ends only after {format_count(transition_limit, 'transition')}",
            workflow.document.locate_key(*edge.key_path),
            help="remove the transition: a failed stage is retried by default",
            step=node.id,
            outcome=edge.outcome,
        )
