"""Reads and validates request fields. Each function raises a 400 `HttpError` for a bad value.

Text is trimmed and measured in UTF-16 code units, as in definitions.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from kxm_compile.base import hub_text
from kxm_compile.base.formatting import format_list
from kxm_exec.hub.model.errors import HttpError
from kxm_exec.hub.model.records import Evidence, Json

_DEFAULT_CODE = "protocol_error"


def validate_text(value: Any, name: str, max_length: int, code: str = _DEFAULT_CODE) -> str:
    """Return `value` trimmed. It must be a nonblank string of at most `max_length`."""
    if not isinstance(value, str):
        raise HttpError(400, code, f"{name} must be a string")
    if not (trimmed := hub_text.trim_whitespace(value)):
        raise HttpError(400, code, f"{name} cannot be empty")
    if hub_text.get_utf16_length(trimmed) > max_length:
        raise HttpError(400, code, f"{name} exceeds {max_length} characters")
    return trimmed


def read_text(body: Json, name: str, max_length: int, code: str = _DEFAULT_CODE) -> str:
    """Return the required string field `name`, trimmed."""
    return validate_text(body.get(name), name, max_length, code)


def read_optional_text(body: Json, name: str, max_length: int) -> str | None:
    """Return the string field `name`, or None if it is absent, null or empty."""
    return None if body.get(name) in (None, "") else read_text(body, name, max_length)


def read_text_list(
    body: Json, name: str, max_count: int, max_length: int, code: str = _DEFAULT_CODE
) -> list[str]:
    """Return the strings in the array field `name`, or [] if it is absent."""
    values = [] if body.get(name) is None else body[name]
    if not isinstance(values, list) or len(values) > max_count:
        raise HttpError(400, code, f"{name} must be an array of at most {max_count} strings")
    return [
        validate_text(value, f"{name}[{index}]", max_length, code)
        for index, value in enumerate(values)
    ]


def read_integer(
    body: Json,
    name: str,
    minimum: int,
    maximum: int,
    default: int | None,
    code: str = _DEFAULT_CODE,
) -> int:
    """Return the integer field `name`, or `default`. A None `default` makes it required."""
    value: Any = default if body.get(name) is None else body[name]
    if type(value) in (int, float) and minimum <= value <= maximum and value == int(value):
        return int(value)
    raise HttpError(400, code, f"{name} must be an integer from {minimum} to {maximum}")


def read_choice(
    body: Json, name: str, allowed: Sequence[str], default: str | None, code: str = _DEFAULT_CODE
) -> str:
    """Return the field `name`, one of `allowed`. A None `default` makes it required."""
    value: Any = default if body.get(name) is None else body[name]
    if value not in allowed:
        raise HttpError(400, code, f"{name} must be {', '.join(allowed[:-1])} or {allowed[-1]}")
    return str(value)


def read_evidence(body: Json) -> Evidence:
    """Return `evidence` without its blank values, which therefore count as missing."""
    code = "invalid_workflow_evidence"
    return {
        key: [validate_text(value, f"evidence.{key}", 1000, code)]
        for key, value in _read_evidence_object(body, "evidence", 64, code).items()
        if not isinstance(value, str) or hub_text.trim_whitespace(value)
    }


def read_evidence_refs(body: Json) -> Evidence:
    """Return the message ids in `evidenceRefs`, by requirement key."""
    code, refs = "invalid_workflow_evidence_refs", {}
    for key, value in _read_evidence_object(body, "evidenceRefs", 32, code).items():
        if not isinstance(value, dict) or value.keys() != {"messageIds"}:
            raise HttpError(400, code, f"evidenceRefs.{key} must contain only messageIds")
        refs[key] = message_ids = read_text_list(value, "messageIds", 16, 80, code)
        if not message_ids or len(set(message_ids)) < len(message_ids):
            raise HttpError(400, code, f"evidenceRefs.{key} must cite 1 to 16 distinct messages")
    return refs


def _read_evidence_object(body: Json, name: str, max_count: int, code: str) -> Json:
    raw_object = {} if body.get(name) is None else body[name]
    if not isinstance(raw_object, dict) or len(raw_object) > max_count:
        raise HttpError(400, code, f"{name} must be an object with at most {max_count} keys")
    normalized: Json = {}
    for raw_key, value in raw_object.items():
        key = hub_text.normalize_evidence_key(validate_text(raw_key, f"a key of {name}", 128, code))
        if key in normalized:
            raise HttpError(
                400, code, f"{name} has {format_list([key])} twice, ignoring case and spacing"
            )
        normalized[key] = value
    return normalized
