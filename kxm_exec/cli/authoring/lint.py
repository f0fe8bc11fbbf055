"""The handler of `kxm lint`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kxm_compile.base.formatting import format_count
from kxm_compile.diagnostics.diagnostic import Report
from kxm_exec.cli.framework.diagnostic_output import allow_empty_commit, print_report
from kxm_exec.cli.framework.json_arguments import parse_json_object
from kxm_exec.cli.framework.options import enable_json_output, is_dry_run, is_json_output
from kxm_exec.cli.framework.report_cache import get_report
from kxm_exec.cli.framework.source_selection import select_sources

if TYPE_CHECKING:
    from kxm_compile.base.result_cache import ResultCache
    from kxm_compile.lint.linter import Linter


def lint_definitions(
    paths: tuple[str, ...],
    staged: bool,
    file: str | None,
    check_secrets: bool | None,
    output_format: str,
    no_cache: bool,
    select: list[str],
    ignore: list[str],
    fail_on: str,
    payload_file: str | None,
    show_notes: bool,
    fix: bool,
    diff: bool,
    unsafe_fixes: bool,
    add_ignores: bool,
    summary_file: str | None,
) -> None:
    """Apply the requested edits and print the findings. Exits 1 if one reaches `fail_on`."""
    if unsafe_fixes and not (fix or diff):
        raise click.UsageError("--unsafe-fixes requires --fix or --diff.")
    if add_ignores and diff:
        raise click.UsageError("--diff shows only fixes; use --add-ignores --dry-run.")
    if output_format == "json":
        enable_json_output()
    # Resolved first, because `--staged` changes the working directory.
    payload = _read_payload(payload_file) if payload_file else None
    summary_path = Path(summary_file).absolute() if summary_file else None
    selection = select_sources(paths, file, check_secrets, staged=staged)
    _, sources, environment, export = selection
    show_notes = show_notes or bool(select)
    locate_notes = show_notes or output_format != "text" or is_json_output() or bool(summary_file)

    def create_linter() -> Linter:
        from kxm_compile.lint.linter import Linter

        return Linter(select=select, ignore=ignore, payload=payload, locate_notes=locate_notes)

    def build_report(cache: ResultCache | None) -> Report:
        return create_linter().lint_sources(sources, environment, cache)

    edit_messages: list[str] = []
    fields: dict[str, Any] = {}
    with allow_empty_commit(staged, output_format):
        if fix or diff or add_ignores:
            from kxm_exec.cli.authoring.lint_edits import LintEditor

            editor = LintEditor(is_preview=diff or is_dry_run(), export=export)
            if fix or diff:
                editor.apply_fixes(create_linter(), sources, unsafe=unsafe_fixes)
            if add_ignores:
                editor.add_ignores(create_linter(), sources)
            if editor.is_preview:
                editor.exit_with_preview()
            edit_messages, fields = editor.messages, editor.result_fields
        # Findings can quote the payload, which may be confidential.
        no_cache = no_cache or payload is not None
        options = "lint", select, ignore, locate_notes
        report = get_report(selection, options, build_report, no_cache=no_cache)
    severities = ("error", "warning") if fail_on == "warning" else ("error",)
    failures = [
        diagnostic for diagnostic in report.diagnostics if diagnostic.severity in severities
    ]
    if failures:
        fields["error"] = failures[0].code
    if summary_path and not is_dry_run():
        _append_markdown_summary(summary_path, report)
    summary = "\n".join([*edit_messages, _format_summary(report)])
    print_report(report, output_format, summary, not failures, show_notes=show_notes, **fields)


def _format_summary(report: Report) -> str:
    counts = []
    for severity in ("error", "warning", "note"):
        if count := report.count(severity):
            counts.append(format_count(count, severity))
    workflow_count = format_count(len(report.workflows), "workflow")
    clauses = [f"linted {workflow_count}: {', '.join(counts) or 'clean'}"]
    for fix_kind, flags in (("safe", "--fix"), ("unsafe", "--fix --unsafe-fixes")):
        if count := sum(diagnostic.fix == fix_kind for diagnostic in report.diagnostics):
            clauses.append(f"`{flags}` repairs {count}")
    return "; ".join(clauses)


def _append_markdown_summary(path: Path, report: Report) -> None:
    from kxm_compile.reporting.markdown import render_markdown

    with path.open("a", encoding="utf-8") as file:
        file.write(render_markdown(report, _format_summary(report)))


def _read_payload(file_name: str) -> dict[str, Any]:
    # The `@` prefix is accepted for consistency with `kxm workflow start --payload`.
    return parse_json_object(f"@{file_name.removeprefix('@')}", "--payload")
