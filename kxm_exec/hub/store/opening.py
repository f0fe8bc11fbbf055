"""Opens the store that a workspace selects. psycopg is imported only for PostgreSQL."""

from __future__ import annotations

from importlib.util import find_spec

from kxm_compile.base.errors import KxmError
from kxm_exec.base.database_url import DatabaseUrl
from kxm_exec.base.hub_workspace import HubWorkspace
from kxm_exec.hub.store.sqlite.unit_of_work import SqliteUnitOfWork
from kxm_exec.hub.store.unit_of_work import UnitOfWork


def open_hub_store(workspace: HubWorkspace, *, read_only: bool = False) -> UnitOfWork:
    """Return the store, which is created unless `read_only`. Raises `KxmError`."""
    if workspace.database_url:
        return open_postgres_store(workspace.database_url, read_only=read_only)
    return SqliteUnitOfWork(workspace.database_path, read_only=read_only)


def open_postgres_store(url: DatabaseUrl, *, read_only: bool = False) -> UnitOfWork:
    """Return the store at `url`. Raises `KxmError`, also if psycopg is not installed."""
    if not find_spec("psycopg"):
        message = "KXM_DATABASE_URL requires psycopg; run `pip install 'kxm-toolkit[postgres]'`"
        raise KxmError("postgres_extra_missing", message)
    from kxm_exec.hub.store.postgres.unit_of_work import PostgresUnitOfWork

    return PostgresUnitOfWork(url, read_only=read_only)
