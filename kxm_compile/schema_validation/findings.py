"""Converts schema violations to findings, with one finding per root cause."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from jsonschema import ValidationError

from kxm_compile.base.formatting import format_list
from kxm_compile.diagnostics.document import Document, KeyPath
from kxm_compile.diagnostics.findings import Finding, build_error
from kxm_compile.parsing.errors import quote_name
from kxm_compile.schema_validation.error_limit import MAX_FINDINGS, truncate_findings
from kxm_compile.schema_validation.messages import describe_violation
from kxm_compile.schema_validation.registry import load_schema
from kxm_compile.schema_validation.subjects import describe_subject, find_step_id
from kxm_compile.schema_validation.unknown_keys import (
    MisspelledPaths,
    build_unknown_key_error,
    suggest_key,
)
from kxm_compile.schema_validation.violations import find_first_duplicate, iter_violations

_RETIRED_KEYS = {"agent": ("harness", "model")}
_MAX_VIOLATIONS = 4 * MAX_FINDINGS
# An unknown key can explain a missing key, and a wrong type explains a value's other violations.
_KEYWORD_PRIORITIES = {"additionalProperties": 0, "type": 1}


def collect_schema_findings(document: Document, schema_name: str) -> list[Finding]:
    """Return the errors of a `document` that does not satisfy the schema `schema_name`."""
    if mismatch := _check_schema_id(document, schema_name):
        return [mismatch]
    violations = iter_violations(schema_name, document.data)
    retired_keys = _RETIRED_KEYS.get(schema_name, ())
    findings, is_complete = convert_violations(document, violations, retired_keys=retired_keys)
    return findings if is_complete else truncate_findings(findings, document.locate_value("steps"))


def convert_violations(
    document: Document,
    violations: Iterable[ValidationError],
    *,
    base_path: KeyPath = (),
    misspelled_paths: Iterable[KeyPath] = (),
    retired_keys: Collection[str] = (),
) -> tuple[list[Finding], bool]:
    """Return the findings for `violations`, and whether all violations were converted.

    `base_path` replaces the start of each violation's path. Keys in `misspelled_paths` are not
    reported as missing. `retired_keys` are top-level keys that the format no longer supports.
    """
    misspelled_paths = set(misspelled_paths)
    first_violations = list(islice(violations, _MAX_VIOLATIONS))
    findings: dict[tuple[KeyPath, str], Finding] = {}
    for violation in sorted(first_violations, key=_get_priority):
        key_path = (*base_path, *islice(violation.absolute_path, len(base_path), None))
        errors: Iterable[Finding]
        if violation.validator == "additionalProperties":
            retired_here = () if key_path else retired_keys
            errors = _report_unknown_keys(
                document, key_path, violation, misspelled_paths, retired_here
            )
        elif violation.validator == "required":
            errors = _report_missing_keys(document, key_path, violation, misspelled_paths)
        else:
            errors = [_build_keyword_error(document, key_path, violation)]
        # A value and its key get at most one finding each, in addition to missing keys.
        target = "key" if _is_key_violation(violation) else "value"
        for error in errors:
            discriminator = error.message if violation.validator == "required" else target
            finding = replace(error, step=find_step_id(document, key_path))
            findings.setdefault((error.location.key_path, discriminator), finding)
        if len(findings) > MAX_FINDINGS:
            return list(findings.values()), False
    return list(findings.values()), len(first_violations) < _MAX_VIOLATIONS


def _get_priority(violation: ValidationError) -> int:
    return _KEYWORD_PRIORITIES.get(str(violation.validator), len(_KEYWORD_PRIORITIES))


def _is_key_violation(violation: ValidationError) -> bool:
    return violation.validator == "additionalProperties" or "propertyNames" in violation.schema_path


def _check_schema_id(document: Document, schema_name: str) -> Finding | None:
    """Return an error if `schema` names another kind or version, making other errors irrelevant."""
    schema = load_schema(schema_name)
    expected = schema.get("properties", {}).get("schema", {}).get("const")
    if not expected or not isinstance(document.data, dict) or document.get("schema") == expected:
        return None
    if "schema" in document.data:
        message, hint = f"`schema` must be `{expected}` in this file", ""
    elif "schema" in schema.get("required", ()):
        message, hint = "`schema` is missing", f"start the file with `schema: {expected}`"
    else:
        return None
    location = document.locate_value("schema")
    return build_error("schema_identity_mismatch", message, location, help=hint)


def _report_unknown_keys(
    document: Document,
    key_path: KeyPath,
    violation: ValidationError,
    misspelled_paths: MisspelledPaths,
    retired_keys: Collection[str],
) -> Iterator[Finding]:
    """Yield an error for each unknown key, and add each suggested key to `misspelled_paths`."""
    schema: Any = violation.schema
    mapping: Any = violation.instance
    known_keys = schema.get("properties", {})
    if used_keys := [key for key in mapping if key in retired_keys]:
        yield build_error(
            "retired_agent_routing_fields",
            f"an agent can no longer set {format_list(used_keys)}",
            document.locate_key(used_keys[0]),
            help="set its `role`, and list the model in that role's `roster`",
            related=tuple(document.locate_key(key, label="and here") for key in used_keys[1:]),
        )
    unknown_keys = (key for key in mapping if key not in known_keys and key not in retired_keys)
    for key in islice(unknown_keys, MAX_FINDINGS + 1):
        suggestion = suggest_key(document, (*key_path, key), known_keys)
        if suggestion:
            misspelled_paths.add((*key_path, suggestion))
        yield build_unknown_key_error(document, (*key_path, key), known_keys, suggestion)


def _report_missing_keys(
    document: Document,
    key_path: KeyPath,
    violation: ValidationError,
    misspelled_paths: MisspelledPaths,
) -> Iterator[Finding]:
    schema: Any = violation.schema
    mapping: Any = violation.instance
    missing_keys = [
        key
        for key in schema["required"]
        if key not in mapping and (*key_path, key) not in misspelled_paths
    ]
    if not missing_keys:
        return
    # An `else` branch requires keys when another key is absent, and that key may be misspelled.
    if "else" in violation.schema_path and any(path[:-1] == key_path for path in misspelled_paths):
        return
    hint = ""
    key_schema = schema.get("properties", {}).get(missing_keys[0], {})
    if "errorMessage" in schema:
        hint = schema["errorMessage"]
    elif len(missing_keys) == 1 and "description" in key_schema:
        hint = f"`{missing_keys[0]}`: {key_schema['description']}"
    message = f"{describe_subject(document, key_path)} is missing {format_list(missing_keys)}"
    yield build_error("schema_required", message, document.locate_value(*key_path), help=hint)


def _build_keyword_error(
    document: Document, key_path: KeyPath, violation: ValidationError
) -> Finding:
    schema: Any = violation.schema
    value: Any = violation.instance
    keyword, subject = str(violation.validator or "not"), describe_subject(document, key_path)
    if keyword == "uniqueItems" and (indices := find_first_duplicate(value)):
        first_index, duplicate_index = indices
        return build_error(
            "schema_uniqueItems",
            f"{subject} lists the same item twice",
            document.locate_value(*key_path, duplicate_index),
            help="remove the duplicate",
            related=(document.locate_value(*key_path, first_index, label="first listed here"),),
        )
    problem, hint = describe_violation(keyword, schema or {}, value, document.syntax)
    location = document.locate_value(*key_path)
    if _is_key_violation(violation):
        location = document.locate_key(*key_path)
        subject = f"the key {quote_name(str(key_path[-1]))}"
    elif keyword == "not" and (not schema or schema["not"] == {}):
        location = document.locate_key(*key_path)
    return build_error(f"schema_{keyword}", f"{subject} {problem}", location, help=hint)
