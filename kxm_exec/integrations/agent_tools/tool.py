"""The definition of an agent tool, from which its MCP tool and CLI command are generated."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from kxm_compile.base.errors import UsageError
from kxm_compile.base.formatting import format_suggestion
from kxm_exec.client.hub import Record


class ToolArgument(NamedTuple):
    name: str
    description: str
    schema: Mapping[str, Any] = {"type": "string"}
    """A JSON Schema. The hub enforces further limits, and reports them in its errors."""
    required: bool = False

    @property
    def keyword(self) -> str:
        """The Python keyword for this argument, such as `stage_id` for `stageId`."""
        return re.sub("(?=[A-Z])", "_", self.name).lower()


class AgentTool(NamedTuple):
    name: str
    description: str
    handler: Callable[..., Record]
    """Takes an `Agent`, then each argument by its keyword."""
    arguments: tuple[ToolArgument, ...] = ()
    read_only: bool = False

    def build_schema(self) -> Record:
        """Return the JSON Schema of the tool's arguments."""
        return {
            "type": "object",
            "properties": {
                argument.name: {**argument.schema, "description": argument.description}
                for argument in self.arguments
            },
            "required": [argument.name for argument in self.arguments if argument.required],
            "additionalProperties": False,
        }

    def parse_arguments(self, values: Mapping[str, Any]) -> Record:
        """Return `values` as keyword arguments for `handler`, omitting nulls.

        Raises `UsageError` if a name is unknown or a value is invalid.
        """
        arguments = {argument.name: argument for argument in self.arguments}
        provided = {name: value for name, value in values.items() if value is not None}
        errors = []
        for name in provided:
            if name not in arguments:
                hint = format_suggestion(name, arguments) or "it has none"
                errors.append(f"`{name}` is not an argument of {self.name}; {hint}")
        errors = errors or self._find_schema_errors(provided)
        if errors:
            raise UsageError("invalid_payload", "; ".join(errors))
        return {arguments[name].keyword: value for name, value in provided.items()}

    def _find_schema_errors(self, values: Record) -> list[str]:
        import jsonschema_rs

        messages = []
        try:
            for error in jsonschema_rs.validator_for(self.build_schema()).iter_errors(values):
                key_path = ".".join(map(str, error.instance_path))
                messages.append(f"{key_path}: {error.message}" if key_path else error.message)
        except ValueError as conversion_error:  # Invalid Unicode, or excessive nesting.
            return [f"the arguments cannot be read: {conversion_error}"]
        return messages
