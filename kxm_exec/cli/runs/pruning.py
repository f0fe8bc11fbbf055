"""The handler of `kxm runs prune`."""

from __future__ import annotations

import re
from datetime import timedelta

from kxm_compile.base.errors import UsageError
from kxm_compile.base.formatting import format_count
from kxm_compile.base.terminal import escape_line
from kxm_exec.cli.framework.options import is_dry_run
from kxm_exec.cli.framework.output import print_result
from kxm_exec.runtime import Runtime

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def prune_runs(older_than: str) -> None:
    """Remove old runs, and print what was kept. Raises `UsageError` for an invalid age."""
    dry_run = is_dry_run()
    result = Runtime(read_only=dry_run).prune(_parse_age(older_than), dry_run=dry_run)
    verb = "would remove" if dry_run else "removed"
    lines = [f"{verb} {format_count(len(result.removed), 'run')}"]
    if dry_run:
        lines += (f"  {run_id}" for run_id in result.removed)
    lines += (f"kept the branch {branch}: unmerged or in use" for branch in result.kept_branches)
    lines += (f"kept {run_id}: {reason}" for run_id, reason in result.kept.items())
    print_result("\n".join(map(escape_line, lines)), dryRun=dry_run, **result.to_json())


def _parse_age(text: str) -> timedelta:
    match = re.fullmatch(r"([0-9]{1,7})([smhdw])", text)
    if not match:
        expected = "an integer and a unit (s, m, h, d or w), such as 30d"
        raise UsageError("usage_error", f"invalid --older-than `{text}`; expected {expected}")
    return timedelta(**{_UNITS[match[2]]: int(match[1])})
