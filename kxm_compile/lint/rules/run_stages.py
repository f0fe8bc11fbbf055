"""Reports hub runs that skip a stage."""

from __future__ import annotations

from collections.abc import Iterator

from kxm_compile.analysis import SearchLimitError
from kxm_compile.analysis.budgets import BudgetAnalyzer
from kxm_compile.analysis.witness import PASS, requires_failure
from kxm_compile.base.formatting import format_list
from kxm_compile.diagnostics.findings import Finding, build_warning
from kxm_compile.lint.rules.undecided import build_undecided_note
from kxm_compile.model.graph import PASSED, Edge, Graph, Node
from kxm_compile.model.workflow import Workflow


def check_skipped_stages(workflow: Workflow, analyzer: BudgetAnalyzer) -> Iterator[Finding]:
    """Yield a finding for each transition after which a run skips a stage."""
    for edge in workflow.graph.edges:
        try:
            if edge.is_back_edge:
                yield from _check_rework_edge(workflow, analyzer, edge)
            elif not edge.terminal_status and requires_failure(
                workflow.graph.nodes_by_id[edge.source], edge
            ):
                yield from _check_failure_edge(workflow, analyzer, edge)
        except SearchLimitError:
            question = f"whether a run can take `{edge.outcome}` in `{edge.source}`"
            yield build_undecided_note(
                question, workflow.document.locate_key(*edge.key_path), edge.source, edge.outcome
            )


def _check_rework_edge(
    workflow: Workflow, analyzer: BudgetAnalyzer, edge: Edge
) -> Iterator[Finding]:
    """Yield a warning if upstream's hub would skip stages that passed before the back-edge.

    That hub does not reset them on rework, and its default transition skips passed stages.
    """
    graph, document = workflow.graph, workflow.document
    last_rerun = _find_last_rerun_stage(graph, edge)
    if last_rerun is None:
        return
    resume_index = graph.nodes_by_id[edge.source].index + (edge.outcome == PASSED)
    skipped_ids = [node.id for node in graph.nodes[last_rerun.index + 1 : resume_index]]
    if not skipped_ids or (run := analyzer.find_run_taking_edge(edge)) is None:
        return
    while run.state.is_running and run.state.step != last_rerun.id:
        run.apply_result(PASS)
    if run.state.is_running:
        yield build_warning(
            "rework_skips_stage",
            f"after `{edge.outcome}` in `{edge.source}`, "
            f"upstream's hub would rerun `{last_rerun.id}` "
            f"and then skip {format_list(skipped_ids)}; this hub skips nothing",
            document.locate_key(*edge.key_path),
            help="declare `passed` transitions from "
            f"{format_list([last_rerun.id, *skipped_ids[:-1]])} to the "
            "next stage, and count them in `maxTransitions`",
            related=(
                document.locate_value(
                    *last_rerun.key_path, "id", label="has no `passed` transition"
                ),
            ),
            step=edge.source,
            outcome=edge.outcome,
            trace=run.trace,
            data={"skipped": skipped_ids},
        )


def _find_last_rerun_stage(graph: Graph, edge: Edge) -> Node | None:
    """Return the first stage without a `passed` edge on the `passed` path from the target."""
    node = graph.nodes_by_id[edge.target]
    while passed_edge := node.edges.get(PASSED):
        if passed_edge.terminal_status or passed_edge.is_back_edge:
            return None
        node = graph.nodes_by_id[passed_edge.target]
    return node


def _check_failure_edge(
    workflow: Workflow, analyzer: BudgetAnalyzer, edge: Edge
) -> Iterator[Finding]:
    run = analyzer.find_run_taking_edge(edge)
    if run is None:
        return
    failure_index = len(run.updates)
    later_entries = run.pass_remaining_steps().walk[failure_index:]
    suffix = ""
    if return_indexes := [
        index for index, entry in enumerate(later_entries) if entry.step == edge.source
    ]:
        suffix = f", and returns to it after `{later_entries[return_indexes[0] - 1].step}`"
    elif run.is_completed:
        suffix = ", and can complete without it"
    yield build_warning(
        "failure_skips_stage",
        f"on `{edge.outcome}` a run continues to `{edge.target}` although `{edge.source}` has not "
        f"passed{suffix}",
        workflow.document.locate_key(*edge.key_path),
        help="remove the transition, so that the stage is retried; "
        "if the run should continue, report `passed` from the stage",
        step=edge.source,
        outcome=edge.outcome,
        trace=run.trace,
    )
