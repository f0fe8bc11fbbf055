"""The handler of `kxm schema`."""

import json

from kxm_compile.base.errors import UsageError
from kxm_compile.base.formatting import format_suggestion
from kxm_compile.schema_validation.registry import list_schema_names, load_schema
from kxm_exec.cli.framework.output import print_result
from kxm_exec.cli.framework.tables import format_table


def print_schema(name: str | None) -> None:
    """Print the schema `name`, or all names if it is None. Raises `schema_unknown`."""
    names = list_schema_names()
    if name is None:
        rows = [(schema_name, load_schema(schema_name).get("title", "")) for schema_name in names]
        print_result("\n".join(format_table(rows)), names=names)
    elif name in names:
        schema = load_schema(name)
        print_result(json.dumps(schema, indent=2), name=name, jsonSchema=schema)
    else:
        hint = format_suggestion(name, names)
        raise UsageError("schema_unknown", f"there is no schema `{name}`; {hint}")
