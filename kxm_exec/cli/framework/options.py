"""The global options and their accessors, and the options that several commands declare."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import click

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def _store_global_option(context: click.Context, option: click.Parameter, value: Any) -> None:
    # All nested contexts share `meta`, so the option is valid at any level of the command.
    if value:
        context.meta[str(option.name)] = value


def build_global_options(*, hide_workspace: bool) -> list[click.Option]:
    """Return the options that every command and group accepts."""
    common: dict[str, Any] = {
        "expose_value": False,
        "callback": _store_global_option,
        "is_eager": True,
    }
    return [
        click.Option(["--json"], is_flag=True, help="Print one JSON object.", **common),
        click.Option(["--dry-run"], is_flag=True, help="Check, but change nothing.", **common),
        click.Option(
            ["--workspace"],
            metavar="DIR",
            help="The hub's workspace directory. [default: .kxm]",
            hidden=hide_workspace,
            **common,
        ),
    ]


def is_json_output() -> bool:
    return bool(click.get_current_context().meta.get("json"))


def enable_json_output() -> None:
    click.get_current_context().meta["json"] = True


def is_dry_run() -> bool:
    return bool(click.get_current_context().meta.get("dry_run"))


def get_workspace_option() -> str | None:
    """Return the value of `--workspace`, or None if it is omitted."""
    return click.get_current_context().meta.get("workspace")


def require_utf8(
    _context: click.Context, _parameter: click.Parameter, text: str | None
) -> str | None:
    """A callback for a value that is passed to a query, which cannot hold undecodable bytes."""
    try:
        return text and text.encode().decode()
    except UnicodeEncodeError:
        raise click.BadParameter("it is not UTF-8 text.") from None


def combine_options(*decorators: Decorator) -> Decorator:
    """Return a decorator that is equivalent to stacking `decorators` in this order."""

    def apply_options(function: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply_options


step_option = click.option("--step", metavar="STEP", help="Apply only if the run is at this step.")

attempt_option = click.option(
    "--attempt",
    type=click.IntRange(min=1),
    metavar="N",
    help="Apply only to this attempt of the step.",
)

staged_option = click.option(
    "--staged", is_flag=True, help="Check the files in Git's index instead of the working tree."
)

source_options = combine_options(
    click.argument("paths", nargs=-1, type=click.Path(readable=False)),
    staged_option,
    click.option(
        "--file",
        type=click.Path(readable=False),
        help="Check this file as the hub does at start-up, including its secrets.",
    ),
    click.option(
        "--check-secrets/--no-check-secrets",
        default=None,
        help="Require each secret's environment variable to be set. [default: off for PATHS]",
    ),
    click.option(
        "--format",
        "output_format",
        type=click.Choice(["text", "json", "sarif", "github"]),
        default="text",
        show_default=True,
        help="The output format of the findings.",
    ),
    click.option("--no-cache", is_flag=True, help="Do not read or write the result cache."),
)

workflow_options = combine_options(
    click.argument("path", metavar="[WORKFLOW]", required=False, type=click.Path(readable=False)),
    click.option(
        "--id",
        "workflow_id",
        metavar="ID",
        help="The workflow's id, if the project or hub file has several.",
    ),
)
