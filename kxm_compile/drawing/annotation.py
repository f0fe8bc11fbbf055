"""Builds a workflow's diagram with its lint warnings."""

from __future__ import annotations

from kxm_compile.diagnostics.diagnostic import Diagnostic
from kxm_compile.drawing.diagram import Diagram, build_diagram, simulate_history
from kxm_compile.model.workflow import Workflow
from kxm_compile.parsing.locations import resolve_finding


def build_annotated_diagram(workflow: Workflow, trace: str | None, with_findings: bool) -> Diagram:
    """Return the diagram of `workflow`. Raises `UsageError` for an invalid `trace`."""
    findings = collect_lint_warnings(workflow) if with_findings else []
    return build_diagram(workflow.graph, findings, simulate_history(workflow.graph, trace))


def collect_lint_warnings(workflow: Workflow) -> list[Diagnostic]:
    """Return the warnings that a diagram of `workflow` shows."""
    from kxm_compile.lint.linter import Linter
    from kxm_compile.pipeline.compiler import CompilationUnit
    from kxm_compile.rules import check_workflow

    unit = CompilationUnit([workflow.document], check_workflow(workflow), [workflow])
    # A finding with an explicit span refers to a comment, which a diagram does not show.
    return [
        resolve_finding(finding)
        for finding in Linter().lint_unit(unit).findings
        if finding.severity == "warning" and not finding.location.span
    ]
