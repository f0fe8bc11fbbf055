"""Reports Runtime runs that complete with a failed gate or with unchecked changes."""

from __future__ import annotations

from collections.abc import Iterator

from kxm_compile.analysis import SearchLimitError
from kxm_compile.analysis.budgets import BudgetAnalyzer
from kxm_compile.analysis.ordering import (
    can_reach_completion,
    find_completion_without,
    find_unchecked_completion,
    match_passes,
)
from kxm_compile.analysis.witness import WitnessRun
from kxm_compile.diagnostics.findings import Finding, build_note, build_warning
from kxm_compile.lint.rules.undecided import build_undecided_note
from kxm_compile.machine import Result
from kxm_compile.model.graph import FAILED, PASSED, Edge, Graph, Node
from kxm_compile.model.workflow import Workflow


def check_gate_coverage(workflow: Workflow, analyzer: BudgetAnalyzer) -> Iterator[Finding]:
    """Yield findings for runs that complete after a failed check or an unchecked write."""
    graph = workflow.graph
    gates = {node.id: node for node in graph.nodes if node.kind == "gate"}
    for node in graph.nodes:
        try:
            if node.kind in ("gate", "approval"):
                for edge in node.edges.values():
                    if edge.outcome != PASSED and can_reach_completion(graph, [edge], [node.id]):
                        yield from _check_completion_after_failure(workflow, analyzer, node, edge)
            elif _can_write_after_gates(graph, node, gates):
                yield from _check_write_after_last_gate(workflow, analyzer, node, gates)
        except SearchLimitError:
            question = f"whether a run can complete with `{node.id}` unchecked"
            yield build_undecided_note(
                question, workflow.document.locate_value(*node.key_path, "id"), node.id
            )


def _can_write_after_gates(graph: Graph, node: Node, gates: dict[str, Node]) -> bool:
    # Gates are excluded: they need write access only for build output.
    is_writer = node.runs_agents and node.has_write_access
    return is_writer and bool(gates) and can_reach_completion(graph, node.edges.values(), gates)


def _check_completion_after_failure(
    workflow: Workflow, analyzer: BudgetAnalyzer, node: Node, edge: Edge
) -> Iterator[Finding]:
    def is_failure(step: Node, result: Result) -> bool:
        return step is node and result.outcome == edge.outcome

    def is_same_step(step: Node, _result: Result) -> bool:
        return step is node

    run = find_completion_without(analyzer.search, is_failure, is_same_step)
    if run is None:
        return
    # If the same command passes at a later step, the changes have been checked.
    command = (node.gate, node.expects_failure)
    same_gate_steps = [
        step for step in workflow.graph.nodes if (step.gate, step.expects_failure) == command
    ]
    unchecked_run: WitnessRun | None = run
    if node.gate and len(same_gate_steps) > 1:
        is_same_gate_pass = match_passes(*same_gate_steps)
        unchecked_run = find_completion_without(
            analyzer.search,
            is_failure,
            lambda step, result: step is node or is_same_gate_pass(step, result),
        )
    hint = f"route `{edge.outcome}` back through `{node.id}`, or to a `failed` terminal"
    is_custom_outcome = node.kind == "approval" and edge.outcome not in ("rejected", FAILED)
    if is_custom_outcome and PASSED not in node.edges:
        hint = f"if `{edge.outcome}` means success, rename it to `passed`"
    build_finding = build_warning if unchecked_run else build_note
    yield build_finding(
        "gate_failure_completes",
        f"a run can complete although its last result at the {node.kind} `{node.id}` was "
        f"`{edge.outcome}`"
        + ("" if unchecked_run else f", if `{node.gate}` passes at a later step"),
        workflow.document.locate_key(*edge.key_path),
        help=hint,
        step=node.id,
        outcome=edge.outcome,
        trace=(unchecked_run or run).trace,
    )


def _check_write_after_last_gate(
    workflow: Workflow, analyzer: BudgetAnalyzer, node: Node, gates: dict[str, Node]
) -> Iterator[Finding]:
    run = find_unchecked_completion(analyzer.search, node, ())
    if run is None:
        return
    # Only a note if an approval or wait step follows, or if no gate reads the repository.
    reviewer_ids = {step.id for step in workflow.graph.nodes if step.kind in ("approval", "wait")}
    writable_repositories = [
        name for name, access in node.repositories.items() if access == "write"
    ]
    is_gated = any(
        not gate.repositories or gate.repositories.get(name, "none") != "none"
        for gate in gates.values()
        for name in writable_repositories
    )
    unchecked_run = is_gated and find_unchecked_completion(analyzer.search, node, reviewer_ids)
    run = unchecked_run or run
    gate = next(gates[entry.step] for entry in reversed(run.walk) if entry.step in gates)
    build_finding = build_warning if unchecked_run else build_note
    yield build_finding(
        "write_after_last_gate",
        f"a run can complete with changes by `{node.id}` that no gate has checked",
        workflow.document.locate_value(*node.key_path, "repositories", writable_repositories[0]),
        help=f"run `{node.id}` before `{gate.id}`, add a gate after it, or make it read-only",
        related=(
            workflow.document.locate_value(*gate.key_path, "id", label="that run's last gate"),
        ),
        step=node.id,
        trace=run.trace,
    )
