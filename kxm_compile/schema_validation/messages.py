"""Describes schema violations. Messages never quote the file's values, which can be secrets.

A schema can supply its own text as `errorMessage` or `patternErrorMessage`, which editors also
display. That text follows the field's name in the message; next to `required` it is the hint.
"""

from __future__ import annotations

import json
import re
from typing import Any

from kxm_compile.base.formatting import find_closest_match, format_count, format_list
from kxm_compile.diagnostics.document import Syntax
from kxm_compile.schema_validation.registry import Schema
from kxm_compile.schema_validation.violations import compile_pattern

_SCALAR_TYPE_NAMES = {
    "string": "a string",
    "integer": "an integer",
    "number": "a number",
    "boolean": "`true` or `false`",
    "null": "null",
}
_COLLECTION_TYPE_NAMES = {
    "yaml": {"object": "a mapping", "array": "a list"},
    "json": {"object": "an object", "array": "an array"},
}
# Hints for a value that YAML parsed as a mapping, keyed by the expected type.
_UNEXPECTED_MAPPING_HINTS = {
    "string": "enclose a string that contains `: ` in quotes",
    "array": "start each item with `- `",
}
_CUSTOM_MESSAGE_KEYWORDS = ("not", "const", "enum", "anyOf", "oneOf")


def describe_violation(keyword: str, schema: Schema, value: Any, syntax: Syntax) -> tuple[str, str]:
    """Return the text that follows the field's name in the message, and a hint or ""."""
    constraint = schema.get(keyword)
    match keyword:
        case "type":
            return _describe_type_mismatch(schema, value, syntax)
        case "pattern":
            problem = schema.get("patternErrorMessage", f"must match `{constraint}`")
            return problem, _suggest_pattern_fix(schema, value)
        case _ if "errorMessage" in schema and keyword in _CUSTOM_MESSAGE_KEYWORDS:
            return schema["errorMessage"], ""
        case "enum" | "const":
            choices = [_format_literal(choice) for choice in schema.get("enum", [constraint])]
            suggestion = find_closest_match(value, choices) if isinstance(value, str) else None
            return f"must be {format_list(choices, 'or')}", _format_suggestion_hint(suggestion)
        case "minimum" | "maximum" if "minimum" in schema and "maximum" in schema:
            return f"must be between {schema['minimum']:,} and {schema['maximum']:,}", ""
        case "minimum":
            return f"must be at least {constraint:,}", ""
        case "maximum":
            return f"must be at most {constraint:,}", ""
        case "exclusiveMinimum":
            return f"must be more than {constraint:,}", ""
        case "minLength" | "minItems" | "minProperties" if constraint == 1:
            return "cannot be empty", ""
        case "minLength":
            return f"must contain at least {constraint} characters", ""
        case "maxLength":
            exceeds_only_in_utf16 = len(value) <= schema[keyword]
            hint = "the hub counts an emoji as two characters" if exceeds_only_in_utf16 else ""
            return f"exceeds {constraint} characters", hint
        case "minItems" | "minProperties" | "maxItems" | "maxProperties":
            size = format_count(len(value), "item" if keyword.endswith("Items") else "key")
            bound = "minimum" if keyword.startswith("min") else "maximum"
            return f"has {size}, but the {bound} is {constraint:,}", ""
    return "is not valid here", schema.get("description", "")


def _describe_type_mismatch(schema: Schema, value: Any, syntax: Syntax) -> tuple[str, str]:
    type_names = _SCALAR_TYPE_NAMES | _COLLECTION_TYPE_NAMES[syntax]
    expected_types = [schema["type"]] if isinstance(schema["type"], str) else schema["type"]
    problem = f"must be {' or '.join(type_names[name] for name in expected_types)}"
    default_hint = _describe_expected_value(schema)
    if value is None:
        return f"{problem}, but has no value", "set a value, or remove the key"
    if isinstance(value, dict):
        hint = _UNEXPECTED_MAPPING_HINTS.get(expected_types[0]) if syntax == "yaml" else None
        return f"{problem}, not {type_names['object']}", hint or default_hint
    if isinstance(value, list):
        return f"{problem}, not {type_names['array']}", default_hint
    if "string" in expected_types:
        return problem, "enclose it in quotes"
    if "array" in expected_types:
        return problem, "enclose it in `[` and `]`, with commas between the items"
    if not isinstance(value, str):
        return problem, default_hint
    literal_pattern = "true|false" if "boolean" in expected_types else r"[0-9]+(\.[0-9]+)?"
    is_quoted_literal = "object" not in expected_types and re.fullmatch(literal_pattern, value)
    return f"{problem}, not a string", "remove the quotes" if is_quoted_literal else default_hint


def _describe_expected_value(schema: Schema) -> str:
    if schema["type"] == "object":
        if "examples" in schema:
            return f"use the form `{json.dumps(schema['examples'][0])}`"
        if "required" in schema:
            return f"it must contain {format_list(schema['required'])}"
        if "properties" in schema:
            return f"it can contain {format_list(schema['properties'])}"
    return str(schema.get("description", ""))


def _suggest_pattern_fix(schema: Schema, value: str) -> str:
    """Return a hint with a similar example or a change that makes `value` match, or ""."""
    if suggestion := find_closest_match(value, schema.get("examples", ())):
        return _format_suggestion_hint(suggestion)
    pattern = compile_pattern(schema["pattern"])
    if pattern.search(value.lower()):
        return "write it in lowercase"
    if pattern.search(value.upper()):
        return "write it in uppercase"
    if pattern.search("-".join(value.lower().split())):
        return "replace spaces with `-`"
    return ""


def _format_literal(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _format_suggestion_hint(suggestion: str | None) -> str:
    return f"did you mean `{suggestion}`?" if suggestion else ""
