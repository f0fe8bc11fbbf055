"""Exposes each agent tool as a command, for a harness that has a shell but no MCP support."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Sequence
from typing import Any

import click

from kxm_compile.base.errors import UsageError
from kxm_exec.cli.framework.commands import Command
from kxm_exec.cli.framework.hub_requests import (
    print_redacted_result,
    redact_secrets,
    translate_hub_errors,
)
from kxm_exec.cli.framework.json_arguments import parse_json_object
from kxm_exec.cli.framework.options import is_dry_run
from kxm_exec.cli.framework.output import RESULT_SCHEMA, print_result
from kxm_exec.client.session import AgentSession
from kxm_exec.integrations.agent_tools.tool import ToolArgument
from kxm_exec.integrations.agent_tools.tools import TOOLS


class ToolCommand(Command):
    """Accepts each tool argument as an option or a `--payload` key, and some also by position."""

    def __init__(self, tool_name: str, *positional_names: str) -> None:
        self.tool = TOOLS[tool_name]
        arguments_by_name = {argument.name: argument for argument in self.tool.arguments}
        self.positional_arguments = [arguments_by_name[name] for name in positional_names]
        parameters: list[click.Parameter] = []
        if positional_names:
            usage = " ".join(map(_format_metavar, self.positional_arguments))
            parameters.append(click.Argument(["positional_values"], nargs=-1, metavar=usage))
        parameters += map(_build_option, self.tool.arguments)
        parameters.append(
            click.Option(["--payload"], metavar="JSON|@FILE", help="Arguments as one object.")
        )
        super().__init__(
            tool_name,
            help=f"{self.tool.description}\n\nThis is the tool {tool_name}. It prints JSON.",
            callback=self.run_command,
            params=parameters,
        )

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Parse `--targets a b` as `--targets a --targets b`, and "- an item" as a value."""
        array_options = {
            _format_option_name(argument)
            for argument in self.tool.arguments
            if argument.schema["type"] == "array"
        }
        tokens: list[str] = []
        for token in args:
            # No option name contains a space. The hub trims the space that is added here.
            if re.match(r"-[^=\s]*\s", token):
                token = f" {token}"
            if len(tokens) > 1 and tokens[-2] in array_options and not token.startswith("-"):
                tokens.append(tokens[-2])
            tokens.append(token)
        return super().parse_args(ctx, tokens)

    def run_command(
        self, payload: str | None, positional_values: Sequence[str] = (), **options: Any
    ) -> None:
        """Merge the arguments and call the tool. `payload` has the lowest precedence."""
        payload_values = parse_json_object(payload, "--payload") if payload else {}
        option_values = {
            argument.name: _convert_option_value(argument, options[argument.keyword])
            for argument in self.tool.arguments
            if options[argument.keyword] not in (None, ())
        }
        bound_values = self._bind_positional(positional_values, option_values, payload_values)
        self.call_tool(self.tool.parse_arguments(payload_values | bound_values | option_values))

    def call_tool(self, arguments: dict[str, Any]) -> None:
        """Print the tool's result as JSON. Raises `command_failed` if the request fails."""
        with AgentSession() as session:
            if is_dry_run() and not self.tool.read_only:
                name = self.tool.name
                print_redacted_result(f"would call {name}", dryRun=True, tool=name)
                return
            with translate_hub_errors("command_failed"):
                result = session.call_as_agent(lambda agent: self.tool.handler(agent, **arguments))
        result = redact_secrets(result)
        indent = 2 if sys.stdout.isatty() else None
        print_result(json.dumps({"schema": RESULT_SCHEMA, **result}, indent=indent), **result)

    def _bind_positional(
        self, values: Sequence[str], option_values: dict[str, Any], payload_values: dict[str, Any]
    ) -> dict[str, str]:
        """Return `values` by name. With too few, skip arguments in the payload, then optional."""
        unbound_arguments = [
            argument for argument in self.positional_arguments if argument.name not in option_values
        ]
        if len(values) > len(unbound_arguments):
            raise click.UsageError("too many arguments; quote text that contains spaces")
        by_priority = sorted(
            unbound_arguments,
            key=lambda argument: (argument.name in payload_values, not argument.required),
        )
        selected_arguments = by_priority[: len(values)]
        names = [argument.name for argument in unbound_arguments if argument in selected_arguments]
        return dict(zip(names, values, strict=True))


class WaitToolCommand(ToolCommand):
    """Rejects the id of a Runtime run with a specific error."""

    def call_tool(self, arguments: dict[str, Any]) -> None:
        # Only this tool command needs the Runtime.
        from kxm_exec.queries.routing import is_runtime_run

        run_id = arguments["run_id"]
        if is_runtime_run(run_id):
            message = (
                f"{run_id} is a Runtime run, whose `wait` steps wait automatically; inspect it with"
                f" `kxm runs status {run_id}`, and send its result with `kxm gate signal`"
            )
            raise UsageError("runtime_wait_unsupported", message)
        super().call_tool(arguments)


def _format_metavar(argument: ToolArgument) -> str:
    name = argument.keyword.upper()
    return name if argument.required else f"[{name}]"


def _format_option_name(argument: ToolArgument) -> str:
    return "--" + argument.keyword.replace("_", "-")


def _build_option(argument: ToolArgument) -> click.Option:
    settings_by_type: dict[str, dict[str, Any]] = {
        "string": {"metavar": "|".join(argument.schema.get("enum", ["TEXT"]))},
        "integer": {"type": int},
        "boolean": {"is_flag": True, "default": None},
        "array": {"multiple": True, "metavar": "TEXT..."},
        "object": {"metavar": "JSON|@FILE"},
    }
    settings = settings_by_type[argument.schema["type"]]
    return click.Option([_format_option_name(argument)], help=argument.description, **settings)


def _convert_option_value(argument: ToolArgument, value: Any) -> Any:
    if argument.schema["type"] == "object":
        return parse_json_object(value, _format_option_name(argument))
    return list(value) if isinstance(value, tuple) else value


workflow_checkpoint = ToolCommand(
    "kxm_workflow_checkpoint", "runId", "stageId", "status", "summary"
)
workflow_wait = WaitToolCommand("kxm_workflow_wait", "runId", "stageId", "signalKey", "summary")
workflow_record = ToolCommand("kxm_workflow_record", "runId", "category", "area", "summary")
workflow_report = ToolCommand("kxm_improvement_report")
peer_list = ToolCommand("kxm_list")
peer_send = ToolCommand("kxm_send", "target", "content")
peer_fanout = ToolCommand("kxm_fanout")
peer_get = ToolCommand("kxm_get", "messageId")
peer_await = ToolCommand("kxm_await", "messageId")
peer_cancel = ToolCommand("kxm_cancel", "messageId")
peer_inbox = ToolCommand("kxm_inbox")
peer_reply = ToolCommand("kxm_reply", "messageId", "content")
