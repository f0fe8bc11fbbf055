"""Prints a report of diagnostics in the format that `--format` selects."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from kxm_compile.base.terminal import escape_ci_commands
from kxm_compile.diagnostics.diagnostic import Report
from kxm_compile.pipeline.sources import NoDefinitionsError
from kxm_compile.reporting.text import render_diagnostics
from kxm_exec.cli.framework.options import is_json_output
from kxm_exec.cli.framework.output import ExitCode, is_color_enabled, print_result


@contextmanager
def allow_empty_commit(staged: bool, output_format: str) -> Iterator[None]:
    """Exit 0 if `staged` and there is no definition, as in a commit that deletes the last one."""
    try:
        yield
    except NoDefinitionsError:
        if not staged:
            raise
        print_report(Report(), output_format, "the index contains no definition", ok=True)
        sys.exit(ExitCode.OK)


def print_report(
    report: Report,
    output_format: str,
    summary: str,
    ok: bool,
    *,
    show_notes: bool = True,
    **fields: Any,
) -> None:
    """Print the diagnostics and `summary`, and exit 1 unless `ok`.

    `show_notes` applies only to the text format.
    """
    diagnostics = report.diagnostics
    if is_json_output():
        warnings = [diagnostic for diagnostic in diagnostics if diagnostic.severity == "warning"]
        print_result(
            summary,
            ok=ok,
            **fields,
            workflows=[workflow.to_json() for workflow in report.workflows],
            warnings=[warning.message for warning in warnings],
            diagnostics=[diagnostic.to_json() for diagnostic in diagnostics],
        )
    elif output_format == "sarif":
        from kxm_compile.reporting.sarif import build_sarif_log

        click.echo(escape_ci_commands(json.dumps(build_sarif_log(diagnostics), indent=2)))
    elif output_format == "github":
        from kxm_compile.reporting.github import render_github

        click.echo(f"{render_github(diagnostics)}\n{escape_ci_commands(summary)}".lstrip())
    else:
        if not show_notes and report.count("note"):
            diagnostics = tuple(item for item in diagnostics if item.severity != "note")
            summary += "; `--show-notes` prints the notes"
        text = render_diagnostics(diagnostics, color=is_color_enabled(sys.stdout))
        click.echo(f"{text}\n\n{escape_ci_commands(summary)}".lstrip())
    if not ok:
        sys.exit(ExitCode.FAILED)
