"""`python -m tests.generated` regenerates docs/rules.md and docs/commands.md."""

import re
from inspect import cleandoc
from itertools import groupby

import click

from kxm_compile.base.terminal import escape_controls
from kxm_compile.catalog import load_bases, load_rules
from kxm_compile.catalog.listings import (
    build_listing,
    format_command_line,
    list_failing_files,
    list_repairs,
)
from kxm_exec.cli.root import kxm
from tests.support import ROOT

_RULES_INTRODUCTION = """\
# Rules

<!-- Generated from kxm_compile/catalog/*.toml by `python -m tests.generated`. -->

Every finding has one of these codes, and `kxm explain CODE` prints its entry. An error prevents a
definition from loading. `kxm lint` reports everything that `kxm gate validate` does, adds the rules
marked "lint", and also fails on warnings.

An example inside a project shows only the files that differ from
[the example project](#the-example-project)."""


def render_rules_page():
    families = [
        (title, list(members))
        for title, members in groupby(load_rules().values(), lambda rule: rule.family_title)
    ]
    contents = "\n".join(f"- [{title}](#{_format_anchor(title)})" for title, _ in families)
    blocks = [_RULES_INTRODUCTION, contents]
    for title, family in families:
        blocks += [f"## {title}", _format_summary_table(family)]
        for rule in family:
            blocks += _format_rule(rule)
    blocks.append("## The example project")
    for name, file in load_bases()["project"].files.items():
        blocks.append(_format_listing(build_listing(name, file)))
    return escape_controls("\n\n".join(blocks)) + "\n"


def _format_anchor(title):
    return re.sub(r"[^\w-]", "", title.lower().replace(" ", "-"))


def _escape_cell(text):
    return text.replace("|", r"\|")


def _format_summary_table(family):
    rows = ["| Code | Severity | Command | Meaning |", "|---|---|---|---|"]
    for rule in family:
        link = f"[`{rule.code}`](#{rule.code.lower()})"
        summary = _escape_cell(rule.summary)
        rows.append(f"| {link} | {rule.severity} | {rule.command} | {summary} |")
    return "\n".join(rows)


def _format_rule(rule):
    return [
        f"### `{rule.code}`",
        f"{rule.summary} {rule.reason}",
        f"**Example** for `{format_command_line(rule, rule.example)}`",
        *map(_format_listing, list_failing_files(rule)),
        "**Repair**",
        *map(_format_listing, list_repairs(rule)),
    ]


def _format_listing(listing):
    if not listing.text:
        return listing.caption
    return f"{listing.caption}\n\n```{listing.language}\n{listing.text}\n```"


_COMMANDS_INTRODUCTION = """\
# Commands

<!-- Generated from the commands' help by `python -m tests.generated`. -->

Every command accepts these options, before or after its name.

| Option | Meaning |
|---|---|
| `--json` | Print one JSON object on standard output. A failure has `ok: false` and `error`. |
| `--dry-run` | Run the checks without making changes. |
| `--workspace DIR` | The hub's workspace directory, `.kxm` by default. |

| Exit code | Meaning |
|---|---|
| 0 | Success |
| 1 | Findings, a rejected request, or a run that failed or was cancelled |
| 2 | Invalid arguments, or a missing setting |
| 3 | A run that is waiting or blocked |
| 4 | A watch that timed out |"""


def render_commands_page():
    blocks = _format_command(click.Context(kxm, info_name="kxm"))
    return "\n\n".join([_COMMANDS_INTRODUCTION, *blocks]) + "\n"


def _format_command(context):
    """Yield the Markdown blocks of the command in `context`, or of each command in a group."""
    command = context.command
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            subcommand = command.get_command(context, name)
            yield from _format_command(click.Context(subcommand, context, name))
        return
    arguments = [piece for piece in command.collect_usage_pieces(context) if piece != "[OPTIONS]"]
    yield f"## `{' '.join([context.command_path, *arguments])}`"
    yield cleandoc(command.help).replace("\b\n", "")
    rows = []
    for parameter in command.params:
        if not isinstance(parameter, click.Option) or parameter.hidden:
            continue
        usage, description = parameter.get_help_record(context)
        if usage not in ("--json", "--dry-run"):
            rows.append(f"| `{_escape_cell(usage)}` | {_escape_cell(description)} |")
    if rows:
        yield "\n".join(["| Option | Meaning |", "|---|---|", *rows])


PAGE_RENDERERS = {
    ROOT / "docs/rules.md": render_rules_page,
    ROOT / "docs/commands.md": render_commands_page,
}

if __name__ == "__main__":
    for path, render_page in PAGE_RENDERERS.items():
        path.write_text(render_page(), encoding="utf-8", newline="\n")
