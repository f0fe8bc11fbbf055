"""Command classes that import subcommands and handlers lazily and accept the global options."""

from __future__ import annotations

import io
import sys
from collections.abc import Mapping
from functools import partial
from importlib import import_module
from typing import Any

import click

from kxm_compile.base.errors import KxmError
from kxm_exec.cli.framework.options import build_global_options

_INTERRUPTED_EXIT_CODE = 130


def import_reference(reference: str) -> Any:
    """Return the object at `module:attribute`, where `module` is relative to `kxm_exec.cli`."""
    module_name, attribute_name = reference.split(":")
    return getattr(import_module(f"kxm_exec.cli.{module_name}"), attribute_name)


def _has_project_values(parameter: click.Parameter) -> bool:
    """Return whether `parameter` takes a workflow, a step or a run."""
    names = ("workflow", "workflow_id", "workflow_name", "step", "run_id")
    return parameter.name in names or parameter.metavar == "[WORKFLOW]"


def _complete_parameter(name: str | None, ctx: click.Context, incomplete: str) -> Any:
    return import_reference("framework.shell_completion:complete_parameter")(name, ctx, incomplete)


class Command(click.Command):
    """Accepts the global options, and converts a `KxmError` to a message and an exit code.

    `handler` is the `module:attribute` reference of the function that receives the parameters.
    `json_name` overrides the `command` key of the `--json` result.
    """

    def __init__(
        self, *args: Any, handler: str | None = None, json_name: str | None = None, **options: Any
    ) -> None:
        super().__init__(*args, **options)
        self.handler = handler
        self.json_name = json_name
        self.params += build_global_options(hide_workspace=True)
        for parameter in self.params:
            if _has_project_values(parameter):
                parameter.shell_complete = partial(_complete_parameter, parameter.name)  # type: ignore[method-assign]

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["json_name"] = self.json_name
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            if self.handler:
                return ctx.invoke(import_reference(self.handler), **ctx.params)
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (KxmError, OSError) as error:
            from kxm_exec.cli.framework.errors import exit_with_error

            exit_with_error(error)


class Group(click.Group):
    """Imports each of `lazy_commands`, a `module:attribute` reference by name, on first use."""

    command_class = Command

    def __init__(
        self, *args: Any, lazy_commands: Mapping[str, str] | None = None, **options: Any
    ) -> None:
        super().__init__(*args, **options)
        self.lazy_commands = lazy_commands or {}
        self.params += build_global_options(hide_workspace=False)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*self.commands, *self.lazy_commands]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.lazy_commands:
            return super().get_command(ctx, cmd_name)
        command: click.Command = import_reference(self.lazy_commands[cmd_name])
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name = args[0]
        if not (ctx.resilient_parsing or name.startswith("-") or self.get_command(ctx, name)):
            from kxm_exec.cli.framework.suggestions import format_unknown_command

            ctx.fail(format_unknown_command(ctx, name))
        return super().resolve_command(ctx, args)


class RootGroup(Group):
    """Configures the standard streams, and reports argument errors in the requested format."""

    def main(self, *args: Any, **options: Any) -> Any:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="backslashreplace")
        try:
            options["standalone_mode"] = False
            sys.exit(super().main(*args, **options))
        except click.ClickException as error:
            from kxm_exec.cli.framework.errors import exit_with_click_error

            exit_with_click_error(error)
        except click.Abort:
            sys.exit(_INTERRUPTED_EXIT_CODE)
