"""Prints the error that terminates a command, and exits."""

from __future__ import annotations

import io
import sys
from itertools import pairwise
from typing import NoReturn

import click

from kxm_compile.base.errors import KxmError, UsageError
from kxm_compile.base.terminal import escape_controls
from kxm_compile.diagnostics.errors import LoadError
from kxm_compile.reporting.text import render_diagnostics
from kxm_exec.cli.framework.options import is_json_output
from kxm_exec.cli.framework.output import (
    ExitCode,
    is_color_enabled,
    print_json_result,
    print_result,
)


def exit_with_error(error: KxmError | OSError) -> NoReturn:
    """Print a handler's `error`, and exit 2 for a `UsageError` or 1 for any other."""
    if isinstance(error, OSError):
        prefix = f"{error.filename}: " if error.filename else ""
        error = KxmError("io_error", f"{prefix}{error.strerror or error}")
    if is_json_output():
        fields = {"error": error.code, "detail": str(error), **error.details}
        if isinstance(error, LoadError):
            fields["diagnostics"] = [diagnostic.to_json() for diagnostic in error.diagnostics]
        print_result(str(error), ok=False, **fields)
    elif isinstance(error, LoadError):
        text = render_diagnostics(error.diagnostics, color=is_color_enabled(sys.stderr))
        click.echo(text, err=True)
    else:
        click.echo(f"error[{error.code}]: {escape_controls(str(error))}", err=True)
    sys.exit(ExitCode.USAGE if isinstance(error, UsageError) else ExitCode.FAILED)


def exit_with_click_error(error: click.ClickException) -> NoReturn:
    """Print an argument error, and exit with its exit code."""
    # Parsing may have stopped before `--json`, so the context cannot be used to detect it.
    if _has_json_option(sys.argv):
        context = error.ctx if isinstance(error, click.UsageError) else None
        message = error.format_message()
        print_json_result(context, False, message, {"error": "usage_error", "detail": message})
    else:
        usage = io.StringIO()
        error.show(usage)
        click.echo(escape_controls(usage.getvalue()), nl=False, err=True)
    sys.exit(error.exit_code)


def _has_json_option(arguments: list[str]) -> bool:
    return (
        "--json" in arguments
        or "--format=json" in arguments
        or ("--format", "json") in pairwise(arguments)
    )
