"""Compares canonical fields, and describes each difference without revealing a secret."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Callable, Hashable, Iterator
from difflib import SequenceMatcher
from textwrap import wrap
from typing import Any, NamedTuple

from kxm_compile.base.formatting import format_count, format_list
from kxm_compile.diff.canonical import Inherited
from kxm_compile.diff.orders import FieldRule, find_rule
from kxm_compile.diff.results import Change
from kxm_compile.parsing.masking import is_variable_name, mask_secret_fields

Redactor = Callable[[str], str]
REDACTED = "[redacted]"
MAX_TEXT_DIFF_LINES = 12
_TEXT_DIFF_WIDTH = 96
_SECRET_NAME = re.compile(r"(?:token|secret|password|(?:api|private|signing)[-_]?key)\Z", re.I)


class Subject(NamedTuple):
    """The owner of a set of fields."""

    type: str
    """The first name in the patterns of `orders`."""
    description: str
    step: str | None = None


class FieldComparer(NamedTuple):
    workflow_id: str
    redact: Redactor
    """Masks the secrets in a value. It is applied before a value is split or truncated."""

    def compare_fields(
        self, subject: Subject, old: Any, new: Any, path: tuple[str, ...] = ()
    ) -> Iterator[Change]:
        """Yield a change for each field that differs between `old` and `new`."""
        if old == new or (isinstance(old, Inherited) and isinstance(new, Inherited)):
            return
        old, new = (value.value if isinstance(value, Inherited) else value for value in (old, new))
        rule = find_rule((subject.type, *path))
        if isinstance(old, dict) and isinstance(new, dict) and not rule.is_filter:
            for key in old | new:
                yield from self.compare_fields(subject, old.get(key), new.get(key), (*path, key))
            return
        if _normalize_value(old, rule) == _normalize_value(new, rule):
            return
        field = ".".join(path)
        name = f"`{field}` of {subject.description}" if path else subject.description
        text_diff: tuple[str, ...] = ()
        if rule.is_text:
            message = f"{name} changed"
            text_diff = _build_text_diff(self._mask_text(old or ""), self._mask_text(new or ""))
        elif rule.is_set and isinstance(old, list) and isinstance(new, list):
            message = f"{name} {self._describe_members(old, new)}"
        else:
            message = f"{name} {self._describe_values(subject, path, old, new)}"
        effect = rule.order(old, new)
        yield Change(
            rule.kind,
            effect,
            self.workflow_id,
            message,
            subject.step,
            field=field or None,
            text_diff=text_diff,
        )

    def format_value(self, value: Any, key: str = "") -> str:
        """Return the masked `value` of the field `key`, in backticks unless it is a number."""
        if isinstance(value, bool | int | float):
            return json.dumps(value)
        masked = self._mask_value(value, key)
        if isinstance(masked, str):
            return f"`{masked}`"
        is_flat_list = isinstance(masked, list) and all(isinstance(item, str) for item in masked)
        if is_flat_list and key in ("argv", "setup"):
            return f"`{shlex.join(masked)}`"
        return f"`{json.dumps(masked, ensure_ascii=False)}`"

    def _describe_members(self, old: list[str], new: list[str]) -> str:
        differences = {
            "no longer includes": [item for item in old if item not in new],
            "now includes": [item for item in new if item not in old],
        }
        return ", and ".join(
            f"{verb} {format_list(map(self._mask_text, items))}"
            for verb, items in differences.items()
            if items
        )

    def _describe_values(self, subject: Subject, path: tuple[str, ...], old: Any, new: Any) -> str:
        key = path[-1] if path else ""
        if subject.type == "workflow" and "secret" in key.lower():
            old, new = (_mask_webhook_secret(key, value) for value in (old, new))
        if old is None:
            return f"is now {self.format_value(new, key)}; it was not set"
        if new is None:
            return f"is no longer set; it was {self.format_value(old, key)}"
        old_text, new_text = self.format_value(old, key), self.format_value(new, key)
        if old_text == new_text:
            return "changed in a value that is not shown, because it may be a secret"
        return f"changed from {old_text} to {new_text}"

    def _mask_text(self, text: str) -> str:
        return mask_secret_fields(self.redact(text))

    def _mask_value(self, value: Any, name: str = "") -> Any:
        """Return `value` without secrets. `name` is the key or the option that it belongs to."""
        if isinstance(value, str):
            return REDACTED if _SECRET_NAME.search(name) else self._mask_text(value)
        if isinstance(value, dict):
            # A filter names the payload field that its value is compared with.
            names = dict.fromkeys(("equals", "in"), str(value.get("path")))
            return {
                key: self._mask_value(item, names.get(key) or key) for key, item in value.items()
            }
        if isinstance(value, list):
            options = [item if str(item).startswith("-") else name for item in value]
            return list(map(self._mask_value, value, map(str, [name, *options])))
        return value


def _normalize_value(value: Any, rule: FieldRule) -> Any:
    """Return `value` without the differences that formatting or an explicit default causes."""
    if value is False or value in (None, "", [], {}):
        return None
    if rule.is_text:
        return value.split()
    if rule.is_filter:
        return _normalize_filter(value)
    if rule.is_set:
        return set(value) if isinstance(value, list) else {value}
    return value


def _normalize_filter(condition: dict[str, Any]) -> Hashable:
    """Return a value that depends on neither the order of operands nor `equals` versus `in`."""
    path = condition.get("path")
    if "equals" in condition or "in" in condition:
        return path, frozenset(condition.get("in") or [condition["equals"]])
    operator = next(key for key in ("all", "any", "exists", "some", "not") if key in condition)
    argument = condition[operator]
    if operator in ("all", "any"):
        return operator, frozenset(map(_normalize_filter, argument))
    return path, operator, argument if operator == "exists" else _normalize_filter(argument)


def _mask_webhook_secret(key: str, value: str | None) -> str | None:
    # A variable's field may contain a pasted secret instead of a name.
    return value if value is None or (key.endswith("Env") and is_variable_name(value)) else REDACTED


def _build_text_diff(old: str, new: str) -> tuple[str, ...]:
    old_lines, new_lines = _split_sentences(old), _split_sentences(new)
    lines = []
    matcher = SequenceMatcher(None, old_lines, new_lines)
    for operation, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        if operation != "equal":
            lines += [f"- {line}" for line in old_lines[old_start:old_end]]
            lines += [f"+ {line}" for line in new_lines[new_start:new_end]]
    if len(lines) > MAX_TEXT_DIFF_LINES:
        omitted_count = len(lines) - MAX_TEXT_DIFF_LINES
        lines[MAX_TEXT_DIFF_LINES:] = [f"… {format_count(omitted_count, 'more line')}"]
    return tuple(lines)


def _split_sentences(text: str) -> list[str]:
    """Return the lines of `text`, split further so that an edit to a paragraph is a short diff."""
    # A line break before a lowercase letter only wraps a sentence.
    sentences = re.split(r"\n|(?<=[.!?]) +", re.sub(r"(?<=\S) *\n(?=[a-z])", " ", text))
    return [line for sentence in sentences for line in wrap(sentence, _TEXT_DIFF_WIDTH)]
