"""Declares `kxm backup` and `kxm restore`."""

import click

from kxm_exec.cli.framework.commands import Command


@click.command(cls=Command, handler="backup.handlers:back_up_stores")
@click.option(
    "--out",
    "output_directory",
    type=click.Path(file_okay=False),
    metavar="DIR",
    help="A new or empty directory. [default: a new one in the state directory]",
)
def backup() -> None:
    """Copy the hub's and the Runtime's stores while they run.

    The copy of each store is a consistent snapshot, and a manifest records its checksum.
    """


@click.command(cls=Command, handler="backup.handlers:restore_stores")
@click.argument("backup_path", metavar="BACKUP", type=click.Path(exists=True))
def restore() -> None:
    """Replace the stores with those of a backup.

    BACKUP is the directory that `kxm backup` wrote, or its manifest. It is verified first, and the
    replaced stores are kept. The hub and the project's drivers must be stopped.
    """
