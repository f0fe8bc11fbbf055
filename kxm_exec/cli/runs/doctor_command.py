"""Declares `kxm doctor`."""

import click

from kxm_exec.cli.framework.commands import Command


@click.command(cls=Command, handler="runs.doctor:print_checks")
@click.argument("workflow_name", metavar="[WORKFLOW]", required=False)
def doctor() -> None:
    """Check that this machine can run the project's workflows.

    It checks Git, the store's file system, each harness's program and version, and everything that
    `kxm run` checks first, for WORKFLOW or for all workflows. It makes no billed call. The exit
    code is 1 if a check fails.
    """
