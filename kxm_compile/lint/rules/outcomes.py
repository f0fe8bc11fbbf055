"""Reports outcomes that a step declares but never produces, or produces but does not handle."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache

from kxm_compile.base import hub_text
from kxm_compile.base.formatting import find_closest_match, format_list
from kxm_compile.diagnostics.findings import Finding, build_note, build_warning
from kxm_compile.model.graph import CHECKPOINT_STATUSES, FAILED, PASSED, Edge, Node
from kxm_compile.model.workflow import Workflow

_OUTCOME_BY_STEM = {"pass": PASSED, "fail": FAILED, "warn": "warning"}


def check_outcomes(workflow: Workflow) -> Iterator[Finding]:
    """Yield findings for impossible, misspelled and unhandled outcomes."""
    for node in workflow.graph.nodes:
        handled_outcomes = set(node.edges)
        for edge in node.edges.values():
            if not node.can_take_edge(edge):
                yield from _check_unproducible_outcome(workflow, node, edge)
            elif node.retry and hub_text.trim_whitespace(edge.outcome) != edge.outcome:
                yield _build_whitespace_warning(workflow, node, edge)
            elif suggestion := _suggest_outcome(node, edge.outcome):
                handled_outcomes.add(suggestion)
                yield _build_typo_warning(workflow, node, edge, suggestion)
        # A hub stage has a default for every status.
        if not node.retry:
            yield from _check_unhandled_outcomes(workflow, node, handled_outcomes)


def _check_unproducible_outcome(workflow: Workflow, node: Node, edge: Edge) -> Iterator[Finding]:
    # A dead edge to a failure terminal is misleading, but affects no run.
    is_harmless = edge.terminal_status in ("failed", "cancelled")
    if is_harmless and node.expects_failure and edge.outcome in (node.failure_outcome, FAILED):
        return  # Upstream's Runtime requires this edge on such a gate.
    if is_harmless:
        build_finding, code, hint = build_note, "outcome_unused", "remove it"
    else:
        build_finding, code = build_warning, "outcome_never_produced"
        hint = "move this transition to an agent or approval step"
        if edge.outcome == FAILED:
            hint = f"remove it: `{node.outcomes[-1]}` is the failure outcome of this gate"
    yield build_finding(
        code,
        f"`{edge.outcome}` is never taken in `{node.id}`: "
        f"this kind of gate produces only {format_list(node.outcomes, 'or')}",
        workflow.document.locate_key(*edge.key_path),
        help=hint,
        step=node.id,
        outcome=edge.outcome,
    )


def _build_whitespace_warning(workflow: Workflow, node: Node, edge: Edge) -> Finding:
    return build_warning(
        "outcome_never_produced",
        f"`{edge.outcome}` is never taken in `{node.id}`: "
        "checkpoint outcomes are trimmed before matching",
        workflow.document.locate_key(*edge.key_path),
        help=f"did you mean `{hub_text.trim_whitespace(edge.outcome)}`?",
        step=node.id,
        outcome=edge.outcome,
    )


def _suggest_outcome(node: Node, outcome: str) -> str | None:
    """Return the undeclared standard outcome that `outcome` is probably a typo of, or None."""
    suggestion = _find_similar_status(outcome)
    if suggestion in node.edges or suggestion not in node.outcomes:
        return None
    # An outcome quoted in the instructions is intentional.
    is_quoted = any(f"{quote}{outcome}{quote}" in node.instructions for quote in "`'\"")
    return None if is_quoted else suggestion


@lru_cache(maxsize=1024)
def _find_similar_status(outcome: str) -> str | None:
    # The cutoff is high so that distinct words such as `paused` and `bypassed` do not match.
    lowercase = outcome.lower()
    for status in CHECKPOINT_STATUSES:
        if sorted(lowercase) == sorted(status):
            return status
    return _OUTCOME_BY_STEM.get(lowercase) or find_closest_match(
        lowercase, CHECKPOINT_STATUSES, cutoff=0.9
    )


def _build_typo_warning(workflow: Workflow, node: Node, edge: Edge, suggestion: str) -> Finding:
    return build_warning(
        "outcome_misspelt",
        f"`{edge.outcome}` is a custom outcome, so `{suggestion}` does not take this transition "
        f"in `{node.id}`",
        workflow.document.locate_key(*edge.key_path),
        help=f"did you mean `{suggestion}`?",
        step=node.id,
        outcome=edge.outcome,
    )


def _check_unhandled_outcomes(
    workflow: Workflow, node: Node, handled_outcomes: set[str]
) -> Iterator[Finding]:
    key_path = (*node.key_path, "on")
    if PASSED not in handled_outcomes:
        yield build_warning(
            "pass_unhandled",
            f"`passed` has no transition in `{node.id}`, so a run cannot continue after it passes",
            workflow.document.locate_key(*key_path),
            help="add a `passed` transition, or rename the success outcome to `passed`",
            step=node.id,
            outcome=PASSED,
        )
    if node.kind == "gate":
        failure_outcome = node.outcomes[-1]
    elif node.kind == "approval" and FAILED not in handled_outcomes:
        failure_outcome = "rejected"
    elif node.runs_agents and node.panel.strategy in ("all-settled", "quorum"):
        failure_outcome = "quorum-not-met"
    else:
        failure_outcome = FAILED
    if failure_outcome not in handled_outcomes:
        effect = "the run fails with `outcome_unknown`"
        if not (node.runs_agents or node.kind == "gate"):
            effect = "that outcome is rejected as input"
        yield build_note(
            "failure_unhandled",
            f"`{failure_outcome}` has no transition in `{node.id}`, so {effect}",
            workflow.document.locate_key(*key_path),
            help=f"add a `{failure_outcome}` transition to an earlier step or to `$terminal`",
            step=node.id,
            outcome=failure_outcome,
        )
