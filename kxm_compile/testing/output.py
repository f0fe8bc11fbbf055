"""Renders test results as terminal text and as JUnit XML."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from itertools import groupby
from operator import attrgetter
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from kxm_compile.base.formatting import format_count
from kxm_compile.base.terminal import escape_controls, escape_line
from kxm_compile.reporting.text import render_diagnostics
from kxm_compile.testing.results import TransitionCoverage, WorkflowTestReport, WorkflowTestVerdict

_STATUS_LABELS = {"passed": "ok", "failed": "FAILED", "undecided": "UNDECIDED"}


def render_text(report: WorkflowTestReport, *, color: bool = False) -> str:
    """Return the verdicts by file, the uncovered transitions, the errors and a summary line."""
    blocks = [
        [file, *(line for verdict in verdicts for line in _format_verdict(verdict))]
        for file, verdicts in groupby(report.verdicts, attrgetter("file"))
    ]
    blocks += [
        list(_format_coverage(coverage)) for coverage in report.coverage if coverage.uncovered
    ]
    parts = ["\n".join(map(escape_line, block)) for block in blocks]
    summary = f"{report.passed} passed, {report.failed} failed"
    if report.diagnostics:
        parts.append(render_diagnostics(report.diagnostics, color=color))
        summary += f", {format_count(len(report.diagnostics), 'error')}"
    return "\n\n".join([*parts, summary])


def _format_verdict(verdict: WorkflowTestVerdict) -> Iterator[str]:
    name = f"always {verdict.name}" if verdict.kind == "assertion" else verdict.name
    heading = f"  {_STATUS_LABELS[verdict.status]:<6}  {name}"
    if verdict.ok:
        yield heading
    else:
        yield f"{heading} (line {verdict.line})"
        yield from (f"{'':10}{line}" for line in _format_failure(verdict))


def _format_failure(verdict: WorkflowTestVerdict) -> Iterator[str]:
    yield from verdict.message.split("\n")
    if verdict.trace is not None:
        yield _format_trace_argument(verdict.trace)


def _format_coverage(coverage: TransitionCoverage) -> Iterator[str]:
    total = format_count(coverage.taken_count + len(coverage.uncovered), "possible transition")
    yield f"Cases take {coverage.taken_count} of {total} in `{coverage.workflow}`. Not taken:"
    names = [f"{step}:{outcome}" for step, outcome, _ in coverage.uncovered]
    width = max(map(len, names))
    for name, (_, _, trace) in zip(names, coverage.uncovered, strict=True):
        detail = "found no trace" if trace is None else _format_trace_argument(trace)
        yield f"  {name:<{width}}  {detail}"


def _format_trace_argument(trace: str) -> str:
    return f"trace: {shlex.quote(trace)}"


def render_junit(report: WorkflowTestReport) -> bytes:
    """Return JUnit XML with one suite per file. Each diagnostic is a test case with an error."""
    root = Element("testsuites", name="kxm test")
    suites: dict[str, Element] = {}

    def add_case(name: str, file: str, line: int) -> Element:
        if file not in suites:
            suites[file] = SubElement(root, "testsuite", name=_escape_invalid_xml(file))
        attributes = {
            "classname": _escape_invalid_xml(file),
            "file": _escape_invalid_xml(file),
            "line": str(line),
        }
        return SubElement(
            suites[file], "testcase", {"name": _escape_invalid_xml(name), **attributes}
        )

    for verdict in report.verdicts:
        case = add_case(verdict.name, verdict.file, verdict.line)
        if not verdict.ok:
            failure = SubElement(
                case, "failure", message=_escape_invalid_xml(verdict.message), type=verdict.status
            )
            failure.text = _escape_invalid_xml("\n".join(_format_failure(verdict)))
    for diagnostic in report.diagnostics:
        case = add_case(
            f"{diagnostic.code} at line {diagnostic.line}", diagnostic.file, diagnostic.line
        )
        error = SubElement(
            case, "error", message=_escape_invalid_xml(diagnostic.message), type=diagnostic.code
        )
        error.text = _escape_invalid_xml(diagnostic.format_explanation())
    for group in (root, *suites.values()):
        for total, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error")):
            group.set(total, str(len(list(group.iter(tag)))))
    indent(root)
    xml: bytes = tostring(root, encoding="utf-8", xml_declaration=True)
    return xml + b"\n"


def _escape_invalid_xml(text: str) -> str:
    """Escape control characters, U+FFFE and U+FFFF, which XML cannot represent."""
    return escape_controls(text).replace("\ufffe", "\\ufffe").replace("\uffff", "\\uffff")
