"""The options of the commands that read the statistics of stored runs."""

from __future__ import annotations

import re
from datetime import datetime

import click

from kxm_exec.base.clock import now_ms
from kxm_exec.cli.framework.options import combine_options, require_utf8

_UNIT_MS = {"m": 60_000, "h": 3_600_000, "d": 86_400_000, "w": 604_800_000}


def _parse_time(
    _context: click.Context, _parameter: click.Parameter, text: str | None
) -> int | None:
    if text is None:
        return None
    if match := re.fullmatch(r"(\d{1,6})([mhdw])", text):
        return now_ms() - int(match[1]) * _UNIT_MS[match[2]]
    try:
        return round(datetime.fromisoformat(text).timestamp() * 1000)
    except (ValueError, OverflowError, OSError):
        expected = "an age such as 12h, 30d or 4w, or a date such as 2027-01-31"
        raise click.BadParameter(f"invalid time {text!r}; expected {expected}.") from None


period_options = combine_options(
    click.option(
        "--since",
        "since_ms",
        metavar="TIME",
        callback=_parse_time,
        help="Count only runs that ended at or after TIME: an age such as 30d, or an ISO date.",
    ),
    click.option(
        "--until",
        "until_ms",
        metavar="TIME",
        callback=_parse_time,
        help="Count only runs that ended before TIME.",
    ),
)

statistics_options = combine_options(
    click.argument("workflow_id", metavar="[WORKFLOW]", required=False, callback=require_utf8),
    period_options,
    click.option("--csv", "is_csv", is_flag=True, help="Print CSV, with one value in each row."),
)
