"""The handler of `kxm hub migrate`."""

from contextlib import closing

from kxm_compile.base.errors import KxmError, UsageError
from kxm_compile.base.formatting import format_count
from kxm_exec.base.database import Database
from kxm_exec.base.hub_workspace import HubWorkspace, lock_hub_database
from kxm_exec.cli.framework.options import get_workspace_option, is_dry_run
from kxm_exec.cli.framework.output import print_result
from kxm_exec.hub.store.copying import copy_store, count_rows
from kxm_exec.hub.store.opening import open_postgres_store
from kxm_exec.hub.store.sqlite.migrations import FORMAT


def migrate_store() -> None:
    """Copy the SQLite store, and print its row counts. Raises `KxmError`."""
    workspace = HubWorkspace(get_workspace_option())
    path, url = workspace.database_path, workspace.database_url
    if not url:
        raise UsageError("invalid_setting", "set KXM_DATABASE_URL to the database to copy into")
    if not (path and path.exists()):
        message = f"there is no SQLite store at {path or ':memory:'}; specify --workspace"
        raise KxmError("state_unavailable", message)
    with lock_hub_database(path), closing(Database(path, FORMAT, read_only=True)) as source:
        row_counts = count_rows(source)
        if not is_dry_run():
            with closing(open_postgres_store(url)) as target:
                copy_store(source, target)
    verb = "would copy" if is_dry_run() else "copied"
    text = (
        f"{verb} {format_count(sum(row_counts.values()), 'row')} from {path} to {url}\n"
        "tokens are not copied: start each hub with KXM_AUTH_TOKEN and KXM_PROJECT_TOKENS"
    )
    print_result(text, source=str(path), storage=str(url), rows=row_counts, dryRun=is_dry_run())
