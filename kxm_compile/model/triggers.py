"""Matches deliveries against a definition's events and filters, and renders their subjects."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import lru_cache
from hashlib import sha256
from typing import Any, NamedTuple

from kxm_compile.model.template import (
    PayloadPath,
    format_filter_value,
    get_payload_value,
    parse_path,
    parse_template,
)
from kxm_compile.model.workflow import PayloadFilter, Trigger

MAX_SUBJECT_LENGTH = 200
_DIGEST_LENGTH = 16

Predicate = Callable[[Any], bool]


class Mismatch(NamedTuple):
    """The reason that a delivery does not match a trigger."""

    condition: PayloadFilter | None
    """The condition that failed, or None if the event did not match."""
    path: str
    """The payload path of `value`. `[]` follows the path of an array that `some` searched."""
    value: Any


def compile_trigger(trigger: Trigger) -> Callable[[Mapping[str, Any], str | None], bool]:
    """Return a function that tests whether a payload and its event match `trigger`."""
    events, predicate = trigger.events, trigger.filter and _compile_filter(trigger.filter)

    def matches_trigger(payload: Mapping[str, Any], event: str | None) -> bool:
        return (not events or event in events) and (not predicate or predicate(payload))

    return matches_trigger


@lru_cache(maxsize=1024)
def _compile_filter(condition: PayloadFilter) -> Predicate:
    """Return the test of a payload or an array item. Unlike a `Mismatch`, it allocates nothing."""
    path, values = _get_path(condition), condition.values
    operands = [_compile_filter(operand) for operand in condition.operands]

    def matches_all(root: Any) -> bool:
        for operand in operands:  # noqa: SIM110 - a generator takes twice as long
            if not operand(root):
                return False
        return True

    def matches_some_item(root: Any) -> bool:
        items = get_payload_value(root, path)
        return isinstance(items, list) and any(map(operands[0], items))

    match condition.operator:
        case "equals" | "in":
            return lambda root: format_filter_value(get_payload_value(root, path)) in values
        case "exists":
            return lambda root: (
                (get_payload_value(root, path) is not None) == condition.should_exist
            )
        case "all":
            return matches_all
        case "any":
            return lambda root: any(operand(root) for operand in operands)
        case "not":
            return lambda root: not operands[0](root)
        case "some":
            return matches_some_item


def list_filter_paths(condition: PayloadFilter) -> list[PayloadPath]:
    """Return the payload paths that `condition` reads. For `some`, that is its whole array."""
    if condition.is_combinator:
        return [path for operand in condition.operands for path in list_filter_paths(operand)]
    return [_get_path(condition)]


def find_trigger_mismatch(
    trigger: Trigger, payload: Mapping[str, Any], event: str | None
) -> Mismatch | None:
    """Return the reason that a delivery does not match `trigger`, or None if it matches."""
    if trigger.events and event not in trigger.events:
        return Mismatch(None, "event", event)
    return find_filter_mismatch(trigger.filter, payload) if trigger.filter else None


def find_filter_mismatch(condition: PayloadFilter, root: Any) -> Mismatch | None:
    """Return the reason that `root`, a payload or an array item, fails `condition`, or None."""
    return None if _compile_filter(condition)(root) else _explain_mismatch(condition, root)


def _explain_mismatch(condition: PayloadFilter, root: Any) -> Mismatch:
    value = get_payload_value(root, _get_path(condition))
    match condition.operator:
        case "all" | "any":
            mismatches = (find_filter_mismatch(operand, root) for operand in condition.operands)
            return next(filter(None, mismatches))
        case "not":
            tested = next(nested for nested in condition.walk() if not nested.is_combinator)
            return Mismatch(condition, tested.path, get_payload_value(root, _get_path(tested)))
        case "some" if value and isinstance(value, list):
            # The closest item satisfies the longest prefix of the conditions.
            closest = max(
                (_explain_mismatch(condition.operands[0], item) for item in value),
                key=lambda other: other.condition.key_path if other.condition else (),
            )
            return closest._replace(path=f"{condition.path}[].{closest.path}".removesuffix("."))
    return Mismatch(condition, condition.path, value)


def _get_path(condition: PayloadFilter) -> PayloadPath:
    return parse_path(condition.path) if condition.path else ()


def render_subject(template_text: str, payload: Mapping[str, Any]) -> str:
    """Return the subject of a delivery, or "" if any placeholder has no value.

    A partial subject, such as `PR-`, would make unrelated deliveries conflict. For the same reason
    a long subject ends in a digest of its full text.
    """
    template = parse_template(template_text)
    subject = template.literals[0]
    for index, value in enumerate(template.get_values(payload), 1):
        if not value.strip():
            return ""
        subject += value + template.literals[index]
    subject = subject.strip()
    if len(subject) <= MAX_SUBJECT_LENGTH:
        return subject
    digest = sha256(subject.encode(errors="replace")).hexdigest()[:_DIGEST_LENGTH]
    return f"{subject[: MAX_SUBJECT_LENGTH - _DIGEST_LENGTH - 1]}~{digest}"
