"""Looks up the keys, values, meaning and limits of a field in the JSON schemas."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from kxm_compile.diagnostics.document import KeyPath
from kxm_compile.schema_validation.registry import Schema, load_schema, resolve_reference

_LIMIT_LABELS = {
    "default": "Default",
    "minimum": "Minimum",
    "exclusiveMinimum": "Greater than",
    "maximum": "Maximum",
    "minLength": "Minimum length",
    "maxLength": "Maximum length",
    "minItems": "Minimum item count",
    "maxItems": "Maximum item count",
    "maxProperties": "Maximum key count",
}


class SchemaField:
    """The subschemas that can apply at a key path, in any conditional branch."""

    def __init__(self, schema_name: str, key_path: KeyPath) -> None:
        self._schema_name = schema_name
        self._subschemas = list(self._iter_branches(load_schema(schema_name)))
        for key in key_path:
            children = [_get_child(subschema, key) for subschema in self._subschemas]
            self._subschemas = [
                branch for child in children for branch in self._iter_branches(child)
            ]

    def list_keys(self) -> list[str]:
        """Return the names of the field's properties."""
        keys = (key for subschema in self._subschemas for key in subschema.get("properties", ()))
        return list(dict.fromkeys(keys))

    def list_values(self) -> list[Any]:
        """Return the field's enumerated values."""
        values = []
        for subschema in self._subschemas:
            values += subschema.get("enum", ())
            if "const" in subschema:
                values.append(subschema["const"])
            if subschema.get("type") == "boolean":
                values += True, False
        return [value for value in dict.fromkeys(values) if value not in (None, "")]

    def format_documentation(self) -> str:
        """Return the field's description and limits as Markdown, or "" for an unknown field."""
        keywords: Schema = {}
        for subschema in self._subschemas:
            keywords = subschema | keywords
        limits = [
            f"- {label}: `{json.dumps(keywords[keyword])}`"
            for keyword, label in _LIMIT_LABELS.items()
            if keyword in keywords
        ]
        if values := [value for value in self.list_values() if isinstance(value, str)]:
            limits.append("- Values: " + ", ".join(f"`{value}`" for value in values))
        return "\n".join([keywords.get("description", ""), "", *limits]).strip()

    def _iter_branches(self, subschema: Any) -> Iterator[Schema]:
        if not isinstance(subschema, dict):
            return
        subschema = resolve_reference(self._schema_name, subschema)
        yield subschema
        branches = [subschema.get("then"), subschema.get("else")]
        for keyword in ("allOf", "anyOf", "oneOf"):
            branches += subschema.get(keyword, ())
        for branch in branches:
            yield from self._iter_branches(branch)


def _get_child(subschema: Schema, key: str | int) -> Any:
    if isinstance(key, int):
        return subschema.get("items")
    return subschema.get("properties", {}).get(key, subschema.get("additionalProperties"))
