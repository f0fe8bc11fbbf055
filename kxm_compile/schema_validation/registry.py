"""Loads the schema files as self-contained schemas, and provides the fast validity check."""

from __future__ import annotations

import json
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any

from kxm_compile.base.resources import get_resource_directory

if TYPE_CHECKING:
    from jsonschema_rs import Draft202012Validator

Schema = dict[str, Any]

_FILE_SUFFIX = ".schema.json"
_DEFINITION_PREFIX = "#/$defs/"


def list_schema_names() -> list[str]:
    """Return the sorted names of the schemas that describe a file type."""
    paths = get_resource_directory("schemas").glob(f"*{_FILE_SUFFIX}")
    names = (path.name.removesuffix(_FILE_SUFFIX) for path in paths)
    return sorted(name for name in names if name != "common")


@cache
def load_schema(schema_name: str) -> Schema:
    """Return the schema, with the definitions that it references in other files in its `$defs`."""
    imported_definitions: Schema = {}

    def copy_node(node: Any, source_name: str) -> Any:
        if isinstance(node, list):
            return [copy_node(item, source_name) for item in node]
        if not isinstance(node, dict):
            return node
        copied = {}
        for key, value in node.items():
            convert = import_reference if key == "$ref" else copy_node
            copied[key] = convert(value, source_name)
        return copied

    def import_reference(reference: str, source_name: str) -> str:
        """Return the local form of `reference`, which occurs in the schema `source_name`."""
        if source_name == schema_name and reference.startswith("#"):
            return reference
        file_name, _, definition_name = reference.partition(_DEFINITION_PREFIX)
        target_name = file_name.removesuffix(_FILE_SUFFIX) or source_name
        if target_name == schema_name:
            return _DEFINITION_PREFIX + definition_name
        alias = f"{target_name}.{definition_name}"
        if alias not in imported_definitions:
            imported_definitions[alias] = {}  # Ends the recursion of a self-referencing definition.
            definition = _read_schema_file(target_name)["$defs"][definition_name]
            imported_definitions[alias] = copy_node(definition, target_name)
        return _DEFINITION_PREFIX + alias

    schema: Schema = copy_node(_read_schema_file(schema_name), schema_name)
    if imported_definitions:
        schema["$defs"] = schema.get("$defs", {}) | imported_definitions
    return schema


def resolve_reference(schema_name: str, subschema: Schema) -> Schema:
    """Return `subschema` merged with the definitions that its `$ref` chain references."""
    if "$ref" not in subschema:
        return subschema
    target = load_schema(schema_name)["$defs"][subschema["$ref"].removeprefix(_DEFINITION_PREFIX)]
    return resolve_reference(schema_name, target) | subschema


def is_valid(schema_name: str, value: Any) -> bool:
    """Return whether `value` satisfies the schema `schema_name`."""
    return _get_validator(schema_name).is_valid(value)


def compile_subschema(schema_name: str, subschema: Schema) -> Callable[[Any], bool]:
    """Return the fast validity test for `subschema`, a part of the schema `schema_name`."""
    from jsonschema_rs import Draft202012Validator

    definitions = load_schema(schema_name).get("$defs", {})
    return Draft202012Validator({"$defs": definitions, **subschema}).is_valid


@cache
def _get_validator(schema_name: str) -> Draft202012Validator:
    from jsonschema_rs import Draft202012Validator

    return Draft202012Validator(load_schema(schema_name))


@cache
def _read_schema_file(schema_name: str) -> Any:
    path = get_resource_directory("schemas") / f"{schema_name}{_FILE_SUFFIX}"
    return json.loads(path.read_bytes())
