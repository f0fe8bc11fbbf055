"""Direct SQL access to a project's run store."""

import sqlite3
from contextlib import closing

from kxm_exec.runtime import Runtime


def get_store_path(project):
    return Runtime(project.root).state_directory.store_path


def execute_sql(project, statement):
    """Execute and commit `statement`, and return its rows."""
    with closing(sqlite3.connect(get_store_path(project))) as connection, connection:
        return connection.execute(statement).fetchall()
