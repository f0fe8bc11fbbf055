"""Checks the definitions of a hub file against a sample webhook payload."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from kxm_compile.base.formatting import format_list, format_suggestion
from kxm_compile.diagnostics.findings import Finding, build_warning
from kxm_compile.lint.rules.prompts import describe_path_error
from kxm_compile.model.coordinator_prompt import MAX_PROMPT_LENGTH, CoordinatorPrompt
from kxm_compile.model.template import (
    MAX_PAYLOAD_BYTES,
    PayloadPath,
    format_filter_value,
    get_event_name,
    get_payload_value,
    parse_path,
    parse_template,
)
from kxm_compile.model.triggers import Mismatch, find_filter_mismatch, find_trigger_mismatch
from kxm_compile.model.workflow import Trigger, Webhook, Workflow

Payload = Mapping[str, Any]

MAX_DISPLAYED_CHARACTERS = 60


def check_sample_payload(workflows: Sequence[Workflow], payload: Payload) -> Iterator[Finding]:
    """Yield warnings for the definitions that `payload` triggers, or else for all of them."""
    webhooks = [(workflow, workflow.webhook) for workflow in workflows if workflow.webhook]
    body = json.dumps(payload, ensure_ascii=False, separators=(",", ":"))
    if webhooks and len(body.encode(errors="replace")) > MAX_PAYLOAD_BYTES:
        workflow = webhooks[0][0]
        yield build_warning(
            "payload_too_large",
            f"the sample starts no run: it is larger than {MAX_PAYLOAD_BYTES >> 20} MiB",
            workflow.document.locate_value(*workflow.graph.key_path, "promptTemplate"),
            help="configure the sender to include fewer fields",
        )
        return
    triggered = [
        (workflow, webhook)
        for workflow, webhook in webhooks
        if any(_is_match(webhook, trigger, payload) for trigger in webhook.triggers)
    ]
    for workflow, webhook in triggered or webhooks:
        if not (webhook.cancel_on and _is_match(webhook, webhook.cancel_on, payload)):
            yield from _check_trigger(workflow, webhook, payload)
            yield from _check_prompt_values(workflow, payload)
        yield from _check_subject_values(workflow, webhook.subject or "", payload)


def _is_match(webhook: Webhook, trigger: Trigger, payload: Payload) -> bool:
    return not find_trigger_mismatch(trigger, payload, _get_sample_event(webhook, trigger, payload))


def _get_sample_event(webhook: Webhook, trigger: Trigger, payload: Payload) -> str | None:
    # GitHub sends the event name in a header, which a sample body does not include.
    if webhook.source == "github":
        return next(iter(trigger.events), None)
    return get_event_name(payload)


def _check_trigger(workflow: Workflow, webhook: Webhook, payload: Payload) -> Iterator[Finding]:
    trigger = webhook.start_on
    event = _get_sample_event(webhook, trigger, payload)
    if trigger.events and event not in trigger.events:
        description = f"is {_format_value(event)}" if event else "is missing"
        yield build_warning(
            "payload_event_mismatch",
            f"the sample starts no run: its event {description}, "
            f"but the definition requires {format_list(trigger.events, 'or')}",
            workflow.document.locate_value(*trigger.key_path, "event"),
            help="the event is the `X-GitHub-Event` header, else `webhookEvent`, else `event`",
        )
    if trigger.filter and (mismatch := find_filter_mismatch(trigger.filter, payload)):
        yield _build_filter_warning(workflow, mismatch, payload)


def _build_filter_warning(workflow: Workflow, mismatch: Mismatch, payload: Payload) -> Finding:
    condition, path, value = mismatch
    assert condition
    requirement = {
        "exists": "a value" if condition.should_exist else "no value",
        "some": "an array with a matching item",
        "not": "that the filter under `not` does not match",
    }.get(condition.operator) or format_list(condition.values, "or")
    field: str = condition.operator
    description = f"is {_format_value(format_filter_value(value))}"
    hint = "values are compared exactly" if condition.values else ""
    if value is None:
        description, hint = "is missing", ""
        if path == condition.path:
            field, hint = "path", _get_missing_path_hint(payload, parse_path(path))
    return build_warning(
        "payload_filter_mismatch",
        f"the sample starts no run: its `{path}` {description}, "
        f"but the definition requires {requirement}",
        workflow.document.locate_value(*condition.key_path, field),
        help=hint,
    )


def _check_subject_values(workflow: Workflow, subject: str, payload: Payload) -> Iterator[Finding]:
    placeholders = parse_template(subject).placeholders
    for path in dict.fromkeys(placeholder.path for placeholder in placeholders):
        if get_payload_value(payload, path) is None and not describe_path_error(path):
            dotted_path = ".".join(path)
            yield build_warning(
                "payload_value_missing",
                f"the sample has no value at `{dotted_path}`, "
                "so its subject is empty and matches no run",
                workflow.document.locate_value(*workflow.graph.key_path, "subject"),
                help=_get_missing_path_hint(payload, path),
                data={"path": dotted_path},
            )


def _check_prompt_values(workflow: Workflow, payload: Payload) -> Iterator[Finding]:
    prompt = CoordinatorPrompt(workflow)
    location = workflow.document.locate_value(*workflow.graph.key_path, "promptTemplate")
    for path in dict.fromkeys(placeholder.path for placeholder in prompt.template.placeholders):
        if get_payload_value(payload, path) is None and not describe_path_error(path):
            dotted_path = ".".join(path)
            yield build_warning(
                "payload_value_missing",
                f"the sample has no value at `{dotted_path}`, "
                "so the placeholder renders as empty text",
                location,
                help=_get_missing_path_hint(payload, path),
                data={"path": dotted_path},
            )
    if prompt.fixed_length <= MAX_PROMPT_LENGTH and (paths := prompt.find_truncated_paths(payload)):
        yield build_warning(
            "payload_too_large",
            f"the hub truncates the sample's {format_list(map('.'.join, paths))} "
            f"to fit a prompt of {MAX_PROMPT_LENGTH:,} characters",
            location,
            help="insert fewer or smaller values; a path that ends at an object inserts all of it",
        )


def _get_missing_path_hint(payload: Payload, path: PayloadPath) -> str:
    """Return a hint about the first key of `path` that `payload` does not contain."""
    for depth, key in enumerate(path):
        parent = get_payload_value(payload, path[:depth])
        if not isinstance(parent, dict):
            return f"`{'.'.join(path[:depth])}` is not an object in the sample"
        if key not in parent:
            return f"for `{key}`, {format_suggestion(key, parent)}" if parent else ""
    return "the sample's value is null"


def _format_value(value: str) -> str:
    return (
        f"`{value[:MAX_DISPLAYED_CHARACTERS]}…`"
        if len(value) > MAX_DISPLAYED_CHARACTERS
        else f"`{value}`"
    )
