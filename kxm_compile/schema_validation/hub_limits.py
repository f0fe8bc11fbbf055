"""Limits on a whole hub file, for the parts that are slow to load."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from kxm_compile.diagnostics.document import Document
from kxm_compile.diagnostics.findings import Finding, build_error

MAX_CRON_EXPRESSIONS = 250
MAX_FILTER_CONDITIONS = 50_000


def check_file_limits(document: Document) -> Iterator[Finding]:
    """Yield an error at the root for each limit that the list `document.data` exceeds."""
    definitions = [definition for definition in document.data if isinstance(definition, dict)]
    schedules = _list_objects(definitions, "schedule")
    if len({str(schedule.get("cron")) for schedule in schedules}) > MAX_CRON_EXPRESSIONS:
        message = f"the file has over {MAX_CRON_EXPRESSIONS} distinct `cron` expressions"
        hint = "use the same expression for several definitions"
        yield build_error("schedule_invalid", message, document.locate_value(), help=hint)
    if _count_conditions(definitions) > MAX_FILTER_CONDITIONS:
        message = f"the file's filters have over {MAX_FILTER_CONDITIONS:,} conditions"
        hint = "list the accepted values of one path under `in`"
        yield build_error("filter_invalid", message, document.locate_value(), help=hint)


def _count_conditions(definitions: list[dict[str, Any]]) -> int:
    """Return the number of filter objects. The count stops soon after the limit."""
    conditions = _list_objects([*definitions, *_list_objects(definitions, "cancelOn")], "filter")
    condition_count = 0
    while conditions and condition_count <= MAX_FILTER_CONDITIONS:
        condition_count += len(conditions)
        conditions = _list_objects(conditions, "all", "any", "not", "some")
    return condition_count


def _list_objects(parents: list[dict[str, Any]], *keys: str) -> list[dict[str, Any]]:
    """Return the objects that `parents` have at `keys`, directly or in an array."""
    values = []
    for key in keys:
        for value in (parent[key] for parent in parents if key in parent):
            values += value if isinstance(value, list) else [value]
    return [value for value in values if isinstance(value, dict)]
