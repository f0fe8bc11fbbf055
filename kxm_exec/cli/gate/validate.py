"""The handler of `kxm gate validate`."""

from __future__ import annotations

from typing import Any

from kxm_compile.base.formatting import format_count
from kxm_compile.base.result_cache import ResultCache
from kxm_compile.diagnostics.diagnostic import Report
from kxm_compile.pipeline.sources import FileSource, InlineSource
from kxm_exec.cli.framework.diagnostic_output import allow_empty_commit, print_report
from kxm_exec.cli.framework.options import enable_json_output
from kxm_exec.cli.framework.report_cache import get_report
from kxm_exec.cli.framework.source_selection import select_sources


def validate_definitions(
    paths: tuple[str, ...],
    staged: bool,
    file: str | None,
    check_secrets: bool | None,
    output_format: str,
    no_cache: bool,
) -> None:
    """Print the load diagnostics of the selected definitions, and exit 1 if any is an error."""
    if output_format == "json":
        enable_json_output()
    selection = select_sources(paths, file, check_secrets, staged=staged)
    _, sources, environment, export = selection

    def build_report(cache: ResultCache | None) -> Report:
        from kxm_compile.pipeline.validation import validate_sources

        return validate_sources(sources, environment, cache)

    with allow_empty_commit(staged, output_format):
        report = get_report(selection, "validate", build_report, no_cache=no_cache)
    source_kind = "inline" if isinstance(sources[0], InlineSource) else "file"
    fields: dict[str, Any] = {"source": source_kind}
    if file:
        fields["file"] = file
    elif len(sources) == 1 and isinstance(sources[0], FileSource):
        path = str(sources[0].path)
        if export:
            path = path.replace(str(export.directory), str(export.working_tree), 1)
        fields["file"] = path
    warning_count = report.count("warning")
    if report.ok:
        summary = f"validated {len(report.workflows)} workflow(s) from {source_kind}"
        if warning_count:
            summary += f" with {warning_count} warning(s)"
    else:
        errors = [diagnostic for diagnostic in report.diagnostics if diagnostic.severity == "error"]
        fields["error"] = errors[0].code
        summary = f"found {format_count(len(errors), 'error')}"
        if warning_count:
            summary += f" and {format_count(warning_count, 'warning')}"
        summary += f"; `kxm explain {errors[0].code}` says more"
    print_report(report, output_format, summary, report.ok, **fields)
