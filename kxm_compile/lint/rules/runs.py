"""Runs the lint rules that analyze complete runs. Findings include a witness trace."""

from __future__ import annotations

from kxm_compile.analysis import SearchLimitError
from kxm_compile.analysis.budgets import BudgetAnalyzer
from kxm_compile.diagnostics.findings import Finding
from kxm_compile.lint.rules import run_budgets, run_gates, run_stages
from kxm_compile.lint.rules.undecided import build_undecided_note
from kxm_compile.model.workflow import Workflow


def check_runs(workflow: Workflow) -> list[Finding]:
    """Return the findings of the run analysis. `workflow` must have passed the load rules."""
    graph = workflow.graph
    analyzer = BudgetAnalyzer(graph)
    try:
        if analyzer.find_shortest_run() is None:
            # Any other finding about its runs would be a consequence of this one.
            return [run_budgets.build_cannot_complete_warning(workflow, analyzer)]
    except SearchLimitError:
        location = workflow.document.locate_value(*graph.key_path)
        return [build_undecided_note("whether any run can complete", location)]
    findings = list(run_budgets.check_loops(workflow, analyzer))
    if graph.plane == "hub":
        findings += run_stages.check_skipped_stages(workflow, analyzer)
    else:
        findings += run_gates.check_gate_coverage(workflow, analyzer)
    return findings
