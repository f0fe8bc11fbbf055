"""Lists schema violations with `jsonschema`, for a value that the fast validator rejected."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator, Sized
from functools import cache
from itertools import filterfalse
from typing import Any

from jsonschema import Draft202012Validator, ValidationError
from jsonschema.validators import extend

from kxm_compile.diagnostics.document import KeyPath
from kxm_compile.schema_validation.registry import Schema, compile_subschema, load_schema

LengthFunction = Callable[[str], int]
Violations = Iterator[ValidationError]

# From this size, a collection's valid entries are skipped with the fast validator.
MIN_PREFILTERED_ENTRIES = 200
# An escape, a character class, or an end anchor in group 1.
_END_ANCHOR = re.compile(r"\\.|\[(?:\\.|[^\]])*\]|(\$)")


def iter_violations(schema_name: str, value: Any, get_length: LengthFunction = len) -> Violations:
    """Return a lazy iterator over the violations in `value`. `get_length` measures strings.

    Parts that the fast validator accepts are skipped. It counts code points, so a string that
    exceeds `maxLength` only by `get_length` may not be reported.
    """
    violations: Violations = _get_validator(schema_name, get_length).iter_errors(value)
    return violations


@cache
def compile_pattern(pattern: str) -> re.Pattern[str]:
    """Return `pattern` with ECMAScript semantics: `$` matches only at the end, `\\d` is ASCII."""
    translated = _END_ANCHOR.sub(lambda match: r"\Z" if match[1] else match[0], pattern)
    return re.compile(translated, re.ASCII)


def find_first_duplicate(items: list[Any]) -> tuple[int, int] | None:
    """Return the indices of the first pair of equal items, or None."""
    first_indices: dict[str, int] = {}
    for index, item in enumerate(items):
        first_index = first_indices.setdefault(json.dumps(item, sort_keys=True), index)
        if first_index != index:
            return first_index, index
    return None


def _check_pattern(_validator: Any, pattern: str, value: Any, _schema: Any) -> Violations:
    if isinstance(value, str) and not compile_pattern(pattern).search(value):
        yield ValidationError("pattern")


def _check_unique_items(_validator: Any, is_enabled: bool, value: Any, _schema: Any) -> Violations:
    # The built-in keyword takes quadratic time on a list of mappings.
    if is_enabled and isinstance(value, list) and find_first_duplicate(value):
        yield ValidationError("uniqueItems")


def _check_required(_validator: Any, keys: list[str], value: Any, _schema: Any) -> Violations:
    # One error covers all keys, because the built-in errors name their key only in the message.
    if isinstance(value, dict) and not all(key in value for key in keys):
        yield ValidationError("required")


def build_length_violation(key_path: KeyPath, value: str, schema: Schema) -> ValidationError:
    """Return the violation of `maxLength` in `schema` by the string `value` at `key_path`."""
    return ValidationError(
        "maxLength", validator="maxLength", path=key_path, instance=value, schema=schema
    )


@cache
def _compile_reference(schema_name: str, reference: str) -> Callable[[Any], bool]:
    return compile_subschema(schema_name, {"$ref": reference})


@cache
def _get_validator(schema_name: str, get_length: LengthFunction) -> Any:
    def check_min_length(_validator: Any, limit: int, value: Any, _schema: Any) -> Violations:
        if isinstance(value, str) and get_length(value) < limit:
            yield ValidationError("minLength")

    def check_max_length(_validator: Any, limit: int, value: Any, _schema: Any) -> Violations:
        if isinstance(value, str) and get_length(value) > limit:
            yield ValidationError("maxLength")

    def build_prefilter(collection: Sized, subschema: Any) -> Callable[[Any], bool]:
        """Return a test that is true only for values that satisfy `subschema`."""
        if len(collection) < MIN_PREFILTERED_ENTRIES or not isinstance(subschema, dict):
            return lambda _: False
        if subschema.keys() == {"$ref"}:
            return _compile_reference(schema_name, subschema["$ref"])
        return compile_subschema(schema_name, subschema)

    def check_reference(validator: Any, reference: str, value: Any, schema: Any) -> Violations:
        if not (
            isinstance(value, dict | list) and _compile_reference(schema_name, reference)(value)
        ):
            yield from Draft202012Validator.VALIDATORS["$ref"](validator, reference, value, schema)

    def check_items(validator: Any, item_schema: Any, value: Any, schema: Any) -> Violations:
        # `maxItems` already rejects an oversized list, so validating its items would waste time.
        if isinstance(value, list) and len(value) <= schema.get("maxItems", len(value)):
            is_valid = build_prefilter(value, item_schema)
            for index in range(len(schema.get("prefixItems", ())), len(value)):
                if not is_valid(value[index]):
                    yield from validator.descend(value[index], item_schema, path=index)

    def check_property_names(validator: Any, key_schema: Any, value: Any, _: Any) -> Violations:
        # The built-in keyword omits the key from the error's path.
        if isinstance(value, dict):
            for key in filterfalse(build_prefilter(value, key_schema), value):
                yield from validator.descend(key, key_schema, path=key)

    def check_additional(validator: Any, subschema: Any, value: Any, schema: Any) -> Violations:
        if isinstance(value, dict):
            is_valid = build_prefilter(value, subschema)
            value = {key: item for key, item in value.items() if not is_valid(item)}
        check = Draft202012Validator.VALIDATORS["additionalProperties"]
        yield from check(validator, subschema, value, schema)

    keywords = {
        "$ref": check_reference,
        "additionalProperties": check_additional,
        "pattern": _check_pattern,
        "uniqueItems": _check_unique_items,
        "required": _check_required,
        "items": check_items,
        "propertyNames": check_property_names,
        "minLength": check_min_length,
        "maxLength": check_max_length,
    }
    validator_class = extend(Draft202012Validator, keywords)  # type: ignore[no-untyped-call]
    return validator_class(load_schema(schema_name))
