"""The handler of `kxm doctor`."""

from __future__ import annotations

import sys

from kxm_compile.base.formatting import format_count
from kxm_compile.base.terminal import escape_controls
from kxm_exec.cli.framework.output import ExitCode, print_result
from kxm_exec.runtime.api.health_checks import CheckResult, run_health_checks

_STATUS_WIDTH = len("warning")


def print_checks(workflow_name: str | None) -> None:
    """Print the result of each check, and exit with `FAILED` if any is an error."""
    results = run_health_checks(workflow_name)
    error_count = sum(result.status == "error" for result in results)
    warning_count = sum(result.status == "warning" for result in results)
    summary = f"{format_count(error_count, 'error')}, {format_count(warning_count, 'warning')}"
    print_result(
        "\n".join([*map(_format_check, results), summary]),
        ok=not error_count,
        checks=[result.to_json() for result in results],
    )
    if error_count:
        sys.exit(ExitCode.FAILED)


def _format_check(result: CheckResult) -> str:
    line = escape_controls(f"{result.status:<{_STATUS_WIDTH}}  {result.subject}: {result.message}")
    return line.replace("\n", "\n" + " " * (_STATUS_WIDTH + 4))
