"""The handlers of `kxm runs diff` and `kxm runs apply`."""

from __future__ import annotations

import os
import sys
from typing import Any

import click

from kxm_compile.base.formatting import format_count
from kxm_compile.base.terminal import escape_line
from kxm_exec.cli.framework.options import is_json_output
from kxm_exec.cli.framework.output import print_result
from kxm_exec.cli.runs.formatting import format_file_changes, format_patch
from kxm_exec.cli.runs.mutation import open_run, print_run_result
from kxm_exec.queries.runtime_diffs import get_run_diff
from kxm_exec.runtime import Run, Runtime


def print_run_diff(run_id: str, step: str | None, stat: bool) -> None:
    """Print the run's patch or its statistics. Raises the errors of `get_run_diff`."""
    run = Runtime(read_only=True).open(run_id, adopt=False)
    diff = get_run_diff(run, step)
    if stat or is_json_output():
        files = diff.list_files()
        fields: dict[str, Any] = {"files": [file.to_json() for file in files]}
        if not stat:
            fields |= {"patch": diff.read_patch(binary=True), "masked": diff.is_masked}
        print_result(format_file_changes(files), run={"id": run.id, "status": run.status}, **fields)
    elif sys.stdout.isatty():
        click.echo(format_patch(diff.read_patch()))
    else:
        # The exact bytes, so that `git apply` accepts them.
        sys.stdout.buffer.write(os.fsencode(diff.read_patch(binary=True)))
        sys.stdout.buffer.flush()
        if diff.is_masked:
            click.echo("warning: a secret is masked in this patch; use `kxm runs apply`", err=True)


def apply_run_changes(run_id: str) -> None:
    """Merge the run's changes into this checkout. Raises the errors of `Run.apply`."""
    run = open_run(run_id)
    paths = run.apply()
    print_run_result(run, format_applied_paths(run, paths), applied=paths)


def format_applied_paths(run: Run, paths: list[str]) -> str:
    """Return the report of `Run.apply`."""
    if not paths:
        return "nothing to apply: the working tree has all of the run's changes"
    verb = "would apply" if run.is_dry_run else "applied"
    lines = [f"{verb} {format_count(len(paths), 'file')} to the working tree, uncommitted:"]
    lines += (f"  {escape_line(path)}" for path in paths)
    if run.status != "completed":
        lines.append(f"note: the run's status is {run.status}, so these changes may be unverified")
    return "\n".join(lines)
