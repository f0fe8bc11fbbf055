"""Runs test files."""

from __future__ import annotations

import os
from functools import partial
from pathlib import Path

from kxm_compile.analysis import SearchLimitError
from kxm_compile.analysis.budgets import BudgetAnalyzer
from kxm_compile.base.errors import UsageError
from kxm_compile.diagnostics.diagnostic import Diagnostic, sort_diagnostics
from kxm_compile.diagnostics.document import Document, Location
from kxm_compile.diagnostics.errors import LoadError
from kxm_compile.model.workflow import Workflow
from kxm_compile.parsing.excerpts import resolve_source_range
from kxm_compile.parsing.locations import resolve_finding
from kxm_compile.pipeline.validation import Paths
from kxm_compile.testing import assertions, cases, files
from kxm_compile.testing.errors import InvalidTestError
from kxm_compile.testing.results import (
    TransitionCoverage,
    UncoveredTransition,
    VerdictStatus,
    WorkflowTestReport,
    WorkflowTestVerdict,
)


def run_tests(paths: Paths) -> WorkflowTestReport:
    """Run the test files in `paths`, searching directories recursively, and return the report.

    Raises `UsageError` if there is no test file.
    """
    test_files = files.read_test_files([paths] if isinstance(paths, str | os.PathLike) else paths)
    if not test_files:
        message = f"no test files found; create a file with `schema: {files.TEST_SCHEMA_ID}`"
        raise UsageError("tests_required", f"{message}, as in `.kxm/tests/default.yaml`")
    runner = _TestFileRunner()
    for path, (document, findings) in test_files.items():
        runner.diagnostics += map(resolve_finding, findings)
        if not findings:
            runner.run_file(path, document)
    coverage = tuple(tester.compute_coverage() for tester in runner.testers.values())
    return WorkflowTestReport(
        tuple(runner.verdicts), coverage, sort_diagnostics(runner.diagnostics)
    )


class _TestFileRunner:
    def __init__(self) -> None:
        self.verdicts: list[WorkflowTestVerdict] = []
        self.diagnostics: list[Diagnostic] = []
        self.testers: dict[tuple[str, str], _WorkflowTester] = {}
        self._loader = files.WorkflowLoader()

    def run_file(self, path: Path, document: Document) -> None:
        try:
            workflow = self._loader.load_workflow(path, document)
            if not (document.get("cases") or document.get("always")):
                message, hint = "this file has no tests", "add `cases` or `always`"
                raise InvalidTestError("test_file_empty", message, document.locate_value(), hint)
        except InvalidTestError as error:
            self.diagnostics.append(resolve_finding(error.finding))
            return
        except LoadError as error:
            self.diagnostics += [
                diagnostic for diagnostic in error.diagnostics if diagnostic.severity == "error"
            ]
            return
        key = workflow.document.name, workflow.graph.id
        tester = self.testers.setdefault(key, _WorkflowTester(workflow))
        for section, run_test in (("cases", tester.run_case), ("always", tester.check_assertion)):
            for index in range(len(document.get(section) or ())):
                try:
                    self.verdicts.append(run_test(document.locate_value(section, index)))
                except InvalidTestError as error:
                    self.diagnostics.append(resolve_finding(error.finding))


class _WorkflowTester:
    """Runs the tests of one workflow, and records the edges that its cases take."""

    def __init__(self, workflow: Workflow) -> None:
        self._workflow = workflow
        self._graph = workflow.graph
        self._taken_edges: set[int] = set()

    def run_case(self, location: Location) -> WorkflowTestVerdict:
        case = location.document.get(*location.key_path)
        run = cases.simulate_case(self._graph, case, location)
        self._taken_edges.update(update.edge.index for update in run.updates if update.edge)
        trace = case.get("trace", "")
        name = case.get("name") or trace.strip() or "every step passes"
        differences = "\n".join(cases.list_differences(self._graph, case, run))
        status: VerdictStatus = "failed" if differences else "passed"
        return WorkflowTestVerdict(
            "case", name, *self._get_origin(location), status, differences, trace
        )

    def check_assertion(self, location: Location) -> WorkflowTestVerdict:
        text = location.document.get(*location.key_path)
        build_verdict = partial(WorkflowTestVerdict, "assertion", text, *self._get_origin(location))
        try:
            # A new analyzer has its own work limit, so verdicts do not depend on each other.
            counterexample = assertions.find_counterexample(
                BudgetAnalyzer(self._graph), text, location
            )
        except SearchLimitError:
            return build_verdict(
                "undecided", "the search limit was reached before a proof or a counterexample"
            )
        if counterexample:
            return build_verdict("failed", counterexample.message, counterexample.run.trace)
        return build_verdict("passed")

    def compute_coverage(self) -> TransitionCoverage:
        uncovered, impossible = [], []
        analyzer = BudgetAnalyzer(self._graph)
        for edge in self._graph.edges:
            if edge.index in self._taken_edges:
                continue
            try:
                if run := analyzer.find_run_taking_edge(edge):
                    uncovered.append(UncoveredTransition(edge.source, edge.outcome, run.trace))
                else:
                    impossible.append((edge.source, edge.outcome))
            except SearchLimitError:
                uncovered.append(UncoveredTransition(edge.source, edge.outcome, None))
        file = self._workflow.document.name
        return TransitionCoverage(
            self._graph.id, file, len(self._taken_edges), tuple(uncovered), tuple(impossible)
        )

    def _get_origin(self, location: Location) -> tuple[str, int, str]:
        return location.document.name, resolve_source_range(location).line, self._graph.id
