"""Declares `kxm diff`."""

from __future__ import annotations

import click

from kxm_exec.cli.framework.commands import Command


@click.command(cls=Command, handler="authoring.diff:compare_definitions")
@click.argument("old", required=False, type=click.Path(readable=False))
@click.argument("new", required=False, type=click.Path(readable=False))
@click.option("--check", is_flag=True, help="Exit 1 if any change weakens a workflow.")
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["text", "markdown", "json"]),
    default="text",
    show_default=True,
    help="The output format of the changes.",
)
@click.option(
    "-o",
    "--output",
    "output_file",
    metavar="FILE",
    help="Also draw the changes, as .svg, .png, .dot or .mmd.",
)
@click.option("--id", "workflow_id", metavar="ID", help="Compare only this workflow.")
@click.option(
    "--path",
    "paths",
    multiple=True,
    metavar="PATH",
    help="The files or directories of a revision to compare."
    " [default: the enclosing project, or else the current directory]",
)
@click.option(
    "--rates",
    "rates_file",
    metavar="FILE",
    help="Forecast both versions with these rates. [default: those of the stored runs]",
)
def diff() -> None:
    """Show how an edit changes the behavior of workflows.

    OLD and NEW are files, directories or Git revisions, by default HEAD and the working tree.
    `REVISION:PATH` names a path in a revision. A single path in the repository is compared with
    its version in HEAD.
    """
