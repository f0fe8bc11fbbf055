"""Checks the filters, the subject settings and the schedule of a hub definition."""

from __future__ import annotations

from collections.abc import Container, Iterator

from kxm_compile.base.formatting import find_closest_match, format_list
from kxm_compile.diagnostics.document import Document
from kxm_compile.diagnostics.findings import Finding, build_error
from kxm_compile.model.workflow import FILTER_OPERATORS, PayloadFilter, Schedule, Workflow


def check_triggers(workflow: Workflow) -> Iterator[Finding]:
    """Yield an error for each trigger setting that the hub could not carry out."""
    webhook, document, key_path = workflow.webhook, workflow.document, workflow.graph.key_path
    if webhook is None:
        return
    for trigger in webhook.triggers:
        if trigger.filter:
            yield from _check_filter(document, trigger.filter)
    for field in ("onConflict", "cancelOn"):
        if document.get(*key_path, field) and not webhook.subject:
            yield build_error(
                "subject_required",
                f"`{field}` applies to the runs of one subject, but there is no `subject`",
                document.locate_key(*key_path, field),
                help='add a template such as `"subject": "{{issue.key}}"`',
            )
    if webhook.schedule:
        yield from _check_schedule(workflow, webhook.schedule)


def _check_filter(document: Document, root: PayloadFilter) -> Iterator[Finding]:
    stack = [(root, document.get(*root.key_path), False)]
    while stack:
        condition, raw, is_array_item = stack.pop()
        if error := _check_condition(document, condition, raw, is_array_item=is_array_item):
            yield error
        if condition.operands:
            argument = raw[condition.operator]
            raw_operands = argument if isinstance(argument, list) else [argument]
            is_nested = is_array_item or condition.operator == "some"
            for operand in zip(condition.operands[::-1], raw_operands[::-1], strict=True):
                stack.append((*operand, is_nested))


def _check_condition(
    document: Document, condition: PayloadFilter, raw: Container[str], *, is_array_item: bool
) -> Finding | None:
    operators = [operator for operator in FILTER_OPERATORS if operator in raw]
    message = hint = ""
    if not operators:
        message, hint = "the filter has no operator", f"add {format_list(FILTER_OPERATORS, 'or')}"
    elif len(operators) > 1:
        message = f"a filter has one operator, but this one has {format_list(operators)}"
        hint = "write one filter for each, inside `all`"
    elif condition.is_combinator and condition.path:
        message = f"`{condition.operator}` takes no `path`"
        hint = "move `path` into the nested filters"
    elif not (condition.is_combinator or condition.path or is_array_item):
        message = f"`{condition.operator}` requires a `path`"
        hint = "`path` is optional only inside `some`, where it defaults to the array item"
    if not message:
        return None
    location = document.locate_value(*condition.key_path)
    return build_error("filter_invalid", message, location, help=hint)


def _check_schedule(workflow: Workflow, schedule: Schedule) -> Iterator[Finding]:
    # Imported here, because few definitions have a schedule.
    from kxm_compile.model.schedules import describe_cron_error, get_time_zones

    document, key_path = workflow.document, (*workflow.graph.key_path, "schedule")
    if schedule.time_zone not in get_time_zones():
        suggestion = find_closest_match(schedule.time_zone, get_time_zones())
        yield build_error(
            "schedule_invalid",
            f"`{schedule.time_zone}` is not an IANA time zone",
            document.locate_value(*key_path, "timeZone"),
            help=f"did you mean `{suggestion}`?" if suggestion else "write it like `Europe/Berlin`",
        )
    elif reason := describe_cron_error(schedule.cron):
        yield build_error(
            "schedule_invalid",
            f"`{schedule.cron}` {reason}",
            document.locate_value(*key_path, "cron"),
            help="write minute, hour, day of month, month and day of week, as in `0 9 * * mon-fri`",
        )
