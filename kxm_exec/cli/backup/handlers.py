"""The handlers of `kxm backup` and `kxm restore`."""

from __future__ import annotations

from pathlib import Path

import click

from kxm_compile.base.formatting import format_count
from kxm_exec.backup.creation import check_backup, create_backup, get_default_directory
from kxm_exec.backup.manifest import MANIFEST_FILE
from kxm_exec.backup.restoration import restore_backup
from kxm_exec.backup.stores import find_project, find_stores
from kxm_exec.base.hub_workspace import HubWorkspace
from kxm_exec.cli.framework.options import get_workspace_option, is_dry_run
from kxm_exec.cli.framework.output import print_result


def back_up_stores(output_directory: str | None) -> None:
    """Back up the stores, and print each with the backup's directory."""
    directory = Path(output_directory).absolute() if output_directory else get_default_directory()
    workspace = HubWorkspace(get_workspace_option())
    if url := workspace.database_url:
        click.echo(f"warning: the backup omits the hub's store at {url}; use pg_dump", err=True)
    stores = find_stores(workspace, Path())
    lines = [f"  {store.plane}: {store.path}" for store in stores]
    subject = f"{format_count(len(stores), 'store')} to {directory}"
    if is_dry_run():
        check_backup(stores, directory)
        print_result(
            "\n".join([f"would back up {subject}", *lines]), path=str(directory), dryRun=True
        )
        return
    manifest = create_backup(stores, find_project(Path()), directory)
    text = "\n".join([f"backed up {subject}", *lines])
    print_result(text, path=str(directory), manifest=manifest.to_json())


def restore_stores(backup_path: str) -> None:
    """Restore the backup, and print each store with the location of the one that it replaced."""
    path = Path(backup_path)
    directory = path.parent if path.name == MANIFEST_FILE else path
    workspace = HubWorkspace(get_workspace_option())
    stores = restore_backup(directory, workspace, Path(), is_dry_run=is_dry_run())
    verb = "would restore" if is_dry_run() else "restored"
    lines = [f"{verb} {format_count(len(stores), 'store')} from {directory}"]
    for store in stores:
        lines.append(f"  {store.plane}: {store.path}")
        if store.previous_directory and not is_dry_run():
            lines.append(f"    the replaced store is in {store.previous_directory}")
    print_result(
        "\n".join(lines), stores=[store.to_json() for store in stores], dryRun=is_dry_run()
    )
