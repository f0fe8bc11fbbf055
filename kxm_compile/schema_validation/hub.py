"""Normalizes a hub file as the hub does, then validates it against the hub schema.

The schema drives normalization: a field that references `text` is trimmed, and a field with an `if`
condition is removed when its value is one of the condition's unset values.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import chain, starmap
from typing import Any

from kxm_compile.base.formatting import find_closest_match
from kxm_compile.base.hub_text import get_utf16_length, trim_whitespace
from kxm_compile.diagnostics.document import Document, KeyPath
from kxm_compile.diagnostics.findings import Finding
from kxm_compile.parsing.json_loader import build_root_not_array_error
from kxm_compile.schema_validation.error_limit import MAX_FINDINGS, truncate_findings
from kxm_compile.schema_validation.hub_limits import check_file_limits
from kxm_compile.schema_validation.registry import Schema, is_valid, load_schema, resolve_reference
from kxm_compile.schema_validation.unknown_keys import (
    MisspelledPaths,
    build_unknown_key_error,
    suggest_key,
)

# Fuzzy matching is slow, and a real file has few distinct unknown keys.
_MAX_COMPARED_KEYS = 2_000
# JSON has no comments, so authors disable a field by adding a prefix.
_DISABLED_KEY_PREFIXES = ("_", "#", "/", "$", "x-")


def get_secret_length_limits() -> tuple[int, int]:
    """Return the minimum and maximum length of a trimmed secret, in UTF-16 code units."""
    secret_schema = load_schema("hub")["$defs"]["secret"]
    return secret_schema["minLength"], secret_schema["maxLength"]


def check_hub_schema(document: Document) -> tuple[Document, list[Finding]]:
    """Return the normalized document and its findings.

    A finding's key path starts with its definition's index, and every definition without an error
    can be lowered. An error with an empty key path invalidates the whole file.
    """
    if not isinstance(document.data, list):
        return replace(document, data=[]), [build_root_not_array_error(document)]
    definitions: list[Any] = []
    normalized = replace(document, data=definitions)
    field_checker = _UnknownFieldChecker(normalized)
    errors: list[Finding] = []
    for index, definition in enumerate(document.data):
        issues, is_complete = _NormalizationIssues(), True
        if isinstance(definition, dict):
            definition = _normalize_collection(
                definition, _get_definition_rules(), (index,), issues
            )
        definitions.append(definition)
        typo_errors, misspelled_paths = field_checker.check_fields(issues.unknown_fields)
        errors += typo_errors
        if issues.oversized_strings or not is_valid("hub", definitions[-1:]):
            schema_errors, is_complete = _collect_errors(
                normalized, index, issues, misspelled_paths
            )
            errors += schema_errors
        if len(errors) > MAX_FINDINGS or not is_complete:
            return normalized, truncate_findings(errors, normalized.locate_value())
    return normalized, [*errors, *check_file_limits(normalized), *field_checker.warnings]


@dataclass(frozen=True, slots=True, eq=False)
class _NormalizationRules:
    """How to normalize the values of one subschema."""

    schema: Schema
    is_trimmed: bool
    max_length: int | None
    unset_values: tuple[Any, ...]
    field_rules: dict[str, _NormalizationRules]
    rejects_unknown_fields: bool
    item_rules: _NormalizationRules | None


@dataclass(slots=True)
class _NormalizationIssues:
    """Problems that normalization detects and `is_valid` does not."""

    unknown_fields: list[tuple[KeyPath, _NormalizationRules]] = field(default_factory=list)
    oversized_strings: list[tuple[KeyPath, str, Schema]] = field(default_factory=list)
    """The strings that exceed their schema's `maxLength` in UTF-16 code units."""


@cache
def _get_definition_rules() -> _NormalizationRules:
    return _build_rules(load_schema("hub")["items"], {})


def _build_rules(
    schema: Schema, known_field_rules: dict[int, dict[str, _NormalizationRules]]
) -> _NormalizationRules:
    """`known_field_rules`, by the `id` of a `properties` object, ends the recursion of filters."""
    schema, unset_values = resolve_reference("hub", schema), ()
    if "$ref" in schema.get("if", ()):
        unset_values = tuple(resolve_reference("hub", schema["if"])["enum"])
        schema = resolve_reference("hub", schema["else"])
    item_schema = schema.get("items") or schema.get("additionalProperties")
    field_rules: dict[str, _NormalizationRules] = {}
    if properties := schema.get("properties"):
        is_known = id(properties) in known_field_rules
        field_rules = known_field_rules.setdefault(id(properties), field_rules)
        if not is_known:
            for key, subschema in properties.items():
                field_rules[key] = _build_rules(subschema, known_field_rules)
    return _NormalizationRules(
        schema=schema,
        is_trimmed=schema.get("pattern") == load_schema("hub")["$defs"]["text"]["pattern"],
        max_length=schema.get("maxLength"),
        unset_values=unset_values,
        field_rules=field_rules,
        rejects_unknown_fields=schema.get("additionalProperties") is False,
        item_rules=_build_rules(item_schema, known_field_rules) if item_schema else None,
    )


def _normalize_collection(
    collection: Any, rules: _NormalizationRules, key_path: KeyPath, issues: _NormalizationIssues
) -> Any:
    """Return a normalized copy of a list or an object. A scalar costs no call and no key path."""
    is_list = type(collection) is list
    if not (rules.item_rules or (rules.field_rules and not is_list)):
        return collection
    normalized = collection.copy()
    entries: Iterable[tuple[Any, Any]] = enumerate(collection) if is_list else collection.items()
    for key, value in entries:
        value_rules, value_type = rules.item_rules or rules.field_rules.get(key), type(value)
        if value_rules is None:
            if not rules.rejects_unknown_fields:
                issues.unknown_fields.append(((*key_path, key), rules))
        elif value in value_rules.unset_values:
            del normalized[key]
        elif value_type is str and value_rules.is_trimmed:
            # A blank string stays untrimmed so that the schema rejects it; "" could mean unset.
            text = normalized[key] = trim_whitespace(value) or value
            # A code point has at most two code units.
            max_length = value_rules.max_length
            if max_length and 2 * len(text) > max_length and get_utf16_length(text) > max_length:
                issues.oversized_strings.append(((*key_path, key), text, value_rules.schema))
        elif value_type is dict or value_type is list:
            normalized[key] = _normalize_collection(value, value_rules, (*key_path, key), issues)
    return normalized


class _UnknownFieldChecker:
    """Reports the fields that the hub ignores. Only a typo of an absent field is an error."""

    def __init__(self, document: Document) -> None:
        self.warnings: list[Finding] = []
        self._document = document
        self._corrections: dict[tuple[str, _NormalizationRules], str | None] = {}

    def check_fields(
        self, fields: list[tuple[KeyPath, _NormalizationRules]]
    ) -> tuple[list[Finding], MisspelledPaths]:
        """Return the typo errors and the intended key paths. Other fields add to `warnings`."""
        errors: list[Finding] = []
        misspelled_paths: MisspelledPaths = set()
        for key_path, rules in fields:
            correction = self._get_correction(str(key_path[-1]), rules)
            if correction and correction not in self._document.get(*key_path[:-1]):
                misspelled_paths.add((*key_path[:-1], correction))
                errors.append(
                    build_unknown_key_error(self._document, key_path, rules.field_rules, correction)
                )
            elif len(self.warnings) < MAX_FINDINGS:
                self.warnings.append(self._build_warning(key_path, rules))
            if len(errors) > MAX_FINDINGS:
                break
        return errors, misspelled_paths

    def _get_correction(self, key: str, rules: _NormalizationRules) -> str | None:
        if (key, rules) not in self._corrections and len(self._corrections) < _MAX_COMPARED_KEYS:
            self._corrections[key, rules] = _correct_typo(key, rules.field_rules)
        return self._corrections.get((key, rules))

    def _build_warning(self, key_path: KeyPath, rules: _NormalizationRules) -> Finding:
        suggestion = suggest_key(self._document, key_path, rules.field_rules)
        error = build_unknown_key_error(self._document, key_path, rules.field_rules, suggestion)
        message = f"{error.message} is ignored"
        return replace(error, severity="warning", code="unknown_field", message=message)


def _correct_typo(key: str, known_keys: Collection[str]) -> str | None:
    """Return the known key that `key` is a typo of, or None.

    This is stricter than `suggest_key`, because a match rejects a file that upstream would load.
    """
    if key.startswith(_DISABLED_KEY_PREFIXES):
        return None
    letters = re.sub(r"[-_\s]", "", key[:100]).lower()
    for name in known_keys:
        if sorted(name.lower()) == sorted(letters):
            return name
    candidates = [
        name for name in known_keys if len(name) > 2 and abs(len(name) - len(letters)) <= 2
    ]
    return find_closest_match(letters, candidates, cutoff=0.8)


def _collect_errors(
    document: Document, index: int, issues: _NormalizationIssues, misspelled_paths: MisspelledPaths
) -> tuple[list[Finding], bool]:
    """Return the schema errors of the definition at `index`, and whether they are complete."""
    from kxm_compile.schema_validation.findings import convert_violations
    from kxm_compile.schema_validation.violations import build_length_violation, iter_violations

    violations = chain(
        iter_violations("hub", [document.data[index]], get_utf16_length),
        starmap(build_length_violation, issues.oversized_strings),
    )
    return convert_violations(
        document, violations, base_path=(index,), misspelled_paths=misspelled_paths
    )
