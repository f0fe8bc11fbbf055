"""Declares `kxm dash`."""

import click

from kxm_exec.cli.framework.commands import Command


@click.command(cls=Command, handler="dashboard.handlers:start_dashboard")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    metavar="PORT",
    help="The loopback port; 0 selects a free one. [default: 7332, or a free one if it is in use]",
)
@click.option("--no-open", is_flag=True, help="Print the URL, but open no browser.")
def dash() -> None:
    """Serve a web dashboard for this project and its hub.

    It shows runs live, and can start, approve, retry and cancel them. Stopping it stops no run.
    """
