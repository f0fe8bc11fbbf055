"""Formats statistics as CSV in long form, with one value in each row."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from kxm_compile.base.terminal import escape_line
from kxm_exec.queries.statistics_models import WorkflowStatistics

COLUMNS = (
    *("workflow", "scope", "date", "step", "route", "attempt", "outcome"),
    *("status", "reason", "limit", "limitValue", "currency", "metric", "value"),
)
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")

_Row = dict[str, Any]


def format_csv(workflows: Iterable[WorkflowStatistics]) -> str:
    """Return the CSV of `workflows`. A spreadsheet reads none of its cells as a formula."""
    output = io.StringIO()
    # Quoting all text keeps it in one cell where a spreadsheet splits on semicolons.
    writer = csv.DictWriter(output, COLUMNS, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writeheader()
    for workflow in workflows:
        for row in _list_rows(workflow.to_json()):
            row |= {"workflow": workflow.workflow_id, "currency": workflow.currency}
            writer.writerow({column: _escape_cell(value) for column, value in row.items()})
    return output.getvalue()


def _escape_cell(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = escape_line(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_PREFIXES) else text


def _list_rows(workflow: Mapping[str, Any]) -> Iterator[_Row]:
    yield from _list_metrics(workflow, scope="workflow")
    for ending in workflow["endings"]:
        labels = {key: ending[key] for key in ("status", "reason", "step")}
        yield from _list_metrics(ending, scope="ending", **labels)
    for limit in workflow["limits"]:
        labels = {"limit": limit["kind"], "step": limit["step"], "outcome": limit["outcome"]}
        runs = {"runs": limit["runs"]}
        yield from _list_metrics(runs, scope="limit", limitValue=limit["value"], **labels)
    for step in workflow["steps"]:
        yield from _list_metrics(step, scope="step", step=step["step"])
        for entry in step["outcomesByAttempt"]:
            for outcome, count in entry["outcomes"].items():
                labels = {"step": step["step"], "attempt": entry["attempt"], "outcome": outcome}
                yield from _list_metrics({"attempts": count}, scope="outcome", **labels)
        for route in step["routes"]:
            yield from _list_metrics(route, scope="route", step=step["step"], route=route["route"])
    for day in workflow["days"]:
        yield from _list_metrics(day, scope="day", date=day["date"])


def _list_metrics(fields: Mapping[str, Any], **labels: object) -> Iterator[_Row]:
    """Yield a row for each number in `fields`. A nested one is named like `cost.p90`."""
    for name, value in fields.items():
        if isinstance(value, dict):
            nested_fields = {f"{name}.{key}": number for key, number in value.items()}
            yield from _list_metrics(nested_fields, **labels)
        elif isinstance(value, int | float):
            yield {**labels, "metric": name, "value": value}
