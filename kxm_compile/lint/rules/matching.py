"""Reports events and filters that match other deliveries than their author expects."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator

from kxm_compile.diagnostics.findings import Finding, build_warning
from kxm_compile.model.workflow import PayloadFilter, Workflow

_SEPARATOR = r"[,;|\r\n]|\s(?i:or)\s"
# A single generic event name may contain these, as GitLab's `Push Hook` does.
_AMBIGUOUS_SEPARATOR = r"\s(?i:and)\s|[\s/+&]"
_GITHUB_ACTION = r"([a-z_]+)[.:/](opened|[a-z_]+ed|synchronize|ready_for_review)"
_FILTER_PATTERN = r"[^|]*\w\|\|?\w.*|(?:.*[/.-])?\*|\^.*\$"


def check_event(workflow: Workflow) -> Iterator[Finding]:
    """Yield a warning for each `event` that no delivery's event can equal."""
    webhook, document = workflow.webhook, workflow.document
    assert webhook
    for trigger in webhook.triggers:
        key_path = (*trigger.key_path, "event")
        raw = document.get(*key_path)
        for event in trigger.events:
            if hint := _get_event_hint(event, webhook.source):
                index = (raw.index(event),) if isinstance(raw, list) else ()
                yield build_warning(
                    "event_unmatchable",
                    f"`event` is compared exactly, so `{event}` matches no delivery",
                    document.locate_value(*key_path, *index),
                    help=hint,
                )


def _get_event_hint(event: str, source: str) -> str | None:
    """Return a hint with the valid spelling, or None if `event` can match."""
    if "*" in event:
        return "list the events, or omit `event` to accept all events"
    if source == "github" and (match := re.fullmatch(_GITHUB_ACTION, event)):
        action_filter = f'{{"path": "action", "equals": "{match[2]}"}}'
        return f'write `"event": "{match[1]}"` and `"filter": {action_filter}`'
    separator = _SEPARATOR
    if source != "generic" or (event.islower() and "_" in event and " " in event):
        separator += f"|{_AMBIGUOUS_SEPARATOR}"
    parts = (part.strip(" \t[]\"'") for part in re.split(separator, event))
    events = [part for part in parts if part]
    if len(events) > 1:
        return f'write `"event": {json.dumps(events, ensure_ascii=False)}`'
    if not events:
        return "omit `event` to accept all events"
    expected = events[0].lower().replace("-", "_") if source == "github" else events[0]
    return None if expected == event else f'write `"event": "{expected}"`'


def check_filter(workflow: Workflow) -> Iterator[Finding]:
    """Yield a warning for each list or pattern in `equals`, and for a Jira status test."""
    yield from _check_jira_transition(workflow)
    for condition in list_conditions(workflow):
        if condition.operator != "equals":
            continue
        (value,) = condition.values
        # Elsewhere a comma may be intentional: an array is compared as its items joined by commas.
        is_action_list = condition.path == "action" and "," in value
        if is_action_list or re.fullmatch(_FILTER_PATTERN, value):
            yield build_warning(
                "filter_unmatchable",
                f"`equals` is compared exactly, so `{value}` is not a list or a pattern",
                workflow.document.locate_value(*condition.key_path, "equals"),
                help="list the values under `in`",
            )


def _check_jira_transition(workflow: Workflow) -> Iterator[Finding]:
    """Yield a warning if every edit of a Jira issue in some status starts a run."""
    assert workflow.webhook
    trigger = workflow.webhook.start_on
    is_update_accepted = not trigger.events or "jira:issue_updated" in trigger.events
    if workflow.webhook.source != "jira" or not trigger.filter or not is_update_accepted:
        return
    conditions = list(trigger.filter.walk())
    if any(condition.path.startswith(("changelog", "transition")) for condition in conditions):
        return
    for condition in conditions:
        if condition.path.startswith("issue.fields.status.") and condition.values:
            tests = [
                {"path": "field", "equals": "status"},
                {"path": "toString", "equals": condition.values[0]},
            ]
            transition = {"path": "changelog.items", "some": {"all": tests}}
            yield build_warning(
                "status_without_transition",
                "the filter tests the issue's status and not the transition to it, "
                "so every edit of an issue in that status matches",
                workflow.document.locate_value(*condition.key_path, "path"),
                help=f"test the transition: `{json.dumps(transition, ensure_ascii=False)}`",
            )
            return


def list_conditions(workflow: Workflow) -> list[PayloadFilter]:
    """Return every node of the start filter and of the `cancelOn` filter."""
    assert workflow.webhook
    filters = [trigger.filter for trigger in workflow.webhook.triggers if trigger.filter]
    return [condition for root in filters for condition in root.walk()]
