"""Suggests existing commands for an unknown command name."""

from __future__ import annotations

from collections.abc import Iterator

import click

from kxm_compile.base.formatting import find_closest_match, format_list

_SYNONYM_GROUPS = (
    {"status", "show", "view", "get"},
    {"drive", "resume", "continue"},
    {"lint", "check"},
    {"graph", "draw", "render"},
    {"list", "ls"},
    {"cancel", "stop"},
)


def format_unknown_command(context: click.Context, name: str) -> str:
    """Return the error message for the unknown subcommand `name` of the group in `context`."""
    message = f"No such command {name!r}."
    if suggestions := _find_suggestions(context, name):
        message += f" Did you mean {format_list(suggestions, 'or')}?"
    return message


def _find_suggestions(context: click.Context, name: str) -> list[str]:
    root = context.find_root()
    if name == "help":
        return [f"{context.command_path} --help"]
    if name == "version":
        return [f"{root.command_path} --version"]
    synonyms = next((group for group in _SYNONYM_GROUPS if name in group), {name})
    siblings = list(_iterate_children(context))
    all_commands = list(_iterate_descendants(root))
    closest_name = find_closest_match(name, (str(sibling.info_name) for sibling in siblings))
    searches_by_priority = (
        (siblings, synonyms),
        (all_commands, {name}),
        (siblings, {closest_name}),
        (all_commands, synonyms),
    )
    for commands, names in searches_by_priority:
        matches = [command.command_path for command in commands if command.info_name in names]
        if matches:
            return matches
    return []


def _iterate_children(context: click.Context) -> Iterator[click.Context]:
    group = context.command
    if isinstance(group, click.Group):
        for name in group.list_commands(context):
            if command := group.get_command(context, name):
                yield click.Context(command, context, name)


def _iterate_descendants(context: click.Context) -> Iterator[click.Context]:
    for child in _iterate_children(context):
        yield child
        yield from _iterate_descendants(child)
