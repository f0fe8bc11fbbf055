"""Declares `kxm runtime`."""

import click

from kxm_exec.cli.framework.commands import Group


@click.group(cls=Group)
def runtime() -> None:
    """Execute this project's runs on several machines, with Temporal."""


@runtime.command(handler="runtime.worker:serve_task_queue")
@click.option(
    "--concurrency",
    type=click.IntRange(min=1),
    metavar="N",
    help="Execute fewer steps at once than the project's maxConcurrentRuns, which defaults to 4.",
)
def worker() -> None:
    """Execute the steps of this project's Temporal runs in this clone.

    TEMPORAL_ADDRESS, TEMPORAL_NAMESPACE, TEMPORAL_API_KEY and TEMPORAL_TLS_* select the server.
    After one SIGINT or SIGTERM the worker finishes its steps and exits; a second interrupts them.
    """
